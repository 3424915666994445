"""Engines, which run a language model locally or through a server."""
