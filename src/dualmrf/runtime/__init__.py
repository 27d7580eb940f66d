"""Compilation, vectors, threads, limits and progress. Nothing here knows of MRFs."""
