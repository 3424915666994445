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


class Replies:
    """Replies are saved as they arrive, so a killed run loses only those in flight."""

    def __init__(self, engine: Engine, *, cache: bool = True) -> None:
        self._engine = engine
        # Without an identity, one engine's replies could not be told from another's.
        self._cache = Cache("replies") if cache and engine.identity else None

    def score(self, prompts: Sequence[Prompt], choices: Sequence[str]) -> list[list[ChoiceScore]]:
        def call(batch: Sequence[Prompt]) -> list[Any]:
            return [list(map(asdict, row)) for row in self._engine.score(batch, [choices] * len(batch))]

        rows = self._fetch(prompts, call, ("score", choices))
        return [[ChoiceScore(**score) for score in row] for row in rows]

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: Sequence[str]
    ) -> list[Generation]:
        def call(batch: Sequence[Prompt]) -> list[Any]:
            return list(map(asdict, self._engine.generate(batch, max_new_tokens, stop)))

        return [
            Generation(**reply) for reply in self._fetch(prompts, call, ("generate", max_new_tokens, stop))
        ]

    def forecast(
        self,
        prompts: Sequence[Prompt],
        choices: Sequence[str],
        max_new_tokens: int | None,
        stop: Sequence[str],
    ) -> dict[str, Usage]:
        """What each prompt that is not cached would take, by its key."""
        settings = ("generate", max_new_tokens, stop) if max_new_tokens else ("score", choices)
        missing = self._look_up(prompts, settings)[2]
        return {
            key: self._engine.forecast(prompt, choices, max_new_tokens) for key, prompt in missing.items()
        }

    def _look_up(
        self, prompts: Sequence[Prompt], settings: object
    ) -> tuple[list[str], dict[str, bytes], dict[str, Prompt]]:
        """The prompts' keys, the replies that are stored, and the prompts that have none."""
        keys = [digest(self._engine.identity, settings, prompt) for prompt in prompts]
        stored = self._cache.get(keys) if self._cache else {}
        return (
            keys,
            stored,
            {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in stored},
        )

    def _fetch(
        self, prompts: Sequence[Prompt], call: Callable[[Sequence[Prompt]], list[Any]], settings: object
    ) -> list[Any]:
        keys, stored, missing = self._look_up(prompts, settings)
        asked = list(missing)
        with progress.bar("Asking the model", len(asked)) as advance:
            for replies in self._engine.dispatch(call, list(missing.values())):
                fresh = {asked[index]: json.dumps(reply).encode() for index, reply in replies.items()}
                if self._cache:
                    self._cache.put(fresh)
                stored |= fresh
                advance(len(fresh))
        return [json.loads(stored[key]) for key in keys]
