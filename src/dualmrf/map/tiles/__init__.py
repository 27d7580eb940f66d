"""minimize() on a tiled grid: persistency and merging where little is in doubt, and else dual decomposition."""
