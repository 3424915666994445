"""Scores choices with a server that echoes the log-probabilities of the prompt's tokens."""

from collections.abc import Sequence

from icl.core.errors import IclError
from icl.core.records import ChoiceScore

Echo = Sequence[tuple[str, float | None]]


def scores_from_echoes(echoes: Sequence[Echo], choices: Sequence[str]) -> list[ChoiceScore]:
    """Score each choice from the echo of the prompt followed by that choice.

    All choices are scored after the same tokens: the prefix that every echo shares.
    """
    shared = min(map(_choice_start, echoes, choices))
    tokens = [[token for token, _ in echo] for echo in echoes]
    while any(row[:shared] != tokens[0][:shared] for row in tokens):
        shared -= 1
    if shared < 1:
        raise IclError("The prompt is too short to continue from.")
    return [
        ChoiceScore(sum(logprob or 0 for _, logprob in echo[shared:]), len(echo) - shared) for echo in echoes
    ]


def _choice_start(echo: Echo, choice: str) -> int:
    """Return the index of the token in which the choice starts.

    It counts back from the end, since servers differ in how they show the start of a prompt.
    """
    start = len(echo)
    covered = 0
    while start > 0 and covered < len(choice):
        start -= 1
        covered += _character_count(echo[start][0])
    return start


def _character_count(token: str) -> int:
    """Count the characters that start in a token. Partial ones are spelt like `bytes:\\xe4\\xbd`."""
    if not token.startswith("bytes:"):
        return len(token)
    raw = token.removeprefix("bytes:").encode().decode("unicode_escape")
    # UTF-8 continuation bytes start no character.
    return sum(not 0x80 <= ord(byte) < 0xC0 for byte in raw)
