"""Asks a language model to write each answer, and asks once more where a reply gives none."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from icl.core.errors import IclError, RequestError
from icl.core.reasoning import (
    ends_in_reasoning,
    has_finished_reasoning,
    starts_like_reasoning,
    without_reasoning,
)
from icl.core.records import Example, Generation, Prediction, replace_surrogates
from icl.core.spending import Usage
from icl.engines.engine import GenerationOptions, cut_at_stop
from icl.learners.fewshot.answers import from_error, from_first_token, from_reply
from icl.learners.fewshot.prompting import Prompting, with_prompt
from icl.prompts.packer import Packed, Packer


@dataclass(frozen=True)
class Question:
    query: Example
    packed: Packed
    options: GenerationOptions


class _Group(NamedTuple):
    """The questions that share their options, by their positions."""

    options: GenerationOptions
    positions: list[int]


class Asker:
    """`stop` are the strings that end an unconstrained reply."""

    def __init__(self, prompting: Prompting, stop: Sequence[str]) -> None:
        assert prompting.max_new_tokens
        self._prompting = prompting
        self._engine = prompting.engine
        self._task = prompting.renderer.task
        self._options = GenerationOptions(prompting.max_new_tokens, stop)
        self._packer_for: Callable[[bool, int], Packer | None] = cache(self._second_packer)

    def ask(self, asked: Sequence[tuple[Example, Packed]]) -> list[Prediction]:
        questions = [self._first_question(*pair) for pair in asked]
        replies = self._replies(questions)
        predictions = list(map(self._read, questions, replies))
        again = {
            position: next_question
            for position, parts in enumerate(zip(questions, replies, predictions, strict=True))
            if (next_question := self._second_question(*parts))
        }
        for (position, question), reply in zip(
            again.items(), self._replies(list(again.values())), strict=True
        ):
            first, second = predictions[position], self._read(question, reply)
            predictions[position] = replace(
                second,
                asked_again=True,
                input_tokens=first.input_tokens + second.input_tokens,
                output_tokens=first.output_tokens + second.output_tokens,
            )
        return predictions

    def forecast(self, asked: Sequence[tuple[Example, Packed]]) -> dict[str, Usage]:
        """The requests that are not cached. A second one is known only where the first reply is."""
        responses = self._prompting.responses
        questions = [self._first_question(*pair) for pair in asked]
        for options, positions in _groups(questions):
            cached = responses.cached_replies([questions[at].packed.prompt for at in positions], options)
            for at, reply in zip(positions, cached, strict=True):
                if reply and (
                    second := self._second_question(questions[at], reply, self._read(questions[at], reply))
                ):
                    questions.append(second)
        usage: dict[str, Usage] = {}
        for options, positions in _groups(questions):
            usage |= responses.forecast_generation([questions[at].packed.prompt for at in positions], options)
        return usage

    def _first_question(self, query: Example, packed: Packed) -> Question:
        # A constraint would change the first tokens, whose probabilities are those of the classes.
        is_free = self._prompting.scoring == "first-token"
        return Question(query, packed, self._options if is_free else self._constrained(query))

    def _second_question(
        self, first: Question, reply: Generation | RequestError, prediction: Prediction
    ) -> Question | None:
        if isinstance(reply, RequestError) or reply.refused or prediction.status == "ok":
            return None
        extra_tokens = 0
        # A chat template or a server can hide the start of reasoning. Otherwise its mark is in the reply.
        may_hide_reasoning = self._engine.chat or self._engine.remote
        if (reply.cut_off and may_hide_reasoning) or ends_in_reasoning(reply.text):
            window = self._engine.known_window
            extra_tokens = (
                min(self._engine.reasoning_room, window // 2) if window else self._engine.reasoning_room
            )
        reminding = self._task.output_type.has_fixed_form
        if not (reminding or extra_tokens):
            return None
        packer = self._packer_for(reminding, extra_tokens) or self._packer_for(False, extra_tokens)
        shown = first.packed
        packed = packer and packer.listing(shown.listed).pack(first.query, shown.offered, shown.order)
        options = self._constrained(first.query)
        if extra_tokens and packed:
            # A stop string would end the reasoning, so `_read` applies them to the answer alone.
            options = replace(options, extra_tokens=extra_tokens, stop=())
        second = Question(first.query, packed or shown, options)
        return None if second == first else second

    def _second_packer(self, reminding: bool, extra_tokens: int) -> Packer | None:
        """None if the context has no room for a query beside the reminder and the extra tokens."""
        max_context = self._prompting.max_context
        if window := self._engine.known_window:
            max_context = min(max_context, window - extra_tokens)
        with suppress(IclError):
            return self._prompting.packer_with(max_context, reminding=reminding)
        return None

    def _constrained(self, query: Example) -> GenerationOptions:
        constraint = self._task.output_type.constraint(query)
        if constraint and self._prompting.constrain and self._engine.can_constrain():
            return replace(self._options, constraint=constraint, stop=())
        return self._options

    def _replies(self, questions: Sequence[Question]) -> list[Generation | RequestError]:
        replies: dict[int, Generation | RequestError] = {}
        for options, positions in _groups(questions):
            prompts = [questions[position].packed.prompt for position in positions]
            replies.update(zip(positions, self._prompting.responses.generate(prompts, options), strict=True))
        return [replies[position] for position in range(len(questions))]

    def _read(self, question: Question, reply: Generation | RequestError) -> Prediction:
        if isinstance(reply, RequestError):
            return with_prompt(from_error(reply), question.packed)
        options, written = question.options, reply.text
        if options.extra_tokens and not options.constraint:
            answer = without_reasoning(written)
            if (kept := cut_at_stop(answer, self._options.stop)) != answer:
                reply = replace(reply, text=kept, cut_off=False)
        has_room = options.extra_tokens or self._engine.always_has_room
        # No answer takes all that room, so it is reasoning whose opening mark is in the chat template.
        is_reasoning = has_room or (self._engine.chat and starts_like_reasoning(written))
        if reply.cut_off and is_reasoning and not has_finished_reasoning(written):
            prediction = Prediction(None, "invalid", output_tokens=reply.tokens, cut_off=True)
        elif self._prompting.scoring == "first-token" and not options.constraint:
            prediction = from_first_token(self._task, question.query, reply)
        else:
            prediction = from_reply(self._task, question.query, reply)
        if (
            self._engine.remote
            and self._engine.chat
            and not (written.strip() or reply.cut_off or reply.refused)
        ):
            prediction = replace(prediction, status="error", error="The server's reply was empty.")
        prediction = with_prompt(prediction, question.packed)
        return replace(
            prediction, reply=replace_surrogates(written), shortened=prediction.shortened or reply.prompt_cut
        )


def _groups(questions: Sequence[Question]) -> list[_Group]:
    """There are few, but a schema cannot be hashed."""
    groups: list[_Group] = []
    for position, question in enumerate(questions):
        group = next((group for group in groups if group.options == question.options), None)
        if group is None:
            groups.append(group := _Group(question.options, []))
        group.positions.append(position)
    return groups
