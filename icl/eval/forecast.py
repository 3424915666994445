"""What a study would take, found without sending a completion or loading a language model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from icl.core import progress as display
from icl.core.records import Example, Prediction
from icl.core.spending import Usage
from icl.eval.folder import RunFolder
from icl.eval.model_loading import Model
from icl.eval.plan import Cell, Plan, Rounds, Selection
from icl.eval.runner import planned
from icl.eval.worker import Worker
from icl.learners.base import LabelledSet, ModelOutputs
from icl.learners.fewshot import FewShot, FewShotPredictor
from icl.selection.acquisition import AcquisitionModel, Labels


@dataclass(frozen=True)
class Forecast:
    """`models` has a row for each language model. `labels` counts the distinct training rows revealed."""

    models: list[dict[str, Any]]
    labels: int
    labels_upper_bound: bool
    test_labels: int


def forecast(study: str | Path, out: str | Path | None = None, *, progress: bool = True) -> Forecast:
    """What `run` has yet to ask each model, given what `out` and the cache already hold."""
    with planned(study, out, None, progress) as (plan, folder):
        return _Forecaster(plan, folder).forecast()


class _CountingModel(AcquisitionModel):
    """Stands in for a selecting model, and reports the labels and the rows of each pass over the pool."""

    def __init__(self, count: Callable[[Labels, Sequence[int]], None]) -> None:
        self._count = count

    def __call__(self, labels: Labels, rows: Sequence[int]) -> list[Prediction]:
        self._count(labels, rows)
        return [Prediction(None, confidence=0.0)] * len(rows)

    def read(self, labels: Labels, rows: Sequence[int]) -> ModelOutputs:
        self._count(labels, rows)
        features = np.array(rows, dtype=np.float32)[:, None]
        return ModelOutputs(np.full((len(rows), 2), 0.5), features, features)

    def sample(self, labels: Labels, rows: Sequence[int], *_: object) -> Iterator[ModelOutputs]:
        yield self.read(labels, rows)


class _Forecaster:
    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan = plan
        self._folder = folder
        self._worker = Worker(plan.dataset, plan.embedder)
        # None stands for picks that depend on replies.
        self._picks: dict[str, Rounds | None] = {}
        self._counted: set[str] = set()
        self._usage: dict[Model, Usage] = defaultdict(Usage)
        self._bounded: set[Model] = set()

    def forecast(self) -> Forecast:
        plan, pools = self._plan, self._plan.dataset.pools
        cells = list({cell.key: cell for cell in plan.cells}.values())
        with display.bar("Counting tokens", len(cells)) as advance:
            for cell in cells:
                picks = self._select(cell.selection) if cell.selection else []
                if isinstance(cell.model.learner, FewShot) and not self._folder.has_cell(cell.key):
                    self._count(cell, picks)
                advance(1)

        whole = {cell.seed for cell in cells if cell.budget == "all"}
        revealed = {row.example.id for seed in whole for row in pools[seed]}
        unknown = 0
        for selection in {cell.selection.key: cell.selection for cell in cells if cell.selection}.values():
            picks = self._picks[selection.key]
            revealed |= {pools[selection.seed][row].example.id for row in chain(*picks or [])}
            unknown += selection.size if picks is None and selection.seed not in whole else 0
        possible = len({row.example.id for rows in pools.values() for row in rows})
        return Forecast(
            [
                self._row(model, model.learner)
                for model in plan.models.values()
                if isinstance(model.learner, FewShot)
            ],
            min(len(revealed) + unknown, possible),
            unknown > 0,
            sum(len(test.rows) for test in plan.dataset.tests.values()),
        )

    def _row(self, model: Model, learner: FewShot) -> dict[str, Any]:
        usage, price = self._usage[model], learner.engine.price
        return {
            "model": model.label,
            "scoring": learner.scoring(self._plan.dataset.task),
            "counting": learner.engine.counting,
            **asdict(usage),
            "cost": price.of(usage) if price else None,
            "upper_bound": model in self._bounded,
        }

    def _select(self, selection: Selection) -> Rounds | None:
        if selection.key in self._picks:
            return self._picks[selection.key]
        picks, acquisition_model = self._folder.picks(selection), selection.acquisition_model
        if (
            picks is None
            and acquisition_model
            and (acquisition_model.is_heavy or isinstance(acquisition_model.learner, FewShot))
        ):
            counter = _CountingModel(partial(self._bound_pass, acquisition_model, selection.seed))
            list(self._worker.select(selection, self._folder.begun(selection), counter))
        elif picks is None:
            picks = list(self._worker.select(selection, []))[-1].rounds
        self._picks[selection.key] = picks
        return picks

    def _count(self, cell: Cell, picks: Rounds | None) -> None:
        queries = self._plan.dataset.tests[cell.test_set].queries
        if picks is None or cell.feeds_back:
            labels = self._plan.study.pool_size if cell.budget == "all" else cell.budget
            self._bound(cell.model, cell.seed, queries, labels)
            return
        predictor = self._worker.fit(cell, picks)
        assert isinstance(predictor, FewShotPredictor)
        for key, usage in predictor.forecast(queries).items():
            if key not in self._counted:
                self._counted.add(key)
                self._usage[cell.model] += usage

    def _bound_pass(self, model: Model, seed: int, labels: Labels, rows: Sequence[int]) -> None:
        """The true picks will differ from these, so the labelled rows may be read too."""
        pool = self._plan.dataset.pools[seed]
        self._bound(model, seed, [pool[row].example for row in {*labels, *rows}], len(labels))

    def _bound(self, model: Model, seed: int, queries: Sequence[Example], labels: int) -> None:
        if isinstance(model.learner, FewShot):
            dataset = self._plan.dataset
            candidates = LabelledSet(dataset.task, self._worker.pool(seed).space, dataset.pools[seed])
            self._usage[model] += model.learner.fit(candidates).forecast_at_most(queries, labels)
            self._bounded.add(model)
