"""The predictor of `icl.FewShot`: builds a prompt for each query, and asks the language model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, RequestError, notify
from icl.core.records import Example, Prediction
from icl.core.registry import is_import_path
from icl.core.spending import Usage
from icl.embedding.space import EmbeddingSpace, Smoothing
from icl.engines.registry import names_engine
from icl.engines.response_cache import with_cached_tokens
from icl.learners.fewshot.answers import from_error, from_scores
from icl.learners.fewshot.asking import Asker
from icl.learners.fewshot.learned import LearnedSimilarity, SimilarityFit
from icl.learners.fewshot.prompting import PromptBuilder, Prompting, with_prompt
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import LeftOut, Predictor, PredictorState, Restoring
from icl.prompts.packer import Packed
from icl.retrieval.registry import unarranged
from icl.retrieval.retriever import Retriever

#: A saved model could use these to run code, or to send a key to any server. So they are never stored, and
#: the user gives them again.
UNSAVED_SETTINGS = ("base_url", "api_key_env", "extra_body", "trust_remote_code", "engine_args")


@dataclass(frozen=True)
class Recipe:
    """The arguments of an `icl.FewShot`. The `model` is None if it was an object."""

    model: str | None
    settings: dict[str, Any]
    engine_settings: dict[str, Any]


@dataclass(frozen=True)
class FewShotState(PredictorState):
    recipe: Recipe
    #: The settings that the user must give again.
    unsaved: list[str]
    smoothing: Smoothing | None
    #: None if neither its retriever nor `max_classes` needs it.
    similarity: SimilarityFit | None = None

    @property
    def language_model(self) -> str:
        return self.recipe.model or "an engine that you give"

    def restore(self, context: Restoring) -> Predictor:
        from icl.learners.fewshot.learner import FewShot

        recipe, given = self.recipe, dict(context.settings)
        if _names_code(asdict(recipe)) or recipe.engine_settings.keys() & set(UNSAVED_SETTINGS):
            raise IclError(f"{context.folder} names code or a server, which a saved model cannot do.")
        if missing := [key for key in self.unsaved if key not in given]:
            raise IclError(
                f"{context.folder} prompts a language model, and does not store its {' and '.join(missing)}. "
                "Give that again: with --model, --base-url or --set, or in Python as an argument."
            )
        if fixed := given.keys() & {*recipe.settings, "smooth", "calibrate", "blend"} - set(self.unsaved):
            raise IclError(f"A saved model's {min(fixed)} cannot change. Export it again from its bank.")
        if recipe.model and given.get("model", recipe.model) != recipe.model:
            raise IclError(f"{context.folder} prompts {recipe.model}. For another model, export it again.")
        model = given.pop("model", recipe.model)
        learner = FewShot(model, **recipe.settings | recipe.engine_settings | given)
        space = replace(context.labelled.space, smoothing=self.smoothing)
        return learner.prompted(context.labelled, space, space, self.similarity)


def _names_code(value: object) -> bool:
    """Whether it is or holds an object, or a spec that imports a user's class."""
    if isinstance(value, dict):
        return any(map(_names_code, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_names_code, value))
    if isinstance(value, str):
        return is_import_path(value) and not names_engine(value)
    return not isinstance(value, int | float | None)


class FewShotPredictor(Predictor):
    gives_prompts = True

    def __init__(
        self,
        labelled: LabelledSet,
        prompting: Prompting,
        retriever: Retriever,
        space: EmbeddingSpace,
        left_out_space: EmbeddingSpace,
        recipe: Recipe,
        similarity: LearnedSimilarity,
    ) -> None:
        """A query that leaves a label out is retrieved for in `left_out_space`, which no label has shaped."""
        super().__init__(labelled)
        self._prompting, self._recipe, self._smoothing = prompting, recipe, space.smoothing
        needs_similarity = prompting.max_classes or unarranged(retriever).uses_similarity
        self._saved_similarity = similarity if needs_similarity else None
        builder_in = partial(PromptBuilder, retriever, labelled, prompting, similarity)
        self._builder = self._left_out_builder = builder_in(space)
        if (
            space.smoothing
            and left_out_space.smoothing
            and space.smoothing.strength < left_out_space.smoothing.strength
        ):
            self._left_out_builder = builder_in(left_out_space)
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

    def serialize(self, folder: Path) -> PredictorState:
        recipe = self._recipe
        # A loaded model has no seed of a trial to add to its own.
        recipe = replace(recipe, settings=recipe.settings | {"seed": self.labelled.seed})
        given = {"model": recipe.model, **recipe.settings, **recipe.engine_settings}
        unsaved = [key for key, value in given.items() if key in UNSAVED_SETTINGS or _names_code(value)]
        if recipe.model is None:
            unsaved.append("model")
        settings, engine_settings = (
            {key: value for key, value in part.items() if key not in unsaved}
            for part in (recipe.settings, recipe.engine_settings)
        )
        model = None if "model" in unsaved else recipe.model
        similarity = self._saved_similarity.serialize() if self._saved_similarity else None
        return FewShotState(Recipe(model, settings, engine_settings), unsaved, self._smoothing, similarity)

    def build_prompts(self, queries: Sequence[Example], left_out: LeftOut) -> list[Packed | None]:
        """Each query's prompt, or None if the query alone is too long."""
        copies = {row: self.demonstrations[at].example for row, at in enumerate(left_out) if at is not None}
        others = [row for row in range(len(queries)) if row not in copies]
        prompts: dict[int, Packed | None] = {}
        if others:
            prompts.update(zip(others, self._builder.build([queries[row] for row in others]), strict=True))
        if copies:
            built = self._left_out_builder.build([queries[row] for row in copies], list(copies.values()))
            prompts.update(zip(copies, built, strict=True))
        return [prompts[row] for row in range(len(queries))]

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
        return prompting.responses.forecast_scoring(prompts, [prompting.choices(*pair) for pair in asked])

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
        prompting, prompts = self._prompting, [packed.prompt for _, packed in asked]
        replies = prompting.responses.score(prompts, [prompting.choices(*pair) for pair in asked])
        with_ending = prompting.renderer.choices_have_ending
        return [
            with_prompt(
                from_error(scores)
                if isinstance(scores, RequestError)
                else from_scores(self.task, query, scores, with_ending=with_ending, listed=packed.listed),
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
