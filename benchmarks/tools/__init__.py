"""The problems, features and baselines that several benchmarks share."""
