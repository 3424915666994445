"""The stages of a study. Each takes the records of the stages before it, and hands on its own.

load     a study's entries              -> its Methods, Retrievals and Models
sample   the task's tables              -> Dataset: a pool for each seed, and the test sets
teachers a model's `teacher`            -> a Teaching for each pool
trial    a Teaching                     -> Taught
         a Selection, on one pool       -> Picked, after each round
         a Cell, with its picks         -> Evaluated
store    each of those, or Failed       -> files in the run folder

`icl.eval.suite` reads the study first, and `icl.eval.planning` lists the selections and cells after sampling.
The last stage is `icl.eval.report`, which reads only the run folder.
"""
