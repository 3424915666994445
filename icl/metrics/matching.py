"""What one output earns, from 0 to 1. No output (invalid, refused or too long) earns 0."""

import re
import string
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from icl.core.records import normalize_name

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _strict(text: str) -> str:
    """Letter case, spacing and a final full stop aside. Other signs count: -5 is not 5."""
    return normalize_name(text).removesuffix(".")


def _squad(text: str) -> str:
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


@cache
def _rouge_scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rougeL"], use_stemmer=True)


@lru_cache(maxsize=4096)
def _rouge_l(output: str, gold: str) -> float:
    return float(_rouge_scorer().score(gold, output)["rougeL"].fmeasure)


MATCHERS: dict[str, Callable[[str, str], float]] = {
    "same": lambda output, gold: output == gold,
    "strict": lambda output, gold: _strict(output) == _strict(gold),
    "squad": lambda output, gold: _squad(output) == _squad(gold),
    "rouge_l": _rouge_l,
}


def example_score(matcher: str, output: str | None, accepted: Sequence[str]) -> float:
    return 0.0 if output is None else float(max(MATCHERS[matcher](output, gold) for gold in accepted))


def is_mostly_latin(texts: Sequence[str]) -> bool:
    """ROUGE's tokenizer drops every letter outside a to z."""
    letters = [character.isascii() for text in texts for character in text if character.isalpha()]
    return sum(letters) >= 0.8 * len(letters)
