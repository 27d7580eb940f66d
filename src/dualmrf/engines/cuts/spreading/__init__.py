"""A head start for the flow: excesses spread like heat, until most of them have cancelled."""
