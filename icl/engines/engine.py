"""The interface that every language model implements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from icl.core.errors import ContextOverflowError, IclError
from icl.core.records import ChoiceScore, Constraint, Generation, Prompt
from icl.core.spending import Price, Usage

Scoring = Literal["prompt-logprobs", "first-token", "generate"]
Request = TypeVar("Request")
Reply = TypeVar("Reply")
DEFAULT_REASONING_TOKENS = 2048


@dataclass(frozen=True)
class GenerationOptions:
    """How to generate a reply."""

    max_new_tokens: int
    stop: Sequence[str] = ()
    constraint: Constraint | None = None
    #: Room on top of `max_new_tokens`. It may pass the engine's `max_context`, but not its `known_window`.
    extra_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.max_new_tokens + self.extra_tokens


class Engine:
    """A language model that can count tokens, score choices and generate text.

    `icl.load_model` returns the built-in engines. To add your own, write a subclass that sets
    `max_context`, and defines `count_tokens` and one or both of `score` and `generate`. Name it as
    `my_module:MyClass` wherever a model is expected; the model's other settings go to its constructor.

    A prompt is a string, or a list of chat messages: dicts with `role` and `content`.

    Attributes:
        max_context: The most tokens that a prompt and its answer may have together.
        chat: Whether prompts are built as chat messages rather than as plain text.
        gives_logprobs: Whether generated replies carry their log-probability.
        batch_size: How many prompts go to `score` or `generate` before their replies are cached.

    Examples:
        >>> class WordCounter(icl.Engine):
        ...     max_context = 512
        ...
        ...     def count_tokens(self, prompt, choices=()):
        ...         longest = max((len(choice.split()) for choice in choices), default=0)
        ...         return len(prompt.split()) + longest
        ...
        ...     def score(self, prompts, choices):
        ...         # The more often a choice occurs in the prompt, the likelier it is.
        ...         return [
        ...             [icl.ChoiceScore(-1 / (1 + prompt.count(choice)), 1) for choice in options]
        ...             for prompt, options in zip(prompts, choices)
        ...         ]
        >>> WordCounter().score(["Say yes:"], [[" yes", " no"]])
        [[ChoiceScore(logprob=-0.5, tokens=1), ChoiceScore(logprob=-1.0, tokens=1)]]
    """

    max_context: int
    chat: bool = False
    gives_logprobs: bool = True
    batch_size: int = 8
    #: Identifies everything that replies depend on, apart from the request. It is part of the cache keys.
    identity: str = ""
    #: Whether that covers its class's code too, as it does for an engine that was loaded by its spec.
    identity_covers_code: bool = False
    #: The spec that it was loaded by, which results call it.
    display_name: str = ""
    #: Whether a server does the work, and what it charges.
    remote: bool = False
    price: Price | None = None
    #: How many GPUs it uses, if any are available.
    gpus: int = 0
    #: What counts the tokens: "tokenizer", "server" or "estimate".
    counting: str = "tokenizer"
    #: Whether a prefix that prompts share is computed once, or billed at a lower price.
    caches_prefixes: bool = False
    #: Whether an answer is a text of its own, which is scored with its end token.
    is_encoder_decoder: bool = False
    #: How many more tokens a reply that was cut off gets when it is asked for again.
    reasoning_room: int = DEFAULT_REASONING_TOKENS
    #: How many more tokens a constrained reply may have.
    constraint_tokens: int = 0
    #: Whether every request has that room already, since the model is known to reason.
    always_has_room: bool = False

    @property
    def known_window(self) -> int | None:
        """The most tokens that the model itself takes, or None if that is unknown."""
        return self.max_context

    @property
    def scorings(self) -> Sequence[Scoring]:
        """The scoring modes by which this engine can choose among labels, best first."""
        return ["generate"] if type(self).score is Engine.score else ["prompt-logprobs", "generate"]

    def connect(self) -> None:
        """Find out what the server supports, if there is one. A dry run sends no paid request."""

    def can_constrain(self) -> bool:
        """Whether `generate_with` follows a constraint. A server is probed when this is first asked."""
        return False

    def without_logprobs(self) -> "Engine":
        """Return an engine for the same model that need not ask for log-probabilities."""
        return self

    def forecast(self, prompt: Prompt, choices: Sequence[str], max_new_tokens: int | None) -> Usage:
        """Predict the usage of generating `max_new_tokens`, or of scoring the choices if that is None."""
        return Usage(1, self.count_tokens(prompt), max_new_tokens or 0)

    def count_tokens(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        """Count the tokens of a prompt as the model sees it, with any chat template and start token.

        Args:
            prompt: A string, or a list of chat messages.
            choices: Possible continuations. If any are given, the count includes the longest.

        Returns:
            The number of tokens. A server's engine estimates it if no tokenizer is available.

        Raises:
            IclError: If the prompt is chat messages and a local model has no chat template.
            NotImplementedError: If a subclass does not define this method.

        Examples:
            >>> model = icl.load_model("hf:distilbert/distilgpt2")
            >>> model.count_tokens("The capital is")
            3
            >>> model.count_tokens("The capital is", [" Paris", " New York"])
            5
        """
        raise NotImplementedError

    def score(self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[list[ChoiceScore]]:
        """Compute the log-probability of each choice as a continuation of its prompt.

        Calling this directly does not use the response cache.

        Args:
            prompts: The prompts, each a string or a list of chat messages.
            choices: For each prompt, a list of non-empty continuations. They are appended as they are, so
                after plain text they usually start with a space.

        Returns:
            For each prompt, one `ChoiceScore` per choice, in order. Its `logprob` is summed over the
            choice's tokens, and `tokens` is their number.

        Raises:
            IclError: If the engine cannot score choices, `choices` does not match `prompts`, a prompt with
                its longest choice is over `max_context`, or a server gives no valid reply.

        Examples:
            >>> model = icl.load_model("hf:distilbert/distilgpt2")
            >>> [[three, cat]] = model.score(["one, two,"], [[" three", " cat"]])
            >>> three.logprob > cat.logprob
            True
            >>> three.tokens
            1
        """
        raise IclError(f"{type(self).__name__} cannot score choices.")

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: Sequence[str] = ()
    ) -> list[Generation]:
        """Generate the likeliest continuation of each prompt.

        Calling this directly does not use the response cache.

        Args:
            prompts: The prompts, each a string or a list of chat messages.
            max_new_tokens: The most tokens to generate for each prompt.
            stop: Strings that end a reply. The text is cut before the first one that occurs.

        Returns:
            One `Generation` per prompt, in order. It has the `text`, the number of `tokens`, their summed
            `logprob` (None if unknown), and `cut_off`, which is true if the length limit ended the reply.

        Raises:
            IclError: If the engine cannot generate, `prompts` is one string, a prompt plus
                `max_new_tokens` is over `max_context`, or a server gives no valid reply.

        Examples:
            >>> model = icl.load_model("hf:distilbert/distilgpt2")
            >>> [reply] = model.generate(["one, two, three, four,"], 5, stop=[","])
            >>> reply.text
            ' five'
        """
        raise IclError(f"{type(self).__name__} cannot generate.")

    def generate_with(self, prompts: Sequence[Prompt], options: GenerationOptions) -> list[Generation]:
        """`generate` with the options that are not public."""
        return self.generate(prompts, options.total_tokens, options.stop)

    def dispatch(
        self, call: Callable[[Sequence[Request]], Sequence[Reply]], requests: Sequence[Request]
    ) -> Iterator[dict[int, Reply]]:
        """Run `call` on the requests in batches, and yield each batch's replies as {position: reply}."""
        for start in range(0, len(requests), self.batch_size):
            batch = requests[start : start + self.batch_size]
            yield dict(zip(range(start, start + len(batch)), call(batch), strict=True))

    def close(self) -> None:
        """Free the weights. A later call loads them again."""

    def _require_room(self, tokens: int, max_new_tokens: int = 0) -> None:
        """Raise ContextOverflowError if a prompt and its answer do not fit in `max_context`."""
        if tokens + max_new_tokens > self.max_context:
            answer = (
                f"plus max_new_tokens of {max_new_tokens}" if max_new_tokens else "with its longest choice"
            )
            raise ContextOverflowError(
                f"A prompt of {tokens} tokens {answer} is over the context of {self.max_context}."
            )


def cut_at_stop(text: str, stop: Sequence[str]) -> str:
    """Return the text before the first occurrence of any stop string."""
    return text[: min((text.index(string) for string in stop if string in text), default=len(text))]


def check_batch(prompts: Sequence[Prompt], choices: Sequence[Sequence[str]] | None = None) -> None:
    """Raise unless `prompts` is a list, and `choices` (if given) has a list of texts for each prompt."""
    # A string is a sequence too, and would be read as one prompt per character.
    if isinstance(prompts, str):
        raise IclError("Pass a list of prompts, not one string.")
    if choices is not None and (
        len(choices) != len(prompts)
        or any(isinstance(row, str) or not row or not all(row) for row in choices)
    ):
        raise IclError("Pass one list of non-empty choices for each prompt.")
