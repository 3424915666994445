"""Caches a model's replies on disk, so that no process sends the same request twice."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from icl.core import progress
from icl.core.cache import Cache
from icl.core.errors import RequestError
from icl.core.hashing import digest
from icl.core.identity import class_identity
from icl.core.records import ChoiceScore, Generation, Prompt
from icl.core.spending import Usage
from icl.engines.engine import Engine, GenerationOptions
from icl.engines.prefixes import prompt_text, reusable_tokens

#: The operation, ("score", choices) or ("generate", max_new_tokens, stop, ...), and the prompt.
Request = tuple[tuple[Any, ...], Prompt]


class ResponseCache:
    """Wraps an engine's `score` and `generate` with a cache.

    Replies are saved as they arrive, so a killed run loses only the requests in flight. A request that a
    server fails on has its error in place of a reply, and the others go on.
    """

    def __init__(self, engine: Engine, *, cache: bool = True) -> None:
        self._engine = engine
        self._code = [] if engine.identity_covers_code else [class_identity(type(engine))]
        # Without an identity, one engine's replies could not be told from another's.
        self._cache = Cache("replies") if cache and engine.identity else None

    def score(
        self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]
    ) -> list[list[ChoiceScore] | RequestError]:
        def call(batch: Sequence[Request]) -> list[Any]:
            rows = self._engine.score(
                [prompt for _, prompt in batch], [operation[1] for operation, _ in batch]
            )
            return [list(map(asdict, row)) for row in rows]

        return [
            row if isinstance(row, RequestError) else [ChoiceScore(**score) for score in row]
            for row in self._fetch(_scoring_requests(prompts, choices), call)
        ]

    def generate(
        self, prompts: Sequence[Prompt], options: GenerationOptions
    ) -> list[Generation | RequestError]:
        def call(batch: Sequence[Request]) -> list[Any]:
            return list(map(vars, self._engine.generate_with([prompt for _, prompt in batch], options)))

        return [
            reply if isinstance(reply, RequestError) else Generation(**reply)
            for reply in self._fetch(_generation_requests(prompts, options), call)
        ]

    def cached_replies(
        self, prompts: Sequence[Prompt], options: GenerationOptions
    ) -> list[Generation | None]:
        keys, stored, _ = self._look_up(_generation_requests(prompts, options))
        return [Generation(**stored[key]) if key in stored else None for key in keys]

    def forecast_scoring(
        self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]
    ) -> dict[str, Usage]:
        """Return the predicted usage of each request that is not cached, by its cache key."""
        _, _, missing = self._look_up(_scoring_requests(prompts, choices))
        return self._forecast(
            missing, lambda operation, prompt: self._engine.forecast(prompt, operation[1], None)
        )

    def forecast_generation(self, prompts: Sequence[Prompt], options: GenerationOptions) -> dict[str, Usage]:
        """The same for replies that are generated."""
        _, _, missing = self._look_up(_generation_requests(prompts, options))
        max_tokens = options.total_tokens + (self._engine.constraint_tokens if options.constraint else 0)
        return self._forecast(missing, lambda _, prompt: self._engine.forecast(prompt, (), max_tokens))

    def _forecast(
        self, missing: dict[str, Request], usage_of: Callable[[tuple[Any, ...], Prompt], Usage]
    ) -> dict[str, Usage]:
        usages = [usage_of(*request) for request in missing.values()]
        prompts = [prompt for _, prompt in missing.values()]
        return dict(zip(missing, with_cached_tokens(self._engine, prompts, usages), strict=True))

    def _look_up(self, requests: Sequence[Request]) -> tuple[list[str], dict[str, Any], dict[str, Request]]:
        """Return the requests' keys, the cached replies by key, and the uncached requests by key."""
        keys = [digest(self._engine.identity, *self._code, *request) for request in requests]
        cached = self._cache.get(keys) if self._cache else {}
        replies = {key: json.loads(value) for key, value in cached.items()}
        stored = {key: reply for key, reply in replies.items() if self._is_worth_keeping(reply)}
        missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in stored}
        return keys, stored, missing

    def _fetch(
        self, requests: Sequence[Request], call: Callable[[Sequence[Request]], list[Any]]
    ) -> list[Any]:
        """Return a reply or a RequestError for each request, using `call` for those that are not cached."""

        def replies_or_errors(batch: Sequence[Request]) -> list[Any]:
            try:
                return call(batch)
            except RequestError as error:
                # A server's engine has batches of one.
                return [error] * len(batch)

        keys, stored, missing = self._look_up(requests)
        # In the order that lets a model's prefix cache do the most.
        missing_keys = sorted(missing, key=lambda key: prompt_text(missing[key][1]))
        with progress.bar("Asking the model", len(missing_keys)) as advance:
            for replies in self._engine.dispatch(replies_or_errors, [missing[key] for key in missing_keys]):
                new = {missing_keys[index]: reply for index, reply in replies.items()}
                kept = {key: reply for key, reply in new.items() if self._is_worth_keeping(reply)}
                if self._cache and kept:
                    self._cache.put(
                        {key: json.dumps(reply).encode() for key, reply in kept.items()}, overwrite=True
                    )
                stored |= new
                advance(len(new))
        return [stored[key] for key in keys]

    def _is_worth_keeping(self, reply: Any) -> bool:
        """An error may pass, and so may a server's empty reply, unless a filter or reasoning explains it."""
        if isinstance(reply, dict) and self._engine.remote and not reply["text"].strip():
            return bool(reply["refused"] or reply["cut_off"])
        return not isinstance(reply, RequestError)


def with_cached_tokens(engine: Engine, prompts: Sequence[Prompt], usages: Sequence[Usage]) -> list[Usage]:
    """Adds to each prompt's usage the tokens that a prefix cache can be expected to have."""
    if not engine.caches_prefixes:
        return list(usages)
    # A server may take several requests for one prompt, of which all but the first find it in the cache.
    once = [usage.input_tokens // usage.requests for usage in usages]
    return [
        replace(usage, cached_tokens=shared + usage.input_tokens - tokens)
        for usage, tokens, shared in zip(usages, once, reusable_tokens(prompts, once), strict=True)
    ]


def _scoring_requests(prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[Request]:
    return [(("score", options), prompt) for options, prompt in zip(choices, prompts, strict=True)]


def _generation_requests(prompts: Sequence[Prompt], options: GenerationOptions) -> list[Request]:
    operation: tuple[Any, ...] = ("generate", options.max_new_tokens, options.stop)
    # Only if they are set, so that the keys of stored replies stay as they are.
    if options.constraint or options.extra_tokens:
        # As text, since the order of a schema's fields matters, and a digest sorts keys.
        operation += (json.dumps(options.constraint and asdict(options.constraint)), options.extra_tokens)
    return [(operation, prompt) for prompt in prompts]
