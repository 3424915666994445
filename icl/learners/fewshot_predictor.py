"""The predictor of `icl.FewShot`: builds a prompt for each query, and asks the language model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from icl.core.records import Example, Prediction
from icl.core.spending import Usage
from icl.learners.answers import from_first_token, from_reply, from_scores
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import LeftOut, Predictor
from icl.learners.prompt_builder import PromptBuilder
from icl.models.engine import Engine, Scoring
from icl.models.response_cache import ResponseCache
from icl.prompts.packer import Packed, Packer
from icl.prompts.render import Renderer
from icl.retrieval.retriever import Retriever


@dataclass(frozen=True)
class Prompting:
    """How one language model is prompted for one task."""

    engine: Engine
    responses: ResponseCache
    scoring: Scoring
    renderer: Renderer
    packer: Packer
    max_context: int
    #: The longest reply, or None if the possible outputs are scored and nothing is generated.
    max_new_tokens: int | None


class FewShotPredictor(Predictor):
    gives_prompts = True

    def __init__(
        self, labelled: LabelledSet, prompting: Prompting, retriever: Retriever, *, smooth: bool
    ) -> None:
        super().__init__(labelled)
        self._prompting = prompting
        distinct = replace(labelled, demonstrations=self.demonstrations)
        self._builder = PromptBuilder(retriever, distinct, prompting.packer, smooth=smooth)

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        prompts = self.build_prompts(queries, left_out)
        answers = self._ask(
            [(query, packed) for query, packed in zip(queries, prompts, strict=True) if packed]
        )
        return [
            _with_prompt(next(answers), packed) if packed else Prediction(None, "too_long")
            for packed in prompts
        ]

    def build_prompts(self, queries: Sequence[Example], left_out: LeftOut) -> list[Packed | None]:
        """Each query's prompt, or None if the query alone is too long."""
        excluded = [None if position is None else self.demonstrations[position] for position in left_out]
        return self._builder.build(queries, excluded)

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage:
        prompting = self._prompting
        total = Usage()
        for query, prediction in zip(queries, predictions, strict=True):
            if not prediction.prompt:
                continue
            if prompting.engine.remote and not prompting.max_new_tokens:
                # A server may need several requests to score one prompt's choices.
                total += prompting.engine.forecast(prediction.prompt, prompting.renderer.choices(query), None)
            else:
                total += Usage(1, prediction.input_tokens, prediction.output_tokens)
        return total

    def forecast_usage(self, queries: Sequence[Example]) -> dict[str, Usage]:
        prompting = self._prompting
        built = zip(queries, self.build_prompts(queries, self.find_demonstrations(queries)), strict=True)
        asked = [(query, packed) for query, packed in built if packed]
        prompts = [packed.prompt for _, packed in asked]
        choices = [prompting.renderer.choices(query) for query, _ in asked]
        return prompting.responses.forecast(prompts, choices, prompting.max_new_tokens, self._stop_strings())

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

    def _ask(self, asked: Sequence[tuple[Example, Packed]]) -> Iterator[Prediction]:
        prompting = self._prompting
        queries = [query for query, _ in asked]
        prompts = [packed.prompt for _, packed in asked]
        if not prompting.max_new_tokens:
            scores = prompting.responses.score(prompts, list(map(prompting.renderer.choices, queries)))
            with_ending = prompting.renderer.choices_have_ending
            return map(partial(from_scores, self.task, with_ending=with_ending), queries, scores)
        replies = prompting.responses.generate(prompts, prompting.max_new_tokens, self._stop_strings())
        read = from_first_token if prompting.scoring == "first-token" else from_reply
        return map(partial(read, self.task), queries, replies)

    def _stop_strings(self) -> list[str]:
        """Returns the strings that end a reply. Without them, a plain model would write the next example."""
        if self._prompting.renderer.chat:
            return []
        verbalize = self.task.output_type.verbalize
        if any("\n" in verbalize(demo, generating=False) for demo in self.demonstrations):
            return [self.task.separator]
        return ["\n", self.task.separator]


def _with_prompt(prediction: Prediction, packed: Packed) -> Prediction:
    return replace(
        prediction,
        demonstration_ids=tuple(demo.example.id for demo in packed.demonstrations),
        input_tokens=packed.tokens,
        shortened=packed.shortened,
        prompt=packed.prompt,
    )
