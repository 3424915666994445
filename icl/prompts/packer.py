"""Filling the context with whole demonstrations. Only this module knows the limit."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example, Prompt
from icl.prompts.render import Renderer

# How far a demonstration's length may shift with its neighbours, as tokens merge across the joins.
JOIN_SLACK = 8


class TokenCounter(Protocol):
    def __call__(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        """Tokens in the prompt, together with the longest of the choices."""


@dataclass(frozen=True)
class Packed:
    """`demonstrations` are in prompt order, the first candidate last."""

    prompt: Prompt
    demonstrations: tuple[Demonstration, ...]
    tokens: int
    shortened: bool


class Packer:
    """Leaves room for `max_new_tokens` if it is given, and else for the longest choice."""

    def __init__(
        self,
        renderer: Renderer,
        count_tokens: TokenCounter,
        max_context: int,
        *,
        max_shots: int | None = None,
        max_new_tokens: int | None = None,
    ) -> None:
        self._renderer = renderer
        self._count_tokens = count_tokens
        self._max_context = max_context
        self._max_shots = max_shots
        self._max_new_tokens = max_new_tokens
        self._costs: dict[tuple[str, ...], int] = {}
        self._blank = renderer.task.placeholder
        self._blank_tokens, self._blank_room = self._measure(self._blank)
        if self._blank_tokens > self._blank_room:
            answer = "max_new_tokens" if max_new_tokens else "the longest label"
            raise IclError(
                f"A context of {max_context} tokens has no room for a query: the instruction and template "
                f"take {self._blank_tokens}, and {answer} takes {max_context - self._blank_room}. "
                "Raise max_context, or lower the others. Without a tokenizer, these are high estimates."
            )

    def pack(self, query: Example, candidates: Iterable[Demonstration]) -> Packed | None:
        """Take candidates in order until one does not fit. None if the query alone is too long."""
        bare, room = self._measure(query)
        shortened = bare > room
        if shortened:
            if (shorter := self._shorten(query)) is None:
                return None
            query = shorter
            bare, room = self._measure(query)

        def fits_alone(candidate: Demonstration) -> bool:
            spare = room - bare - self._cost(candidate)
            return spare > 0 if abs(spare) > JOIN_SLACK else self._count([candidate], query) <= room

        usable = islice(filter(fits_alone, candidates), self._max_shots)
        # Summed costs find the boundary cheaply; counts of the whole prompt then settle it.
        taken: list[Demonstration] = []
        estimate = bare
        for candidate in usable:
            taken.append(candidate)
            estimate += self._cost(candidate)
            if estimate > room:
                break
        tokens = self._count(taken, query)
        while tokens <= room and (another := next(usable, None)):
            taken.append(another)
            tokens = self._count(taken, query)
        while tokens > room:
            taken.pop()
            tokens = self._count(taken, query)
        return Packed(self._renderer.render(taken[::-1], query), tuple(taken[::-1]), tokens, shortened)

    def fixed_set(self, candidates: Sequence[Demonstration]) -> list[Demonstration]:
        """Those that fit beside the longest candidate as the query, which gets half the room at most."""
        half = (self._blank_room - self._blank_tokens) / 2
        ordinary = [candidate for candidate in candidates if self._cost(candidate) <= half]
        stand_in = max(ordinary, key=self._cost).example if ordinary else self._blank
        packed = self.pack(stand_in, candidates)
        return list(packed.demonstrations[::-1]) if packed else []

    def most_tokens(self, candidates: Sequence[Demonstration], shots: int) -> int:
        """The most that any `shots` of the candidates add to a prompt, and a spare token for each join."""
        costs = sorted(map(self._cost, candidates), reverse=True)[:shots][: self._max_shots]
        return sum(costs) + len(costs)

    def _count(self, taken: Sequence[Demonstration], query: Example) -> int:
        return self._count_tokens(self._renderer.render(taken[::-1], query))

    def _measure(self, query: Example) -> tuple[int, int]:
        """The tokens of the prompt without demonstrations, and the most that a prompt may have."""
        prompt = self._renderer.render([], query)
        bare = self._count_tokens(prompt)
        answer = self._max_new_tokens or self._count_tokens(prompt, self._renderer.choices(query)) - bare
        return bare, self._max_context - answer

    def _cost(self, candidate: Demonstration) -> int:
        key = (*candidate.example.fields.values(), candidate.output)
        if key not in self._costs:
            self._costs[key] = self._count([candidate], self._blank) - self._blank_tokens
        return self._costs[key]

    def _shorten(self, query: Example) -> Example | None:
        """Cut the end off the field that the task names."""
        field = self._renderer.task.shorten
        if field is None:
            return None

        def cut(length: int) -> Example:
            return Example(query.id, {**query.fields, field: query.fields[field][:length]})

        def excess(length: int) -> int:
            bare, room = self._measure(cut(length))
            return bare - room

        length = bisect_right(range(len(query.fields[field])), 0, key=excess) - 1
        return cut(length) if length > 0 else None
