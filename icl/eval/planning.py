"""Makes a study's plan. Each selection and cell gets a key: a hash of all that its result depends on.

A run skips whatever its folder already holds under that key. So what goes into a key must not change between
releases, unless the results do.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path

from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.identity import RESULTS_VERSION, part_identity
from icl.core.records import output_text
from icl.embedding.embedder import Embedder
from icl.embedding.graph import is_large
from icl.embedding.suitability import notify_if_unsuited
from icl.eval.plan import Cell, Plan, Selection, TaskPlan
from icl.eval.stages.load import (
    Method,
    Model,
    Retrieval,
    Wording,
    load_method,
    load_models,
    load_prompts,
    load_retrieval,
    model_specs,
)
from icl.eval.stages.sample import Rows, TestSet, sample_dataset
from icl.eval.stages.teachers import load_teacher, plan_teaching
from icl.eval.study import Budget, Study
from icl.eval.study_metrics import load_metrics
from icl.eval.suite import Suite
from icl.learners.abstention import precision_target
from icl.learners.hybrid.names import undescribed_names
from icl.learners.model_loading import ModelLoader
from icl.learners.registry import LEARNERS
from icl.selection.selector import require_compatible
from icl.tasks.task import Task

#: The keys of a task that change no prediction. They name it, or decide how rows are sampled or scored.
_NOT_IN_KEYS = {"name", "description", "data", "matching", "unit", "order", "groups", "identities"}
#: These enter a cell's key only where they are set, so that stored cells stay valid.
_IN_KEYS_IF_SET = {"descriptions", "multi_label", "schema", "open_classes", "aliases"}


def make_plan(suite: Suite) -> Plan:
    """Checks the whole study, so that a mistake shows before any work is done."""
    specs = [spec for study in suite.studies.values() for spec in model_specs(study)]
    loader = ModelLoader(specs, suite.folder)
    embedders: dict[object, Embedder] = {}
    tasks, errors = {}, {}
    for name, study in suite.studies.items():
        try:
            task = _Planner(study, name, suite.folder, loader, embedders).plan()
        except IclError as error:
            errors[name] = error
        else:
            tasks[task.dataset.task.name] = task
    if not tasks:
        name, first_error = next(iter(errors.items()))
        raise IclError(f"No task can run. {name}: {first_error}") if len(errors) > 1 else first_error
    for name, problem in errors.items():
        notify(f"The task {name} is left out: {problem}")
    return Plan(tasks, {name: str(error) for name, error in errors.items()}, suite.has_tasks)


class _Planner:
    """Plans one task. Its `name` is "" outside a suite."""

    def __init__(
        self, study: Study, name: str, folder: Path, loader: ModelLoader, embedders: dict[object, Embedder]
    ) -> None:
        self.study, self._is_in_suite = study, bool(name)
        self.methods = [load_method(entry, study) for entry in study.methods]
        self.retrievals = list(map(load_retrieval, study.retrieval))
        self.dataset = sample_dataset(study, folder, name)
        self.metrics = load_metrics(study.metrics, self.dataset, folder)
        self.embedder = _shared_embedder(study, folder, embedders)
        task, first_pool = self.dataset.task, next(iter(self.dataset.pools.values()))
        notify_if_unsuited(self.embedder, [row.example for row in first_pool], undescribed_names(task))
        self.prompts = load_prompts(study, task)
        self.models = load_models(study, self.methods, task, self.prompts, loader)
        self._target = precision_target(study.precision, study.confidence)
        for label in (entry.label for entry in study.models if self._target):
            if not self.models[label].traits.gives_probabilities(task):
                raise IclError(f"precision: for this task, {label} gives no probabilities to abstain by.")

        self.teachers = {
            name: load_teacher(one, self.dataset, loader) for name, one in study.teachers.items()
        }
        #: Those that have a score of their own, by its name.
        self._scored_teachers = {one.model.label: one.model for one in self.teachers.values() if one.model}
        for model in filter(None, (teacher.model for teacher in self.teachers.values())):
            if model.label in self.models or self._scored_teachers[model.label].identity != model.identity:
                raise IclError(f"Two different models are called {model.label!r}. Name one with `as:`.")
        self.models |= self._scored_teachers

        self._feeds_back = bool(task.output_type.feedback_input) and self.study.state == "predicted"
        wordings = (wording for model in self.models.values() for wording in model.wordings.values())
        self._own_wording = Wording("", task)
        self._shared_keys = {one: self._shared_key(one.task) for one in (self._own_wording, *wordings)}
        self.pool_digests = {seed: self._rows_digest(rows) for seed, rows in self.dataset.pools.items()}
        # Empty without a precision, so that stored cells stay valid.
        self._promise_keys = {
            seed: [asdict(self._target), self._rows_digest(rows), self.pool_digests[seed]]
            if self._target
            else []
            for seed, rows in self.dataset.holdouts.items()
        }
        self._teachings = {
            (name, seed): plan_teaching(
                teacher,
                self.dataset,
                seed,
                (self._shared_keys[self._own_wording], pool),
                self._trial_name(seed),
            )
            for name, teacher in self.teachers.items()
            for seed, pool in self.pool_digests.items()
        }
        self.test_digests = {name: self._test_digest(test) for name, test in self.dataset.tests.items()}
        self._share_digests = {
            (name, seed): self._test_digest(test.scored_by(seed))
            if test.replicates
            else self.test_digests[name]
            for name, test in self.dataset.tests.items()
            for seed in self.study.trial_seeds
        }

    def plan(self) -> TaskPlan:
        study = self.study
        cells = [cell for entry in study.models for cell in self._cells(self.models[entry.label])]
        _check_cells(study, cells)
        cells += [cell for model in self._scored_teachers.values() for cell in self._cells_with(model, "")]
        digests = self.pool_digests, self.test_digests
        return TaskPlan(
            study,
            self.dataset,
            self.metrics,
            self.embedder,
            self.methods,
            self.models,
            self.prompts,
            *digests,
            cells,
            self.teachers,
            list(self._teachings.values()),
        )

    def _shared_key(self, task: Task) -> str:
        return digest(
            RESULTS_VERSION,
            _task_key(task),
            list(task.classes),
            self.embedder.identity,
            # The order of its fields matters, and a digest sorts keys.
            *([output_text(task.schema)] if task.schema else []),
        )

    def _cells(self, model: Model) -> Iterable[Cell]:
        """A cell that several prompts leave as it is comes once."""
        cells = (cell for prompt in self.prompts or [""] for cell in self._cells_with(model, prompt))
        return {
            (cell.key, cell.test_set, cell.method, cell.retrieval, cell.prompt): cell for cell in cells
        }.values()

    def _cells_with(self, model: Model, prompt: str) -> Iterator[Cell]:
        wording, is_teacher = model.wordings[prompt], model.label in self._scored_teachers
        for budget in [0] if is_teacher else self.study.budgets_of(model.label):
            for retrieval, method, seed in self._settings(model, budget):
                selection = self._selection(method, model, prompt, int(budget), seed) if method else None
                labels_key = selection.source_key if selection else self._pool_key(model, budget, seed)
                fit_key = model.identity, labels_key, budget, retrieval.identity if retrieval else None, seed
                promise, teaching = (
                    [] if is_teacher else self._promise_keys[seed],
                    self._teaching(model, seed),
                )
                key = self._shared_keys[wording], *fit_key, *promise, *filter(None, [teaching])
                for test_set in self.dataset.tests:
                    yield Cell(
                        key=digest(*key, self._share_digests[test_set, seed]),
                        task=self.dataset.task.name,
                        test_set=test_set,
                        model=model,
                        wording=wording,
                        retrieval=retrieval,
                        budget=budget,
                        seed=seed,
                        selection=selection,
                        feeds_back=self._feeds_back,
                        with_diagnostics=self.study.diagnostics,
                        trial=self._trial_name(seed),
                        target=None if is_teacher else self._target,
                        teaching=teaching,
                    )

    def _teaching(self, model: Model, seed: int) -> str:
        return self._teachings[model.label, seed].key if model.label in self.teachers else ""

    def _settings(
        self, model: Model, budget: Budget
    ) -> Iterable[tuple[Retrieval | None, Method | None, int]]:
        """Each retriever, method and seed with which the model is scored at this budget."""
        seeds = self.study.trial_seeds
        if budget == 0:
            if not model.traits.predicts_zero_shot:
                return []
            # No seed changes a zero-shot prompt, but each has a pool, and each replicate test rows.
            varies = self.study.replicates or self._target or model.traits.learns_from_pool
            # A teacher is paired with each trial of its student.
            is_teacher = model.label in self._scored_teachers
            return product([None], [None], seeds if varies or is_teacher else seeds[:1])
        retrievals: list[Retrieval | None] = [*self.retrievals] if model.learner.few_shot else [None]
        if budget == "all":
            return product(retrievals, [None], seeds)
        methods = [method for method in self.methods if self.study.runs_method(model.label, method.label)]
        return product(retrievals, methods, seeds)

    def _pool_key(self, model: Model, budget: Budget, seed: int) -> str:
        """For a cell without a selection: the pool's digest, if its predictions depend on the pool."""
        uses_pool = budget == "all" or model.traits.learns_from_pool or model.calibrates_zero_shot
        return self.pool_digests[seed] if uses_pool else ""

    def _selection(self, method: Method, evaluated: Model, prompt: str, budget: int, seed: int) -> Selection:
        task, selector, model = self.dataset.task, method.selector, None
        if selector.needs_model or method.model:
            model = self.models[method.model.label] if method.model else evaluated
            require_compatible(selector, method.label, model.learner, model.label, task)
        # The shortcuts for large pools change the picks, so they are in the key wherever they apply.
        pool_size, shortcuts = len(self.dataset.pools[seed]), []
        if is_large(pool_size):
            shortcuts.append("approximate")
        if selector.can_use_model and pool_size > selector.most_rows_read:
            shortcuts.append(str(selector.most_rows_read))
        own_learner = selector.own_learner(task)
        own_identity = own_learner and part_identity(type(own_learner), LEARNERS, "learner")
        method_key = method.class_key, method.settings_key, model.identity if model else own_identity
        wording = model.wordings[prompt] if model else self._own_wording
        asked = model.learner if model else own_learner
        teaching = self._teaching(evaluated, seed) if asked and asked.traits(task).learns_from_models else ""
        pool_key = self.pool_digests[seed], seed, *shortcuts, *filter(None, [teaching])
        source_key = digest(self._shared_keys[wording], method_key, *pool_key)
        budgets = self.study.budgets_of(evaluated.label)
        size = max(b for b in budgets if b != "all") if selector.nested else budget
        return Selection(
            source_key,
            task.name,
            method.label,
            selector,
            model,
            wording,
            seed,
            size,
            self._trial_name(seed),
            teaching,
        )

    def _trial_name(self, seed: int) -> str:
        trial = f"replicate {seed}" if self.study.replicates else f"seed {seed}"
        return f"{self.dataset.task.name}, {trial}" if self._is_in_suite else trial

    def _test_digest(self, test: TestSet) -> str:
        verifier = self.dataset.verifier
        return digest(
            self._rows_digest(test.rows), self._feeds_back and test.units, verifier and verifier.identity
        )

    def _rows_digest(self, rows: Rows) -> str:
        content = [(row.example.id, row.example.fields, row.output) for row in rows]
        if self.embedder.identity:
            # Rows that it reads as it always has keep their key, and so their stored results.
            source, prompt = self.embedder.source, self.embedder.prompt
            is_rewritten = any(source.rewrites(row.example.text, prompt) for row in rows)
            return digest(content, *["whole texts"] * is_rewritten)
        # An embedder object is known only by the vectors that it gives.
        return digest(content, self.embedder.vectors_digest([row.example.text for row in rows]))


def _shared_embedder(study: Study, folder: Path, loaded: dict[object, Embedder]) -> Embedder:
    """Tasks with the same embedder share one, so that it is loaded once."""
    key = study.embedder if isinstance(study.embedder, str) else id(study.embedder)
    if key not in loaded:
        loaded[key] = Embedder(study.embedder, folder=folder)
    embedder, prompt = loaded[key], study.embedder_prompt
    return embedder.with_prompt(embedder.source.usual_prompt() if prompt is None else prompt)


def _check_cells(study: Study, cells: list[Cell]) -> None:
    if idle := (study.only or {}).keys() - {cell.model.label for cell in cells}:
        raise IclError(f"only: {min(idle)} has no zero-shot score, so give it a budget above 0.")
    if not cells:
        raise IclError(
            "Nothing to run: only hybrid and language models have a zero-shot score. Add a budget above 0."
        )
    if study.prompts and not any(cell.prompt for cell in cells):
        notify("The prompts are left out, since they change nothing that the study's models read.")
    wants_zero_shot = any(0 in study.budgets_of(entry.label) for entry in study.models)
    if wants_zero_shot and all(cell.budget for cell in cells):
        notify("The budget 0 is left out, since only hybrid and language models have a zero-shot score.")


def _task_key(task: Task) -> dict[str, object]:
    return {
        key: value
        for key, value in task.serialize().items()
        if key not in _NOT_IN_KEYS and (value or key not in _IN_KEYS_IF_SET)
    }
