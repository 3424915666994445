"""The plan of a study: the selections to make, and the cells to score."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from icl.core.hashing import digest
from icl.embedding.embedder import Embedder
from icl.eval.stages.load import Method, Model, Retrieval
from icl.eval.stages.sample import Dataset
from icl.eval.study import Budget, Study
from icl.eval.study_metrics import StudyMetrics
from icl.selection.active import Active
from icl.selection.selector import Selector

#: The picked rows of a pool, round by round.
Rounds = list[list[int]]


@dataclass(frozen=True, eq=False)
class Selection:
    """One run of the selection loop. A method whose picks are nested runs once, to its largest budget."""

    #: A hash of all that the picks depend on, apart from how many there are.
    source_key: str
    task: str
    method: str
    selector: Selector
    #: The model that the method asks, if any.
    model: Model | None
    seed: int
    size: int
    #: What messages call its task and seed, such as "trec, replicate 3".
    trial: str

    @property
    def key(self) -> str:
        return digest(self.source_key, self.size)

    @property
    def title(self) -> str:
        model = f" with {self.model.label}" if self.model else ""
        return f"{self.method}{model}, {self.trial}"


@dataclass(frozen=True, eq=False)
class Cell:
    """One model's predictions on one test set, from one set of labels."""

    #: A hash of all that the predictions depend on.
    key: str
    task: str
    test_set: str
    model: Model
    method: str
    retrieval: Retrieval | None
    budget: Budget
    seed: int
    #: None at the budgets 0 and `all`.
    selection: Selection | None
    #: Whether each turn of a dialogue sees the predicted state, and not the gold one.
    feeds_back: bool
    with_diagnostics: bool
    trial: str

    @property
    def selecting_model(self) -> Model | None:
        return self.selection.model if self.selection else None

    @property
    def model_selected(self) -> bool:
        """Whether the model that is scored is also the one that the method asked."""
        return self.selecting_model is not None and self.selecting_model.identity == self.model.identity

    @property
    def is_initial(self) -> bool:
        """Whether its labels are all from an active-learning method's random start."""
        selector = self.selection and self.selection.selector
        return isinstance(selector, Active) and int(self.budget) <= selector.initial

    @property
    def title(self) -> str:
        budget = f"{self.budget} labels" if self.selection else None
        retrieval = self.retrieval.label if self.retrieval else None
        parts = self.model.label, self.method, budget, retrieval, self.trial, self.test_set
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class TaskPlan:
    """The part of a plan for one task."""

    study: Study
    dataset: Dataset
    metrics: StudyMetrics
    embedder: Embedder
    methods: list[Method]
    models: dict[str, Model]
    #: Hashes of each seed's pool, and of each test set.
    pool_digests: dict[int, str]
    test_digests: dict[str, str]
    cells: list[Cell]


@dataclass(frozen=True)
class Plan:
    #: By the task's name in results.
    tasks: dict[str, TaskPlan]
    #: Why each of a suite's other tasks could not be planned.
    failed_tasks: dict[str, str]
    #: Whether the study has `tasks`. Then a task that fails does not stop the others.
    is_suite: bool

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for task in self.tasks.values() for cell in task.cells]

    @cached_property
    def distinct_cells(self) -> dict[str, Cell]:
        """By key. Two entries of a study that differ only in name have the same cells."""
        return {cell.key: cell for cell in self.cells}

    @cached_property
    def selections(self) -> dict[str, Selection]:
        return {cell.selection.key: cell.selection for cell in self.cells if cell.selection}

    @property
    def models(self) -> list[Model]:
        return [model for task in self.tasks.values() for model in task.models.values()]


def first_picks(rounds: Rounds, count: int) -> list[int]:
    return list(chain.from_iterable(rounds))[:count]
