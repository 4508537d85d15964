"""Kernels and what they share: compilation, vectors, threads and random streams."""
