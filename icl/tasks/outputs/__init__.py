"""One output type for each kind of task."""
