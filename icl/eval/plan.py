"""A study as a list of cells, each keyed by everything that its predictions depend on."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.names import find_class
from icl.core.spending import CostTracker
from icl.core.user_code import class_identity
from icl.eval.measures import Measures
from icl.eval.model_loading import Model, load_models, selecting_entry
from icl.eval.sampling import Dataset, load_dataset, rows_digest
from icl.eval.study import ALL_LABELS, ZERO_SHOT, Budget, MethodEntry, Study, local_or_hub
from icl.learners.fewshot import FewShot
from icl.retrieval.embedder import Embedder
from icl.retrieval.graph import is_large
from icl.retrieval.retriever import RetrievalMode
from icl.selection.active import Active
from icl.selection.loop import Selector, require_able
from icl.selection.registry import METHODS, load_selector

_SAMPLING_KEYS = ("unit", "order", "groups", "identities")

#: The picked rows of the pool, round by round.
Rounds = list[list[int]]


@dataclass(frozen=True, eq=False)
class Selection:
    """One run of the selection loop. A nested method runs once, for its largest budget.

    `source` is a key of all that the picks depend on, apart from their number.
    """

    source: str
    method: str
    selector: Selector
    acquisition_model: Model | None
    seed: int
    size: int

    @property
    def key(self) -> str:
        return digest(self.source, self.size)

    @property
    def title(self) -> str:
        model = f" with {self.acquisition_model.label}" if self.acquisition_model else ""
        return f"{self.method}{model}, seed {self.seed}"


@dataclass(frozen=True, eq=False)
class Cell:
    key: str
    test_set: str
    model: Model
    method: str
    retrieval: RetrievalMode | None
    budget: Budget
    seed: int
    selection: Selection | None
    #: Whether each turn of a dialogue sees the predicted state.
    feeds_back: bool
    #: Whether its model also selected, and so has earlier rounds of its own.
    selects_itself: bool

    @property
    def is_initial(self) -> bool:
        """Whether its method has had no say yet, and its labels are still those of `random`."""
        selector = self.selection and self.selection.selector
        return isinstance(selector, Active) and int(self.budget) <= selector.initial

    @property
    def acquisition_model(self) -> Model | None:
        return self.selection.acquisition_model if self.selection else None

    @property
    def title(self) -> str:
        budget = f"{self.budget} labels" if self.selection else None
        parts = self.model.label, self.method, budget, self.retrieval, f"seed {self.seed}", self.test_set
        return ", ".join(filter(None, parts))


class Plan:
    """Making a plan checks the whole study, so that a mistake shows before any work is done.

    Without a `cost_tracker` the plan is dry: servers get no request that costs anything.
    """

    def __init__(self, study: Study, folder: Path, cost_tracker: CostTracker | None = None) -> None:
        self.study = study
        self._settings = {entry.label: _method_settings(entry, study) for entry in study.methods}
        self.selectors = {
            entry.label: load_selector(entry.name, **self._settings[entry.label]) for entry in study.methods
        }
        for entry in study.methods:
            shared = study.active_learning.sample if study.active_learning else None
            if shared and entry.settings.get("sample") is None:
                self.selectors[entry.label].most_rows_read = shared
            if entry.model and not self.selectors[entry.label].needs_model:
                raise IclError(f"Method {entry.label} uses no model. Remove its `model` setting.")
        self.dataset: Dataset = load_dataset(study, folder)
        self.measures = Measures(study, self.dataset, folder)
        self.embedder = Embedder(local_or_hub(study.embedder, folder))
        self.models = load_models(study, self.dataset.task, folder, cost_tracker)
        self.pool_digests = {seed: rows_digest(rows) for seed, rows in self.dataset.pools.items()}
        task = self.dataset.task
        self.feeds_back = bool(task.state) and study.state == "predicted"
        databases = self.measures.databases
        self.test_digests = {
            name: digest(
                rows_digest(test.rows), self.feeds_back and test.units, databases and databases.identity
            )
            for name, test in self.dataset.tests.items()
        }
        wording = task.model_dump(exclude={"name", "description", "data", "matching", *_SAMPLING_KEYS})
        self._common = digest(version("icl-kit"), wording, list(task.labels), self.embedder.identity)
        self.cells = [cell for entry in study.models for cell in self._cells(self.models[entry.label])]
        if not self.cells:
            raise IclError(
                "Nothing to run: only language models have a zero-shot score. Add a budget above 0."
            )
        if 0 in study.scored_budgets and all(cell.budget for cell in self.cells):
            notify("The budget 0 is left out, since only language models have a zero-shot score.")

    def _cells(self, model: Model) -> Iterator[Cell]:
        study = self.study
        prompted = isinstance(model.learner, FewShot)
        modes: list[RetrievalMode | None] = [*study.retrieval] if prompted else [None]

        def cells(
            method: str,
            budget: Budget,
            mode: RetrievalMode | None,
            seed: int,
            picks: Selection | None,
        ) -> Iterator[Cell]:
            uses_pool = budget or model.learner.inference_options.calibrate
            source = picks.source if picks else self.pool_digests[seed] if uses_pool else ""
            own = bool(
                picks and picks.acquisition_model and picks.acquisition_model.identity == model.identity
            )
            for name, rows in self.test_digests.items():
                key = digest(self._common, model.identity, source, budget, mode, seed, rows)
                yield Cell(key, name, model, method, mode, budget, seed, picks, self.feeds_back, own)

        for budget in study.scored_budgets:
            if budget == 0:
                if prompted:
                    yield from cells(ZERO_SHOT, budget, None, study.seeds[0], None)
            elif budget == "all":
                for mode, seed in product(modes, study.seeds):
                    yield from cells(ALL_LABELS, budget, mode, seed, None)
            else:
                for mode, entry, seed in product(modes, study.methods, study.seeds):
                    yield from cells(
                        entry.label, budget, mode, seed, self._selection(entry, model, budget, seed)
                    )

    def _selection(self, entry: MethodEntry, evaluated: Model, budget: int, seed: int) -> Selection:
        selector = self.selectors[entry.label]
        acquisition_model = None
        if selector.needs_model:
            named = selecting_entry(entry, self.study)
            acquisition_model = self.models[named.label] if named else evaluated
            require_able(
                selector, entry.label, acquisition_model.learner, acquisition_model.label, self.dataset.task
            )
        method = (
            class_identity(type(selector)),
            self._settings[entry.label],
            acquisition_model and acquisition_model.identity,
        )
        rows = len(self.dataset.pools[seed])
        shortcuts = ["approximate"] if is_large(rows) else []
        if acquisition_model and rows > selector.most_rows_read:
            shortcuts.append(str(selector.most_rows_read))
        source = digest(self._common, method, self.pool_digests[seed], seed, *shortcuts)
        size = max(b for b in self.study.scored_budgets if b != "all") if selector.nested else budget
        return Selection(source, entry.label, selector, acquisition_model, seed, size)


def _method_settings(entry: MethodEntry, study: Study) -> dict[str, Any]:
    """An active-learning method follows the study's protocol, unless its entry says otherwise."""
    if study.active_learning is None:
        return entry.settings
    usual = inspect.signature(find_class(entry.name, METHODS, "method")).parameters
    shared = study.active_learning.model_dump(include={"initial", "batch"})
    # Without those that are the method's own anyway, so that saying so makes no result stale.
    return {k: v for k, v in shared.items() if k in usual and usual[k].default != v} | entry.settings
