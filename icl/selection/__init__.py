"""Which examples get a label: the loop, and one module per family of methods."""
