"""In-context learning: retrieve, pack, ask the model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import ConfigDict, NonNegativeInt, PositiveInt, validate_call

from icl.core.errors import ContextOverflowError, IclError, notify
from icl.core.hashing import digest, generator
from icl.core.records import Example, Prediction, Prompt
from icl.core.spending import Usage
from icl.learners.adjustment import Adjustment
from icl.learners.answers import from_first_token, from_reply, from_scores
from icl.learners.base import Labelled, Learner, Need, Predictor, Query
from icl.learners.inference_options import Blend, asked_for
from icl.models.engine import Engine, Scoring
from icl.models.registry import load_model
from icl.models.response_cache import ResponseCache
from icl.prompts.packer import Packed, Packer
from icl.prompts.render import Renderer
from icl.retrieval.retriever import RetrievalMode, Retriever
from icl.tasks.task import Task


class FewShot(Learner):
    """Prompts `model`, a spec such as "hf:openai-community/gpt2". Other settings go to its engine.

    `smooth`, `calibrate` and `blend` default to what the bank says, and in a study to off.
    """

    @validate_call(config=ConfigDict(arbitrary_types_allowed=True))
    def __init__(
        self,
        model: str | Engine,
        *,
        retrieval: RetrievalMode = "similar",
        max_context: PositiveInt | None = None,
        max_shots: NonNegativeInt | None = None,
        max_new_tokens: PositiveInt | None = None,
        scoring: Literal["auto", Scoring] = "auto",
        smooth: bool | None = None,
        calibrate: bool | None = None,
        blend: Blend | None = None,
        seed: int = 0,
        cache: bool = True,
        **engine_settings: Any,
    ) -> None:
        if isinstance(model, str):
            if model.partition(":")[0] in ("knn", "linear", "finetune", "promptal"):
                raise IclError(f"{model} is not prompted. Use bank.predictor({model!r}).")
            model = load_model(model, max_context=max_context, **engine_settings)
        elif engine_settings:
            raise IclError(f"{min(engine_settings)} is a setting of the engine. Pass it to load_model.")
        if max_context and max_context > model.max_context:
            raise IclError(f"max_context is {max_context}, but the model takes {model.max_context} tokens.")
        if scoring != "auto" and scoring not in model.scorings:
            raise IclError(f"The model cannot score by {scoring}. It offers: {', '.join(model.scorings)}.")
        self._scoring = model.scorings[0] if scoring == "auto" else scoring
        self.engine = model.without_logprobs() if scoring == "generate" else model
        self.gives_confidence = self.engine.gives_logprobs or self._scoring == "prompt-logprobs"
        self.gpus = None if model.remote else model.gpus
        self.max_context = max_context or model.max_context
        self.retrieval = retrieval
        self.max_shots = max_shots
        self.max_new_tokens = max_new_tokens
        self.seed = seed
        self.inference_options = asked_for(smooth=smooth, calibrate=calibrate, blend=blend)
        self.replies = ResponseCache(self.engine, cache=cache)

    def identity(self, task: Task) -> str:
        """Everything that predictions depend on, apart from the demonstrations and their retrieval."""
        limits = self.max_context, self.max_shots, self.max_new_tokens
        parts = self.engine.identity, self.engine.chat, self.engine.counting, self.scoring(task), limits
        return digest(*parts, *self.inference_options.turned_on.items())

    def retrieving(self, retrieval: RetrievalMode, seed: int) -> Self:
        """The same loaded model, with another way to retrieve."""
        other = copy.copy(self)
        other.retrieval, other.seed = retrieval, seed
        return other

    def scoring(self, task: Task) -> Scoring:
        return self._scoring if task.is_closed else "generate"

    def new_tokens(self, task: Task) -> int | None:
        """How long a reply may be, or None where choices are scored."""
        if self.scoring(task) == "prompt-logprobs":
            return None
        return self.max_new_tokens or task.max_new_tokens

    def renderer(self, task: Task) -> Renderer:
        return Renderer(task, chat=self.engine.chat, generating=self.new_tokens(task) is not None)

    def packer(self, renderer: Renderer) -> Packer:
        return Packer(
            renderer,
            self.engine.count_tokens,
            self.max_context,
            max_shots=self.max_shots,
            max_new_tokens=self.new_tokens(renderer.task),
        )

    def gives(self, task: Task) -> set[Need]:
        return set() if self.scoring(task) == "generate" else {"probabilities"}

    def can_adjust(self, task: Task) -> bool:
        return bool(task.labels) and self.scoring(task) != "generate"

    def check(self, task: Task) -> None:
        for name in sorted(self.inference_options.turned_on.keys() - {"smooth"}):
            if not self.can_adjust(task):
                lack = "this model only generates" if task.labels else f"the task {task.name} has no classes"
                raise IclError(f"{name} works on the probabilities of classes, and {lack}. Leave it out.")
        self.packer(self.renderer(task))

    def fit(self, labelled: Labelled) -> "FewShotPredictor":
        self.check(labelled.task)
        return FewShotPredictor(labelled, self)

    def close(self) -> None:
        self.engine.close()


class FewShotPredictor(Predictor):
    def __init__(self, labelled: Labelled, learner: FewShot) -> None:
        super().__init__(labelled)
        self._learner = learner
        self._renderer = learner.renderer(self.task)
        self._packer = learner.packer(self._renderer)
        self._offered = self.demonstrations
        if learner.retrieval == "fixed":
            order = generator(learner.seed, "retrieval").permutation(len(self.demonstrations))
            self._offered = self._packer.fixed_set([self.demonstrations[position] for position in order])
        examples = [demo.example for demo in self._offered]
        pipeline = labelled.pipeline.overridden(learner.inference_options)
        space = self.space.smoothed(pipeline.smooth, len(self.demonstrations))
        self._retriever = Retriever(learner.retrieval, examples, space, learner.seed)
        adjusts = (pipeline.calibrate or pipeline.blend) and learner.can_adjust(self.task)
        self._adjustment = Adjustment(labelled, pipeline, self._ask) if adjusts else None

    def prompt(self, query: Query) -> Prompt:
        """What the model would be sent: text, or chat messages. The model is not asked."""
        context = f"the context of {self._learner.max_context} tokens"
        if not (packed := self.pack([self.task.example(query)], [None])[0]):
            raise ContextOverflowError(f"The query alone is over {context}.")
        if packed.shortened:
            notify(f"The query's end was cut off to fit {context}.")
        elif self._offered and not packed.demonstrations and self._learner.max_shots != 0:
            notify(f"No demonstration fits beside the query in {context}.")
        return packed.prompt

    def pack(self, queries: Sequence[Example], left_out: Sequence[int | None]) -> list[Packed | None]:
        packed = []
        for query, order, own in zip(queries, self._retriever.orders(queries), left_out, strict=True):
            excluded = None if own is None else self.demonstrations[own]
            offered = (self._offered[position] for position in order)
            packed.append(self._packer.pack(query, (demo for demo in offered if demo is not excluded)))
        return packed

    def answer(self, queries: Sequence[Example], left_out: Sequence[int | None]) -> list[Prediction]:
        return (self._adjustment or self._ask)(queries, left_out)

    def _ask(self, queries: Sequence[Example], left_out: Sequence[int | None]) -> list[Prediction]:
        packed = self.pack(queries, left_out)
        asked = [query for query, item in zip(queries, packed, strict=True) if item]
        prompts = [item.prompt for item in packed if item]
        replies, task = self._learner.replies, self.task
        if new_tokens := self._learner.new_tokens(task):
            read = from_first_token if self._learner.scoring(task) == "first-token" else from_reply
            answers = map(
                partial(read, task), asked, replies.generate(prompts, new_tokens, self._stop_strings())
            )
        else:
            scored = replies.score(prompts, list(map(self._renderer.choices, asked)))
            answers = map(partial(from_scores, task, choices_end=self._renderer.choices_end), asked, scored)
        return [
            replace(
                next(answers),
                demonstration_ids=tuple(demo.example.id for demo in item.demonstrations),
                input_tokens=item.tokens,
                shortened=item.shortened,
                prompt=item.prompt,
            )
            if item
            else Prediction(None, "too_long")
            for item in packed
        ]

    def forecast(self, queries: Sequence[Example]) -> dict[str, Usage]:
        """What scoring these rows would ask of the model, by request. Cached replies are left out."""
        queries = [*queries, *self._calibration_inputs]
        packed = self.pack(queries, self.own_positions(queries))
        prompts = [item.prompt for item in packed if item]
        choices = [self._renderer.choices(query) for query, item in zip(queries, packed, strict=True) if item]
        new_tokens = self._learner.new_tokens(self.task)
        return self._learner.replies.forecast(prompts, choices, new_tokens, self._stop_strings())

    def usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage:
        """What these predictions take with nothing cached. A server may need several requests for each."""
        engine, total = self._learner.engine, Usage()
        if self._adjustment:
            queries, predictions = (
                [*queries, *self._calibration_inputs],
                [*predictions, *self._adjustment.on_inputs],
            )
        for query, prediction in zip(queries, predictions, strict=True):
            if prediction.prompt and engine.remote and not self._learner.new_tokens(self.task):
                total += engine.forecast(prediction.prompt, self._renderer.choices(query), None)
            elif prediction.prompt:
                total += Usage(1, prediction.input_tokens, prediction.output_tokens)
        return total

    def forecast_at_most(self, queries: Sequence[Example], labels: int) -> Usage:
        """The most that these rows could ask, whichever `labels` of the demonstrations are kept."""
        engine, new_tokens = self._learner.engine, self._learner.new_tokens(self.task)
        longest = self._packer.most_tokens(self.demonstrations, labels)
        total = Usage()
        for query in [*queries, *self._calibration_inputs]:
            if bare := self._packer.pack(query, []):
                usage = engine.forecast(bare.prompt, self._renderer.choices(query), new_tokens)
                room = self._learner.max_context - bare.tokens - (new_tokens or 1)
                # A predicted state may be longer than the true one.
                added = room if self.task.state else min(longest, room)
                total += usage + Usage(input_tokens=usage.requests * added)
        return total

    @property
    def _calibration_inputs(self) -> Sequence[Example]:
        return self._adjustment.inputs if self._adjustment else []

    def _stop_strings(self) -> list[str]:
        """A chat model ends its own turn; a plain one would run on into the next example."""
        if self._renderer.chat:
            return []
        one_line = not any("\n" in self.task.verbalize(demo) for demo in self.demonstrations)
        return ["\n", self.task.separator] if one_line else [self.task.separator]
