"""The stages of a study. Each takes the records of the stages before it, and hands on its own.

load     a study's entries              -> its Methods, Retrievals and Models
sample   the task's tables              -> Dataset: a pool for each seed, and the test sets
embed    a pool's rows                  -> EmbeddedPool
select   a Selection, on that pool      -> Picked, after each round
fit      a Cell, with its picks         -> Predictor
predict  the cell's test rows           -> Evaluated
store    Picked, Evaluated or Failed    -> files in the run folder

`icl.eval.suite` reads the study first, and `icl.eval.plan` lists the selections and cells between sampling
and embedding. The last stage is `icl.eval.report`, which reads only the run folder.
"""
