"""What an open bank keeps in memory between calls, and drops when the folder changes."""

from collections.abc import Mapping
from pathlib import Path

from icl.bank.fitting import labelled_set
from icl.bank.store import BankStore
from icl.bank.stored_embedder import change_embedder, open_embedder
from icl.bank.stored_pool import ServingPool, StoredPool
from icl.core.errors import notify
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import EncoderSpec, find_encoder, names_class
from icl.learners.labelled_set import LabelledSet
from icl.learners.prompt_builder import prepare_retriever
from icl.retrieval.registry import RetrieverSpec, load_retriever
from icl.retrieval.retriever import PreparedRetriever


class LoadedBank:
    """`given_embedder` is what the caller passed to `Bank.open`."""

    def __init__(self, path: Path, given_embedder: EncoderSpec | None) -> None:
        self._path = path
        self._last_read = BankStore(path)
        self._given_embedder = given_embedder
        self._embedder_by_code: dict[str | None, Embedder] = {}
        self._serving: ServingPool | None = None
        self._retrievers: dict[str, PreparedRetriever] = {}

    def for_another_thread(self) -> "LoadedBank":
        """A copy that reads the folder for itself, so that its labels hold still. It shares the embedder."""
        other = LoadedBank(self._path, self._given_embedder)
        _ = self.embedder
        other._embedder_by_code = self._embedder_by_code
        return other

    @property
    def store(self) -> BankStore:
        """The bank's files as they are now."""
        self._last_read.refresh()
        return self._last_read

    @property
    def embedder(self) -> Embedder:
        """It is opened again if it is a class whose code has changed, as in a notebook."""
        given = self._given_embedder
        code = find_encoder(given).identity if isinstance(given, str) and names_class(given) else None
        if code not in self._embedder_by_code:
            self._embedder_by_code = {code: open_embedder(self.store, given)}
        return self._embedder_by_code[code]

    def change_embedder(self, spec: str) -> None:
        with self.store.locked("select"):
            change_embedder(self.store, spec)
        self._given_embedder = spec if names_class(spec) else None
        self._embedder_by_code = {}
        # This stores the demonstrations' vectors, for a copy that is shipped read-only.
        self.serving_pool()

    def stored_pool(self) -> StoredPool:
        return StoredPool(self.store, self.embedder)

    def serving_pool(self) -> ServingPool:
        store, embedder, pool = self.store, self.embedder, self._serving
        if pool is None or pool.version != store.version or pool.embedder is not embedder:
            pool = self._serving = ServingPool(store, embedder)
            self._retrievers = {}
        return pool

    def labelled_set(self, *, notify_if_empty: bool = True) -> LabelledSet:
        labelled = labelled_set(self.store, self.serving_pool())
        if notify_if_empty and not labelled.demonstrations:
            notify("The bank has no labels yet.")
        return labelled

    def prepared_retriever(self, retrieval: RetrieverSpec, k: int) -> PreparedRetriever:
        """Binds a retriever to the demonstrations.

        One that is given by name keeps its index for later calls, since adapters ask query by query.
        """
        name = retrieval["name"] if isinstance(retrieval, Mapping) and "name" in retrieval else retrieval
        key = repr((retrieval, k))
        # This drops the retrievers if the labels have changed.
        self.serving_pool()
        if key in self._retrievers:
            return self._retrievers[key]
        labelled = self.labelled_set()
        space = labelled.retrieval_space(smooth=labelled.options.smooth)
        prepared = prepare_retriever(load_retriever(retrieval), labelled, space, room=k)
        if isinstance(name, str):
            self._retrievers[key] = prepared
        return prepared
