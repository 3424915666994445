"""The engine for a model behind an OpenAI-compatible server."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, validate_call

from icl.core.cache import Cache
from icl.core.checkpoints import checkpoint_revision
from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.records import ChoiceScore, Constraint, Generation, Prompt
from icl.core.spending import Price, Usage, is_dry_run
from icl.engines import engine
from icl.engines.api.concurrent import as_they_finish
from icl.engines.api.errors import FILTER_CODES, RejectedError, ServerHealth
from icl.engines.api.probe import MAX_TOKENS, PROMPT, Probe
from icl.engines.api.requests import (
    WRAPPER_TOKENS,
    ConstraintForm,
    RequestBuilder,
    ServerCapabilities,
    constraint_fields,
    unwrapped,
)
from icl.engines.api.responses import (
    Json,
    read_echo,
    read_generation,
    read_next_tokens,
    read_usage,
    scores_from_echoes,
    served_model,
)
from icl.engines.api.server import Listing, ServedModel, ServerTokenizer, read_listing
from icl.engines.api.transport import RateLimiter, Request, Transport
from icl.engines.engine import (
    DEFAULT_REASONING_TOKENS,
    Engine,
    GenerationOptions,
    Scoring,
    check_batch,
    cut_at_stop,
)
from icl.engines.estimate import estimate_tokens, fewest_tokens, with_chat_overhead
from icl.engines.prefixes import next_token_requests, prompt_text, total_scores
from icl.engines.tokenizer import BaseTokenizer, Tokenizer

#: A server that counts under this share of a prompt's tokens has cut it. A tiny count is only a placeholder.
MIN_COUNTED_SHARE = 0.8
MIN_CREDIBLE_COUNT = 32
# The engine sets these per request, or they could raise the bill above what the cost tracker reserved.
_RESERVED_FIELDS = {
    "model",
    "prompt",
    "messages",
    "input",
    "n",
    "best_of",
    "stream",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
}

#: A request, and the function that parses its reply.
Step = tuple[Request, Callable[[Json], Any]]


class ApiEngine(Engine):
    """Runs a model on an OpenAI-compatible server. Call `connect` before anything else."""

    remote = True
    caches_prefixes = True
    constraint_tokens = WRAPPER_TOKENS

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
        check_model: bool = True,
    ) -> None:
        reserved = _RESERVED_FIELDS.intersection(extra_body or {})
        if reserved:
            raise IclError(f"extra_body cannot set {min(reserved)!r}.")
        self.name = name
        self.price = price
        rate_limiter = RateLimiter(requests_per_minute, tokens_per_minute)
        self._transport = Transport(base_url, api_key_env, timeout, retries, rate_limiter, price, concurrency)
        self._requests = RequestBuilder(name, extra_body or {})
        self._template_kwargs = self._requests.extra.get("chat_template_kwargs")
        self._tokenizer: BaseTokenizer | None = (
            Tokenizer(tokenizer, template_kwargs=self._template_kwargs) if tokenizer else None
        )
        self._tokenizer_revision = tokenizer and checkpoint_revision(tokenizer)
        self._requested_context = max_context
        self._requested_chat = chat
        self._requested_reasoning = reasoning_tokens
        self._concurrency = concurrency
        self._checks_model = check_model
        self._health = ServerHealth(self._send_test)
        # Shared by the copies that `without_logprobs` makes.
        self._accepted_constraints: list[Constraint] = []
        self._rejected_constraints: list[Constraint] = []

    def connect(self) -> None:
        transport = self._transport
        transport.check_price()
        offline = is_dry_run() and transport.lacks_key
        self._listing = listing = Listing() if offline else read_listing(transport, self.name)
        if self._tokenizer is None and not offline:
            self._tokenizer = ServerTokenizer.find(transport, self.name, self._template_kwargs)
            self.counting = "server"
        if self._tokenizer is None:
            self.counting = "estimate"
            notify(
                f"{self.name}: tokens are counted by a cautious estimate, so prompts fall short of "
                "max_context and forecasts run high. Name a `tokenizer` for exact counts."
            )
        server_key = digest(
            transport.url, self.name, listing.fingerprint, self._requests.extra, self._tokenizer_revision
        )
        self._served_model = ServedModel(transport.url, server_key, is_checked=self._checks_model)
        self._probe = Probe(transport, self._requests, listing, self._served_model)
        capabilities = self._probe.capabilities(
            self._requested_chat, self._tokenizer, prefer_plain=self._lacks_template
        )
        if (
            capabilities.chat
            and not capabilities.reasoning
            and self._tokenizer
            and self._tokenizer.opens_reasoning()
        ):
            # Its replies have no opening mark for the probe to see, and labels would be scored as reasoning.
            capabilities = replace(capabilities, reasoning=True, next_tokens=False, top_logprobs=0)
        self._set_capabilities(capabilities)
        if self.chat and self._lacks_template:
            self.counting = "estimate"
            notify(
                f"{self.name}: its tokenizer has no chat template, so the template's tokens are estimated."
            )
        self.max_context = listing.max_context(self.name, self._requested_context, self._reasoning_tokens)

    @property
    def known_window(self) -> int | None:
        return self._listing.context_window

    def can_constrain(self) -> bool:
        return self._constraint_form() is not None

    def _constraint_form(self) -> ConstraintForm | None:
        return self._probe.constraint_form(self._capabilities, self._reasoning_tokens)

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
        self.always_has_room = self._reasoning_tokens > 0
        self.reasoning_room = (
            DEFAULT_REASONING_TOKENS if self._requested_reasoning is None and not default else 0
        )
        self.identity = digest("openai", self._served_model.key, asdict(capabilities), self._reasoning_tokens)
        if not capabilities.temperature:
            notify(f"{self.name} refuses temperature 0, so its replies are sampled and can vary.")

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
            lambda pair: self._score(*pair), list(zip(prompts, choices, strict=True)), prompts
        )

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: Sequence[str] = ()
    ) -> list[Generation]:
        return self.generate_with(prompts, GenerationOptions(max_new_tokens, stop))

    def generate_with(self, prompts: Sequence[Prompt], options: GenerationOptions) -> list[Generation]:
        check_batch(prompts)
        return self._map_concurrently(lambda prompt: self._generate(prompt, options), prompts, prompts)

    def dispatch(
        self,
        call: Callable[[Sequence[engine.Request]], Sequence[engine.Reply]],
        requests: Sequence[engine.Request],
    ) -> Iterator[dict[int, engine.Reply]]:
        """The first goes alone, since requests that are in flight together cannot use each other's prefix."""
        alone = int(len(requests) > self._concurrency)
        for start, part in (0, requests[:alone]), (alone, requests[alone:]):
            for replies in as_they_finish(lambda request: call([request])[0], part, self._concurrency):
                yield {start + position: reply for position, reply in replies.items()}

    def forecast(self, prompt: Prompt, choices: Sequence[str], max_new_tokens: int | None) -> Usage:
        if max_new_tokens:
            return Usage(1, self.count_tokens(prompt), max_new_tokens + self._reasoning_tokens)
        sent = [request.prompt for request, _ in self._scoring_steps(prompt, choices)[0]]
        tokens = sum(self.count_tokens(item) if isinstance(item, str) else len(item) for item in sent)
        return Usage(len(sent), tokens, len(sent))

    def _map_concurrently(
        self, call: Callable[[Any], engine.Reply], items: Sequence[Any], prompts: Sequence[Prompt]
    ) -> list[engine.Reply]:
        if len(items) == 1:
            return [call(items[0])]
        order = sorted(range(len(items)), key=lambda position: prompt_text(prompts[position]))
        parts = self.dispatch(lambda batch: [call(items[batch[0]])], order)
        replies = {order[rank]: reply for part in parts for rank, reply in part.items()}
        return [replies[position] for position in range(len(items))]

    def _generate(self, prompt: Prompt, options: GenerationOptions) -> Generation:
        prompt_tokens = self.count_tokens(prompt)
        self._require_room(prompt_tokens, options.max_new_tokens)
        reply = self._health.guard(partial(self._request_reply, prompt, prompt_tokens, options))
        text = cut_at_stop(reply.text, options.stop)
        return replace(reply, text=text, cut_off=reply.cut_off and text == reply.text)

    def _request_reply(self, prompt: Prompt, prompt_tokens: int, options: GenerationOptions) -> Generation:
        def read(reply: Json) -> Generation:
            generation = read_generation(reply, with_logprobs=self.gives_logprobs)
            return replace(generation, prompt_cut=self._was_cut(prompt, prompt_tokens, reply))

        constraint = None if options.constraint in self._rejected_constraints else options.constraint
        request = self._generation_request(prompt, prompt_tokens, replace(options, constraint=constraint))
        try:
            reply = self._complete(request, read)
        except RejectedError as error:
            if error.code in FILTER_CODES:
                return Generation("", 0, refused=True)
            if not (constraint and error.is_about_constraint) or constraint in self._accepted_constraints:
                raise
            # If this fails too, the constraint was not the cause.
            reply = self._request_reply(prompt, prompt_tokens, replace(options, constraint=None))
            self._rejected_constraints.append(constraint)
            notify(f"The replies of {self.name} cannot be constrained, and are only checked. {error}")
            return reply
        ran_out = reply.cut_off and not (reply.text or reply.tokens)
        # The room of a model that is known to reason is only a default, which a hard query may have twice.
        has_default_room = self.always_has_room and self._requested_reasoning is None
        if ran_out and has_default_room and not options.extra_tokens:
            more_room = replace(options, extra_tokens=self._reasoning_tokens)
            return self._request_reply(prompt, prompt_tokens, more_room)
        if constraint and constraint not in self._accepted_constraints:
            self._accepted_constraints.append(constraint)
        return unwrapped(reply, constraint) if constraint else reply

    def _generation_request(self, prompt: Prompt, prompt_tokens: int, options: GenerationOptions) -> Request:
        capabilities = replace(
            self._capabilities, chat=self._capabilities.chat or not isinstance(prompt, str)
        )
        sent: Prompt | list[int] = prompt
        if capabilities.next_tokens and not capabilities.chat and self._tokenizer:
            # Send token ids, so that the server cannot parse a special token out of the text.
            sent = self._tokenizer.encode(prompt)[0]
        max_tokens, fields = options.total_tokens + self._reasoning_tokens, None
        if options.constraint and (form := self._constraint_form()):
            fields = constraint_fields(options.constraint, form, chat=capabilities.chat)
            max_tokens += WRAPPER_TOKENS
        if self.known_window:
            max_tokens = min(max_tokens, self.known_window - prompt_tokens)
        if self._listing.is_vllm:
            # It would apply the checkpoint's own penalty, which `hf:` and `vllm:` do not.
            fields = (fields or {}) | {"repetition_penalty": 1.0}
        return self._requests.generation(capabilities, sent, max_tokens, options.stop, fields)

    def _complete(self, request: Request, read: Callable[[Json], engine.Reply]) -> engine.Reply:
        def checked(reply: Json) -> engine.Reply:
            result = read(reply)
            self._served_model.check(served_model(reply))
            return result

        return self._transport.complete(request, checked, retries=self._health.retries)

    def _send_test(self) -> None:
        request = self._requests.generation(self._capabilities, PROMPT, MAX_TOKENS)
        self._transport.complete(
            request, partial(read_generation, with_logprobs=self.gives_logprobs), retries=1
        )

    def _was_cut(self, prompt: Prompt, prompt_tokens: int, reply: Json) -> bool:
        """Whether the server counted far fewer tokens than the prompt has."""
        usage = read_usage(reply)
        if not usage or not MIN_CREDIBLE_COUNT <= usage.input_tokens < MIN_COUNTED_SHARE * prompt_tokens:
            return False
        return self.counting != "estimate" or usage.input_tokens < fewest_tokens(prompt)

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
                    replies[key] = self._health.guard(partial(self._complete, request, read))
        except (IclError, KeyboardInterrupt):
            # The replies received so far are paid for, so keep them for the next run.
            cache.put({key: json.dumps(reply).encode() for key, reply in replies.items()})
            raise
        return combine([replies[key] for key in keys])
