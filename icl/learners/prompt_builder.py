"""Builds each query's prompt: retrieves demonstrations, and packs them to the context."""

from collections.abc import Sequence

from icl.core.records import Demonstration, Example
from icl.embedding.space import EmbeddingSpace
from icl.engines.engine import Engine
from icl.learners.labelled_set import LabelledSet
from icl.prompts.packer import Packed, Packer
from icl.retrieval.retriever import Candidates, PreparedRetriever, Retriever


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
