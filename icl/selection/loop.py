"""The selection loop: a selector proposes rows, they are labelled, and the selector is called again.

`icl.select`, banks and studies all select through `selection_rounds`. A bank takes one round of it at a time,
since a person gives the labels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from icl.core.errors import IclError, notify
from icl.core.numerics import is_integer
from icl.core.records import Output
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import Learner
from icl.selection.selector import Selector
from icl.selection.state import AcquisitionModel, SelectionState


def initial_state(template: LabelledSet, selector: Selector, learner: Learner | None) -> SelectionState:
    """The state before any label. The selector and the `learner` that it uses share one pool and one seed."""
    learner = learner or selector.own_learner(template.task)
    model = AcquisitionModel(learner, template) if learner else None
    return SelectionState(template.pool, labelled=(), labels={}, seed=template.seed, acquisition_model=model)


def selection_rounds(
    selector: Selector,
    state: SelectionState,
    count: int,
    *,
    gold_labels: Sequence[Output] | None = None,
    stored_rounds: Sequence[Sequence[int]] = (),
) -> Iterator[list[int]]:
    """Yields the rows of each round, until `count` new rows are picked or the pool is used up.

    In a study, each round's rows get their `gold_labels`, which the selector sees in no other way.
    `stored_rounds` are those of an earlier run. They are replayed, and not chosen again.
    """
    remaining = _possible_count(count, state)
    stored = list(stored_rounds)
    state = replace(state, is_simulated=gold_labels is not None)
    while remaining:
        rows = list(stored.pop(0))[:remaining] if stored else []
        full_round = min(remaining, selector.round_size(len(state.labelled)))
        # The earlier run's last round may have ended early, at a smaller budget.
        if not rows or (not stored and len(rows) < full_round):
            proposed = propose(selector, state, remaining)
            # The stored rows come first: a model that is trained again may differ, and scores rest on them.
            rows = list(dict.fromkeys([*rows, *proposed]))[: max(len(rows), len(proposed))]
        revealed = {row: gold_labels[row] for row in rows} if gold_labels else {}
        state = replace(
            state, labelled=(*state.labelled, *rows), labels={**state.labels, **revealed}, resumed=True
        )
        remaining -= len(rows)
        yield rows


def propose(selector: Selector, state: SelectionState, count: int) -> list[int]:
    """Calls the selector for its next rows, and raises if they are not valid."""
    rows = [int(row) for row in selector.propose(state, count)]
    valid = {row for row in rows if 0 <= row < len(state.pool) and state.available[row]}
    if len(valid) != len(rows) or not 0 < len(rows) <= count:
        raise IclError(
            f"{type(selector).__name__} must propose 1 to {count} different available rows, "
            f"but gave {rows!r:.80}."
        )
    return rows


def _possible_count(count: int, state: SelectionState) -> int:
    """Checks the count and the seed, and lowers the count to the rows that are available."""
    if not is_integer(count) or count < 0:
        raise IclError(f"The number of picks must be a whole number, 0 or more. Got {count!r}.")
    if not is_integer(state.seed):
        raise IclError(f"The seed must be a whole number. Got {state.seed!r}.")
    available = int(state.available.sum())
    if count > available:
        notify(f"{count} picks were asked for, but the pool has {available} distinct unlabelled rows.")
    return min(int(count), available)
