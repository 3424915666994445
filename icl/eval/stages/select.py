"""The select stage: runs a method on a pool, with the gold labels in place of a person's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from icl.eval.plan import Rounds, Selection
from icl.eval.stages.embed import EmbeddedPool
from icl.learners.checkpoint_store import CachedCheckpoints
from icl.learners.learner import Learner
from icl.selection.loop import initial_state, selection_rounds


@dataclass(frozen=True)
class Picked:
    """The picks of the selection with this `key`, so far."""

    key: str
    rounds: Rounds
    finished: bool

    @property
    def count(self) -> int:
        return sum(map(len, self.rounds))


def select(
    selection: Selection, pool: EmbeddedPool, stored_rounds: Rounds, stand_in: Learner | None = None
) -> Iterator[Picked]:
    """Yields the picks after each round. A dry run passes a `stand_in` for the model that the method asks."""
    # It grows with each round, and tells the checkpoint store which earlier models a new one builds on.
    round_ends: list[int] = []
    template = replace(pool.unlabelled, checkpoints=CachedCheckpoints(round_ends))
    learner = stand_in or (selection.model.learner if selection.model else None)
    final_count = min(selection.size, template.pool.distinct_rows)
    rounds: Rounds = []
    for rows in selection_rounds(
        selection.selector,
        initial_state(template, learner),
        selection.size,
        gold_labels=[row.output for row in pool.rows],
        stored_rounds=stored_rounds,
    ):
        rounds = [*rounds, rows]
        round_ends.append(sum(map(len, rounds)))
        yield Picked(selection.key, rounds, finished=round_ends[-1] == final_count)
