"""Engines: the ways to run a language model."""
