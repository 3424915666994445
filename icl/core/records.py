"""The frozen records that pass between layers."""

import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, TypedDict

PredictionStatus = Literal["ok", "invalid", "refused", "too_long", "error", "abstained"]
AbstentionReason = Literal["unproven", "unusual", "poor_fit", "unsure"]
#: A label, typed as its task says: a list for tags, a dict for a schema, and otherwise a string. An empty
#: list or dict is a label too, so "no output" must be tested as `is None`.
Output = Any


class Message(TypedDict):
    role: str
    content: str


Prompt = str | list[Message]
#: No combining mark is a word character, but two half-width kana signs become marks in NFKC.
_LONG_RUN_OF_SIGNS = re.compile(r"[\W\uff9e\uff9f]{32,}")


def normalize_unicode(form: Literal["NFC", "NFKC"], text: str) -> str:
    """The result of `unicodedata.normalize`, which takes quadratic time to sort a run of combining marks."""

    def sort_marks(run: re.Match[str]) -> str:
        decomposed = "".join(unicodedata.normalize("NFD" if form == "NFC" else "NFKD", one) for one in run[0])
        groups = groupby(decomposed, lambda one: unicodedata.combining(one) > 0)
        return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)

    return text if text.isascii() else unicodedata.normalize(form, _LONG_RUN_OF_SIGNS.sub(sort_marks, text))


def normalize_text(text: str) -> str:
    """The text with single spaces and in Unicode form NFC. Texts that are equal in this form are copies."""
    return " ".join(normalize_unicode("NFC", text).split())


def normalize_name(text: str) -> str:
    """`normalize_text` in lower case, for comparing the names of columns and classes."""
    return normalize_text(text).casefold()


def replace_surrogates(text: str) -> str:
    """Replaces each lone surrogate (half of a character, which cannot be saved) with a question mark."""
    return text.encode(errors="replace").decode()


def output_text(output: Output) -> str:
    """The output for a cell or a message: a string as it is, and a list or dict as JSON."""
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


@dataclass(frozen=True)
class Example:
    """One input of a task. It has no label, so passing it around cannot leak one.

    Attributes:
        id: The example's id in its bank or data set. It is empty for a query.
        fields: The text of each input column.
        kept: The cells of the columns that a bank keeps for people. They are never embedded or prompted.

    Examples:
        >>> icl.Example("7", {"subject": "Late", "body": "Where is my parcel?"}).text
        'Late\\nWhere is my parcel?'
    """

    id: str
    fields: Mapping[str, str]
    kept: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False, kw_only=True)

    @cached_property
    def text(self) -> str:
        """The inputs, one to a line. This is what gets embedded."""
        return "\n".join(value for value in self.fields.values() if value)

    @cached_property
    def key(self) -> str:
        """The normalised text, by which copies are recognised whatever their ids."""
        return "\n".join(map(normalize_text, self.fields.values()))

    def as_row(self) -> dict[str, Any]:
        return {"id": self.id, **self.fields, **self.kept}


@dataclass(frozen=True)
class Demonstration:
    """An example with its label.

    Attributes:
        example: The input.
        output: The label: a class, a choice or a text, a list of tags, or the dict of a schema.

    Examples:
        >>> icl.Demonstration(icl.Example("7", {"text": "Where is my parcel?"}), "delivery").output
        'delivery'
    """

    example: Example
    output: Output

    def as_row(self) -> dict[str, Any]:
        return {**self.example.as_row(), "label": self.output}


@dataclass(frozen=True, repr=False)
class Prediction:
    """A model's answer to one query.

    Attributes:
        output: The predicted label: a string, a list of tags, or the dict of a schema. It is None unless
            `status` is "ok".
        status: "ok", "invalid" (an empty query, or a reply that is no label), "refused", "too_long",
            "error" (the server failed on this query) or "abstained" (too unsure for the `precision` asked).
        probabilities: The probability of each class, choice or tag, if the model gives them.
        confidence: The log-probability of the output. For a language model it is the mean over the tokens.
        demonstration_ids: The ids of the demonstrations that were used, in prompt order.
        input_tokens: The length of the prompt, or of both if the model was asked again.
        output_tokens: The length of the reply, or of both.
        shortened: Whether the query's end was cut off to fit the context, or a server cut the prompt.
        cut_off: Whether the limit on a reply's length shortened the output, or left the reply without one.
        reply: A language model's reply as it came, if it generated one.
        prompt: What a language model was sent: text, or chat messages.
        asked_again: Whether the first reply gave no answer. `prompt` and `reply` are then the second.
        error: What the server said, if it failed on this query or rejected it.
        best_guess: If it abstained, the output that it would have given.
        unusual: Whether the query is unlike the texts that the hold-out measured, or without a hold-out,
            unlike the pool. About 5% of the pool's own are. It is None where that cannot be known.
        reason: Why it abstained: "unproven" (the hold-out cannot show the precision for any query),
            "unusual", "poor_fit" (it is unlike the texts of its likeliest class) or "unsure".

    Examples:
        >>> icl.Prediction("billing", probabilities={"billing": 0.75, "login": 0.25})
        Prediction(output='billing', status='ok', probability=0.75)
    """

    output: Output | None
    status: PredictionStatus = "ok"
    probabilities: Mapping[str, float] | None = None
    confidence: float | None = None
    demonstration_ids: tuple[str, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    shortened: bool = False
    cut_off: bool = False
    reply: str | None = None
    prompt: Prompt | None = None
    asked_again: bool = False
    error: str | None = None
    best_guess: Output | None = None
    unusual: bool | None = None
    reason: AbstentionReason | None = None

    @property
    def probability(self) -> float | None:
        """That of the output or the best guess, if the model gives probabilities."""
        guess = self.best_guess if self.output is None else self.output
        if self.probabilities and isinstance(guess, str):
            return self.probabilities.get(guess)
        # That of the whole set of tags.
        return math.exp(self.confidence) if self.probabilities and self.confidence is not None else None

    frame_columns = "output", "status", "probability", "best_guess", "unusual", "reason"

    def as_row(self) -> dict[str, Any]:
        row = {name: getattr(self, name) for name in ("output", "status", "probability", "unusual")}
        return (
            row if self.best_guess is None else row | {"best_guess": self.best_guess, "reason": self.reason}
        )

    def __repr__(self) -> str:
        parts = [f"output={self.output!r}", f"status={self.status!r}"]
        if self.best_guess is not None:
            parts.append(f"best_guess={self.best_guess!r}")
        if self.reason:
            parts.append(f"reason={self.reason!r}")
        if self.probability is not None:
            parts.append(f"probability={self.probability:.3g}")
        if self.reply is not None and self.status != "ok":
            parts.append(f"reply={self.reply[:80]!r}")
        if self.error:
            parts.append(f"error={self.error[-80:]!r}")
        parts += [f"{flag}=True" for flag in ("shortened", "cut_off", "unusual") if getattr(self, flag)]
        return f"Prediction({', '.join(parts)})"


@dataclass(frozen=True)
class ChoiceScore:
    """How likely a language model finds one continuation of a prompt.

    Attributes:
        logprob: The log-probability, summed over the continuation's tokens.
        tokens: How many tokens the continuation has.

    Examples:
        >>> score = icl.ChoiceScore(logprob=-3.0, tokens=2)
        >>> score.logprob / score.tokens
        -1.5
    """

    logprob: float
    tokens: int


@dataclass(frozen=True)
class Generation:
    """A reply that a language model generated.

    Attributes:
        text: The reply, cut before the first stop string.
        tokens: How many tokens were generated.
        logprob: The log-probability, summed over those tokens, or None if it is unknown.
        refused: Whether the model or a content filter declined to answer.
        first_tokens: The log-probabilities of the likeliest first tokens, if a server gives them.
        cut_off: Whether the limit on its length ended the reply.
        prompt_cut: Whether the server counted so few tokens that it must have dropped part of the prompt.
        closed_early: Whether a constrained reply was brought to an end, to be valid within that limit.

    Examples:
        >>> icl.Generation(" billing", tokens=1, logprob=-0.2).text
        ' billing'
    """

    text: str
    tokens: int
    logprob: float | None = None
    refused: bool = False
    first_tokens: Mapping[str, float] | None = None
    cut_off: bool = False
    prompt_cut: bool = False
    closed_early: bool = False


@dataclass(frozen=True)
class Constraint:
    """What a generated reply must be: one of the `choices`, or else JSON that follows the `schema`."""

    choices: tuple[str, ...] = ()
    schema: Mapping[str, Any] | None = None

    def replies(self, *, after_space: bool) -> list[str]:
        """The texts that give a choice. With `after_space` they may start with one, as after a plain prompt.

        A choice that starts another may end as a model ends a line, or it would be made to go on.
        """
        short = [
            one
            for one in self.choices
            if any(other != one and other.startswith(one) for other in self.choices)
        ]
        texts = [*self.choices, *(choice + ending for choice in short for ending in ("\n", "\n\n", "."))]
        return texts + [f" {text}" for text in texts] if after_space else texts
