"""Our time beside each peer's, measured in the same run."""
