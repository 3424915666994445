"""The engine for a model behind an OpenAI-compatible server."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, validate_call

from icl.core.cache import Cache
from icl.core.checkpoints import checkpoint_revision
from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.records import ChoiceScore, Generation, Prompt
from icl.core.spending import CostTracker, Price, Usage
from icl.models import engine
from icl.models.api.capabilities import RequestBuilder, ServerCapabilities
from icl.models.api.concurrent import as_they_finish
from icl.models.api.echo import scores_from_echoes
from icl.models.api.probe import TOP_LOGPROBS_LIMITS, Probe
from icl.models.api.rate_limiting import RateLimiter
from icl.models.api.responses import Json, read_echo, read_generation, read_next_tokens
from icl.models.api.server import Listing, ServerTokenizer, read_listing
from icl.models.api.transport import RejectedError, Request, Transport
from icl.models.engine import Engine, Scoring, check_batch, cut_at_stop
from icl.models.estimate import estimate_tokens, with_chat_overhead
from icl.models.tokenizer import BaseTokenizer, Tokenizer
from icl.models.trie import next_token_requests, total_scores

DEFAULT_CONTEXT = 2048
DEFAULT_REASONING_TOKENS = 2048
# The engine sets these per request, or they could raise the bill above what the cost tracker reserved.
_RESERVED_FIELDS = {
    "model",
    "prompt",
    "messages",
    "n",
    "best_of",
    "stream",
    "max_tokens",
    "max_completion_tokens",
}

#: A request, and the function that parses its reply.
Step = tuple[Request, Callable[[Json], Any]]


class ApiEngine(Engine):
    """Runs a model on an OpenAI-compatible server. Call `connect` before anything else."""

    remote = True

    @validate_call
    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key_env: str = "OPENAI_API_KEY",
        max_context: PositiveInt | None = None,
        chat: bool | None = None,
        tokenizer: str | None = None,
        price: Price | None = None,
        concurrency: PositiveInt = 8,
        requests_per_minute: PositiveFloat | None = None,
        tokens_per_minute: PositiveFloat | None = None,
        retries: NonNegativeInt = 12,
        timeout: PositiveFloat = 120,
        reasoning_tokens: NonNegativeInt | None = None,
        extra_body: dict[str, Any] | None = None,
    ) -> None:
        reserved = _RESERVED_FIELDS.intersection(extra_body or {})
        if reserved:
            raise IclError(f"extra_body cannot set {min(reserved)!r}.")
        self.name = name
        self.price = price
        rate_limiter = RateLimiter(requests_per_minute, tokens_per_minute)
        self._transport = Transport(base_url, api_key_env, timeout, retries, rate_limiter, price)
        self._requests = RequestBuilder(name, extra_body or {})
        self._tokenizer: BaseTokenizer | None = Tokenizer(tokenizer) if tokenizer else None
        self._tokenizer_revision = tokenizer and checkpoint_revision(tokenizer)
        self._requested_context = max_context
        self._requested_chat = chat
        self._requested_reasoning = reasoning_tokens
        self._concurrency = concurrency

    def connect(self, cost_tracker: CostTracker | None) -> None:
        transport = self._transport
        dry_run = cost_tracker is None
        cost_tracker = cost_tracker or CostTracker()
        self._require_price(cost_tracker)
        transport.cost_tracker = cost_tracker
        offline = dry_run and transport.lacks_key
        listing = Listing() if offline else read_listing(transport, self.name)
        if self._tokenizer is None and not offline:
            self._tokenizer = ServerTokenizer.find(transport, self.name)
            self.counting = "server"
        if self._tokenizer is None:
            self.counting = "estimate"
            notify(
                f"{self.name}: tokens are counted by a cautious estimate, so prompts fall short of "
                "max_context and forecasts run high. Name a `tokenizer` for exact counts."
            )
        self._server_key = digest(
            transport.url, self.name, listing.fingerprint, self._requests.extra, self._tokenizer_revision
        )
        self._set_capabilities(self._find_capabilities(listing, dry_run))
        if self.chat and self._lacks_template:
            self.counting = "estimate"
            notify(
                f"{self.name}: its tokenizer has no chat template, so the template's tokens are estimated."
            )
        self._resolve_context(listing.context_window)

    @contextmanager
    def billed_to(self, cost_tracker: CostTracker) -> Iterator[None]:
        self._require_price(cost_tracker)
        previous = self._transport.cost_tracker
        self._transport.cost_tracker = cost_tracker
        try:
            yield
        finally:
            self._transport.cost_tracker = previous

    def _require_price(self, cost_tracker: CostTracker) -> None:
        if cost_tracker.limit is not None and self.price is None:
            raise IclError(
                f"A cost limit needs a price for {self.name}: `price: {{input: 0.15, output: 0.6}}`."
            )

    def _find_capabilities(self, listing: Listing, dry_run: bool) -> ServerCapabilities:
        """Return the server's capabilities from the cache, or else probe it. A dry run guesses instead."""
        cache = Cache("probes")
        key = digest(self._server_key, self._requested_chat)
        if stored := cache.get([key]):
            return ServerCapabilities(**json.loads(stored[key]))
        chat = self._requested_chat
        if dry_run:
            if chat is None:
                chat = not (listing.is_vllm or self._lacks_template)
            guess = ServerCapabilities(
                chat, echo=False, next_tokens=listing.is_vllm, top_logprobs=max(TOP_LOGPROBS_LIMITS)
            )
            notify(
                f"{self.name} has not been probed, since a dry run sends no completion. The forecast "
                f"assumes {'chat' if guess.chat else 'plain'} prompts and no reasoning; if the server scores "
                "by echo, it takes one request for each label. Any real run, however short, probes it."
            )
            return guess
        capabilities = Probe(self._transport, self._requests, listing).run(
            chat, self._tokenizer, self._lacks_template
        )
        cache.put({key: json.dumps(asdict(capabilities)).encode()})
        return capabilities

    @property
    def _lacks_template(self) -> bool:
        return isinstance(self._tokenizer, Tokenizer) and not self._tokenizer.has_chat_template

    def _set_capabilities(self, capabilities: ServerCapabilities) -> None:
        """Set the attributes that depend on what the server supports."""
        self._capabilities = capabilities
        self.chat = capabilities.chat
        self.gives_logprobs = capabilities.top_logprobs > 0
        default = DEFAULT_REASONING_TOKENS if capabilities.reasoning else 0
        self._reasoning_tokens = default if self._requested_reasoning is None else self._requested_reasoning
        self.identity = digest("openai", self._server_key, asdict(capabilities), self._reasoning_tokens)
        if not capabilities.temperature:
            notify(f"{self.name} refuses temperature 0, so its replies are sampled and can vary.")

    def _resolve_context(self, window: int | None) -> None:
        """Set `max_context`, and check it against the model's context window if the server states one."""
        available = None if window is None else window - self._reasoning_tokens
        self.max_context = self._requested_context or min(DEFAULT_CONTEXT, available or DEFAULT_CONTEXT)
        if available is not None and not 0 < self.max_context <= available:
            note = ""
            if self._reasoning_tokens:
                note = f", of which reasoning_tokens takes {self._reasoning_tokens}"
            raise IclError(
                f"max_context is {self.max_context}, but {self.name} has a window of {window}{note}."
            )
        if self._requested_context is None and self.max_context != available:
            notify(
                f"{self.name}: prompts are packed to {self.max_context} tokens. Set max_context to choose."
            )

    @property
    def scorings(self) -> Sequence[Scoring]:
        capabilities = self._capabilities
        offered: dict[Scoring, bool] = {
            "prompt-logprobs": capabilities.echo or capabilities.next_tokens,
            "first-token": capabilities.top_logprobs > 0,
            "generate": True,
        }
        return [mode for mode, is_offered in offered.items() if is_offered]

    def without_logprobs(self) -> Self:
        other = copy.copy(self)
        other._set_capabilities(replace(self._capabilities, top_logprobs=0))
        return other

    def count_tokens(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        if self._tokenizer and self._lacks_template and not isinstance(prompt, str):
            return with_chat_overhead(prompt, self._tokenizer.count)
        if self._tokenizer:
            return self._tokenizer.count(prompt, choices)
        return estimate_tokens(prompt) + max(map(estimate_tokens, choices), default=0)

    def score(self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[list[ChoiceScore]]:
        check_batch(prompts, choices)
        return self._map_concurrently(
            lambda pair: self._score(*pair), list(zip(prompts, choices, strict=True))
        )

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: Sequence[str] = ()
    ) -> list[Generation]:
        check_batch(prompts)
        return self._map_concurrently(lambda prompt: self._generate(prompt, max_new_tokens, stop), prompts)

    def dispatch(
        self,
        call: Callable[[Sequence[engine.Request]], Sequence[engine.Reply]],
        requests: Sequence[engine.Request],
    ) -> Iterator[dict[int, engine.Reply]]:
        return as_they_finish(
            lambda request: call([request])[0], requests, self._concurrency, self._transport.stopping
        )

    def forecast(self, prompt: Prompt, choices: Sequence[str], max_new_tokens: int | None) -> Usage:
        if max_new_tokens:
            return Usage(1, self.count_tokens(prompt), max_new_tokens + self._reasoning_tokens)
        sent = [request.prompt for request, _ in self._scoring_steps(prompt, choices)[0]]
        tokens = sum(self.count_tokens(item) if isinstance(item, str) else len(item) for item in sent)
        return Usage(len(sent), tokens, len(sent))

    def _map_concurrently(
        self, call: Callable[[Any], engine.Reply], items: Sequence[Any]
    ) -> list[engine.Reply]:
        if len(items) == 1:
            return [call(items[0])]
        parts = self.dispatch(lambda batch: [call(batch[0])], items)
        replies = {position: reply for part in parts for position, reply in part.items()}
        return [replies[position] for position in range(len(items))]

    def _generate(self, prompt: Prompt, max_new_tokens: int, stop: Sequence[str]) -> Generation:
        self._require_room(self.count_tokens(prompt), max_new_tokens)
        capabilities = replace(
            self._capabilities, chat=self._capabilities.chat or not isinstance(prompt, str)
        )
        sent: Prompt | list[int] = prompt
        if capabilities.next_tokens and not capabilities.chat and self._tokenizer:
            # Send token ids, so that the server cannot parse a special token out of the text.
            sent = self._tokenizer.encode(prompt)[0]
        request = self._requests.generation(capabilities, sent, max_new_tokens + self._reasoning_tokens, stop)
        try:
            reply = self._transport.complete(
                request, partial(read_generation, with_logprobs=self.gives_logprobs)
            )
        except RejectedError as error:
            if error.code in ("content_filter", "content_policy_violation", "invalid_prompt"):
                return Generation("", 0, refused=True)
            raise
        text = cut_at_stop(reply.text, stop)
        return replace(reply, text=text, cut_off=reply.cut_off and text == reply.text)

    def _scoring_steps(
        self, prompt: Prompt, choices: Sequence[str]
    ) -> tuple[list[Step], Callable[[list[Any]], list[ChoiceScore]]]:
        """Return the requests that score the choices, and a function that turns their replies into scores."""
        if self._capabilities.next_tokens and self._tokenizer:
            split = self._tokenizer.split(prompt, choices)
            self._require_room(split.longest)
            steps: list[Step] = [
                (self._requests.next_tokens(context, ids), partial(read_next_tokens, ids=ids))
                for context, ids in next_token_requests(split)
            ]
            return steps, partial(total_scores, split)
        if not (self._capabilities.echo and isinstance(prompt, str)):
            raise IclError(
                f"{self.name} gives no log-probabilities for this prompt, so it cannot score choices."
            )
        self._require_room(self.count_tokens(prompt, choices))
        steps = [
            (self._requests.echo(prompt + choice), partial(read_echo, text=prompt + choice))
            for choice in choices
        ]
        return steps, partial(scores_from_echoes, choices=choices)

    def _score(self, prompt: Prompt, choices: Sequence[str]) -> list[ChoiceScore]:
        """Score one prompt's choices. Requests go in turn, so later ones hit the server's prefix cache."""
        steps, combine = self._scoring_steps(prompt, choices)
        cache = Cache("replies")
        keys = [digest(self.identity, request.body) for request, _ in steps]
        replies = {}
        if len(steps) > 1:
            replies = {key: json.loads(value) for key, value in cache.get(keys).items()}
        try:
            for key, (request, read) in zip(keys, steps, strict=True):
                if key not in replies:
                    replies[key] = self._transport.complete(request, read)
        except IclError:
            # The replies received so far are paid for, so keep them for the next run.
            cache.put({key: json.dumps(reply).encode() for key, reply in replies.items()})
            raise
        return combine([replies[key] for key in keys])
