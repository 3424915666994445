"""The plan of a study: the selections to make and the cells to score, and how run.json describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

from icl.bank.defaults import stored_method, stored_retrieval
from icl.core.hashing import digest
from icl.embedding.embedder import Embedder
from icl.embedding.record import record_of
from icl.eval.migrations import NEWEST_FORMAT
from icl.eval.stages.load import Method, Model, Retrieval, Wording
from icl.eval.stages.sample import Dataset
from icl.eval.stages.teachers import Teacher, Teaching
from icl.eval.study import ALL_LABELS, ZERO_SHOT, Budget, Study
from icl.eval.study_metrics import StudyMetrics
from icl.learners.inference_options import InferenceOptions, default_options
from icl.metrics.thresholds import PrecisionTarget
from icl.selection.active import Active
from icl.selection.selector import Selector
from icl.tasks.task import Task

#: The picked rows of a pool, round by round.
Rounds = list[list[int]]
_PACKAGES = ("icl-kit", "torch", "transformers", "sentence-transformers", "numpy", "scikit-learn")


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
    #: As that model reads the task.
    wording: Wording
    seed: int
    size: int
    #: What messages call its task and seed, such as "trec, replicate 3".
    trial: str
    #: The key of the teaching whose labels the method's model learns from, if any.
    teaching: str = ""

    @property
    def key(self) -> str:
        return digest(self.source_key, self.size)

    @property
    def title(self) -> str:
        model = f" with {self.model.label}" if self.model else ""
        return ", ".join(filter(None, [self.method + model, self.wording.prompt, self.trial]))


@dataclass(frozen=True, eq=False)
class Cell:
    """One model's predictions on one test set, from one set of labels."""

    #: A hash of all that the predictions depend on.
    key: str
    task: str
    test_set: str
    model: Model
    wording: Wording
    retrieval: Retrieval | None
    budget: Budget
    seed: int
    #: None at the budgets 0 and `all`.
    selection: Selection | None
    #: Whether each turn of a dialogue sees the predicted state, and not the gold one.
    feeds_back: bool
    with_diagnostics: bool
    trial: str
    #: The precision to promise on the trial's hold-out.
    target: PrecisionTarget | None
    #: The key of the teaching whose labels its model learns from, if any.
    teaching: str = ""

    @property
    def method(self) -> str:
        if self.selection:
            return self.selection.method
        return ALL_LABELS if self.budget == "all" else ZERO_SHOT

    @property
    def prompt(self) -> str:
        """Empty unless a prompt counts for its model, or for the one that picked its labels."""
        return self.wording.prompt or (self.selection.wording.prompt if self.selection else "")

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
        parts = self.model.label, self.prompt, self.method, budget, retrieval, self.trial, self.test_set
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
    #: The task in the wording of each of the study's prompts.
    prompts: dict[str, Task]
    #: Hashes of each seed's pool, and of each test set.
    pool_digests: dict[int, str]
    test_digests: dict[str, str]
    cells: list[Cell]
    #: By the name of the model that learns from each.
    teachers: dict[str, Teacher]
    teachings: list[Teaching]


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
    def teachings(self) -> dict[str, Teaching]:
        return {one.key: one for task in self.tasks.values() for one in task.teachings}

    @cached_property
    def selections(self) -> dict[str, Selection]:
        return {cell.selection.key: cell.selection for cell in self.cells if cell.selection}


def describe(plan: Plan, test_keys: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """All that a report needs without the models or the data. `test_keys` names each test set's file."""
    return {
        "format": NEWEST_FORMAT,
        "versions": {package: version(package) for package in _PACKAGES},
        "suite": plan.is_suite,
        "failed_tasks": plan.failed_tasks,
        "tasks": [_describe_task(task) | {"tests": test_keys[name]} for name, task in plan.tasks.items()],
    }


def _describe_task(plan: TaskPlan) -> dict[str, Any]:
    task = plan.dataset.task
    unused = {"prompts", "seeds"} if plan.study.replicates else {"prompts"}
    study = plan.study.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=unused)
    return {
        "study": study | {"budgets": plan.study.scored_budgets},
        "task": task.serialize(),
        "prompts": {name: worded.serialize() for name, worded in plan.prompts.items()},
        "metrics": plan.metrics.records,
        "available_test_rows": {name: test.available_rows for name, test in plan.dataset.tests.items()},
        "held_out": plan.dataset.held_out,
        "embedder": plan.embedder.identity,
        "models": {label: _describe_model(model, task) for label, model in plan.models.items()},
        "teachers": {student: _describe_teacher(plan, student) for student in plan.teachers},
        "methods": {method.label: method.class_key for method in plan.methods},
        "digests": {"pools": plan.pool_digests, "tests": plan.test_digests},
        "for_banks": _describe_for_banks(plan),
        "cells": list(map(_describe_cell, plan.cells)),
    }


def _describe_teacher(plan: TaskPlan, student: str) -> dict[str, Any]:
    entry, identity = plan.teachers[student].entry, plan.models[student].identity
    untaught = (one.label for one in plan.study.models if not one.teacher)
    return {
        "teacher": entry.scored_as,
        "untaught": next((label for label in untaught if plan.models[label].identity == identity), None),
        "source": entry.model_dump(mode="json", include={"model", "column"}, exclude_none=True),
    }


def _describe_for_banks(plan: TaskPlan) -> dict[str, Any]:
    """Each part of the study by its label, as a bank would store it."""
    usual = default_options(plan.dataset.task)

    def pipeline(model: Model) -> InferenceOptions:
        return usual.overridden_by(few_shot.options) if (few_shot := model.learner.few_shot) else usual

    methods = zip(plan.study.methods, plan.methods, strict=True)
    return {
        "embedder": record_of(plan.embedder).model_dump(mode="json"),
        "methods": {
            entry.label: stored_method(entry.name, one.settings).model_dump() for entry, one in methods
        },
        "retrieval": {one.label: stored_retrieval(one.name, one.settings) for one in plan.study.retrieval},
        "models": {label: model.stored.model_dump() for label, model in plan.models.items()},
        "pipelines": {label: pipeline(model).model_dump() for label, model in plan.models.items()},
    }


def _describe_model(model: Model, task: Task) -> dict[str, Any]:
    few_shot = model.learner.few_shot
    return {
        "identity": model.identity,
        "pipeline": model.traits.options.turned_on,
        "calibrates_zero_shot": model.calibrates_zero_shot,
        **(few_shot.prompting_details(task) if few_shot else {"scoring": ""}),
    }


def _describe_cell(cell: Cell) -> dict[str, Any]:
    return {
        "key": cell.key,
        "selection": cell.selection.key if cell.selection else None,
        "test_set": cell.test_set,
        "model": cell.model.label,
        "method": cell.method,
        "selector_model": cell.selecting_model.label if cell.selecting_model else "",
        "retrieval": cell.retrieval.label if cell.retrieval else "",
        "prompt": cell.prompt,
        "budget": cell.budget,
        "seed": cell.seed,
        "initial": cell.is_initial,
    }
