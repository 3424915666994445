"""Embedding, the FAISS index and the neighbour graph."""
