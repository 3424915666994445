"""Rendering demonstrations and a query as a prompt, and packing it to the context."""
