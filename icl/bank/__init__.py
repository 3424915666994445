"""Demonstration banks: the label log, rounds, and exchange formats."""
