"""How a language model is prompted for a task: demonstrations are retrieved, and packed to its context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from icl.core.records import Demonstration, Example, Prediction
from icl.embedding.space import EmbeddingSpace
from icl.engines.engine import Engine, Scoring
from icl.engines.response_cache import ResponseCache
from icl.learners.labelled_set import LabelledSet
from icl.prompts.packer import Packed, Packer
from icl.prompts.render import Renderer
from icl.retrieval.retriever import Candidates, PreparedRetriever, Retriever
from icl.tasks.task import Task


@dataclass(frozen=True)
class Prompting:
    """Making one raises IclError if the context has no room for a query."""

    task: Task
    engine: Engine
    responses: ResponseCache
    scoring: Scoring
    max_context: int
    max_shots: int | None
    #: The longest reply, or None if the possible outputs are scored and nothing is generated.
    max_new_tokens: int | None
    #: Whether replies are constrained, where the task and the engine allow it.
    constrain: bool

    def __post_init__(self) -> None:
        _ = self.packer

    @cached_property
    def renderer(self) -> Renderer:
        return self._renderer(reminding=False)

    @cached_property
    def packer(self) -> Packer:
        return self.packer_with(self.max_context, reminding=False)

    def packer_with(self, max_context: int, *, reminding: bool) -> Packer:
        return Packer(
            self._renderer(reminding=reminding),
            self.engine.count_tokens,
            max_context,
            max_shots=self.max_shots,
            max_new_tokens=self.max_new_tokens,
        )

    def _renderer(self, *, reminding: bool) -> Renderer:
        generating = self.max_new_tokens is not None
        return Renderer(
            self.task,
            chat=self.engine.chat,
            generating=generating,
            reminding=reminding,
            ends_answers=self.engine.is_encoder_decoder,
        )


def with_prompt(prediction: Prediction, packed: Packed) -> Prediction:
    return replace(
        prediction,
        demonstration_ids=tuple(demo.example.id for demo in packed.demonstrations),
        input_tokens=packed.tokens,
        shortened=packed.shortened,
        prompt=packed.prompt,
    )


def prepare_retriever(
    retriever: Retriever,
    labelled: LabelledSet,
    space: EmbeddingSpace,
    *,
    room: Packer | int,
    engine: Engine | None = None,
) -> PreparedRetriever:
    """Binds the retriever to the demonstrations. `room` says how many fit: a packer, or their number."""
    demonstrations = labelled.demonstrations

    def fitting(positions: Sequence[int]) -> Sequence[int]:
        if isinstance(room, int):
            return positions[:room]
        kept = {demo.example.key for demo in room.fixed_set([demonstrations[p] for p in positions])}
        return [position for position in positions if demonstrations[position].example.key in kept]

    return PreparedRetriever(
        retriever, Candidates(demonstrations, space.embed, labelled.seed, fitting, labelled.task, engine)
    )


class PromptBuilder:
    def __init__(
        self,
        retriever: Retriever,
        labelled: LabelledSet,
        space: EmbeddingSpace,
        packer: Packer,
        *,
        engine: Engine | None = None,
    ) -> None:
        self.packer = packer
        self._retriever = prepare_retriever(retriever, labelled, space, room=packer, engine=engine)

    def build(
        self, queries: Sequence[Example], excluded: Sequence[Demonstration | None]
    ) -> list[Packed | None]:
        """Each query's prompt, without its `excluded` demonstration. None if the query alone is too long."""
        return [
            self.packer.pack(
                query, (demo for demo in ranked if demo is not left_out), self._retriever.prompt_order
            )
            for ranked, query, left_out in zip(
                self._retriever.retrieve(queries), queries, excluded, strict=True
            )
        ]
