"""What a language model must offer. A new engine is one subclass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeVar

from icl.core.errors import ContextOverflowError, IclError
from icl.core.records import ChoiceScore, Generation, Prompt
from icl.core.spending import CostTracker, Price, Usage

Scoring = Literal["prompt-logprobs", "first-token", "generate"]
Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Engine:
    """Subclasses set `max_context`, and define `count_tokens` and one or both of `score` and `generate`."""

    max_context: int
    #: Whether prompts come as chat messages.
    chat: bool = False
    #: Everything that replies depend on, apart from the request. It keys the caches.
    identity: str = ""
    #: How many requests go to `score` or `generate` before their replies are saved.
    batch_size: int = 8
    #: Whether generated replies carry their log-probability.
    gives_logprobs: bool = True
    #: Whether a server does the work, and what it charges.
    remote: bool = False
    price: Price | None = None
    #: How many GPUs it takes where there are some.
    gpus: int = 0
    #: What counts the tokens: "tokenizer", "server" or "estimate".
    counting: str = "tokenizer"

    @property
    def scorings(self) -> Sequence[Scoring]:
        """The ways in which this engine can choose among labels, best first."""
        return ["generate"] if type(self).score is Engine.score else ["prompt-logprobs", "generate"]

    def connect(self, cost_tracker: CostTracker | None) -> None:
        """Learn what a server offers. Without a meter, nothing that is paid for may be sent."""

    def without_logprobs(self) -> "Engine":
        """The same model, for a caller that needs only the text of replies."""
        return self

    def forecast(self, prompt: Prompt, choices: Sequence[str], max_new_tokens: int | None) -> Usage:
        """What it would take to generate up to `max_new_tokens`, or else to score the choices."""
        return Usage(1, self.count_tokens(prompt), max_new_tokens or 0)

    def count_tokens(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        """Tokens in the prompt as the model sees it, together with the longest of the choices."""
        raise NotImplementedError

    def score(self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[list[ChoiceScore]]:
        """For each prompt, the log-probability of each of its choices."""
        raise IclError(f"{type(self).__name__} cannot score choices.")

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: Sequence[str] = ()
    ) -> list[Generation]:
        """For each prompt, the likeliest continuation, cut before the first of the `stop` strings."""
        raise IclError(f"{type(self).__name__} cannot generate.")

    def dispatch(
        self, call: Callable[[Sequence[Request]], Sequence[Reply]], requests: Sequence[Request]
    ) -> Iterator[dict[int, Reply]]:
        """Run `call` over the requests in parts, and yield each part's replies by position."""
        for start in range(0, len(requests), self.batch_size):
            batch = requests[start : start + self.batch_size]
            yield dict(zip(range(start, start + len(batch)), call(batch), strict=True))

    def close(self) -> None:
        """Free the weights. A later call loads them again."""

    def _require_room(self, tokens: int, max_new_tokens: int = 0) -> None:
        if tokens + max_new_tokens > self.max_context:
            answer = (
                f"plus max_new_tokens of {max_new_tokens}" if max_new_tokens else "with its longest choice"
            )
            raise ContextOverflowError(
                f"A prompt of {tokens} tokens {answer} is over the context of {self.max_context}."
            )


def cut_at_stop(text: str, stop: Sequence[str]) -> str:
    return text[: min((text.index(string) for string in stop if string in text), default=len(text))]


def check_batch(prompts: Sequence[Prompt], choices: Sequence[Sequence[str]] | None = None) -> None:
    """A string is a sequence too, and would be taken letter by letter."""
    if isinstance(prompts, str):
        raise IclError("Pass a list of prompts, not one string.")
    if choices is not None and (
        len(choices) != len(prompts)
        or any(isinstance(row, str) or not row or not all(row) for row in choices)
    ):
        raise IclError("Pass one list of non-empty choices for each prompt.")
