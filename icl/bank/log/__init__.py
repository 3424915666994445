"""The append-only log of labels: its events, the state that they add up to, and merging two copies."""
