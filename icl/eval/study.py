"""The schema of a study of one task. `icl.eval.suite` reads a file into one for each of its tasks."""

import math
from collections import Counter
from collections.abc import Callable, Sized
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainSerializer,
    field_serializer,
    field_validator,
    model_validator,
)

from icl.core import limits
from icl.core.errors import suggest
from icl.core.registry import name_of
from icl.embedding.encoders import DEFAULT_EMBEDDER
from icl.retrieval.registry import DEFAULT_RETRIEVER
from icl.selection.active import BATCH, INITIAL
from icl.tasks.sources import DataSources
from icl.tasks.task import WORDING_KEYS

#: What results call the method at the budgets 0 and `all`, where nothing is selected.
ZERO_SHOT = "zero-shot"
ALL_LABELS = "all-labels"
#: Stands in for the budget, or for the task, in a row that averages over them.
MEAN: Final = "mean"
DEFAULT_BASELINE = "random"
DEFAULT_HOLDOUT_SIZE = 200

Whole = Annotated[int, Field(ge=0, strict=True)]
Budget = Whole | Literal["all"]
Share = Annotated[float, Field(gt=0, lt=1)]
PromisedShare = Annotated[float, Field(gt=0, le=0.9999)]
Count = Annotated[int, Field(gt=0, strict=True)]
#: A name, or in Python an object, which whoever loads it checks. A run folder records an object's class name.
NameOrObject = Annotated[Any, PlainSerializer(name_of, when_used="json")]


def _as_list(value: object) -> object:
    # A mapping is left for the schema to refuse.
    return value if isinstance(value, list | dict | None) else [value]


#: A single value stands for a list of one. Not for seeds, since `seeds: 3` could mean three of them.
_OR_ONE = BeforeValidator(_as_list)


class StudyEntry(BaseModel):
    """A name, or a mapping of the name and its settings. The named class checks its own settings."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)
    #: The key that holds the name.
    _name_key: ClassVar[str] = "name"

    shown_as: str | None = Field(None, alias="as", min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_name(cls, value: object) -> object:
        # YAML reads a bare `finetune:` as a key without a value.
        if isinstance(value, dict) and list(value.values()) == [None] and cls._name_key not in value:
            value = f"{next(iter(value))}:"
        return value if isinstance(value, dict | StudyEntry) else {cls._name_key: value}

    @property
    def label(self) -> str:
        """Its name in results."""
        return self.shown_as or name_of(getattr(self, self._name_key))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class TeacherEntry(StudyEntry):
    """A language model with its settings, or a column of a model's labels, and how much it may label."""

    _name_key = "model"

    model: NameOrObject = None
    column: str | None = Field(None, min_length=1)
    confidence: str | None = Field(None, min_length=1)
    labels: Count | None = None
    max_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.model is None) == (self.column is None):
            raise ValueError("give either a `model` or a `column`")
        if self.confidence and not self.column:
            raise ValueError("`confidence` names a column, and belongs to a `column` of labels")
        if self.column:
            price = self.settings.get("price", 0)
            if others := self.settings.keys() - {"price"}:
                raise ValueError(
                    f"a column takes confidence, price, labels and max_cost, and no {min(others)!r}"
                )
            if type(price) not in (int, float) or not 0 <= price < math.inf:
                raise ValueError("a column's `price` is the dollars for one label, such as 0.002")
            if self.max_cost and self.label_price is None:
                raise ValueError("`max_cost` needs the `price` of one label")
        return self

    @property
    def label(self) -> str:
        return self.shown_as or self.column or name_of(self.model)

    @property
    def scored_as(self) -> str:
        """The name of its own score in results."""
        return f"teacher {self.label}"

    @property
    def label_price(self) -> float | None:
        return self.settings.get("price") if self.column else None

    def as_model(self) -> "ModelEntry":
        return ModelEntry.model_validate(self.settings | {"model": self.model, "as": self.scored_as})


class ModelEntry(StudyEntry):
    _name_key = "model"

    model: NameOrObject
    teacher: TeacherEntry | None = None
    max_context: Count | None = None
    gpus: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | ({"max_context": self.max_context} if self.max_context else {})


class MethodEntry(StudyEntry):
    name: NameOrObject
    model: ModelEntry | None = None


class RetrieverEntry(StudyEntry):
    name: NameOrObject


class MetricEntry(StudyEntry):
    name: NameOrObject
    key: str | None = None
    lower_is_better: bool | None = None


def budget_order(budget: Budget | Literal["mean"]) -> float:
    """A sort key that puts a mean over the budgets first, and `all` last."""
    return {MEAN: -1.0, "all": math.inf}[budget] if isinstance(budget, str) else budget


class Shift(BaseModel):
    """The column `by`, and those of its values that no pool may have. With none listed, they are drawn."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    by: str = Field(min_length=1)
    held_out: list[str] = []

    @field_validator("held_out", mode="before")
    @classmethod
    def _as_list_of_texts(cls, value: object) -> object:
        return [str(item) for item in (value if isinstance(value, list) else [value])]


class Only(BaseModel):
    """The part of the study that one model runs. By default that is all of it."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    methods: Annotated[list[str], Field(min_length=1), _OR_ONE] | None = None
    budgets: Annotated[list[Budget], Field(min_length=1), _OR_ONE] | None = None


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
    methods: Annotated[list[MethodEntry], _OR_ONE] = Field(
        [MethodEntry(name="random"), MethodEntry(name="auto")], min_length=1
    )
    budgets: Annotated[list[Budget], _OR_ONE] = Field([0, 18, 100, "all"], min_length=1)
    active_learning: ActiveLearning | None = None
    seeds: list[Whole] = Field([0, 1, 2], min_length=1, max_length=limits.SEEDS)
    replicates: Annotated[Count, Field(le=limits.SEEDS)] | None = None
    baseline: str | None = None
    retrieval: Annotated[list[RetrieverEntry], _OR_ONE] = Field(
        [RetrieverEntry(name=DEFAULT_RETRIEVER)], min_length=1
    )
    prompts: dict[str, dict[str, Any]] = {}
    models: Annotated[list[ModelEntry], _OR_ONE] = Field(min_length=1)
    metrics: Annotated[list[MetricEntry], _OR_ONE] = []
    only: dict[str, Only] | None = None
    test_share: Share | None = None
    shift: Shift | None = None
    unit: str | None = None
    groups: str | None = None
    identities: Annotated[list[str], _OR_ONE] = []
    rows_per_group: Whole | None = None
    smallest_group: Count = 5
    state: Literal["predicted", "gold"] = "predicted"
    diagnostics: bool = True
    precision: PromisedShare | None = None
    confidence: PromisedShare | None = None
    holdout_size: Count | None = None

    @field_serializer("retrieval", mode="wrap")
    def _bare_names(self, entries: list[RetrieverEntry], serialize: Callable[[object], Any]) -> object:
        """A retriever without settings is written as its name."""
        return [entry["name"] if entry.keys() == {"name"} else entry for entry in serialize(entries)]

    @field_validator("prompts", mode="before")
    @classmethod
    def _check_prompts(cls, value: object) -> object:
        if not isinstance(value, dict) or not all(isinstance(one, dict | None) for one in value.values()):
            raise ValueError(
                "give each prompt a name and its keys, as in {plain: {}, asked: {instruction: ...}}"
            )
        prompts = {str(name): keys or {} for name, keys in value.items()}
        if len(prompts) < len(value) or not all(map(str.strip, prompts)):
            raise ValueError("each prompt needs a name of its own")
        for name, keys in prompts.items():
            if others := [key for key in keys if key not in WORDING_KEYS]:
                raise ValueError(
                    f"{name}: {others[0]!r} is not a key for wording. A prompt may set: "
                    f"{', '.join(sorted(WORDING_KEYS))}"
                )
        return prompts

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
    def set_aside_tests(self) -> list[str]:
        """The names of the test sets that are taken from `train`. The first is drawn at random."""
        if self.shift:
            return ["in-domain", "out-of-domain"]
        return ["test"] if self.test_share else []

    @property
    def teachers(self) -> dict[str, TeacherEntry]:
        """By the name of the model that learns from each."""
        return {entry.label: entry.teacher for entry in self.models if entry.teacher}

    @property
    def shift_column(self) -> str | None:
        return self.shift.by if self.shift else None

    @property
    def holdout_rows(self) -> int:
        return (self.holdout_size or DEFAULT_HOLDOUT_SIZE) if self.precision else 0

    @property
    def trial_seeds(self) -> list[int]:
        """The seed of each trial. That of a replicate is its number."""
        return list(range(self.replicates)) if self.replicates else self.seeds

    @property
    def cell_count(self) -> int:
        """An upper bound, since not every model runs at every budget, or with every retriever and prompt."""
        test_sets = len(self.set_aside_tests) + (len(self.data.test) if self.data else 0)
        axes: list[Sized] = [self.methods, self.scored_budgets, self.trial_seeds, self.retrieval, self.models]
        return math.prod(map(len, axes)) * max(1, test_sets) * max(1, len(self.prompts))

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        if self.replicates and "seeds" in self.model_fields_set:
            raise ValueError("give `seeds` or `replicates`, and not both")
        if (self.confidence or self.holdout_size) and not self.precision:
            raise ValueError("`confidence` and `holdout_size` belong to a `precision`. Give that too")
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
                "its methods, budgets, seeds or replicates, retrieval modes, prompts, models and test sets "
                f"make {self.cell_count:,} cells, and the limit is {limits.CELLS:,}. Split the study."
            )
        return self
