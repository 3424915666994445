"""A bank's vector space: its embedder, the pool's mean, and the demonstrations' vectors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from icl.bank.formats import EmbedderRecord, PoolRecord
from icl.bank.store import Store
from icl.bank.survey import StoredSurvey
from icl.core.errors import IclError
from icl.core.files import user_path, write_atomic
from icl.core.records import Example
from icl.retrieval.embedder import Embedder, names_class
from icl.retrieval.geometry import Vectors, pool_mean
from icl.retrieval.space import EmbeddingSpace

#: Its vector tells whether an embedder that has moved, or was saved again, is still the same one.
PROBE = "Which of these examples should get a label?"


def absolute(name: str) -> str:
    name = name.removeprefix("hf:")
    return str(user_path(name).absolute()) if name and user_path(name).is_dir() else name


def space_file(folder: Path, pool: PoolRecord) -> Path:
    return folder / f"space-{pool.digest}.safetensors"


def measure_space(examples: Sequence[Example], embedder: Embedder) -> dict[str, Vectors]:
    vectors = embedder.embed([*(example.text for example in examples), PROBE])
    return {"mean": pool_mean(vectors[:-1]), "probe": vectors[-1]}


def open_embedder(store: Store, chosen: str | None) -> Embedder:
    """`chosen` is the caller's own name for the bank's embedder."""
    record = store.manifest.embedder
    embedder = Embedder(absolute(chosen)) if chosen else _recorded_embedder(record)
    if embedder.identity != record.revision:
        found, expected = embedder.embed([PROBE])[0], _read_space(store)["probe"]
        tolerance = 0.01 * np.linalg.norm(expected)
        if found.shape != expected.shape or np.linalg.norm(found - expected) > tolerance:
            raise IclError(
                f"{embedder.name} does not give the vectors of this bank's embedder, {record.name}."
            )
    return embedder


def _recorded_embedder(record: EmbedderRecord) -> Embedder:
    folder = Path(record.name)
    if folder.is_absolute() and not folder.is_dir():
        raise IclError(f"The bank's embedder was in {folder}. Say where it is now, with --embedder.")
    if names_class(record.name) or (folder.is_dir() and not folder.is_absolute()):
        raise IclError(
            f"The bank names the embedder {record.name!r}, and a bank cannot run code on its own say. "
            "If you trust it, name it yourself with --embedder (in Python, embedder=)."
        )
    if not record.revision.isalnum():
        raise IclError(f"bank.json is damaged: {record.revision!r:.60} is not an embedder's revision.")
    return Embedder(record.name, record.revision)


def stored_mean(store: Store) -> Vectors:
    return _read_space(store)["mean"]


def bank_space(store: Store, embedder: Embedder) -> EmbeddingSpace:
    space = EmbeddingSpace(embedder, stored_mean(store))
    return replace(space, survey=StoredSurvey(store, space))


def serving_space(store: Store, embedder: Embedder) -> EmbeddingSpace:
    """For applications: demonstrations' vectors come from the bank, and queries fill no cache."""
    path = store.path / "vectors.safetensors"
    keys = {demo.example.text: embedder.key(demo.example.text) for demo in store.labelled()}
    space, stored = bank_space(store, embedder), {}
    with suppress(OSError, SafetensorError):
        stored = {key: vector for key, vector in load_file(path).items() if vector.shape == space.mean.shape}
    carried = {text: stored[key] for text, key in keys.items() if key in stored}
    serving = embedder.carrying(carried)
    if missing := [text for text in keys if text not in carried]:
        carried.update(zip(missing, serving.embed(missing), strict=True))
        # A bank may be read-only, and these can be made again.
        with suppress(IclError):
            write_atomic(path, save({key: carried[text] for text, key in keys.items()}))
    # Now, since another process may replace the pool before the first query.
    with suppress(IclError):
        if store.manifest.pipeline.smooth:
            _ = space.pool.smoother
        if store.manifest.pipeline.calibrate:
            _ = space.pool.inputs
    return replace(space, embedder=serving)


def _read_space(store: Store) -> dict[str, Vectors]:
    path = space_file(store.path, store.manifest.pool)
    try:
        arrays: dict[str, Vectors] = load_file(path)
    except (OSError, SafetensorError) as error:
        raise IclError(f"{path} cannot be read: {error}. `icl select --pool FILE` makes it again.") from None
    return arrays
