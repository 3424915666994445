"""Everything that learns from labels: `fit(labelled)` gives a predictor."""
