"""The interface of a selection method, and the check that a model provides what a method needs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from icl.core.errors import IclError
from icl.learners.learner import Capability, Learner
from icl.selection.state import SelectionState
from icl.tasks.task import Task


class Selector(ABC):
    """A method of choosing which examples to label. Subclass it, and define `propose`.

    The constructor's arguments are its settings. An instance can stand wherever a method's name can.

    Attributes:
        needs_model: Set it to True if `propose` calls `state.model`.

    Examples:
        >>> class Longest(icl.Selector):
        ...     def propose(self, state, count):
        ...         rows = state.available.nonzero()[0]
        ...         return sorted(rows, key=lambda row: -len(state.pool.examples[row].text))[:count]
        >>> icl.Bank.open("tickets").select(3, Longest())
        Round(number=..., method='Longest', 3 examples, sheet='...csv')
    """

    needs_model: bool = False

    @abstractmethod
    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        """Chooses the next rows to label.

        Args:
            state: The pool and the labels so far, as an `icl.SelectionState`.
            count: How many more rows are wanted.

        Returns:
            From 1 to `count` different rows, each of them `state.available`. Fewer than `count` means "label
            these, then ask me again".

        Examples:
            >>> class OneAtATime(icl.Selector):
            ...     def propose(self, state, count):
            ...         return [state.available.argmax()]
            >>> icl.select([[0, 1], [1, 0], [1, 1]], 2, OneAtATime())
            [0, 1]
        """

    # The rest is not public.

    #: Whether its picks at one budget are the first of its picks at any larger budget.
    nested: bool = False
    #: Whether it uses a model if one is named, though it needs none.
    accepts_model: bool = False
    #: What it needs from the model besides a confidence.
    needs: frozenset[Capability] = frozenset()
    #: Whether it needs the same classes for every row.
    needs_classes: bool = False
    #: The model that selects in a bank when none is named.
    usual_model: str = "knn"
    #: The most rows that its model reads in a round. Users set it as `sample`.
    most_rows_read: int = 10_000

    @property
    def can_use_model(self) -> bool:
        return self.needs_model or self.accepts_model

    def needs_for(self, task: Task) -> frozenset[Capability]:
        return self.needs

    def own_learner(self, task: Task) -> Learner | None:
        """What a method that `accepts_model` uses if none is named. It costs no request and no training."""
        return None

    def round_size(self, labelled: int) -> int:
        """How many rows a full round picks after so many labels, or 0 if the method has no fixed rounds."""
        return 0


def require_compatible(selector: Selector, method: str, learner: Learner, model: str, task: Task) -> None:
    """Refuses a model that cannot provide what the method needs. `method` and `model` are their names."""
    if selector.needs_classes and not task.output_type.has_classes:
        raise IclError(f"Method {method} needs classes, and the task {task.name} has none.")
    provided = learner.traits(task).gives
    lacking = sorted(selector.needs_for(task) - provided) if "confidence" in provided else ["probabilities"]
    if not lacking:
        return
    remedy = f"Select with another model, such as {selector.usual_model}"
    if not task.output_type.is_closed:
        remedy = (
            "For such outputs, use adaptive, votek or least-confidence with a model that has a confidence"
        )
    elif set(lacking) <= {"features", "first-token states"}:
        remedy += ", or set the method's `features` to embedder"
    raise IclError(
        f"Method {method} cannot select with {model}, which gives no {' or '.join(lacking)}. "
        f"{remedy} (in a study, as the method's `model`)."
    )
