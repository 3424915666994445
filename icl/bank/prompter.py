"""Builds packed prompts for a client of your own, and reads its replies."""

from collections.abc import Sequence
from typing import Any

from icl.core.errors import ContextOverflowError, notify
from icl.core.records import Message, Output, Prompt
from icl.engines.engine import Engine
from icl.engines.estimate import estimate_tokens
from icl.engines.tokenizer import Tokenizer
from icl.learners.fewshot.learned import LearnedSimilarity
from icl.learners.fewshot.learner import FewShot
from icl.learners.fewshot.prompting import PromptBuilder
from icl.learners.labelled_set import LabelledSet
from icl.prompts.render import parse_reply
from icl.tasks.task import Query


class _CountingEngine(Engine):
    """Stands in for the user's model. It counts tokens, and is never asked anything."""

    def __init__(self, max_context: int, chat: bool, tokenizer: Tokenizer | None) -> None:
        self.max_context = max_context
        self.chat = chat
        self._tokenizer = tokenizer

    def count_tokens(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        return self._tokenizer.count(prompt) if self._tokenizer else estimate_tokens(prompt)


class Prompter:
    """Builds the prompts that `icl.FewShot` would send to a model that generates. `Bank.prompter` makes one.

    Examples:
        >>> prompter = icl.Bank.open("tickets").prompter(max_shots=1)
        >>> print(prompter.text("Where is my parcel?"))
        Answer with one of these labels: delivery, billing, login.
        <BLANKLINE>
        Text: ...
        Label: delivery
        <BLANKLINE>
        Text: Where is my parcel?
        Label:
    """

    def __init__(
        self,
        labelled: LabelledSet,
        max_context: int,
        tokenizer: str | None,
        **settings: Any,
    ) -> None:
        """The `settings` are those of `icl.FewShot`."""
        self._labelled, self._similarity = labelled, LearnedSimilarity(labelled)
        loaded = Tokenizer(tokenizer) if tokenizer else None
        self._learners = {
            chat: FewShot(_CountingEngine(max_context, chat, loaded), max_context=max_context, **settings)
            for chat in (False, True)
        }
        self._builders: dict[bool, PromptBuilder] = {}

    def text(self, query: Query) -> str:
        """Builds a prompt for a model that continues text.

        Args:
            query: The text, or a mapping of the task's inputs.

        Returns:
            The instruction, the demonstrations that fit, and the query.

        Raises:
            IclError: If the query alone is too long for the context, and the task allows no `shorten`.

        Examples:
            >>> icl.Bank.open("tickets").prompter().text("Where is my parcel?").splitlines()[-2:]
            ['Text: Where is my parcel?', 'Label:']
        """
        prompt = self._build(query, chat=False)
        assert isinstance(prompt, str)
        return prompt

    def messages(self, query: Query) -> list[Message]:
        """Builds a prompt for a chat model.

        Args:
            query: The text, or a mapping of the task's inputs.

        Returns:
            Dicts with `role` and `content`: a user's and an assistant's turn for each demonstration that
            fits, and then the query.

        Raises:
            IclError: If the query alone is too long for the context, and the task allows no `shorten`.

        Examples:
            >>> messages = icl.Bank.open("tickets").prompter(max_shots=1).messages("Where is my parcel?")
            >>> [message["role"] for message in messages]
            ['user', 'assistant', 'user']
        """
        prompt = self._build(query, chat=True)
        assert isinstance(prompt, list)
        return prompt

    def parse(self, reply: str | None, query: Query | None = None) -> Output | None:
        """Reads a model's reply. A label counts only if it is stated, and not if it is merely mentioned.

        Args:
            reply: What the model wrote.
            query: The query that it answers. Only multiple choice and dialogue states need it.

        Returns:
            The output (for tags a list, and for a schema a dict), or None if the reply gives none.

        Raises:
            IclError: If the query is needed and is not given.

        Examples:
            >>> icl.Bank.open("tickets").prompter().parse("**Delivery**.")
            'delivery'
        """
        task = self._labelled.task
        return parse_reply(task, reply or "", None if query is None else task.example(query))

    def _build(self, query: Query, *, chat: bool) -> Prompt:
        labelled = self._labelled
        learner = self._learners[chat]
        if chat not in self._builders:
            prompting, retriever = learner.prompting(labelled.task), learner.retriever(labelled)
            space = labelled.retrieval_space(smooth=labelled.options.smooth)
            self._builders[chat] = PromptBuilder(retriever, labelled, prompting, self._similarity, space)
        (packed,) = self._builders[chat].build([labelled.task.example(query)])
        context = f"the context of {learner.max_context} tokens"
        if packed is None:
            raise ContextOverflowError(f"The query alone is over {context}.")
        if packed.shortened:
            notify(f"The query's end was cut off to fit {context}.")
        elif labelled.demonstrations and not packed.demonstrations and learner.max_shots != 0:
            notify(f"No demonstration fits beside the query in {context}.")
        return packed.prompt
