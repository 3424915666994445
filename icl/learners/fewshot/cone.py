"""The retriever `cone` (Peng et al., 2024). It lives here since it asks a language model."""

from pydantic import PositiveInt, validate_call

from icl.core.errors import IclError, RequestError
from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.engines.engine import Engine
from icl.engines.registry import load_model
from icl.engines.response_cache import ResponseCache
from icl.prompts.render import Renderer
from icl.retrieval.reordering import Reordering
from icl.retrieval.retriever import Candidates


class ConeRetriever(Reordering):
    """Ranks the nearest demonstrations by how likely the model finds the query after each one alone.

    `model` is a local language model's spec. By default it is the one that is prompted.
    """

    runs_model = True

    @validate_call
    def __init__(self, *, model: str | None = None, nearest: PositiveInt = 30) -> None:
        self.model, self.nearest = model, nearest
        self._named = load_model(model) if model else None
        self.model_identity = self._named.identity if self._named else ""

    def prepare(self, candidates: Candidates) -> None:
        super().prepare(candidates)
        engine = self._named or candidates.engine
        # A server would be paid for 30 more requests a query.
        if not isinstance(engine, Engine) or engine.remote or "prompt-logprobs" not in engine.scorings:
            raise IclError(
                "cone needs a local language model that scores text. Name one, "
                "as in {name: cone, model: hf:distilbert/distilgpt2}."
            )
        self._engine = engine
        self._renderer = Renderer(candidates.task)

    def _reorder(
        self, candidates: Candidates, query: Example, vector: Vectors, positions: list[int]
    ) -> list[int]:
        question = self._shortened(self._renderer.question(query), keep_end=False)
        prompts = [
            self._shortened(self._renderer.shown(candidates.demonstrations[position]), keep_end=True)
            for position in positions
        ]
        scores = ResponseCache(self._engine).score(prompts, [[question]] * len(prompts))
        logprobs = {
            position: row[0].logprob
            for position, row in zip(positions, scores, strict=True)
            if not isinstance(row, RequestError)
        }
        return sorted(logprobs, key=lambda position: -logprobs[position])

    def _shortened(self, text: str, *, keep_end: bool) -> str:
        """Demonstration and query each get under half of the context."""
        while len(text) > 1 and (tokens := self._engine.count_tokens(text)) > self._engine.max_context * 0.45:
            length = max(1, int(len(text) * self._engine.max_context * 0.4 / tokens))
            text = text[-length:] if keep_end else text[:length]
        return text
