"""Tasks: their columns, their wording, and the type of their outputs."""
