"""Serves a bank's pool, the texts that it picks from, out of the bank's files instead of computing it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from icl.bank.store import BankStore
from icl.core.errors import IclError, notify
from icl.core.records import Example
from icl.embedding.embedder import Embedder
from icl.embedding.pool import MAX_CALIBRATION_INPUTS, TextPool, sample_by_hash
from icl.embedding.sample import PoolSample
from icl.embedding.space import EmbeddingSpace, Smoother
from icl.learners.hybrid.names import texts_to_embed

Part = TypeVar("Part")


class StoredPool(TextPool):
    """A pool whose parts are read from the bank's files.

    Fitting reads only small files, so it works without the pool's own rows. If one of those files is missing
    or damaged, it is made again from the rows, or without them from the texts that the bank has offered.
    """

    def __init__(self, store: BankStore, embedder: Embedder) -> None:
        self._store = store
        self._record = store.manifest.pool
        self._files = store.pool_files(self._record)
        self.embedder = embedder
        self.mean = self._files.read_space()["mean"]

    @property
    def has_rows(self) -> bool:
        return self._files.has_rows

    @property
    def has_sample(self) -> bool:
        """Whether it is at hand without embedding anything."""
        return self._files.sample.exists()

    @cached_property
    def imported_examples(self) -> list[Example]:
        """The rows of the user's table."""
        return self._files.read_examples(self._store.task)

    @cached_property
    def examples(self) -> list[Example]:
        """The imported rows, and then the bank's examples that are not among them, such as added ones."""
        imported = {example.key for example in self.imported_examples}
        return self.imported_examples + [e for e in self._store.state.known() if e.key not in imported]

    @cached_property
    def row_by_text(self) -> dict[str, int]:
        """The first row that has each text, by `Example.key`."""
        return {example.key: int(row) for example, row in zip(self.examples, self.first_copy, strict=True)}

    @cached_property
    def smoother(self) -> Smoother:
        stored = self._files.read_smoother(len(self.mean))
        return stored or self._rebuild(
            "smooth", self._files.smoother, self._fit_smoother, self._files.write_smoother
        )

    @cached_property
    def sample(self) -> PoolSample:
        stored, columns = self._files.read_sample(len(self.mean)), self.embedder.source.reading.layer_columns
        if stored and stored.layers.shape[1] and not columns:
            notify(f"{self.embedder.name} gives no middle layers, so hybrid does without them.")
            stored = stored.without_layers()
        elif stored and stored.layers.shape[1] != columns:
            stored = None
        return stored or self._rebuild(
            "hybrid", self._files.sample, self._make_sample, self._files.write_sample
        )

    @cached_property
    def calibration_inputs(self) -> Sequence[Example]:
        return self._files.read_calibration_inputs(self._store.task) or self._rebuild(
            "calibrate",
            self._files.calibration_inputs,
            lambda: self._sampled_examples[:MAX_CALIBRATION_INPUTS],
            self._files.write_calibration_inputs,
        )

    @cached_property
    def _sampled_examples(self) -> list[Example]:
        return sample_by_hash(self.imported_examples if self.has_rows else list(self._store.state.known()))

    def _rebuild(
        self, needed_by: str, file: Path, make: Callable[[], Part], write: Callable[[Part], None]
    ) -> Part:
        self._store.refresh()
        if self._store.manifest.pool.digest != self._record.digest:
            raise IclError("The bank's pool was replaced while it was open. Open the bank again.")
        if not self.has_rows:
            remedy = "Give it one with `icl select --pool FILE`."
            if file.exists() or not self._sampled_examples:
                problem = f"{needed_by} needs {file}, which is missing or damaged"
                raise IclError(f"{problem}, and the bank has no copy of its pool. {remedy}")
            notify(
                f"The bank has no copy of its pool, so {needed_by} learns from only the "
                f"{len(self._sampled_examples)} texts that it has offered. {remedy}"
            )
            return make()
        part = make()
        # The bank may be read-only.
        with suppress(IclError):
            write(part)
        return part


class ServingPool(StoredPool):
    """A pool for serving predictions. Demonstrations' vectors are stored, and queries' are not cached."""

    def __init__(self, store: BankStore, embedder: Embedder) -> None:
        super().__init__(store, embedder)
        #: That of the store when it was made.
        self.version = store.version
        self.space = EmbeddingSpace(self._embedder_with_stored_vectors(), self.mean)
        # Read now, since another process may replace the pool before the first query comes.
        pipeline, files = store.manifest.pipeline, self._files
        with suppress(IclError):
            if pipeline.smooth and files.smoother.exists():
                _ = self.smoother
            if pipeline.calibrate and files.calibration_inputs.exists():
                _ = self.calibration_inputs
            if self.has_sample:
                _ = self.sample

    def _embedder_with_stored_vectors(self) -> Embedder:
        """Adds what fitting embeds to vectors.safetensors, and returns an embedder that has it all."""
        examples = [demo.example for demo in self._store.state.labelled()]
        texts = [example.text for example in examples]
        if self._store.task.output_type.has_labels and self.embedder.source.embeds_any_text:
            texts += texts_to_embed(self._store.task, examples)
        keys = {text: self.embedder.key(text) for text in texts}
        stored = self._files.read_label_vectors(len(self.mean) + self.embedder.source.reading.layer_columns)
        vectors = {text: stored[key] for text, key in keys.items() if key in stored}
        if missing := [text for text in keys if text not in vectors]:
            reader = self.embedder.for_serving({}, read_cache=True)
            vectors.update(zip(missing, reader.embed_with_layers(missing), strict=True))
            # The bank may be read-only, and these can be made again.
            with suppress(IclError):
                self._files.write_label_vectors({key: vectors[text] for text, key in keys.items()})
        return self.embedder.for_serving(vectors)
