"""The study file."""

import math
from collections import Counter
from collections.abc import Callable, Sized
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from icl.core import limits
from icl.core.errors import validating
from icl.core.files import user_path
from icl.core.yaml_reader import read_yaml
from icl.retrieval.embedder import DEFAULT_EMBEDDER
from icl.retrieval.retriever import RetrievalMode
from icl.selection.active import BATCH, INITIAL
from icl.tasks.sources import DataSources

ZERO_SHOT = "zero-shot"
ALL_LABELS = "all-labels"

Count = Annotated[int, Field(gt=0, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Budget = Whole | Literal["all"]


class _Entry(BaseModel):
    """A name, or a mapping of the name and settings. The named class checks its own settings."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)
    _key: ClassVar[str]
    shown_as: str | None = Field(None, alias="as", min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        # YAML reads a bare `finetune:` as a key without a value.
        if isinstance(value, dict) and list(value.values()) == [None] and cls._key not in value:
            value = f"{next(iter(value))}:"
        return {cls._key: value} if isinstance(value, str) else value

    @property
    def label(self) -> str:
        """Its name in results."""
        return self.shown_as or str(getattr(self, self._key))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ModelEntry(_Entry):
    _key = "model"
    model: str
    max_context: Count | None = None
    gpus: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


class MethodEntry(_Entry):
    _key = "name"
    name: str
    model: ModelEntry | None = None


class MetricEntry(_Entry):
    _key = "name"
    name: str
    key: str | None = None
    lower_is_better: bool | None = None


class Split(BaseModel):
    """Test rows come from `train`: at random, and with `by` from domains that no pool holds."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    by: str | None = None
    held_out: list[str] = []
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.25

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: object) -> object:
        if isinstance(value, str) and value != "random":
            raise ValueError("write `random`, or {by: COLUMN}")
        return {} if value == "random" else value

    @field_validator("held_out", mode="before")
    @classmethod
    def _list_as_text(cls, value: object) -> object:
        return [str(item) for item in (value if isinstance(value, list) else [value])]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.held_out and not self.by:
            raise ValueError("held_out needs `by`, the column that holds those values")
        return self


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

    task: str
    data: DataSources | None = None
    pool_size: Count = 3000
    test_size: Count = 500
    embedder: str = DEFAULT_EMBEDDER
    methods: list[MethodEntry] = Field([MethodEntry(name="random"), MethodEntry(name="auto")], min_length=1)
    budgets: list[Budget] = Field([0, 18, 100, "all"], min_length=1)
    active_learning: ActiveLearning | None = None
    seeds: list[Whole] = Field([0, 1, 2], min_length=1, max_length=limits.SEEDS)
    retrieval: list[RetrievalMode] = Field(["similar"], min_length=1)
    models: list[ModelEntry] = Field(min_length=1)
    metrics: list[MetricEntry] = []
    split: Split | None = None
    unit: str | None = None
    groups: str | None = None
    identities: list[str] = []
    rows_per_group: Whole | None = None
    smallest_group: Count = 5
    state: Literal["predicted", "gold"] = "predicted"

    @field_validator("methods", "budgets", "retrieval", "models", "metrics", "identities", mode="before")
    @classmethod
    def _list_single_value(cls, value: object) -> object:
        # Not seeds: `seeds: 3` could mean three of them.
        return [value] if isinstance(value, str | int) else value

    @field_validator("budgets", mode="wrap")
    @classmethod
    def _explain_budgets(cls, value: object, validate: Callable[[object], object]) -> object:
        try:
            return validate(value)
        except ValueError:
            raise ValueError("write a list of whole numbers or `all`, as in [0, 18, 100, all]") from None

    @property
    def scored_budgets(self) -> list[Budget]:
        """Those that are listed, with the end of each round of active learning."""
        if self.active_learning is None:
            return self.budgets
        listed = self.budgets if "budgets" in self.model_fields_set else []
        return sorted({*listed, *self.active_learning.budgets}, key=lambda b: math.inf if b == "all" else b)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        methods = [ZERO_SHOT, ALL_LABELS, *(entry.label for entry in self.methods)]
        named: dict[str, list[Any]] = {"methods": methods, "models": [entry.label for entry in self.models]}
        named |= {"metrics": [entry.label for entry in self.metrics]} if self.metrics else {}
        plain: dict[str, list[Any]] = {key: getattr(self, key) for key in ("budgets", "seeds", "retrieval")}
        for key, values in (named | plain).items():
            value, count = Counter(values).most_common(1)[0]
            if count > 1:
                remedy = "Name one with `as:`" if key in named else "Remove one"
                raise ValueError(f"{key}: two entries are called {value!r}. {remedy}.")
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        test_sets = len(self.data.test if self.data else ()) + (1 + bool(self.split.by) if self.split else 0)
        lists: list[Sized] = [self.methods, self.scored_budgets, self.seeds, self.retrieval, self.models]
        if (cells := math.prod(map(len, lists)) * max(1, test_sets)) > limits.CELLS:
            raise ValueError(
                f"its methods, budgets, seeds, retrieval modes, models and test sets make {cells:,} cells, "
                f"and the limit is {limits.CELLS:,}. Split the study."
            )
        return self


def read_study(path: Path) -> Study:
    with validating(path, Study.model_fields):
        return Study.model_validate(read_yaml(path))


def local_or_hub(name: str, folder: Path) -> str:
    """The path of a model or data set that lies in a folder relative to `folder`; else the name."""
    path = folder / user_path(name)
    return str(path.absolute()) if name and path.is_dir() else name
