"""Retrievers by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from icl.core.errors import IclError, validating
from icl.core.registry import RegistryEntry, build, find_class, name_of
from icl.retrieval.arrangement import ARRANGEMENT_SETTINGS, arranged
from icl.retrieval.retriever import Retriever

_BUILT_IN = "icl.retrieval.retrievers"
DEFAULT_RETRIEVER = "similar"
RETRIEVERS = {
    "similar": RegistryEntry(
        f"{_BUILT_IN}.plain:SimilarRetriever", "The demonstrations nearest to the query, the nearest last"
    ),
    "random": RegistryEntry(f"{_BUILT_IN}.plain:RandomRetriever", "A fresh random draw for each query"),
    "fixed": RegistryEntry(f"{_BUILT_IN}.plain:FixedRetriever", "One random draw, the same for every query"),
    "bm25": RegistryEntry(f"{_BUILT_IN}.bm25:Bm25Retriever", "By the words that they share with the query"),
    "fused": RegistryEntry(f"{_BUILT_IN}.fused:FusedRetriever", "The ranks of similar and bm25, fused"),
    "mmr": RegistryEntry(f"{_BUILT_IN}.mmr:MmrRetriever", "Near the query, and unlike each other"),
    "dpp": RegistryEntry(f"{_BUILT_IN}.dpp:DppRetriever", "The same, by a determinantal point process"),
    "rerank": RegistryEntry(
        f"{_BUILT_IN}.rerank:RerankRetriever", "The nearest, reordered by a cross-encoder"
    ),
    "cone": RegistryEntry(
        "icl.learners.cone:ConeRetriever", "The nearest, by how well each lets the model predict the query"
    ),
    "cached": RegistryEntry(
        f"{_BUILT_IN}.cached:CachedRetriever",
        "One block for every query, computed once, then a few similar ones",
    ),
}

#: A name, `my_module:MyRetriever`, a mapping of such a `name` and its settings, or a retriever.
RetrieverSpec = str | Mapping[str, Any] | Retriever


def load_retriever(spec: RetrieverSpec, /, **settings: Any) -> Retriever:
    if isinstance(spec, Mapping):
        if "name" not in spec:
            raise IclError(f"A retriever with settings needs a `name`. Got {spec!r:.60}.")
        settings = dict(spec)
        spec = settings.pop("name")
    # A user's class keeps a setting of its own that has one of these names.
    own = (
        inspect.signature(find_class(spec, RETRIEVERS, "retriever")).parameters
        if isinstance(spec, str)
        else {}
    )
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values())
    arrangement = {
        key: settings.pop(key)
        for key in ARRANGEMENT_SETTINGS
        if key in settings and key not in own and not takes_any
    }
    retriever: Retriever = build(spec, RETRIEVERS, "retriever", Retriever, settings)
    with validating(f"Retriever {name_of(spec)}"):
        return arranged(retriever, **arrangement)
