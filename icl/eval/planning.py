"""Makes a study's plan.

Every selection and cell gets a key, which is a hash of all that its result depends on.

A run skips whatever its folder already holds under that key. So what goes into a key must not change between
releases, unless the results do.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product

from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.spending import CostTracker
from icl.eval.plan import Cell, Plan, Selection
from icl.eval.stages.load import (
    Method,
    Model,
    Retrieval,
    StudySource,
    load_methods,
    load_models,
    load_retrievals,
)
from icl.eval.stages.sample import Dataset, Rows, sample_dataset
from icl.eval.study import ALL_LABELS, ZERO_SHOT, Budget, Study
from icl.eval.study_metrics import load_metrics
from icl.retrieval.embedder import Embedder
from icl.retrieval.graph import is_large
from icl.selection.selector import require_compatible

#: The keys of a task that change no prediction. They name it, or decide how rows are sampled or scored.
_NOT_IN_KEYS = {"name", "description", "data", "matching", "unit", "order", "groups", "identities"}


def make_plan(source: StudySource, cost_tracker: CostTracker | None = None) -> Plan:
    """Checks the whole study, so that a mistake shows before any work is done.

    Without a `cost_tracker` it is a dry run, in which servers get no request that costs money.
    """
    study = source.study
    methods, retrievals = load_methods(study), load_retrievals(study)
    dataset = sample_dataset(study, source.folder)
    metrics = load_metrics(study.metrics, dataset, source.folder)
    embedder = Embedder(study.embedder, folder=source.folder)
    models = load_models(source, methods, dataset.task, cost_tracker)

    planner = _Planner(study, dataset, embedder, methods, retrievals, models)
    cells = [cell for entry in study.models for cell in planner.cells(models[entry.label])]
    if not cells:
        raise IclError("Nothing to run: only language models have a zero-shot score. Add a budget above 0.")
    if 0 in study.scored_budgets and all(cell.budget for cell in cells):
        notify("The budget 0 is left out, since only language models have a zero-shot score.")
    return Plan(
        study, dataset, metrics, embedder, methods, models, planner.pool_digests, planner.test_digests, cells
    )


@dataclass
class _Planner:
    study: Study
    dataset: Dataset
    embedder: Embedder
    methods: list[Method]
    retrievals: list[Retrieval]
    models: dict[str, Model]

    def __post_init__(self) -> None:
        task, verifier = self.dataset.task, self.dataset.verifier
        self._feeds_back = bool(task.output_type.feedback_input) and self.study.state == "predicted"
        self._shared_key = digest(
            version("icl-kit"),
            task.model_dump(exclude=_NOT_IN_KEYS),
            list(task.labels),
            self.embedder.identity,
        )
        self.pool_digests = {seed: self._rows_digest(rows) for seed, rows in self.dataset.pools.items()}
        self.test_digests = {
            name: digest(
                self._rows_digest(test.rows), self._feeds_back and test.units, verifier and verifier.identity
            )
            for name, test in self.dataset.tests.items()
        }

    def cells(self, model: Model) -> Iterator[Cell]:
        seeds = self.study.seeds
        retrievals: list[Retrieval | None] = [*self.retrievals] if model.learner.uses_retriever else [None]
        for budget in self.study.scored_budgets:
            if budget == 0:
                if model.learner.predicts_zero_shot:
                    yield from self._cell_per_test_set(model, ZERO_SHOT, budget, None, seeds[0], None)
            elif budget == "all":
                for retrieval, seed in product(retrievals, seeds):
                    yield from self._cell_per_test_set(model, ALL_LABELS, budget, retrieval, seed, None)
            else:
                for retrieval, method, seed in product(retrievals, self.methods, seeds):
                    selection = self._selection(method, model, budget, seed)
                    yield from self._cell_per_test_set(
                        model, method.label, budget, retrieval, seed, selection
                    )

    def _cell_per_test_set(
        self,
        model: Model,
        method: str,
        budget: Budget,
        retrieval: Retrieval | None,
        seed: int,
        selection: Selection | None,
    ) -> Iterator[Cell]:
        if selection:
            labels_key = selection.source_key
        else:
            uses_pool = budget == "all" or model.learner.inference_options.calibrate
            labels_key = self.pool_digests[seed] if uses_pool else ""
        retriever_key = retrieval.identity if retrieval else None
        for test_set, rows_key in self.test_digests.items():
            key = digest(self._shared_key, model.identity, labels_key, budget, retriever_key, seed, rows_key)
            yield Cell(
                key,
                test_set,
                model,
                method,
                retrieval,
                budget,
                seed,
                selection,
                self._feeds_back,
                self.study.diagnostics,
            )

    def _selection(self, method: Method, evaluated: Model, budget: int, seed: int) -> Selection:
        selector, model = method.selector, None
        if selector.needs_model:
            model = self.models[method.model.label] if method.model else evaluated
            require_compatible(selector, method.label, model.learner, model.label, self.dataset.task)
        # The shortcuts for large pools change the picks, so they are in the key wherever they apply.
        pool_size, shortcuts = len(self.dataset.pools[seed]), []
        if is_large(pool_size):
            shortcuts.append("approximate")
        if model and pool_size > selector.most_rows_read:
            shortcuts.append(str(selector.most_rows_read))
        method_key = method.class_key, method.settings_key, model and model.identity
        source_key = digest(self._shared_key, method_key, self.pool_digests[seed], seed, *shortcuts)
        size = max(b for b in self.study.scored_budgets if b != "all") if selector.nested else budget
        return Selection(source_key, method.label, selector, model, seed, size)

    def _rows_digest(self, rows: Rows) -> str:
        content = [(row.example.id, row.example.fields, row.output) for row in rows]
        if self.embedder.identity:
            return digest(content)
        # An embedder object is known only by the vectors that it gives.
        return digest(content, self.embedder.vectors_digest([row.example.text for row in rows]))
