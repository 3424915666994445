"""The columns of the report's tables, and the values that they hold."""

from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple, Self

from icl.eval.study import MEAN, Budget

BETTER: Final = "better"
WORSE: Final = "worse"
INCONCLUSIVE: Final = "inconclusive"


class Setting(NamedTuple):
    """One configuration of a study: a value on every axis but the seed."""

    test_set: str
    model: str
    #: Empty where the study has no prompts, or none that changes the result.
    prompt: str
    #: Empty where no demonstrations are retrieved.
    retrieval: str
    method: str
    #: A number of labels, "all", or "mean" for the mean over the budgets.
    budget: Budget | Literal["mean"]

    @classmethod
    def of(cls, row: Any) -> Self:
        return cls(*(getattr(row, axis) for axis in cls._fields))

    @property
    def curve(self) -> Self:
        """Equal for settings that differ only in budget: the points of one learning curve."""
        return self._replace(budget=MEAN)

    @property
    def in_any_test_set(self) -> Self:
        return self._replace(test_set="")

    def lies_on_curve_of(self, other: Self) -> bool:
        """Every learning curve of a model starts at its zero-shot score, and ends with all the labels."""
        if self.budget == 0:
            return (self.test_set, self.model, self.prompt) == (other.test_set, other.model, other.prompt)
        if self.budget == "all":
            return self.curve._replace(method=other.method) == other.curve
        return self.curve == other.curve


def has_selection(row: Any) -> bool:
    """Whether a method picked the labels, which none does for zero-shot or for all labels."""
    return row.budget not in (0, "all")


@dataclass(frozen=True)
class Metric:
    """A metric of the study. A built-in one is a fraction, and is shown as points out of 100."""

    name: str
    #: A digest of an external metric's code and settings. Empty for a built-in metric.
    identity: str = ""
    lower_is_better: bool = False

    @property
    def is_external(self) -> bool:
        return bool(self.identity)

    @property
    def sign(self) -> int:
        """A score times this is the better, the higher it is."""
        return -1 if self.lower_is_better else 1

    @property
    def title(self) -> str:
        return self.name if self.is_external else f"{self.name.replace('_', ' ')} %"

    def interval(self, score: float, below: float, above: float) -> tuple[float, float]:
        low, high = score - below, score + above
        return (low, high) if self.is_external else (max(low, 0.0), min(high, 1.0))

    def difference_interval(self, difference: float, margin: float) -> tuple[float, float]:
        low, high = difference - margin, difference + margin
        return (low, high) if self.is_external else (max(low, -1.0), min(high, 1.0))

    def format(self, value: float | None, *, signed: bool = False) -> str:
        if value is None:
            return ""
        sign = "+" if signed else ""
        # A small difference keeps its sign, but a rounding error must not show as -0.0.
        value = round(value, 12) + 0.0
        return f"{value:{sign}.4g}" if self.is_external else f"{100 * value:{sign}.1f}"

    def format_score(self, value: float) -> str:
        return self.format(value) if self.is_external else f"{self.format(value)}%"

    def format_range(self, low: float | None, high: float | None, *, signed: bool = False) -> str:
        if low is None or high is None:
            return ""
        return f"{self.format(low, signed=signed)} to {self.format(high, signed=signed)}"


SETTING = Setting._fields
CURVE = SETTING[:-1]
#: The axes on which one model has variants. A report names them only where that tells rows apart.
VARIANT = "prompt", "retrieval"
#: What identifies a cell, which is one setting run with one seed.
CELL = "task", "test_set", "model", "method", "selector_model", "retrieval", "budget", "seed", "prompt"
SELECTION_DIAGNOSTICS = "diversity", "word_diversity", "representativeness", "classes", "label_balance"
POOL_DIAGNOSTICS = (
    *("imbalance", "label_divergence", "density", "uncertainty"),
    *("distribution_shift", "model_shift"),
)
_DIFFERENCE = "metric", "gap", "low", "high", "worst_seed", "p", "verdict", "overall"
_GAPS = *SETTING, "against", *_DIFFERENCE, "seeds", "n", "new_task_low", "new_task_high", "task"
_TABLES = {
    "rows": (*CELL, "metric", "value", "n"),
    "cells": (
        *CELL,
        *("labels", "n", "mean_shots", "no_shots", "invalid", "refused", "too_long", "shortened", "cut_off"),
        *("test_rows_in_pool", "requests", "input_tokens", "output_tokens", "cost", "seconds"),
        *(*SELECTION_DIAGNOSTICS, "scoring", "key", *POOL_DIAGNOSTICS),
        *("selection_seconds", "selection_rows_read", "failed", "asked_again", "cached_tokens"),
        *("answered", "precision_reached", "teacher_labels", "teacher_cost"),
    ),
    "scores": (
        *SETTING,
        *("labels", "metric", "mean", "low", "high", "worst_seed", "seeds", "n", "least", "greatest", "task"),
    ),
    "comparisons": (
        *SETTING,
        *_DIFFERENCE,
        *("random_needs", "random_labels", "labels_saved", "seeds", "n"),
        *("gap_to_settle", "seeds_to_settle", "rows_to_settle"),
        *("replicates_to_settle", "test_size_to_settle", "calls_to_settle"),
        *("new_task_low", "new_task_high", "task"),
    ),
    "model_gaps": _GAPS,
    "prompt_gaps": _GAPS,
    "retrieval_gaps": _GAPS,
    "teacher_gaps": tuple("pair" if name == "against" else name for name in _GAPS),
    "groups": (*SETTING, "group", "value", "n", "task"),
    "breakdown": (*SETTING, "name", "precision", "recall", "f1", "support", "task"),
}
#: The columns of each table of `icl.Results` and of its CSV file, in order. `prompt` is the last, so that the
#: others have the places that programs know.
PUBLIC_COLUMNS = {
    table: (*(name for name in columns if name != "prompt"), "prompt") for table, columns in _TABLES.items()
}
