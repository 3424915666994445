"""`hybrid`, which learns from the labels, the classes' names and the unlabelled pool.

`prior` scores the classes from their names and the pool. `teacher` corrects that with the labels. `model` has
a student spread the result over the pool, and `calibration` mixes the two. See docs/hybrid.md.
"""
