"""The reply cache: no engine is asked the same thing twice, in any process."""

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

#: How to answer a prompt, and the prompt.
Request = tuple[tuple[Any, ...], Prompt]


def _requests(
    prompts: Sequence[Prompt],
    choices: Sequence[Sequence[str]],
    max_new_tokens: int | None,
    stop: Sequence[str],
) -> list[Request]:
    if max_new_tokens:
        return [(("generate", max_new_tokens, stop), prompt) for prompt in prompts]
    return [(("score", own), prompt) for own, prompt in zip(choices, prompts, strict=True)]


class ResponseCache:
    """Replies are saved as they arrive, so a killed run loses only those in flight."""

    def __init__(self, engine: Engine, *, cache: bool = True) -> None:
        self._engine = engine
        # Without an identity, one engine's replies could not be told from another's.
        self._cache = Cache("replies") if cache and engine.identity else None

    def score(self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[list[ChoiceScore]]:
        def call(batch: Sequence[Request]) -> list[Any]:
            rows = self._engine.score([prompt for _, prompt in batch], [how[1] for how, _ in batch])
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
        """What each prompt that is not cached would take, by its key."""
        missing = self._look_up(_requests(prompts, choices, max_new_tokens, stop))[2]
        return {
            key: self._engine.forecast(prompt, () if max_new_tokens else how[1], max_new_tokens)
            for key, (how, prompt) in missing.items()
        }

    def _look_up(self, requests: Sequence[Request]) -> tuple[list[str], dict[str, bytes], dict[str, Request]]:
        """The requests' keys, the replies that are stored, and the requests that have none."""
        keys = [digest(self._engine.identity, *request) for request in requests]
        stored = self._cache.get(keys) if self._cache else {}
        return keys, stored, {key: one for key, one in zip(keys, requests, strict=True) if key not in stored}

    def _fetch(
        self, requests: Sequence[Request], call: Callable[[Sequence[Request]], list[Any]]
    ) -> list[Any]:
        keys, stored, missing = self._look_up(requests)
        asked = list(missing)
        with progress.bar("Asking the model", len(asked)) as advance:
            for replies in self._engine.dispatch(call, list(missing.values())):
                fresh = {asked[index]: json.dumps(reply).encode() for index, reply in replies.items()}
                if self._cache:
                    self._cache.put(fresh)
                stored |= fresh
                advance(len(fresh))
        return [json.loads(stored[key]) for key in keys]
