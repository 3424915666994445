"""Turns a run folder into scores, comparisons and a page. It needs no model and no data files.

`stored` parses the folder, `analysis` computes the `records`, and `writing` saves them as tables, plots and
a page. `results` is the public view of the same records.
"""
