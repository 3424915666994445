"""The `icl` command: parsing and printing only."""
