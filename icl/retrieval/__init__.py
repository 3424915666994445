"""Retrievers, which choose the demonstrations for a query, and their FAISS index."""
