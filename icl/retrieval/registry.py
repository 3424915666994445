"""Retrievers by name, and the settings that each takes: the `order` of a prompt, and `balance`."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from pydantic import StrictBool, validate_call

from icl.core.errors import IclError, validating
from icl.core.hashing import generator
from icl.core.records import Demonstration, Example
from icl.core.registry import RegistryEntry, build, name_of
from icl.retrieval.retriever import Candidates, Retriever

DEFAULT_RETRIEVER = "similar"
#: That of `icl.Classifier`, and of a new bank with classes or tags.
LABEL_RETRIEVER = "learned"
RETRIEVERS = {
    "similar": RegistryEntry(
        "icl.retrieval.plain:SimilarRetriever", "The demonstrations nearest to the query, the nearest last"
    ),
    "learned": RegistryEntry(
        "icl.learners.fewshot.learned:LearnedRetriever",
        "The nearest by what the labels have taught, and of the query's likely class",
    ),
    "random": RegistryEntry("icl.retrieval.plain:RandomRetriever", "A fresh random draw for each query"),
    "fixed": RegistryEntry("icl.retrieval.plain:FixedRetriever", "One random draw, the same for every query"),
    "bm25": RegistryEntry(
        "icl.retrieval.lexical:Bm25Retriever", "By the words that they share with the query"
    ),
    "fused": RegistryEntry("icl.retrieval.lexical:FusedRetriever", "The ranks of similar and bm25, fused"),
    "mmr": RegistryEntry("icl.retrieval.reordering:MmrRetriever", "Near the query, and unlike each other"),
    "dpp": RegistryEntry(
        "icl.retrieval.reordering:DppRetriever", "The same, by a determinantal point process"
    ),
    "rerank": RegistryEntry(
        "icl.retrieval.reordering:RerankRetriever", "The nearest, reordered by a cross-encoder"
    ),
    "cone": RegistryEntry(
        "icl.learners.fewshot.cone:ConeRetriever",
        "The nearest, by how well each lets the model predict the query",
    ),
    "cached": RegistryEntry(
        "icl.learners.fewshot.learned:CachedRetriever",
        "One block for every query, computed once, then a few by learned",
        version=2,
    ),
}

#: A name, `my_module:MyRetriever`, a mapping of such a `name` and its settings, or a retriever.
RetrieverSpec = str | Mapping[str, Any] | Retriever

#: The settings that every retriever takes, and that its class does not get.
ARRANGEMENT = "order", "balance"
Order = Literal["nearest-last", "reversed", "random"]


def load_retriever(spec: RetrieverSpec, /, **settings: Any) -> Retriever:
    if isinstance(spec, Mapping):
        if "name" not in spec:
            raise IclError(f"A retriever with settings needs a `name`. Got {spec!r:.60}.")
        settings = dict(spec)
        spec = settings.pop("name")
    arrangement = {key: settings.pop(key) for key in ARRANGEMENT if key in settings}
    retriever: Retriever = build(spec, RETRIEVERS, "retriever", Retriever, settings)
    with validating(f"Retriever {name_of(spec)}"):
        return _arranged(retriever, **arrangement)


class Arranged(Retriever):
    """Wraps a retriever. With `balance`, the classes take turns: each one's best, then its second best."""

    def __init__(self, inner: Retriever, order: Order, *, balance: bool) -> None:
        self.inner, self.order, self.balance = inner, order, balance
        self.display_name = name_of(inner)

    def prepare(self, candidates: Candidates) -> None:
        if self.balance and not candidates.task.output_type.has_classes:
            raise IclError(f"balance needs classes, and the task {candidates.task.name} has none.")
        self._seed = candidates.seed
        self.inner = copy.copy(self.inner)
        if self.balance:
            # So that a retriever which keeps only what fits keeps a balanced set.
            self.inner.prepare(
                replace(candidates, fitting=lambda rows: candidates.fitting(_taking_turns(rows, candidates)))
            )
        else:
            self.inner.prepare(candidates)

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        rankings = self.inner.rank(candidates, queries)
        if not self.balance or self.shared_block():
            return rankings
        if candidates.leave_out:
            # It would take its class's first turn, and so leave a gap that tells its label.
            rankings = map(partial(_without_own, candidates), queries, rankings)
        return (_taking_turns(ranking, candidates) for ranking in rankings)

    def shared_block(self) -> Sequence[int]:
        return self.inner.shared_block()

    def prompt_order(self, taken: Sequence[Demonstration]) -> list[Demonstration]:
        if self.order == "random":
            # By the demonstrations, so that the same ones always stand in the same order.
            rng = generator(self._seed, "order", [demo.example.key for demo in taken])
            return [taken[rank] for rank in rng.permutation(len(taken))]
        return list(taken) if self.order == "reversed" else super().prompt_order(taken)


@validate_call(config={"arbitrary_types_allowed": True})
def _arranged(
    retriever: Retriever, /, *, order: Order = "nearest-last", balance: StrictBool = False
) -> Retriever:
    is_default = order == "nearest-last" and not balance
    return retriever if is_default else Arranged(retriever, order, balance=balance)


def unarranged(retriever: Retriever) -> Retriever:
    return retriever.inner if isinstance(retriever, Arranged) else retriever


def runs_model(retriever: Retriever) -> bool:
    return unarranged(retriever).runs_model


def _without_own(candidates: Candidates, query: Example, ranking: Iterable[int]) -> Iterable[int]:
    return (position for position in ranking if candidates.demonstrations[position].example.key != query.key)


def _taking_turns(ranking: Iterable[int], candidates: Candidates) -> list[int]:
    seen: Counter[str] = Counter()
    turns = []
    for position in ranking:
        label = candidates.demonstrations[position].output
        turns.append((seen[label], position))
        seen[label] += 1
    return [position for _, position in sorted(turns, key=lambda turn: turn[0])]
