"""The fit stage: fits a cell's model to the labels that its budget buys."""

from dataclasses import replace
from itertools import accumulate

from icl.core.errors import IclError
from icl.eval.plan import Cell, Rounds, first_picks
from icl.eval.stages.embed import EmbeddedPool
from icl.eval.stages.sample import Rows
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.predictor import Predictor
from icl.learners.validated import fit_predictor


def fit(cell: Cell, pool: EmbeddedPool, rounds: Rounds) -> Predictor:
    """`rounds` are those of the cell's selection, which may have picked more than the cell's budget."""
    demonstrations = pool.rows if cell.budget == "all" else _picked_rows(pool, rounds, cell.budget)
    # A model that selected was trained after each round, and the one that is scored is among those.
    round_ends = list(accumulate(map(len, rounds))) if cell.model_selected else []
    labelled = replace(
        pool.unlabelled,
        demonstrations=demonstrations,
        checkpoints=CheckpointStore(round_ends=round_ends),
        retriever=cell.retrieval.retriever if cell.retrieval else None,
    )
    return fit_predictor(cell.model.learner, {}, labelled)


def _picked_rows(pool: EmbeddedPool, rounds: Rounds, budget: int) -> Rows:
    rows = [pool.rows[row] for row in first_picks(rounds, budget)]
    # With too few, the score would be stored under the wrong budget.
    if len(rows) < min(budget, pool.unlabelled.pool.distinct_rows):
        raise IclError(
            f"A selection has {len(rows)} of its {budget} picks. Delete the run's `selections`, "
            "and run again."
        )
    return rows
