"""A prediction without an output (invalid, refused or too long) counts as wrong."""

import string
from collections.abc import Callable, Sequence

Metric = Callable[[Sequence[str | None], Sequence[str]], float]

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def accuracy(outputs: Sequence[str | None], golds: Sequence[str]) -> float:
    return sum(output == gold for output, gold in zip(outputs, golds, strict=True)) / len(golds)


def exact_match(outputs: Sequence[str | None], golds: Sequence[str]) -> float:
    """Equality after SQuAD's normalisation, which drops letter case, punctuation and articles."""
    normalised = [None if output is None else _normalise(output) for output in outputs]
    return accuracy(normalised, [_normalise(gold) for gold in golds])


def _normalise(text: str) -> str:
    words = text.lower().translate(_NO_PUNCTUATION).split()
    # An answer that is nothing but an article or a sign must not equal every other such answer.
    return " ".join(word for word in words if word not in ("a", "an", "the")) or text.lower().strip()


METRICS: dict[str, Metric] = {"accuracy": accuracy, "exact_match": exact_match}
