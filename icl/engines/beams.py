"""Beam search over an engine that gives only the next token's log-probabilities.

It follows transformers' rules. vLLM's own knows no stop strings, and so ranks beams by text that is cut.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

#: For each sequence of tokens, the log-probabilities of at least twice as many next tokens as there are
#: beams.
NextTokens = Callable[[list[list[int]]], Sequence[Mapping[int, float]]]


class Beam(NamedTuple):
    tokens: list[int]
    logprob: float

    @property
    def mean_logprob(self) -> float:
        return self.logprob / len(self.tokens)


@dataclass
class _Search:
    context: list[int]
    running: list[Beam] = field(default_factory=lambda: [Beam([], 0.0)])
    finished: list[Beam] = field(default_factory=list)


def beam_search(
    next_tokens: NextTokens, contexts: Sequence[list[int]], beams: int, has_ended: Callable[[list[int]], bool]
) -> list[Beam]:
    """For each context, the finished beam with the best mean log-probability.

    `has_ended` must bound the length.
    """
    searches = [_Search(context) for context in contexts]
    while active := [search for search in searches if search.running]:
        steps = iter(
            next_tokens([search.context + beam.tokens for search in active for beam in search.running])
        )
        for search in active:
            longer = [
                Beam([*beam.tokens, token], beam.logprob + logprob)
                for beam in search.running
                for token, logprob in next(steps).items()
            ]
            longer = sorted(longer, key=lambda beam: -beam.logprob)[: 2 * beams]
            ended = [beam for beam in longer[:beams] if has_ended(beam.tokens)]
            search.finished = sorted(search.finished + ended, key=lambda beam: -beam.mean_logprob)[:beams]
            search.running = [beam for beam in longer if not has_ended(beam.tokens)][:beams]
            is_beaten = len(search.finished) == beams and all(
                beam.mean_logprob <= search.finished[-1].mean_logprob for beam in search.running
            )
            if is_beaten:
                search.running = []
    return [search.finished[0] for search in searches]
