"""The frozen records that pass between layers."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypedDict

Status = Literal["ok", "invalid", "refused", "too_long", "error"]


class Message(TypedDict):
    role: str
    content: str


Prompt = str | list[Message]


def normalize_text(text: str) -> str:
    """What two texts share when they count as the same: spacing and Unicode form are ignored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def normalize_name(text: str) -> str:
    """The same for names and labels, where letter case does not count either."""
    return normalize_text(text).casefold()


@dataclass(frozen=True)
class Example:
    """An input. It has no label, so nothing that holds one can leak a label."""

    id: str
    fields: Mapping[str, str]

    @cached_property
    def text(self) -> str:
        """What gets embedded."""
        return "\n".join(value for value in self.fields.values() if value)

    @cached_property
    def key(self) -> str:
        """Equal for examples with the same text, whatever their ids."""
        return "\n".join(map(normalize_text, self.fields.values()))


@dataclass(frozen=True)
class Demonstration:
    example: Example
    output: str


@dataclass(frozen=True)
class Prediction:
    """`output` is None unless `status` is "ok". `demonstration_ids` are in prompt order."""

    output: str | None
    status: Status = "ok"
    probabilities: Mapping[str, float] | None = None
    confidence: float | None = None
    demonstration_ids: tuple[str, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    shortened: bool = False
    cut_off: bool = False
    reply: str | None = None
    prompt: Prompt | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ChoiceScore:
    """The summed log-probability of a choice, and how many tokens it has."""

    logprob: float
    tokens: int


@dataclass(frozen=True)
class Generation:
    """A generated reply. `logprob` is summed over its `tokens`, and None where unknown.

    `first_tokens` holds the log-probabilities of the likeliest first tokens, where a server gives them.
    """

    text: str
    tokens: int
    logprob: float | None = None
    refused: bool = False
    first_tokens: Mapping[str, float] | None = None
    #: Whether it was ended by the limit on its length.
    cut_off: bool = False
