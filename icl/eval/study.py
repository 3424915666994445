"""The schema of a study of one task.

`icl.eval.suite` reads a file into one of these for each of its tasks.
"""

import math
from collections import Counter
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator, model_validator

from icl.core import limits
from icl.core.errors import suggest
from icl.embedding.encoders import DEFAULT_EMBEDDER
from icl.eval.entries import Count, MethodEntry, MetricEntry, ModelEntry, NameOrObject, RetrieverEntry
from icl.retrieval.registry import DEFAULT_RETRIEVER
from icl.selection.active import BATCH, INITIAL
from icl.tasks.sources import DataSources

#: What results call the method at the budgets 0 and `all`, where nothing is selected.
ZERO_SHOT = "zero-shot"
ALL_LABELS = "all-labels"
#: Stands in for the budget, or for the task, in a row that averages over them.
MEAN: Final = "mean"
DEFAULT_BASELINE = "random"
DEFAULT_TEST_SHARE = 0.25

Whole = Annotated[int, Field(ge=0, strict=True)]
Budget = Whole | Literal["all"]


Share = Annotated[float, Field(gt=0, lt=1)]


def budget_order(budget: Budget | Literal["mean"]) -> float:
    """A sort key that puts a mean over the budgets first, and `all` last."""
    return {MEAN: -1.0, "all": math.inf}[budget] if isinstance(budget, str) else budget


def _as_list(value: object) -> object:
    """A single value stands for a list of one. A mapping is left for the schema to refuse."""
    return value if isinstance(value, list | dict | None) else [value]


class Shift(BaseModel):
    """The column `by`, and those of its values that no pool may have. With none listed, they are drawn."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    by: str = Field(min_length=1)
    held_out: list[str] = []

    @field_validator("held_out", mode="before")
    @classmethod
    def _as_list_of_texts(cls, value: object) -> object:
        return [str(item) for item in (value if isinstance(value, list) else [value])]


@dataclass(frozen=True)
class Split:
    """Sets test rows aside from `train`: some at random, and with `by`, whole domains as well."""

    test_share: float
    by: str | None
    held_out: list[str]
    #: The study's key that asks for it, for messages.
    key: str
    #: The names of the test sets.
    in_domain: str
    out_of_domain: str = "out-of-domain"


class Only(BaseModel):
    """The part of the study that one model runs. By default that is all of it."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    methods: Annotated[list[str], Field(min_length=1)] | None = None
    budgets: Annotated[list[Budget], Field(min_length=1)] | None = None

    @field_validator("methods", "budgets", mode="before")
    @classmethod
    def _allow_single_value(cls, value: object) -> object:
        return _as_list(value)


class ActiveLearning(BaseModel):
    """`initial` random labels, then `rounds` of `batch` picks, with a score after each."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    initial: Count = INITIAL
    batch: Count = BATCH
    rounds: Annotated[Whole, Field(le=limits.ROUNDS)] = 10
    sample: Count | None = None

    @property
    def budgets(self) -> list[int]:
        return [self.initial + self.batch * done for done in range(self.rounds + 1)]


class Study(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    task: NameOrObject
    data: DataSources | None = None
    pool_size: Count = 3000
    test_size: Count = 500
    embedder: NameOrObject = DEFAULT_EMBEDDER
    embedder_prompt: str | None = None
    methods: list[MethodEntry] = Field([MethodEntry(name="random"), MethodEntry(name="auto")], min_length=1)
    budgets: list[Budget] = Field([0, 18, 100, "all"], min_length=1)
    active_learning: ActiveLearning | None = None
    seeds: list[Whole] = Field([0, 1, 2], min_length=1, max_length=limits.SEEDS)
    replicates: Annotated[Count, Field(le=limits.SEEDS)] | None = None
    baseline: str | None = None
    retrieval: list[RetrieverEntry] = Field([RetrieverEntry(name=DEFAULT_RETRIEVER)], min_length=1)
    models: list[ModelEntry] = Field(min_length=1)
    metrics: list[MetricEntry] = []
    only: dict[str, Only] | None = None
    test_share: Share | None = None
    shift: Shift | None = None
    unit: str | None = None
    groups: str | None = None
    identities: list[str] = []
    rows_per_group: Whole | None = None
    smallest_group: Count = 5
    state: Literal["predicted", "gold"] = "predicted"
    diagnostics: bool = True

    @field_validator("methods", "budgets", "retrieval", "models", "metrics", "identities", mode="before")
    @classmethod
    def _allow_single_value(cls, value: object) -> object:
        # Not for seeds, since `seeds: 3` could mean three of them.
        return _as_list(value)

    @field_serializer("retrieval", mode="wrap")
    def _bare_names(self, entries: list[RetrieverEntry], serialize: Callable[[object], Any]) -> object:
        """A retriever without settings is written as its name."""
        return [entry["name"] if entry.keys() == {"name"} else entry for entry in serialize(entries)]

    @field_validator("budgets", mode="wrap")
    @classmethod
    def _explain_budgets(cls, value: object, validate: Callable[[object], object]) -> object:
        try:
            return validate(value)
        except ValueError:
            raise ValueError("write a list of whole numbers or `all`, as in [0, 18, 100, all]") from None

    @property
    def scored_budgets(self) -> list[Budget]:
        """The budgets that are listed, and with active learning the number of labels after each round."""
        if self.active_learning is None:
            return self.budgets
        listed = self.budgets if "budgets" in self.model_fields_set else []
        return sorted({*listed, *self.active_learning.budgets}, key=budget_order)

    def budgets_of(self, model: str) -> list[Budget]:
        listed = self._part_for(model).budgets
        return [budget for budget in self.scored_budgets if listed is None or budget in listed]

    def runs_method(self, model: str, method: str) -> bool:
        listed = self._part_for(model).methods
        return listed is None or method in listed

    def _part_for(self, model: str) -> Only:
        return (self.only or {}).get(model, Only())

    @property
    def train_split(self) -> Split | None:
        if shift := self.shift:
            return Split(
                self.test_share or DEFAULT_TEST_SHARE, shift.by, shift.held_out, "shift", "in-domain"
            )
        return Split(self.test_share, None, [], "test_share", "test") if self.test_share else None

    @property
    def trial_seeds(self) -> list[int]:
        """The seed of each trial. That of a replicate is its number."""
        return list(range(self.replicates)) if self.replicates else self.seeds

    @property
    def cell_count(self) -> int:
        """An upper bound, since not every model runs at every budget or with every retriever."""
        test_sets = len(self.data.test) if self.data else 0
        if split := self.train_split:
            test_sets += 2 if split.by else 1
        axes: list[Sized] = [self.methods, self.scored_budgets, self.trial_seeds, self.retrieval, self.models]
        return math.prod(map(len, axes)) * max(1, test_sets)

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        if self.replicates and "seeds" in self.model_fields_set:
            raise ValueError("give `seeds` or `replicates`, and not both")
        labels = [entry.label for entry in self.methods]
        if self.baseline is not None and self.baseline not in labels:
            advice = suggest(self.baseline, labels)
            raise ValueError(f"baseline: none of the methods is called {self.baseline!r}. {advice}")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        methods = [ZERO_SHOT, ALL_LABELS, *(entry.label for entry in self.methods)]
        labels = {
            key: [entry.label for entry in getattr(self, key)] for key in ("models", "retrieval", "metrics")
        }
        numbers: dict[str, list[Any]] = {"budgets": self.budgets, "seeds": self.seeds}
        for key, values in {"methods": methods, **labels, **numbers}.items():
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                remedy = "Remove one" if key in numbers else "Name one with `as:`"
                raise ValueError(f"{key}: two entries are called {repeated[0]!r}. {remedy}.")
        return self

    @model_validator(mode="after")
    def _check_only(self) -> Self:
        parts = (self.only or {}).values()
        named_and_known: dict[str, tuple[list[Any], list[Any]]] = {
            "models": (list(self.only or ()), [entry.label for entry in self.models]),
            "methods": (
                [m for part in parts for m in part.methods or ()],
                [entry.label for entry in self.methods],
            ),
            "budgets": ([b for part in parts for b in part.budgets or ()], self.scored_budgets),
        }
        for key, (named, known) in named_and_known.items():
            if unknown := [value for value in named if value not in known]:
                advice = suggest(str(unknown[0]), list(map(str, known)))
                raise ValueError(f"only: {unknown[0]!r} is not among the study's {key}. {advice}")
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.cell_count > limits.CELLS:
            raise ValueError(
                "its methods, budgets, seeds or replicates, retrieval modes, models and test sets make "
                f"{self.cell_count:,} cells, and the limit is {limits.CELLS:,}. Split the study."
            )
        return self
