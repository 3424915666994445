"""`icl.forecast`: what a study would take, found without sending a completion or loading a language model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from icl.core import progress as display
from icl.core.notebook import html_table
from icl.core.records import Example
from icl.core.spending import Usage
from icl.eval.folder import RunFolder
from icl.eval.plan import Cell, Plan, Rounds, Selection
from icl.eval.runner import planned
from icl.eval.stages.fit import fit
from icl.eval.stages.load import Model, StudySpec
from icl.eval.stages.select import select
from icl.eval.stand_in import StandInLearner
from icl.eval.worker import Worker
from icl.learners.labelled_set import LabelledSet


@dataclass(frozen=True)
class Forecast:
    """What `icl.forecast` found.

    Attributes:
        models: A dict for each language model, with its `requests`, `input_tokens`, `output_tokens` and
            `cost`. `upper_bound` says whether some of its prompts depend on replies, and so were bounded.
        labels: How many different training rows get a label.
        labels_upper_bound: Whether `labels` is only a bound, since some picks depend on a model.
        test_labels: How many test rows are scored.

    Example:
        >>> icl.forecast("study.yaml", "runs/new", progress=False)
        Forecast(models=[], labels=..., labels_upper_bound=False, test_labels=...)
    """

    models: list[dict[str, Any]]
    labels: int
    labels_upper_bound: bool
    test_labels: int

    def _repr_html_(self) -> str:
        labels = f"up to {self.labels:,}" if self.labels_upper_bound else f"{self.labels:,}"
        return html_table(
            self.models, f"The study reveals {labels} labels, and scores {self.test_labels:,} rows."
        )


def forecast(study: StudySpec, out: str | Path | None = None, *, progress: bool = True) -> Forecast:
    """Counts what `icl.run` would ask of each language model. This is `icl run --dry-run`.

    Args:
        study: A study file's path, or a dict of its keys, as for `icl.run`.
        out: The run folder. Its finished cells are left out, and so are replies that are cached.
        progress: Whether to show progress on standard error.

    Returns:
        An `icl.Forecast`.

    Raises:
        IclError: If the study or its data has a mistake.

    Example:
        >>> rows = [{"sentence": f"Review number {n}", "label": n % 2} for n in range(20)]
        >>> study = {"task": "sst2", "data": {"train": rows}, "split": "random", "budgets": [0]}
        >>> study |= {"embedder": "sentence-transformers/all-MiniLM-L6-v2"}
        >>> study |= {"models": ["hf:distilbert/distilgpt2"]}
        >>> icl.forecast(study, progress=False).models[0]["requests"]
        5
    """
    with planned(study, out, None, progress) as (plan, folder):
        return _Forecaster(plan, folder).forecast()


class _Forecaster:
    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder = plan, folder
        self._worker = Worker(plan.dataset, plan.embedder)
        # By each selection's key. None stands for picks that cannot be known without running a model.
        self._picks: dict[str, Rounds | None] = {}
        self._counted_requests: set[str] = set()
        self._usage: dict[Model, Usage] = defaultdict(Usage)
        self._bounded_models: set[Model] = set()

    def forecast(self) -> Forecast:
        plan = self._plan
        with display.bar("Counting tokens", len(plan.distinct_cells)) as advance:
            for cell in plan.distinct_cells.values():
                picks = self._select(cell.selection) if cell.selection else []
                if cell.model.learner.prompted_engines() and not self._folder.has_cell(cell.key):
                    self._count_cell(cell, picks)
                advance(1)
        labels, is_bound = self._count_labels()
        rows = [self._row(model) for model in plan.models.values() if model.learner.prompted_engines()]
        return Forecast(rows, labels, is_bound, sum(len(test.rows) for test in plan.dataset.tests.values()))

    def _row(self, model: Model) -> dict[str, Any]:
        usage, price = self._usage[model], model.learner.prompted_engines()[0].price
        details = model.learner.prompting_details(self._plan.dataset.task)
        return {
            "model": model.label,
            "scoring": details["scoring"],
            "counting": details["counting"],
            **asdict(usage),
            "cost": price.of(usage) if price else None,
            "upper_bound": model in self._bounded_models,
        }

    def _count_labels(self) -> tuple[int, bool]:
        """How many different rows get a label, and whether that is only an upper bound."""
        pools = self._plan.dataset.pools
        fully_labelled = {cell.seed for cell in self._plan.cells if cell.budget == "all"}
        ids = {row.example.id for seed in fully_labelled for row in pools[seed]}
        unknown = 0
        for key, picks in self._picks.items():
            selection = self._plan.selections[key]
            if picks is not None:
                ids |= {pools[selection.seed][row].example.id for row in chain(*picks)}
            elif selection.seed not in fully_labelled:
                unknown += selection.size
        possible = len({row.example.id for rows in pools.values() for row in rows})
        return min(len(ids) + unknown, possible), unknown > 0

    def _select(self, selection: Selection) -> Rounds | None:
        if selection.key in self._picks:
            return self._picks[selection.key]
        picks, model, pool = self._folder.picks(selection), selection.model, self._worker.pool(selection.seed)
        if picks is None and model and (model.is_heavy or model.learner.prompted_engines()):
            stand_in = StandInLearner(partial(self._bound_pass_over_pool, model))
            list(select(selection, pool, self._folder.stored_rounds(selection), stand_in))
        elif picks is None:
            picks = list(select(selection, pool, []))[-1].rounds
        self._picks[selection.key] = picks
        return picks

    def _count_cell(self, cell: Cell, picks: Rounds | None) -> None:
        queries = self._plan.dataset.tests[cell.test_set].queries
        if picks is None or cell.feeds_back:
            label_count = self._plan.study.pool_size if cell.budget == "all" else cell.budget
            self._add_bound(cell.model, cell.seed, queries, label_count)
            return
        for key, usage in fit(cell, self._worker.pool(cell.seed), picks).forecast_usage(queries).items():
            # A prompt that two cells share is sent once.
            if key not in self._counted_requests:
                self._counted_requests.add(key)
                self._usage[cell.model] += usage

    def _bound_pass_over_pool(self, model: Model, labelled: LabelledSet, queries: Sequence[Example]) -> None:
        # The true picks will differ from the stand-in's, so the rows that are labelled here may be read too.
        examples = {
            example.id: example for example in (*queries, *(d.example for d in labelled.demonstrations))
        }
        self._add_bound(model, labelled.seed, list(examples.values()), len(labelled.demonstrations))

    def _add_bound(self, model: Model, seed: int, queries: Sequence[Example], label_count: int) -> None:
        """Adds the most that the queries could take, whichever rows of the pool are labelled."""
        if model.learner.prompted_engines():
            pool = self._worker.pool(seed)
            predictor = model.learner.fit(LabelledSet(pool.unlabelled.task, pool.unlabelled.pool, pool.rows))
            self._usage[model] += predictor.forecast_max_usage(queries, label_count)
            self._bounded_models.add(model)
