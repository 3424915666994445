"""From a run folder to scores, comparisons and a page. Nothing here needs a model or the data files."""
