"""Caches a model's replies on disk, so that no process sends the same request twice."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from icl.core import progress
from icl.core.cache import Cache
from icl.core.hashing import digest
from icl.core.records import ChoiceScore, Generation, Prompt
from icl.core.spending import Usage
from icl.models.engine import Engine

#: The operation, ("score", choices) or ("generate", max_new_tokens, stop), and the prompt.
Request = tuple[tuple[Any, ...], Prompt]


def _requests(
    prompts: Sequence[Prompt],
    choices: Sequence[Sequence[str]],
    max_new_tokens: int | None,
    stop: Sequence[str],
) -> list[Request]:
    """Return generation requests if `max_new_tokens` is set, and otherwise scoring requests."""
    if max_new_tokens:
        return [(("generate", max_new_tokens, stop), prompt) for prompt in prompts]
    return [(("score", options), prompt) for options, prompt in zip(choices, prompts, strict=True)]


class ResponseCache:
    """Wraps an engine's `score` and `generate` with a cache.

    Replies are saved as they arrive, so a killed run loses only the requests in flight.
    """

    def __init__(self, engine: Engine, *, cache: bool = True) -> None:
        self._engine = engine
        # Without an identity, one engine's replies could not be told from another's.
        self._cache = Cache("replies") if cache and engine.identity else None

    def score(self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[list[ChoiceScore]]:
        def call(batch: Sequence[Request]) -> list[Any]:
            rows = self._engine.score(
                [prompt for _, prompt in batch], [operation[1] for operation, _ in batch]
            )
            return [list(map(asdict, row)) for row in rows]

        rows = self._fetch(_requests(prompts, choices, None, ()), call)
        return [[ChoiceScore(**score) for score in row] for row in rows]

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: Sequence[str]
    ) -> list[Generation]:
        def call(batch: Sequence[Request]) -> list[Any]:
            return list(
                map(asdict, self._engine.generate([prompt for _, prompt in batch], max_new_tokens, stop))
            )

        return [
            Generation(**reply) for reply in self._fetch(_requests(prompts, (), max_new_tokens, stop), call)
        ]

    def forecast(
        self,
        prompts: Sequence[Prompt],
        choices: Sequence[Sequence[str]],
        max_new_tokens: int | None,
        stop: Sequence[str],
    ) -> dict[str, Usage]:
        """Return the predicted usage of each request that is not cached, by its cache key."""
        _, _, missing = self._look_up(_requests(prompts, choices, max_new_tokens, stop))
        return {
            key: self._engine.forecast(prompt, () if max_new_tokens else operation[1], max_new_tokens)
            for key, (operation, prompt) in missing.items()
        }

    def _look_up(self, requests: Sequence[Request]) -> tuple[list[str], dict[str, bytes], dict[str, Request]]:
        """Return the requests' keys, the cached replies by key, and the uncached requests by key."""
        keys = [digest(self._engine.identity, *request) for request in requests]
        stored = self._cache.get(keys) if self._cache else {}
        missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in stored}
        return keys, stored, missing

    def _fetch(
        self, requests: Sequence[Request], call: Callable[[Sequence[Request]], list[Any]]
    ) -> list[Any]:
        """Return a reply for each request, using `call` for those that are not cached."""
        keys, stored, missing = self._look_up(requests)
        missing_keys = list(missing)
        with progress.bar("Asking the model", len(missing_keys)) as advance:
            for replies in self._engine.dispatch(call, list(missing.values())):
                new = {missing_keys[index]: json.dumps(reply).encode() for index, reply in replies.items()}
                if self._cache:
                    self._cache.put(new)
                stored |= new
                advance(len(new))
        return [json.loads(stored[key]) for key in keys]
