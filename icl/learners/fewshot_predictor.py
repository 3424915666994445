"""The predictor of `icl.FewShot`: builds a prompt for each query, and asks the language model."""

from collections.abc import Sequence
from dataclasses import replace

from icl.core.errors import RequestError, notify
from icl.core.records import Example, Prediction
from icl.core.spending import Usage
from icl.engines.response_cache import with_cached_tokens
from icl.learners.answers import from_error, from_scores
from icl.learners.asking import Asker
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import LeftOut, Predictor
from icl.learners.prompt_builder import PromptBuilder
from icl.learners.prompting import Prompting, with_prompt
from icl.prompts.packer import Packed
from icl.retrieval.retriever import Retriever


class FewShotPredictor(Predictor):
    gives_prompts = True

    def __init__(
        self, labelled: LabelledSet, prompting: Prompting, retriever: Retriever, *, smooth: bool
    ) -> None:
        super().__init__(labelled)
        self._prompting = prompting
        distinct = replace(labelled, demonstrations=self.demonstrations)
        self._builder = PromptBuilder(
            retriever, distinct, prompting.packer, smooth=smooth, engine=prompting.engine
        )
        self._asker = Asker(prompting, self._stop_strings()) if prompting.max_new_tokens else None

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        prompts = self.build_prompts(queries, left_out)
        asked = [(query, packed) for query, packed in zip(queries, prompts, strict=True) if packed]
        answers = self._asker.ask(asked) if self._asker else self._score(asked)
        if any(
            answer.shortened and not packed.shortened
            for answer, (_, packed) in zip(answers, asked, strict=True)
        ):
            notify(
                "Some prompts were cut, and count as shortened: the server counted far fewer tokens than "
                "were sent. Raise its context, or lower max_context."
            )
        remaining = iter(answers)
        return [next(remaining) if packed else Prediction(None, "too_long") for packed in prompts]

    def build_prompts(self, queries: Sequence[Example], left_out: LeftOut) -> list[Packed | None]:
        """Each query's prompt, or None if the query alone is too long."""
        excluded = [None if position is None else self.demonstrations[position] for position in left_out]
        return self._builder.build(queries, excluded)

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage:
        prompting = self._prompting
        prompts, usages = [], []
        for query, prediction in zip(queries, predictions, strict=True):
            if not prediction.prompt:
                continue
            prompts.append(prediction.prompt)
            if prompting.engine.remote and not prompting.max_new_tokens:
                # A server may need several requests to score one prompt's choices.
                usages.append(
                    prompting.engine.forecast(prediction.prompt, prompting.renderer.choices(query), None)
                )
            else:
                usages.append(
                    Usage(1 + prediction.asked_again, prediction.input_tokens, prediction.output_tokens)
                )
        return sum(with_cached_tokens(prompting.engine, prompts, usages), Usage())

    def forecast_usage(self, queries: Sequence[Example], left_out: LeftOut) -> dict[str, Usage]:
        prompting = self._prompting
        built = zip(queries, self.build_prompts(queries, left_out), strict=True)
        asked = [(query, packed) for query, packed in built if packed]
        if self._asker:
            return self._asker.forecast(asked)
        prompts = [packed.prompt for _, packed in asked]
        return prompting.responses.forecast_scoring(
            prompts, [prompting.renderer.choices(query) for query, _ in asked]
        )

    def forecast_max_usage(self, queries: Sequence[Example], label_count: int) -> Usage:
        prompting = self._prompting
        total = Usage()
        if self.task.output_type.feedback_input:
            # A predicted state may be longer than the true one, so only the context bounds the prompt.
            demonstration_tokens = prompting.max_context
        else:
            demonstration_tokens = prompting.packer.most_tokens(self.demonstrations, label_count)
        for query in queries:
            if zero_shot := prompting.packer.pack(query, []):
                choices = prompting.renderer.choices(query)
                usage = prompting.engine.forecast(zero_shot.prompt, choices, prompting.max_new_tokens)
                room = prompting.max_context - zero_shot.tokens - (prompting.max_new_tokens or 1)
                total += usage + Usage(input_tokens=usage.requests * min(demonstration_tokens, room))
        return total

    def _score(self, asked: Sequence[tuple[Example, Packed]]) -> list[Prediction]:
        renderer = self._prompting.renderer
        prompts = [packed.prompt for _, packed in asked]
        replies = self._prompting.responses.score(prompts, [renderer.choices(query) for query, _ in asked])
        return [
            with_prompt(
                from_error(scores)
                if isinstance(scores, RequestError)
                else from_scores(self.task, query, scores, with_ending=renderer.choices_have_ending),
                packed,
            )
            for (query, packed), scores in zip(asked, replies, strict=True)
        ]

    def _stop_strings(self) -> list[str]:
        """Returns the strings that end a reply. Without them, a plain model would write the next example."""
        if self._prompting.renderer.chat:
            return []
        verbalize = self.task.output_type.verbalize
        if any("\n" in verbalize(demo, generating=False) for demo in self.demonstrations):
            return [self.task.separator]
        return ["\n", self.task.separator]
