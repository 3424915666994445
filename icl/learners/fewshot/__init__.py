"""Prompting a language model with retrieved demonstrations."""
