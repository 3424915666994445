"""The select stage: runs a method on a pool, with the gold labels in place of a person's."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from icl.eval.plan import Rounds, Selection
from icl.eval.stages.embed import EmbeddedPool
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.learner import Learner
from icl.selection.loop import initial_state, selection_rounds


@dataclass(frozen=True)
class Picked:
    """The picks of the selection with this `key`, so far."""

    key: str
    rounds: Rounds
    finished: bool
    #: The seconds that each round took. None for a round that an earlier run had stored.
    seconds: Sequence[float | None] = ()
    #: For each pass that the method's model made over the pool: how many labels it had, and how many rows it
    #: read.
    passes: Sequence[tuple[int, int]] = ()

    @property
    def count(self) -> int:
        return sum(map(len, self.rounds))


def select(
    selection: Selection, pool: EmbeddedPool, stored_rounds: Rounds, stand_in: Learner | None = None
) -> Iterator[Picked]:
    """Yields the picks after each round. A dry run passes a `stand_in` for the model that the method asks."""
    # It grows with each round, and tells the checkpoint store which earlier models a new one builds on.
    round_ends: list[int] = []
    template = replace(pool.unlabelled, checkpoints=CheckpointStore(selecting=True, round_ends=round_ends))
    learner = stand_in or (selection.model.learner if selection.model else None)
    final_count = min(selection.size, template.pool.distinct_rows)
    state = initial_state(template, selection.selector, learner)
    # All methods share the vectors, so embedding must not count in the time of the first.
    _ = template.pool.vectors
    gold_labels = [row.output for row in pool.rows]
    rounds: Rounds = []
    seconds: list[float | None] = []
    start = time.perf_counter()
    for rows in selection_rounds(
        selection.selector, state, selection.size, gold_labels=gold_labels, stored_rounds=stored_rounds
    ):
        seconds = [*seconds, None if len(rounds) < len(stored_rounds) else time.perf_counter() - start]
        rounds = [*rounds, rows]
        round_ends.append(sum(map(len, rounds)))
        passes = list(state.acquisition_model.passes) if state.acquisition_model else []
        yield Picked(selection.key, rounds, round_ends[-1] == final_count, seconds, passes)
        start = time.perf_counter()
