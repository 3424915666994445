"""Studies: the study file, its plan, the runner and the report."""
