"""Fits as many whole demonstrations into a prompt as the model's context allows.

No other module fits prompts to the context: engines raise on overflow.
"""

import copy
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol, Self

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example, Prompt, output_text
from icl.prompts.render import Renderer

# Tokens merge across the joins, so a demonstration's length can vary this much with its neighbours.
JOIN_SLACK = 8
#: A text with more characters for each token of the context cannot fit, and would take long to count.
MAX_TOKEN_CHARACTERS = 50


class TokenCounter(Protocol):
    def __call__(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        """Count the tokens of the prompt together with its longest choice."""


#: Takes the demonstrations that fit, as they were offered, and orders them for the prompt.
PromptOrder = Callable[[Sequence[Demonstration]], Sequence[Demonstration]]


def first_offered_last(taken: Sequence[Demonstration]) -> Sequence[Demonstration]:
    return taken[::-1]


@dataclass(frozen=True)
class Packed:
    """A prompt that fits the context.

    `demonstrations` are in prompt order. `shortened` says whether the query was truncated.
    """

    prompt: Prompt
    demonstrations: tuple[Demonstration, ...]
    tokens: int
    shortened: bool
    #: The same demonstrations as they were offered, and what ordered them, for packing them again.
    offered: tuple[Demonstration, ...] = ()
    order: PromptOrder = field(default=first_offered_last, compare=False)
    #: See `Renderer.listed`.
    listed: tuple[str, ...] = ()


class Packer:
    """Builds prompts that fit in `max_context` tokens.

    It leaves room for `max_new_tokens` if that is given, and otherwise for the longest choice.
    """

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
        self._added_tokens_cache: dict[tuple[str, ...], int] = {}
        #: What a demonstration adds does not depend on the instruction, so every `listing` shares the counts.
        self._counting_renderer = renderer
        self._placeholder = renderer.task.placeholder
        self._placeholder_tokens, self._placeholder_limit = self._measure(self._placeholder)
        if self._placeholder_tokens > self._placeholder_limit:
            answer = "max_new_tokens" if max_new_tokens else "the longest class name"
            answer_tokens = max_context - self._placeholder_limit
            raise IclError(
                f"A context of {max_context} tokens has no room for a query: the instruction and template "
                f"take {self._placeholder_tokens}, and {answer} takes {answer_tokens}. "
                "Raise max_context, or lower the others. Without a tokenizer, these are high estimates."
            )

    def listing(self, classes: Sequence[str]) -> Self:
        """The packer of prompts that list only these classes. With none it is this one."""
        if not classes:
            return self
        other = copy.copy(self)
        other._renderer = self._renderer.listing(classes)
        return other

    def pack(
        self, query: Example, candidates: Iterable[Demonstration], order: PromptOrder = first_offered_last
    ) -> Packed | None:
        """Build a prompt from the candidates, taken in order until one does not fit.

        A candidate that would not fit even alone is skipped. Returns None if the query is too long and cannot
        be shortened.
        """
        most, name = MAX_TOKEN_CHARACTERS * self._max_context, self._renderer.task.shorten
        shortened = name is not None and len(query.fields[name]) > most
        if name and shortened:
            query = Example(query.id, {**query.fields, name: query.fields[name][:most]})
        if any(len(text) > most for text in query.fields.values()):
            return None
        base_tokens, limit = self._measure(query)
        if base_tokens > limit:
            shortened = True
            shorter = self._shorten(query)
            if shorter is None:
                return None
            query = shorter
            base_tokens, limit = self._measure(query)

        def fits_alone(candidate: Demonstration) -> bool:
            spare = limit - base_tokens - self._added_tokens(candidate)
            if abs(spare) > JOIN_SLACK:
                return spare > 0
            return self._count([candidate], query) <= limit

        usable = islice(filter(fits_alone, candidates), self._max_shots)
        # Summed lengths find the boundary cheaply. Counting the whole prompt then makes it exact.
        taken: list[Demonstration] = []
        estimate = base_tokens
        for candidate in usable:
            taken.append(candidate)
            estimate += self._added_tokens(candidate)
            if estimate > limit:
                break
        tokens = self._count(order(taken), query)
        while tokens <= limit:
            extra = next(usable, None)
            if extra is None:
                break
            taken.append(extra)
            tokens = self._count(order(taken), query)
        while tokens > limit:
            taken.pop()
            tokens = self._count(order(taken), query)
        shown = order(taken)
        prompt = self._renderer.render(shown, query)
        return Packed(prompt, tuple(shown), tokens, shortened, tuple(taken), order, self._renderer.listed)

    def fixed_set(self, candidates: Sequence[Demonstration]) -> list[Demonstration]:
        """Choose one list of demonstrations to use for every query.

        They leave room for a query as long as the longest candidate, among those that take at most half of
        the free space.
        """
        half = (self._placeholder_limit - self._placeholder_tokens) / 2
        short_enough = [candidate for candidate in candidates if self._added_tokens(candidate) <= half]
        longest_query = (
            max(short_enough, key=self._added_tokens).example if short_enough else self._placeholder
        )
        packed = self.pack(longest_query, candidates)
        return list(packed.offered) if packed else []

    def most_tokens(self, candidates: Sequence[Demonstration], shots: int) -> int:
        """Return an upper bound on the tokens that any `shots` of the candidates add to a prompt."""
        lengths = sorted(map(self._added_tokens, candidates), reverse=True)[:shots][: self._max_shots]
        # One spare token for each join.
        return sum(lengths) + len(lengths)

    def _count(self, shown: Sequence[Demonstration], query: Example) -> int:
        return self._count_tokens(self._renderer.render(shown, query))

    def _measure(self, query: Example) -> tuple[int, int]:
        """Return the prompt's tokens without demonstrations, and the limit that leaves room to answer."""
        prompt = self._renderer.render([], query)
        base_tokens = self._count_tokens(prompt)
        answer = (
            self._max_new_tokens or self._count_tokens(prompt, self._renderer.choices(query)) - base_tokens
        )
        return base_tokens, self._max_context - answer

    def _added_tokens(self, candidate: Demonstration) -> int:
        """Return how many tokens one demonstration adds to a prompt."""
        key = (*candidate.example.fields.values(), output_text(candidate.output))
        if key not in self._added_tokens_cache:
            prompt = self._counting_renderer.render([candidate], self._placeholder)
            self._added_tokens_cache[key] = self._count_tokens(prompt) - self._placeholder_tokens
        return self._added_tokens_cache[key]

    def _shorten(self, query: Example) -> Example | None:
        """Truncate the task's `shorten` field until the query fits. Return None if it cannot fit."""
        name = self._renderer.task.shorten
        if name is None:
            return None

        def truncated(length: int) -> Example:
            return Example(query.id, {**query.fields, name: query.fields[name][:length]})

        def excess(length: int) -> int:
            base_tokens, limit = self._measure(truncated(length))
            return base_tokens - limit

        length = bisect_right(range(len(query.fields[name])), 0, key=excess) - 1
        return truncated(length) if length > 0 else None
