"""A prediction without an output (invalid, refused or too long) counts as wrong."""

from collections.abc import Callable, Sequence

from icl.core.records import text_key

Metric = Callable[[Sequence[str | None], Sequence[str]], float]


def accuracy(outputs: Sequence[str | None], golds: Sequence[str]) -> float:
    return sum(output == gold for output, gold in zip(outputs, golds, strict=True)) / len(golds)


def exact_match(outputs: Sequence[str | None], golds: Sequence[str]) -> float:
    """Equality apart from letter case, spacing and a final full stop. Other signs count: -5 is not 5."""
    normalised = [None if output is None else _normalise(output) for output in outputs]
    return accuracy(normalised, [_normalise(gold) for gold in golds])


def _normalise(text: str) -> str:
    return text_key(text).casefold().removesuffix(".")


METRICS: dict[str, Metric] = {"accuracy": accuracy, "exact_match": exact_match}
