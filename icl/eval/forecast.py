"""`icl.forecast`: what a study would take, found without sending a completion or loading a language model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from icl.core import progress as display
from icl.core.hashing import digest
from icl.core.notebook import html_table
from icl.core.records import Example, Prediction
from icl.core.spending import CostTracker, DryRunError, Price, Usage
from icl.eval.folder import RunFolder
from icl.eval.jobs import Scheduler, Worker
from icl.eval.plan import Cell, Plan, Rounds, Selection
from icl.eval.runner import planned
from icl.eval.stages.load import Model, Wording
from icl.eval.stages.teachers import Teaching
from icl.eval.stages.trial import Trial
from icl.eval.suite import StudySpec
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Learner, Traits
from icl.learners.predictor import LeftOut, ModelOutputs, Predictor
from icl.retrieval.registry import runs_model
from icl.tasks.task import Task

#: Is told the labels and the queries of each pass over the pool.
Observer = Callable[[LabelledSet, Sequence[Example]], None]


@dataclass(frozen=True)
class Forecast:
    """What `icl.forecast` found.

    Attributes:
        models: A dict for each language model, with its `requests`, `input_tokens`, `output_tokens` and
            `cost`. `upper_bound` says whether some of its prompts depend on replies, and so were bounded.
            `cached_tokens` and `cost_if_cached` are estimates for a model that reuses shared prefixes.
        labels: How many different training rows get a label. A suite adds up those of its tasks.
        labels_upper_bound: Whether `labels` is only a bound, since some picks depend on a model.
        test_labels: How many test rows are scored.
        selection: A dict for each `method` and the `model` that it asks: how many `selections` are still to
            make, the `rows_read` by that model, and the `requests` and `cost` of that, which are also in
            `models`. Where the dry run could make the picks itself, it has the `seconds` that they took.
        training: A dict for each `model` that trains: at most how many `trainings`, and their `steps` in all.
        failed_tasks: Why each of a suite's tasks that cannot run is left out.

    Examples:
        >>> icl.forecast("study.yaml", "runs/new", progress=False)
        Forecast(models=[], labels=..., selection=[{'method': 'random', 'model': '', 'selections': 2, ...)
    """

    models: list[dict[str, Any]]
    labels: int
    labels_upper_bound: bool
    test_labels: int
    selection: list[dict[str, Any]] = field(default_factory=list)
    training: list[dict[str, Any]] = field(default_factory=list)
    failed_tasks: dict[str, str] = field(default_factory=dict)

    def _repr_html_(self) -> str:
        labels = f"up to {self.labels:,}" if self.labels_upper_bound else f"{self.labels:,}"
        summary = f"The study reveals {labels} labels, and scores {self.test_labels:,} rows."
        others = {"Selection": self.selection, "Training": self.training}
        return html_table(self.models, summary) + "".join(
            html_table(rows, title) for title, rows in others.items() if rows
        )


def forecast(study: StudySpec, out: str | Path | None = None, *, progress: bool = True) -> Forecast:
    """Counts the requests, selections and trainings that `icl.run` would make. This is `icl run --dry-run`.

    Args:
        study: A study file's path, or a dict of its keys, as for `icl.run`.
        out: The run folder. Its finished cells are left out, and so are replies that are cached.
        progress: Whether to show progress on standard error.

    Returns:
        An `icl.Forecast`.

    Raises:
        IclError: If the study or its data has a mistake.

    Examples:
        >>> rows = [{"sentence": f"Review number {n}", "label": n % 2} for n in range(20)]
        >>> study = {"task": "sst2", "data": {"train": rows}, "test_share": 0.25, "budgets": [0]}
        >>> study |= {"embedder": "sentence-transformers/all-MiniLM-L6-v2"}
        >>> study |= {"models": ["hf:distilbert/distilgpt2"]}
        >>> icl.forecast(study, progress=False).models[0]["requests"]
        5
    """
    with planned(study, out, CostTracker(is_dry_run=True), progress) as (plan, folder):
        return _Forecaster(plan, folder).forecast()


@dataclass
class _SelectionCost:
    selections: int = 0
    rows_read: int = 0
    requests: int = 0
    cost: float | None = None
    seconds: float | None = None


class _Forecaster:
    """Totals are by a model's label, and so over all the tasks of a suite."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder = plan, folder
        self._worker = Worker(plan, {name: task.embedder for name, task in plan.tasks.items()})
        # By each selection's key. None stands for picks that cannot be known without running a model.
        self._picks: dict[str, Rounds | None] = {}
        self._counted_requests: set[str] = set()
        self._usage: dict[Model, Usage] = defaultdict(Usage)
        self._bounded_models: set[Model] = set()
        self._selection_costs: dict[tuple[str, str], _SelectionCost] = defaultdict(_SelectionCost)
        # The label and steps of each training, by all that the trained model depends on.
        self._trainings: dict[tuple[object, ...], tuple[str, int]] = {}

    def forecast(self) -> Forecast:
        plan = self._plan
        for teaching in Scheduler(plan, self._folder).teachings():
            self._count_teaching(teaching)
        # Pool by pool, since a worker keeps only so many.
        cells = sorted(plan.distinct_cells.values(), key=lambda cell: (cell.task, cell.seed))
        with display.bar("Counting tokens", len(cells)) as advance:
            for cell in cells:
                picks = self._select(cell.selection) if cell.selection else []
                if not self._folder.is_finished(replace(cell, with_diagnostics=False)):
                    self._count_cell(cell, picks)
                advance(1)
        label_counts = list(map(self._count_labels, plan.tasks))
        return Forecast(
            models=self._model_rows(),
            labels=sum(count for count, _ in label_counts),
            labels_upper_bound=any(is_bound for _, is_bound in label_counts),
            test_labels=sum(
                len(test.rows) for task in plan.tasks.values() for test in task.dataset.tests.values()
            ),
            selection=[
                {"method": method, "model": model, **asdict(cost)}
                for (method, model), cost in self._selection_costs.items()
            ],
            training=self._training_rows(),
            failed_tasks=plan.failed_tasks,
        )

    def _model_rows(self) -> list[dict[str, Any]]:
        by_label: dict[str, list[tuple[Model, dict[str, Any]]]] = defaultdict(list)
        for task in self._plan.tasks.values():
            for model in task.models.values():
                if few_shot := model.learner.few_shot:
                    by_label[model.label].append((model, few_shot.prompting_details(task.dataset.task)))
        rows = []
        for label, entries in by_label.items():
            models = [model for model, _ in entries]
            costs = [cost for model in models if (cost := _cost(model, self._usage[model])) is not None]
            row: dict[str, Any] = {"model": label}
            row |= {
                key: ", ".join(dict.fromkeys(details[key] for _, details in entries))
                for key in ("scoring", "counting")
            }
            row |= sum((self._usage[model] for model in models), Usage()).totals()
            row["cost"] = sum(costs) if costs else None
            prices = [(price, self._usage[model]) for model in models if (price := _price(model))]
            row["cost_if_cached"] = sum(price.of(usage) for price, usage in prices) if prices else None
            row["upper_bound"] = not self._bounded_models.isdisjoint(models)
            rows.append(row)
        return rows

    def _training_rows(self) -> list[dict[str, Any]]:
        trainings, steps = Counter[str](), Counter[str]()
        for label, training_steps in self._trainings.values():
            trainings[label] += 1
            steps[label] += training_steps
        return [
            {"model": label, "trainings": count, "steps": steps[label]} for label, count in trainings.items()
        ]

    def _count_labels(self, task_name: str) -> tuple[int, bool]:
        """How many different rows get a label, and whether that is only an upper bound."""
        task = self._plan.tasks[task_name]
        pools = task.dataset.pools
        fully_labelled = {cell.seed for cell in task.cells if cell.budget == "all"}
        ids = {row.example.id for seed in fully_labelled for row in pools[seed]}
        held_out = {row.example.id for rows in task.dataset.holdouts.values() for row in rows}
        ids, unknown = ids | held_out, 0
        for selection in {
            cell.selection.key: cell.selection for cell in task.cells if cell.selection
        }.values():
            if (picks := self._select(selection)) is not None:
                ids |= {pools[selection.seed][row].example.id for row in chain(*picks)}
            elif selection.seed not in fully_labelled:
                unknown += selection.size
        possible = len(held_out | {row.example.id for rows in pools.values() for row in rows})
        return min(len(ids) + unknown, possible), unknown > 0

    def _select(self, selection: Selection) -> Rounds | None:
        if selection.key not in self._picks:
            self._picks[selection.key] = self._folder.picks(selection) or self._select_afresh(selection)
        return self._picks[selection.key]

    def _select_afresh(self, selection: Selection) -> Rounds | None:
        """Makes the picks if that is cheap. Otherwise it counts what that would take, and returns None."""
        model, trial = selection.model, self._worker.trial(selection)
        cost = self._selection_costs[selection.method, model.label if model else ""]
        cost.selections += 1
        if not (model and (model.is_heavy or model.learner.few_shot)):
            try:
                *_, picked = trial.select(selection, [])
            except DryRunError:
                # A user's own class asks a server, so its picks stay unknown.
                return None
            cost.rows_read += sum(rows for _, rows in picked.passes)
            cost.seconds = (cost.seconds or 0) + sum(filter(None, picked.seconds))
            # With a teacher's labels, the picks will be others.
            return None if selection.teaching else picked.rounds
        stand_in = _StandInLearner(model.learner, partial(self._bound_pass_over_pool, selection, model, cost))
        *_, picked = trial.select(selection, self._folder.stored_rounds(selection), stand_in)
        for label_count, rows in picked.passes:
            cost.rows_read += rows
            self._count_training(model, selection.wording, selection, label_count, is_selecting_model=True)
        return None

    def _count_cell(self, cell: Cell, picks: Rounds | None) -> None:
        trial = self._worker.trial(cell)
        label_count = len(trial.rows) if cell.budget == "all" else min(cell.budget, len(trial.rows))
        self._count_training(
            cell.model,
            cell.wording,
            cell.selection or cell,
            label_count,
            is_selecting_model=cell.model_selected,
            teaching=cell.teaching,
        )
        if not cell.model.learner.few_shot:
            return
        queries = trial.dataset.tests[cell.test_set].scored_by(cell.seed).queries
        queries += [example for example, _ in trial.holdout.rows if cell.target]
        if picks is None or cell.feeds_back or (cell.retrieval and runs_model(cell.retrieval.retriever)):
            self._add_bound(cell.model, cell.wording, trial, queries, label_count)
            return
        self._count_requests(cell.model, trial.fit(cell, picks), queries)

    def _count_teaching(self, teaching: Teaching) -> None:
        if not teaching.teacher.entry.column:
            trial = self._worker.trial(teaching)
            rows = teaching.rows(trial.unlabelled, lambda: trial.teaching_order)
            model = self._plan.tasks[teaching.task].models[teaching.teacher.entry.scored_as]
            queries = [trial.rows[row].example for row in rows]
            self._count_requests(model, model.learner.fit(trial.unlabelled), queries)

    def _count_requests(self, model: Model, predictor: Predictor, queries: Sequence[Example]) -> None:
        for key, usage in predictor.forecast_usage(queries, predictor.find_demonstrations(queries)).items():
            # A prompt that two cells share is sent once.
            if key not in self._counted_requests:
                self._counted_requests.add(key)
                self._usage[model] += usage

    def _count_training(
        self,
        model: Model,
        wording: Wording,
        source: Selection | Cell,
        label_count: int,
        *,
        is_selecting_model: bool,
        teaching: str = "",
    ) -> None:
        """`source` is the selection that the labels come from, or the cell if it has all of the pool's."""
        if steps := model.traits.training_steps(label_count):
            labels_key = source.key if isinstance(source, Selection) else (source.task, source.seed)
            trained = model.identity, teaching, digest(wording.task.serialize())
            self._trainings[trained, labels_key, label_count, is_selecting_model] = model.label, steps

    def _bound_pass_over_pool(
        self,
        selection: Selection,
        model: Model,
        cost: _SelectionCost,
        labelled: LabelledSet,
        queries: Sequence[Example],
    ) -> None:
        if not model.learner.few_shot:
            return
        # The true picks will differ from the stand-in's, so the rows that are labelled here may be read too.
        examples = {
            example.id: example for example in (*queries, *(d.example for d in labelled.demonstrations))
        }
        trial = self._worker.trial(selection)
        usage = self._add_bound(
            model, selection.wording, trial, list(examples.values()), len(labelled.demonstrations)
        )
        cost.requests += usage.requests
        if (dollars := _cost(model, usage)) is not None:
            cost.cost = (cost.cost or 0) + dollars

    def _add_bound(
        self, model: Model, wording: Wording, trial: Trial, queries: Sequence[Example], label_count: int
    ) -> Usage:
        """Adds the most that the queries could take, whichever rows of the pool are labelled."""
        predictor = model.learner.fit(replace(trial.unlabelled, task=wording.task, demonstrations=trial.rows))
        usage = predictor.forecast_max_usage(queries, label_count)
        self._usage[model] += usage
        self._bounded_models.add(model)
        return usage


def _price(model: Model) -> Price | None:
    return model.learner.few_shot.engine.price if model.learner.few_shot else None


def _cost(model: Model, usage: Usage) -> float | None:
    price = _price(model)
    return price.at_most(usage) if price else None


class _StandInLearner(Learner):
    """Takes a selecting model's place, to find out what the method would ask it. Its answers mean nothing."""

    def __init__(self, real: Learner, observe: Observer) -> None:
        self._real, self._observe = real, observe

    def traits(self, task: Task) -> Traits:
        return self._real.traits(task)

    def fit(self, labelled: Labelled) -> Predictor:
        return _StandInPredictor(as_labelled_set(labelled), self._observe)


class _StandInPredictor(Predictor):
    def __init__(self, labelled: LabelledSet, observe: Observer) -> None:
        super().__init__(labelled)
        self._observe = observe

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        self._observe(self.labelled, queries)
        return [Prediction(None, confidence=0.0)] * len(queries)

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        self._observe(self.labelled, queries)
        features = np.arange(len(queries), dtype=np.float32)[:, None]
        return ModelOutputs(np.full((len(queries), 2), 0.5), features, features)

    def dropout_outputs(
        self, queries: Sequence[Example], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        return (self.model_outputs(queries) for _ in range(passes))
