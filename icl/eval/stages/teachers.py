"""The teachers of a study's models: what they are, and which rows of a pool they label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from icl.core.errors import IclError, TransportError, located, notify
from icl.core.hashing import digest
from icl.core.records import Example, Output, Prediction
from icl.eval.labelled_table import ReplayedRow
from icl.eval.stages.load import Model, load_model
from icl.eval.stages.sample import Dataset, Rows
from icl.eval.study import ModelEntry, TeacherEntry
from icl.learners.fewshot.learner import FewShot
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Learner, Traits
from icl.learners.model_loading import ModelLoader
from icl.learners.predictor import LeftOut, Predictor
from icl.learners.registry import LEARNERS
from icl.selection.registry import METHODS
from icl.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Teacher:
    entry: TeacherEntry
    #: What gives its answers for the test rows. None for a column that some of them lack.
    model: Model | None


@dataclass(frozen=True)
class Taught:
    """The labels of the teaching with this `key`: each one's row of the pool, output and confidence."""

    key: str
    labels: Sequence[tuple[int, Output, float | None]]
    #: In dollars, with nothing cached. None without a price.
    cost: float | None


@dataclass(frozen=True, eq=False)
class Teaching:
    """A teacher's work on one pool. It sees no gold label, so all methods and budgets share it."""

    #: A hash of all that its labels depend on.
    key: str
    task: str
    seed: int
    teacher: Teacher
    #: The rows that it may label.
    candidates: Sequence[int]
    title: str

    def run(self, pool: Rows, unlabelled: LabelledSet, order: Callable[[], Sequence[int]]) -> Taught:
        """`order` gives the pool's rows, the most useful first."""
        entry, rows = self.teacher.entry, self.rows(unlabelled, order)
        if entry.column:
            answers = [_replayed(pool[row], entry) for row in rows]
            cost = None if entry.label_price is None else entry.label_price * len(rows)
        else:
            answers, cost = self._ask([pool[row].example for row in rows], unlabelled)
        task = unlabelled.task
        labels = [
            (row, output, confidence)
            for row, (output, confidence) in zip(rows, answers, strict=True)
            if output is not None and task.classes.keys() >= set(task.output_type.labels_in(output))
        ]
        if not labels:
            notify(f"{self.title}: it gave no label, so its student learns from people's labels alone.")
        return Taught(self.key, labels, cost)

    def rows(self, unlabelled: LabelledSet, order: Callable[[], Sequence[int]]) -> list[int]:
        """Those that it is asked about. Each counts against `max_cost` with the most that it could cost."""
        entry, rows = self.teacher.entry, list(self.candidates)
        count = min(entry.labels or len(rows), len(rows))
        if count == len(rows) and entry.max_cost is None:
            return rows
        allowed = set(rows)
        rows = [row for row in order() if row in allowed][:count]
        if entry.max_cost is None:
            return rows
        if entry.label_price is not None:
            fixed, costs = 0.0, [entry.label_price] * len(rows)
        else:
            predictor, price = self.learner.fit(unlabelled), self.learner.engine.price
            assert price
            # `calibrate` has requests of its own, which are sent once.
            fixed = price.at_most(predictor.forecast_max_usage([], 0))
            usages = (predictor.forecast_max_usage([unlabelled.pool.examples[row]], 0) for row in rows)
            costs = [price.at_most(usage) - fixed for usage in usages]
        return rows[: sum(round(fixed + total, 9) <= entry.max_cost for total in accumulate(costs))]

    @property
    def learner(self) -> FewShot:
        """That of a live teacher."""
        assert self.teacher.model
        assert isinstance(self.teacher.model.learner, FewShot)
        return self.teacher.model.learner

    def _ask(
        self, queries: Sequence[Example], unlabelled: LabelledSet
    ) -> tuple[list[tuple[Output | None, float | None]], float | None]:
        predictor, price = self.learner.fit(unlabelled), self.learner.engine.price
        replies = predictor.predict(queries) if queries else []
        if failed := [one for one in replies if one.status == "error"]:
            raise TransportError(f"The server failed on {len(failed)} of its rows. {failed[0].error}")
        usage = predictor.measure_usage(queries, replies)
        answers = [(one.output if one.status == "ok" else None, one.confidence) for one in replies]
        return answers, price.of(usage) if price and usage else None


def plan_teaching(teacher: Teacher, dataset: Dataset, seed: int, pool_key: object, trial: str) -> Teaching:
    """`pool_key` covers the task, the embedder and the pool."""
    entry, pool = teacher.entry, dataset.pools[seed]
    scored = (*dataset.holdouts[seed], *(row for test in dataset.tests.values() for row in test.rows))
    taken, candidates = {row.example.key for row in scored}, []
    for number, row in enumerate(pool):
        if row.example.key not in taken and (not entry.column or _has_answer(row, entry)):
            candidates.append(number)
        taken.add(row.example.key)
    source: object = teacher.model and teacher.model.identity
    if entry.column:
        source = [_replayed(pool[row], entry) for row in candidates]
    limits = entry.labels, entry.max_cost, entry.settings.get("price")
    # With a limit, `adaptive` on `hybrid` decides which rows it is asked about.
    order = (entry.labels or entry.max_cost) and (METHODS["adaptive"].version, LEARNERS["hybrid"].version)
    key = digest(pool_key, seed, candidates, source, limits, order)
    return Teaching(key, dataset.task.name, seed, teacher, candidates, f"{entry.scored_as}, {trial}")


def load_teacher(entry: TeacherEntry, dataset: Dataset, loader: ModelLoader) -> Teacher:
    if entry.column:
        rows = [row for test in dataset.tests.values() for row in test.rows]
        if lacking := sum(not _has_answer(row, entry) for row in rows):
            notify(
                f"The {entry.scored_as} has no score of its own, since {lacking:,} of the {len(rows):,} "
                "test rows have nothing in its column."
            )
            return Teacher(entry, None)
        replay = _Replay({(row.example.id, row.example.key): _replayed(row, entry)[0] for row in rows})
        scored = ModelEntry.model_validate({"model": replay, "as": entry.scored_as})
        return Teacher(entry, load_model(scored, dataset.task, {}, loader))
    model = load_model(entry.as_model(), dataset.task, {}, loader)
    with located(f"The {entry.scored_as}"):
        if not isinstance(model.learner, FewShot):
            raise IclError("a teacher is a language model, such as hf:ID or openai:NAME, or a `column`.")
        if model.learner.options.blend or not model.learner.caches_replies:
            raise IclError(
                "a teacher answers by itself and keeps its replies. Leave out `blend` and `cache`."
            )
        if entry.max_cost is not None and not model.learner.engine.price:
            raise IclError("`max_cost` needs the model's `price`.")
    return Teacher(entry, model)


def _has_answer(row: object, entry: TeacherEntry) -> bool:
    return isinstance(row, ReplayedRow) and entry.column in row.answers


def _replayed(row: object, entry: TeacherEntry) -> tuple[Any, float | None]:
    assert isinstance(row, ReplayedRow)
    return row.answers[entry.column or ""], row.confidences.get(entry.confidence or "")


class _Replay(Learner):
    """Gives a column's answers, which are by each test row's id and text."""

    def __init__(self, answers: dict[tuple[str, str], Output | None]) -> None:
        self.answers, self.fingerprint = answers, digest(list(answers.items()))

    def traits(self, task: Task) -> Traits:
        return Traits(frozenset(), predicts_zero_shot=True)

    def fit(self, labelled: Labelled) -> Predictor:
        return _Replaying(as_labelled_set(labelled), self.answers)


class _Replaying(Predictor):
    def __init__(self, labelled: LabelledSet, answers: dict[tuple[str, str], Output | None]) -> None:
        super().__init__(labelled)
        self._answers = answers

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        outputs = (self._answers[query.id, query.key] for query in queries)
        return [Prediction(output, "invalid" if output is None else "ok") for output in outputs]
