"""Turns a run folder into scores, comparisons and a page. It needs no model and no data files.

    stored -> cells -> scores -> comparisons -> task_means      the figures, each a tidy DataFrame
    answer, caveats, errors, tables, main_table, plots          functions of those frames
    templates/                                                  the words, and the page

`columns` describes the frames, `analysis` computes them all, and `writing` saves the report's files.
"""
