"""Packed prompts for a client of your own."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice

from icl.core.records import Demonstration, Message, Prompt
from icl.learners.base import Labelled, Query, as_examples
from icl.learners.fewshot import FewShot, FewShotPredictor
from icl.models.engine import Engine
from icl.models.estimate import estimate_tokens
from icl.models.tokenizer import Tokenizer
from icl.prompts.parsing import parse_reply
from icl.retrieval.retriever import Retriever


class _CountingEngine(Engine):
    """An engine that only counts."""

    def __init__(self, max_context: int, chat: bool, tokenizer: Tokenizer | None) -> None:
        self.max_context = max_context
        self.chat = chat
        self._tokenizer = tokenizer

    def count_tokens(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        return self._tokenizer.count(prompt) if self._tokenizer else estimate_tokens(prompt)


class Prompter:
    """Leaves `max_new_tokens` of `max_context` for the reply. Without a `tokenizer`, it counts cautiously."""

    def __init__(
        self,
        labelled: Labelled,
        max_context: int,
        tokenizer: str | None,
        max_shots: int | None,
        max_new_tokens: int | None,
    ) -> None:
        self._task = labelled.task
        loaded = Tokenizer(tokenizer) if tokenizer else None

        @cache
        def predictor(chat: bool) -> FewShotPredictor:
            engine = _CountingEngine(max_context, chat, loaded)
            learner = FewShot(
                engine, max_context=max_context, max_shots=max_shots, max_new_tokens=max_new_tokens
            )
            return learner.fit(labelled)

        self._predictor = predictor

    def text(self, query: Query) -> str:
        prompt = self._predictor(False).prompt(query)
        assert isinstance(prompt, str)
        return prompt

    def messages(self, query: Query) -> list[Message]:
        prompt = self._predictor(True).prompt(query)
        assert isinstance(prompt, list)
        return prompt

    def parse(self, reply: str | None, query: Query | None = None) -> str | None:
        """The output that a reply gives, or None if it is invalid. Choices and states need the `query`."""
        return parse_reply(self._task, reply or "", None if query is None else self._task.example(query))


class Nearest:
    def __init__(self, labelled: Labelled) -> None:
        self._task = labelled.task
        self._demonstrations = labelled.demonstrations
        space = labelled.space.smoothed(labelled.pipeline.smooth, len(self._demonstrations))
        self._retriever = Retriever("similar", [one.example for one in self._demonstrations], space, 0)

    def __call__(self, queries: Iterable[Query], k: int) -> list[list[Demonstration]]:
        orders = self._retriever.orders(as_examples(self._task, queries))
        return [[self._demonstrations[row] for row in islice(order, k)][::-1] for order in orders]
