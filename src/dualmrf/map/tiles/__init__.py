"""minimize() on a tiled grid: merging where little stays in doubt, and otherwise dual decomposition."""
