"""Products with the matrix of a Gaussian kernel, in linear time."""
