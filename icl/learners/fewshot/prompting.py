"""How a language model is prompted for a task: demonstrations are retrieved, and packed to its context."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np

from icl.core.records import Demonstration, Example, Prediction
from icl.embedding.space import EmbeddingSpace
from icl.engines.engine import Engine, Scoring
from icl.engines.response_cache import ResponseCache
from icl.learners.fewshot.learned import LearnedSimilarity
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
    #: The most classes that a prompt lists. None if the task has no more than that.
    max_classes: int | None = None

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
        renderer = Renderer(
            self.task,
            chat=self.engine.chat,
            generating=generating,
            reminding=reminding,
            ends_answers=self.engine.is_encoder_decoder,
        )
        if not self.max_classes:
            return renderer
        # Each query gets its own list. What must hold for all of them is checked on the longest.
        words, descriptions = self.task.classes, self.task.descriptions
        by_length = sorted(words, key=lambda name: len(words[name]) + len(descriptions.get(name, "")))
        return renderer.listing(by_length[-self.max_classes :])

    def choices(self, query: Example, packed: Packed) -> list[str]:
        return (self.renderer.listing(packed.listed) if packed.listed else self.renderer).choices(query)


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
    similarity: LearnedSimilarity | None = None,
) -> PreparedRetriever:
    """Binds the retriever to the demonstrations. `room` says how many fit: a packer, or their number."""
    demonstrations = labelled.demonstrations

    def fitting(positions: Sequence[int]) -> Sequence[int]:
        if isinstance(room, int):
            return positions[:room]
        kept = {demo.example.key for demo in room.fixed_set([demonstrations[p] for p in positions])}
        return [position for position in positions if demonstrations[position].example.key in kept]

    similarity = similarity or LearnedSimilarity(labelled)
    return PreparedRetriever(
        retriever,
        Candidates(demonstrations, space.embed, labelled.seed, fitting, labelled.task, engine, similarity),
    )


class PromptBuilder:
    def __init__(
        self,
        retriever: Retriever,
        labelled: LabelledSet,
        prompting: Prompting,
        similarity: LearnedSimilarity,
        space: EmbeddingSpace,
    ) -> None:
        self._prompting, self._similarity = prompting, similarity
        self._retriever = prepare_retriever(
            retriever, labelled, space, room=prompting.packer, engine=prompting.engine, similarity=similarity
        )

    def build(self, queries: Sequence[Example], left_out: Sequence[Example] = ()) -> list[Packed | None]:
        """Each query's prompt, or None if the query alone is too long.

        `left_out` may have a labelled copy of each query, whose label its prompt then owes nothing to. A
        dialogue's turn differs from its copy in the previous state.
        """
        leave_out = bool(left_out)
        rankings = self._retriever.retrieve(queries, leave_out=leave_out)
        prompts = []
        for ranked, query, listed, copy in zip_longest(
            rankings, queries, self._listed(queries, leave_out), left_out
        ):
            others = (demo for demo in ranked if not (copy and demo.example.key == copy.key))
            if listed:
                prompts.append(self._pack_listing(query, others, listed))
            else:
                prompts.append(self._prompting.packer.pack(query, others, self._retriever.prompt_order))
        return prompts

    def _listed(self, queries: Sequence[Example], leave_out: bool) -> list[list[str]]:
        """Each query's likeliest classes, the likeliest first. None are given if all are listed."""
        if not self._prompting.max_classes:
            return [[] for _ in queries]
        names = list(self._prompting.task.classes)
        likeliest = np.argsort(-self._similarity.probabilities(queries, leave_out=leave_out), kind="stable")
        return [[names[column] for column in row] for row in likeliest[:, : self._prompting.max_classes]]

    def _pack_listing(
        self, query: Example, ranked: Iterable[Demonstration], listed: Sequence[str]
    ) -> Packed | None:
        """Each listed class gets its best demonstration before any gets a second."""
        labels_in, wanted = self._prompting.task.output_type.labels_in, set(listed)
        firsts: list[Demonstration] = []
        others: list[Demonstration] = []
        ranks: dict[str, int] = {}
        for demo in ranked:
            if (labels := labels_in(demo.output)) and set(listed).isdisjoint(labels):
                continue
            (others if wanted.isdisjoint(labels) else firsts).append(demo)
            wanted.difference_update(labels)
            ranks[demo.example.key] = len(ranks)

        def order(taken: Sequence[Demonstration]) -> list[Demonstration]:
            return self._retriever.prompt_order(sorted(taken, key=lambda demo: ranks[demo.example.key]))

        return self._prompting.packer.listing(listed).pack(query, [*firsts, *others], order)
