"""A user's own vectors in place of an embedder: a mapping from texts, or `vectors:FILE`."""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from icl.core import limits
from icl.core.checkpoints import file_digest
from icl.core.errors import IclError, first_line
from icl.core.records import normalize_text
from icl.data.tables import read_rows
from icl.embedding.encoder_source import Encoder, EncoderSource, are_same_vectors
from icl.embedding.geometry import Vectors

VECTOR_COLUMNS = "vector", "embedding"


class MissingVectorError(IclError):
    """Raised for a text that was given no vector."""


class GivenVectors(EncoderSource):
    name = "dict"
    embeds_any_text = False

    def __init__(self, vectors: Mapping[str, Any]) -> None:
        self._vectors = vectors

    def load(self) -> Encoder:
        return Lookup("The mapping of vectors", self._vectors.items())


class VectorFile(EncoderSource):
    """An .npz file with the arrays `texts` and `vectors`, or a table with the columns `text` and `vector`."""

    embeds_any_text = False

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise IclError(
                f"The file of vectors {path} does not exist. Name it with --embedder vectors:FILE."
            )
        self.name = f"vectors:{path}"
        self.identity = file_digest(path)
        self._path = path

    def load(self) -> Encoder:
        read = _read_arrays if self._path.suffix.lower() == ".npz" else _read_table
        return Lookup(str(self._path), read(self._path))


class Lookup:
    def __init__(self, name: str, pairs: Iterable[tuple[str, Any]]) -> None:
        self._name = name
        self._vectors: dict[str, Vectors] = {}
        width = 0
        for text, given in pairs:
            vector = _as_vector(given)
            width = width or len(vector)
            if not (isinstance(text, str) and len(vector) == width > 0):
                raise IclError(
                    f"{name}: {text!r:.60} must be a text with a list of finite numbers, "
                    "as long as the others."
                )
            if not are_same_vectors(vector, self._vectors.setdefault(normalize_text(text), vector)):
                raise IclError(f"{name} has two different vectors for {text!r:.60}.")

    def encode(self, texts: list[str], /) -> list[Vectors]:
        if missing := [text for text in texts if normalize_text(text) not in self._vectors]:
            raise MissingVectorError(
                f"{self._name} has no vector for {missing[0]!r:.60}. Add it, or name the model that made the "
                "vectors, with --embedder (in Python, embedder=)."
            )
        return [self._vectors[normalize_text(text)] for text in texts]

    def hashes(self) -> Iterator[str]:
        """A hash of each vector, which tells neither the vector nor its text."""
        return (hashlib.sha256(one.astype("<f4").tobytes()).hexdigest() for one in self._vectors.values())


def _as_vector(given: object) -> Vectors:
    """Empty if it is none."""
    try:
        vector = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        return np.empty(0, np.float32)
    return vector if vector.ndim == 1 and np.isfinite(vector).all() else np.empty(0, np.float32)


def _read_arrays(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked(sum(member.file_size for member in archive.infolist()), path)
        with np.load(path, allow_pickle=False) as arrays:
            texts, vectors = arrays["texts"].tolist(), arrays["vectors"]
        if len(texts) != len(vectors):
            raise ValueError(f"it has {len(texts):,} texts and {len(vectors):,} vectors")
    except IclError:
        raise
    except (KeyError, MemoryError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise IclError(
            f"{path} must be saved by numpy.savez(path, texts=list(texts), vectors=vectors): "
            f"{first_line(error)}"
        ) from None
    return zip(texts, vectors, strict=True)


def _read_table(path: Path) -> Iterator[tuple[str, Any]]:
    for row in read_rows(path, ["text"], VECTOR_COLUMNS):
        cell = next((row.cells[name] for name in VECTOR_COLUMNS if name in row.cells), "")
        try:
            yield row.cells["text"], json.loads(cell)
        except (ValueError, RecursionError):
            raise IclError(f"{row.place}: the column `vector` needs a list such as [0.1, -0.2].") from None
