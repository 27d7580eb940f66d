"""marginals() on a tiled grid, by tree-reweighted sum-product."""
