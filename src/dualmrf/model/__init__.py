"""The model, the ways to build one, and its reduction to the labels that are still possible."""
