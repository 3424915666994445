"""Embedders, and what is computed from a pool's vectors: its space, neighbour graph and kernels."""
