"""`icl.FewShot`, the learner that prompts a language model with retrieved demonstrations."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from icl.core.errors import IclError, validating
from icl.core.hashing import digest
from icl.core.numerics import plain_numbers
from icl.core.registry import name_of
from icl.embedding.space import EmbeddingSpace
from icl.engines.engine import Engine, Scoring
from icl.engines.registry import load_model
from icl.engines.response_cache import ResponseCache
from icl.learners.fewshot.learned import LearnedRetriever, LearnedSimilarity, SimilarityFit
from icl.learners.fewshot.predictor import FewShotPredictor, Recipe
from icl.learners.fewshot.prompting import Prompting
from icl.learners.inference_options import InferenceOptions, default_options
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Capability, Learner, Traits, require_classes
from icl.learners.post_processing import post_processed
from icl.learners.predictor import Predictor
from icl.learners.registry import learner_name
from icl.retrieval.registry import DEFAULT_RETRIEVER, RetrieverSpec, load_retriever
from icl.retrieval.retriever import Retriever
from icl.tasks.task import Task

#: Raise it when the same replies would give other outputs.
READING_VERSION = 2
#: The same for `smooth`, `calibrate` and `blend`.
POST_PROCESSING_VERSION = 2


class _Settings(BaseModel):
    max_context: PositiveInt | None
    max_shots: NonNegativeInt | None
    max_classes: Annotated[int, Field(ge=2)] | None
    max_new_tokens: PositiveInt | None
    scoring: Literal["auto", Scoring]
    seed: int
    cache: bool
    constrain: bool


class FewShot(Learner):
    """In-context learning: prompts a language model with the demonstrations that suit each query.

    Args:
        model: A language model's spec (`hf:ID`, `vllm:ID`, `openai:NAME` or `my_module:MyEngine`), or an
            `icl.Engine`.
        retrieval: What ranks the demonstrations: a name such as "learned", "similar" or "cached";
            `my_module:MyRetriever`; an `icl.Retriever`; or a dict of such a `name` and its settings, among
            them `order` and `balance`. By default the bank's.
        max_context: The most tokens of a prompt together with its answer. By default the model's window.
        max_shots: The most demonstrations in a prompt. By default as many as fit.
        max_classes: The most classes or tags that a prompt lists. Each query gets those that `hybrid` finds
            likeliest, with demonstrations of each. By default all.
        max_new_tokens: The longest reply. By default the task's.
        scoring: How a class is chosen: "prompt-logprobs", "first-token" or "generate". "auto" takes the first
            of these that the model offers.
        constrain: Whether a generated class, list of tags or JSON object is held to its form, where the model
            allows that. Otherwise its reply is only checked.
        smooth: Whether to move vectors towards their neighbours in the pool before retrieving.
        calibrate: Whether to correct the model's bias towards some classes.
        blend: The largest share of `knn` in the probabilities. True is 0.25. These three are on for classes,
            unless a bank says otherwise. Each counts only as far as the labels show that it helps. To find
            that out, the model is asked about up to 100 labelled texts, and for `calibrate` 64 others.
        seed: The seed of random retrieval.
        cache: Whether to keep replies, so that no prompt is sent twice.
        **engine_settings: The settings of the engine that `model` names, such as `base_url` or `dtype`.

    Raises:
        IclError: If a setting is unknown or wrong, or if the model cannot be found or reached.

    Examples:
        >>> learner = icl.FewShot("hf:distilbert/distilgpt2", max_context=64, calibrate=False)
        >>> prediction = learner.fit(icl.Bank.open("tickets")).predict(["Where is my parcel?"])[0]
        >>> print(prediction.prompt)
        Text: ...
        Text: Where is my parcel?
        Label:
    """

    def __init__(
        self,
        model: str | Engine,
        *,
        retrieval: RetrieverSpec | None = None,
        max_context: int | None = None,
        max_shots: int | None = None,
        max_classes: int | None = None,
        max_new_tokens: int | None = None,
        scoring: Literal["auto", Scoring] = "auto",
        constrain: bool = True,
        smooth: bool | None = None,
        calibrate: bool | None = None,
        blend: float | bool | None = None,
        seed: int = 0,
        cache: bool = True,
        **engine_settings: Any,
    ) -> None:
        limits = {"max_context": max_context, "max_shots": max_shots, "max_new_tokens": max_new_tokens}
        limits["max_classes"] = max_classes
        options = {"smooth": smooth, "calibrate": calibrate, "blend": blend}
        self.display_name = name_of(model)
        with validating(f"Model {self.display_name}"):
            settings = _Settings(
                **plain_numbers(
                    limits | {"scoring": scoring, "seed": seed, "cache": cache, "constrain": constrain}
                )
            )
            self.options = InferenceOptions.from_settings(**plain_numbers(options))
        self._retriever = None if retrieval is None else load_retriever(retrieval)
        self.has_own_retrieval = retrieval not in (None, DEFAULT_RETRIEVER) or settings.seed != 0
        engine = _as_engine(model, settings.max_context, engine_settings)
        if scoring != "auto" and scoring not in engine.scorings:
            raise IclError(f"The model cannot score by {scoring}. It offers: {', '.join(engine.scorings)}.")
        self._scoring = engine.scorings[0] if scoring == "auto" else scoring
        self.engine = engine.without_logprobs() if scoring == "generate" else engine
        self.max_context = settings.max_context or engine.max_context
        self.max_shots, self.max_classes = settings.max_shots, settings.max_classes
        self.max_new_tokens = settings.max_new_tokens
        self.constrain = settings.constrain
        self.seed = settings.seed
        self.caches_replies = settings.cache
        self._responses = ResponseCache(self.engine, cache=settings.cache)
        #: What a saved model makes it again from.
        self.recipe = Recipe(
            model if isinstance(model, str) else None,
            settings.model_dump() | {"retrieval": retrieval},
            engine_settings,
        )

    def __repr__(self) -> str:
        return f"FewShot({self.display_name!r}, max_context={self.max_context}, scoring={self._scoring!r})"

    def fit(self, labelled: Labelled) -> Predictor:
        labelled = as_labelled_set(labelled)
        self.check(labelled.task)
        options = self._options_for(labelled.task, labelled.options)
        if not labelled.demonstrations:
            # No label speaks for a correction, so only the model's own setting turns it on.
            options = options.model_copy(update={"calibrate": self.options.calibrate})
        space = labelled.retrieval_space(smooth=options.smooth, by_labels=True)
        left_out_space = labelled.retrieval_space(smooth=options.smooth, by_labels=False)
        return post_processed(self.prompted(labelled, space, left_out_space), labelled, options)

    def prompted(
        self,
        labelled: LabelledSet,
        space: EmbeddingSpace,
        left_out_space: EmbeddingSpace,
        saved_similarity: SimilarityFit | None = None,
    ) -> FewShotPredictor:
        """The predictor without post-processing."""
        seeded, recipe = replace(labelled, seed=labelled.seed + self.seed), self.recipe
        if self._retriever is None:
            recipe = replace(recipe, settings=recipe.settings | {"retrieval": labelled.default_retrieval})
        prompting, similarity = self.prompting(labelled.task), LearnedSimilarity(labelled, saved_similarity)
        return FewShotPredictor(
            seeded, prompting, self.retriever(labelled), space, left_out_space, recipe, similarity
        )

    def retriever(self, labelled: LabelledSet) -> Retriever:
        return labelled.retriever or self._retriever or load_retriever(labelled.default_retrieval)

    def check(self, task: Task) -> None:
        require_classes(task)
        adjustments = sorted(self.options.turned_on.keys() - {"smooth"})
        reason = self._why_not_adjustable(task)
        if adjustments and reason:
            raise IclError(
                f"{adjustments[0]} works on the probabilities of classes, and {reason}. Leave it out."
            )
        if self.max_classes and not task.output_type.has_labels:
            raise IclError(f"max_classes needs classes or tags, and the task {task.name} has none.")
        # The packer refuses a context that has no room for a query.
        self.prompting(task)

    def prompting(self, task: Task) -> Prompting:
        scoring = self.scoring(task)
        new_tokens = None if scoring == "prompt-logprobs" else (self.max_new_tokens or task.max_new_tokens)
        return Prompting(
            task,
            self.engine,
            self._responses,
            scoring,
            self.max_context,
            self.max_shots,
            new_tokens,
            self.constrain,
            self._listed_classes(task),
        )

    def constrains(self, task: Task) -> bool:
        """Whether its first reply to each query is constrained."""
        has_constraint = self.scoring(task) == "generate" and task.output_type.constraint(task.placeholder)
        return bool(has_constraint) and self.constrain and self.engine.can_constrain()

    def scoring(self, task: Task) -> Scoring:
        return self._scoring if task.output_type.is_closed else "generate"

    def traits(self, task: Task) -> Traits:
        gives: set[Capability] = set()
        if self.engine.gives_logprobs or self._scoring == "prompt-logprobs":
            gives = {"confidence"} if self.scoring(task) == "generate" else {"confidence", "probabilities"}
        return Traits(
            frozenset(gives),
            predicts_zero_shot=True,
            learns_from_pool=bool(self._listed_classes(task)),
            gpus=None if self.engine.remote else self.engine.gpus,
            options=self._options_for(task, default_options(task)),
        )

    @property
    def few_shot(self) -> Self:
        return self

    def prompting_details(self, task: Task) -> dict[str, Any]:
        """How it prompts, for a run folder's record."""
        return {
            "scoring": self.scoring(task),
            "chat": self.engine.chat,
            "counting": self.engine.counting,
            "max_context": self.max_context,
            "price": self.engine.price and self.engine.price.model_dump(exclude_none=True),
            **({"constrained": True} if self.constrains(task) else {}),
        }

    def prediction_key(self, task: Task, options: InferenceOptions) -> str:
        """A hash of all that its predictions depend on, apart from the labels."""
        limits = self.max_context, self.max_shots, self.max_new_tokens
        parts = self.engine.identity, self.engine.chat, self.engine.counting, self.scoring(task), limits
        reading = (
            []
            if self.scoring(task) == "prompt-logprobs"
            else [READING_VERSION, self.constrain, self.constrains(task), self.engine.reasoning_room]
        )
        post_processing = [POST_PROCESSING_VERSION, options.turned_on] if options.turned_on else []
        listing = [self.max_classes, LearnedRetriever.model_identity] if self._listed_classes(task) else []
        return digest(*parts, *reading, *post_processing, *listing)

    def close(self) -> None:
        self.engine.close()

    def _listed_classes(self, task: Task) -> int | None:
        return self.max_classes if self.max_classes and self.max_classes < len(task.classes) else None

    def _options_for(self, task: Task, defaults: InferenceOptions) -> InferenceOptions:
        """Defaults apply only where they can. `check` refuses the model's own settings that cannot."""
        options = defaults.overridden_by(self.options)
        return InferenceOptions(smooth=options.smooth) if self._why_not_adjustable(task) else options

    def _why_not_adjustable(self, task: Task) -> str | None:
        """Why `calibrate` and `blend` cannot work here, or None if they can."""
        if not task.output_type.has_classes:
            return f"the task {task.name} has no classes"
        return "this model only generates" if self.scoring(task) == "generate" else None


def _as_engine(model: str | Engine, max_context: int | None, settings: dict[str, Any]) -> Engine:
    if isinstance(model, str):
        if learner_name(model):
            raise IclError(f"{model} is not prompted. Use bank.predictor({model!r}).")
        engine = load_model(model, max_context=max_context, **settings)
    elif not isinstance(model, Engine):
        raise IclError(f"FewShot takes a language model's spec or an icl.Engine. Got {model!r:.60}.")
    elif settings:
        raise IclError(f"{min(settings)} is a setting of the engine. Pass it to load_model.")
    else:
        engine = model
    if not hasattr(engine, "max_context"):
        raise IclError(f"{type(engine).__name__} must set max_context, the most tokens that its model takes.")
    if max_context and max_context > engine.max_context:
        raise IclError(f"max_context is {max_context}, but the model takes {engine.max_context} tokens.")
    return engine
