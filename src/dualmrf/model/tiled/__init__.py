"""A grid too large for memory, cut into tiles that are read one at a time."""
