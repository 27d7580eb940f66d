"""Kinds of factor, one to a file. Factors of one kind and order form a group on flat arrays."""
