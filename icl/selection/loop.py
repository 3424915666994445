"""The one selection loop: a selector proposes, someone labels, and the selector is asked again."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icl.core.errors import IclError, notify
from icl.core.hashing import generator
from icl.learners.base import Learner, Need
from icl.selection.acquisition import AcquisitionModel
from icl.selection.pool import Pool
from icl.tasks.task import Task


class Oracle:
    """Holds the pool's labels in a study, and counts those that it reveals."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self.revealed: dict[int, str] = {}

    def reveal(self, rows: Sequence[int]) -> None:
        self.revealed |= {row: self._labels[row] for row in rows}


@dataclass(frozen=True)
class SelectionState:
    """All that a selector sees. `labels` holds revealed labels only.

    `excluded` rows cannot be picked and do not count as labelled. `resumed` says that the selector's last
    proposal was short, and has been labelled since.
    """

    pool: Pool
    labelled: Sequence[int]
    labels: Mapping[int, str]
    seed: int
    acquisition_model: AcquisitionModel | None = None
    excluded: Sequence[int] = ()
    resumed: bool = False

    @cached_property
    def available(self) -> NDArray[np.bool_]:
        """The rows that may be picked: not labelled, and not a copy of a labelled or earlier row."""
        available: NDArray[np.bool_] = self.pool.first_copy == np.arange(len(self.pool))
        available[self.pool.first_copy[[*self.labelled, *self.excluded]]] = False
        available.flags.writeable = False
        return available

    @property
    def model(self) -> AcquisitionModel:
        if self.acquisition_model is None:
            raise IclError("This method asks for a model's confidence, so it must set needs_model = True.")
        return self.acquisition_model

    def shuffled(self) -> list[int]:
        """The available rows in a random order, which depends on the seed alone."""
        order = generator(self.seed, "selection").permutation(len(self.pool))
        rows: list[int] = order[self.available[order]].tolist()
        return rows

    def sample(self, size: int) -> NDArray[np.intp]:
        """The available rows for a model to read, in order: all, or so many, drawn afresh in each round."""
        if self.available.sum() <= size:
            return np.flatnonzero(self.available)
        notify(
            f"The model reads a random {size:,} of the pool's {len(self.pool):,} rows in each round. "
            "The method's setting `sample` changes that."
        )
        order = generator(self.seed, "sample", len(self.labelled)).permutation(len(self.pool))
        return np.sort(order[self.available[order]][:size])

    def by_rising_confidence(self, size: int) -> NDArray[np.intp]:
        """The `sample`, least confident first. A row that is too long for the model comes last."""
        rows = self.sample(size)
        found = [prediction.confidence for prediction in self.model(self.labels, rows.tolist())]
        if all(confidence is None for confidence in found):
            raise IclError("The model gave no confidence for any row of the pool, so it cannot select.")
        return rows[np.argsort([np.inf if value is None else value for value in found], kind="stable")]


class Selector(ABC):
    """A new method is one subclass. Its constructor's arguments are its settings."""

    #: Whether it asks for a model's predictions.
    needs_model: bool = False
    #: Whether its picks at one budget start its picks at any larger one.
    nested: bool = False
    #: What it asks of the model beyond a confidence, and whether all rows must have the same classes.
    needs: frozenset[Need] = frozenset()
    needs_classes: bool = False
    #: What selects in a bank when no model is named.
    usual_model: str = "knn"
    #: The most rows that its model reads in a round. Every method with a model has this setting, as `sample`.
    most_rows_read: int = 10_000

    @abstractmethod
    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        """Up to `count` available rows. Fewer means "label these, then ask again"."""

    def round_size(self, labelled: int) -> int:
        """The picks of a round that no budget cuts short, or 0 where that is not fixed."""
        return 0


def require_able(selector: Selector, method: str, learner: Learner, model: str, task: Task) -> None:
    """Refuse, before any work is done, a model that cannot give what the method needs."""
    if selector.needs_classes and not task.labels:
        raise IclError(f"Method {method} needs classes, and the task {task.name} has none.")
    lacking = sorted(selector.needs - learner.gives(task)) if learner.gives_confidence else ["probabilities"]
    if lacking:
        remedy = f"Select with another model, such as {selector.usual_model}"
        if not task.is_closed:
            remedy = (
                "For free-text outputs, use votek or least-confidence with a model that has log-probabilities"
            )
        elif set(lacking) <= {"features", "first-token states"}:
            remedy += ", or set the method's `features` to embedder"
        raise IclError(
            f"Method {method} cannot select with {model}, which gives no {' or '.join(lacking)}. "
            f"{remedy} (in a study, as the method's `model`)."
        )


def selection_rounds(
    selector: Selector,
    pool: Pool,
    count: int,
    *,
    seed: int = 0,
    labelled: Sequence[int] = (),
    oracle: Oracle | None = None,
    acquisition_model: AcquisitionModel | None = None,
    begun: Sequence[Sequence[int]] = (),
) -> Iterator[list[int]]:
    """`count` new rows in all, round by round. The rounds that were `begun` earlier are not chosen again."""
    picks: list[int] = []
    earlier = list(begun)

    def current_state() -> SelectionState:
        labels = dict(oracle.revealed) if oracle else {}
        return SelectionState(pool, (*labelled, *picks), labels, seed, acquisition_model, resumed=bool(picks))

    count = capped(count, current_state())
    while wanted := count - len(picks):
        proposed = list(earlier.pop(0))[:wanted] if earlier else []
        was_cut = not earlier and len(proposed) < min(wanted, selector.round_size(len(labelled) + len(picks)))
        if was_cut or not proposed:
            # A model that is trained again may differ, and stored scores rest on the earlier picks.
            fresh = ask(selector, current_state(), wanted)
            proposed = list(dict.fromkeys([*proposed, *fresh]))[: max(len(proposed), len(fresh))]
        picks += proposed
        if oracle:
            oracle.reveal(proposed)
        yield proposed


def run_selection(selector: Selector, pool: Pool, count: int, **circumstances: Any) -> list[int]:
    """`count` new rows, in pick order."""
    return list(chain.from_iterable(selection_rounds(selector, pool, count, **circumstances)))


def capped(count: int, state: SelectionState) -> int:
    if not is_integer(count) or count < 0:
        raise IclError(f"The number of picks must be a whole number, 0 or more. Got {count!r}.")
    if not is_integer(state.seed):
        raise IclError(f"The seed must be a whole number. Got {state.seed!r}.")
    if count > (distinct := int(state.available.sum())):
        notify(f"{count} picks were asked for, but the pool has {distinct} distinct unlabelled rows.")
    return min(int(count), distinct)


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def ask(selector: Selector, state: SelectionState, wanted: int) -> list[int]:
    """One turn of the loop."""
    proposed = [int(row) for row in selector.propose(state, wanted)]
    allowed = {row for row in proposed if 0 <= row < len(state.pool) and state.available[row]}
    if not 0 < len(allowed) == len(proposed) <= wanted:
        raise IclError(
            f"{type(selector).__name__} must propose 1 to {wanted} different available rows, "
            f"but gave {proposed!r:.80}."
        )
    return proposed
