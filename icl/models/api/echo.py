"""Choice scores from a server that echoes the prompt's log-probabilities."""

from collections.abc import Sequence

from icl.core.errors import IclError
from icl.core.records import ChoiceScore

Echo = Sequence[tuple[str, float | None]]


def scores_from_echoes(echoes: Sequence[Echo], choices: Sequence[str]) -> list[ChoiceScore]:
    """Each echo is of the prompt with one choice. All are scored after the same tokens."""
    shared = min(map(_first_token_of, echoes, choices))
    tokens = [[token for token, _ in echo] for echo in echoes]
    while any(row[:shared] != tokens[0][:shared] for row in tokens):
        shared -= 1
    if shared < 1:
        raise IclError("The prompt is too short to continue from.")
    return [ChoiceScore(sum(value or 0 for _, value in echo[shared:]), len(echo) - shared) for echo in echoes]


def _first_token_of(echo: Echo, choice: str) -> int:
    """Counted from the end, since servers differ in how they show the start of a prompt."""
    start, covered = len(echo), 0
    while start > 0 and covered < len(choice):
        start -= 1
        covered += _characters(echo[start][0])
    return start


def _characters(token: str) -> int:
    """Part of a character is spelt `bytes:\\xe4\\xbd`; the character counts where it starts."""
    if not token.startswith("bytes:"):
        return len(token)
    raw = token.removeprefix("bytes:").encode().decode("unicode_escape")
    return sum(not 0x80 <= ord(byte) < 0xC0 for byte in raw)
