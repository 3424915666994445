"""Retrievers, which choose the demonstrations for a query."""
