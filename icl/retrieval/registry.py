"""Retrievers by name."""

from collections.abc import Mapping
from typing import Any

from icl.core.errors import IclError
from icl.core.registry import Entry, build
from icl.retrieval.retriever import Retriever

DEFAULT_RETRIEVER = "similar"
RETRIEVERS = {
    "similar": Entry(
        "icl.retrieval.retrievers:SimilarRetriever",
        "The demonstrations nearest to the query, the nearest last",
    ),
    "random": Entry("icl.retrieval.retrievers:RandomRetriever", "A fresh random draw for each query"),
    "fixed": Entry("icl.retrieval.retrievers:FixedRetriever", "One random draw, the same for every query"),
}

#: A name, `my_module:MyRetriever`, a mapping of such a `name` and its settings, or a retriever.
RetrieverSpec = str | Mapping[str, Any] | Retriever


def load_retriever(spec: RetrieverSpec, /, **settings: Any) -> Retriever:
    if isinstance(spec, Mapping):
        if "name" not in spec:
            raise IclError(f"A retriever with settings needs a `name`. Got {spec!r:.60}.")
        settings = dict(spec)
        spec = settings.pop("name")
    retriever: Retriever = build(spec, RETRIEVERS, "retriever", Retriever, settings)
    return retriever
