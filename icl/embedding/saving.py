"""Stores a saved model's embedder in a folder, from which it runs without PyTorch or the network."""

import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import cast

import numpy as np
from pydantic import BaseModel, ConfigDict

from icl.core.cache import cache_folder, make_room
from icl.core.errors import IclError, located, validating
from icl.core.files import inside, replacing, stored_bytes, write_atomic, writing
from icl.core.hashing import digest
from icl.core.installation import release
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import PROBE, TOLERANCE, EncoderSource, Reading, are_same_vectors
from icl.embedding.encoders import EncoderSpec, part_names
from icl.embedding.geometry import Vectors
from icl.embedding.given_vectors import Lookup, MissingVectorError
from icl.embedding.joined import SEPARATOR, JoinedModels
from icl.embedding.onnx_encoder import OnnxSource, Recipe
from icl.embedding.record import (
    EmbedderRecord,
    record_of,
    require_no_code,
    require_same_vectors,
    require_same_window,
)

DESCRIPTION_FILE = "embedder.json"
#: Their vectors are stored, in this order. They have many words, since an embedder may know few.
PROBES = (
    PROBE,
    "I was charged twice for my order, and it has not arrived. Please help: the new account is not good!",
    "Größe, ÉTÉ, mañana: der die und le la de el que o não и в не на 的 是 日本語です 한국어 في है 1 2 3 🙂",
)
#: An export may differ from its original by this share of a vector's length.
EXPORT_TOLERANCE = 1e-3
#: A longer window is not tried, since attention's memory grows with its square.
MAX_PROBE_TOKENS = 2048
HASHED_VECTORS = 8
MAX_CACHED_BYTES = 4 * 2**30


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    #: None if the embedder is not in the folder.
    recipe: Recipe | None = None
    #: The vectors of the first of `PROBES`.
    probes: list[list[float]] = []
    #: Those of a few of a user's own vectors, which may have none for a probe.
    vector_hashes: list[str] = []
    #: Those of the models that it joins, each of which is in a folder named by its number.
    parts: list[EmbedderRecord] = []


class _StoredModel(OnnxSource):
    def __init__(self, record: EmbedderRecord, folder: Path, recipe: Recipe) -> None:
        self.name, self.record, self.recipe = record.name, record, recipe
        self._folder = folder.absolute()
        with validating(folder):
            self.reading = Reading.model_validate(record.settings)

    def find_file(self, filename: str) -> Path | None:
        path = inside(self._folder, filename)
        return path if path.is_file() else None


class _StoredParts(JoinedModels):
    def __init__(self, record: EmbedderRecord, folder: Path, records: list[EmbedderRecord]) -> None:
        parts = [_stored_source(one, inside(folder, str(number))) for number, one in enumerate(records, 1)]
        super().__init__(parts, [one.prompt for one in records])
        self.record = record


def save_embedder(embedder: Embedder, folder: Path) -> EmbedderRecord:
    """Fills the new `folder` with what `load_embedder` needs beside the record that this returns.

    A sentence-transformers or ONNX model is stored whole. Of any other embedder, only what recognises it is.
    """
    source = embedder.source
    if isinstance(source, _StoredModel | _StoredParts):
        record = source.record
    else:
        record = _without_paths(record_of(embedder))
    with _filling(folder), located(f"The embedder {record.name} cannot be saved"):
        if isinstance(source, JoinedModels):
            parts = [
                save_embedder(Embedder(part).with_prompt(prompt), folder / str(number))
                for number, (part, prompt) in enumerate(zip(source.parts, source.prompts, strict=True), 1)
            ]
            _write_description(folder, _Description(probes=embedder.embed(PROBES).tolist(), parts=parts))
        elif isinstance(source, OnnxSource):
            source.copy_to(folder)
            _describe_stored(embedder, record, folder, source.recipe, EXPORT_TOLERANCE)
        elif source.is_sentence_transformer:
            _export_or_reuse(embedder, record, folder)
        else:
            _write_description(folder, _describe_unstored(embedder))
    return record


def load_embedder(record: EmbedderRecord, folder: Path, given: EncoderSpec | None = None) -> Embedder:
    """Returns the embedder that is `given`, or else the saved one, once it is checked.

    It keeps no text's vector on the disk.
    """
    description = _read_description(folder)
    if given is not None and given != "":
        embedder = Embedder(given, settings=record.settings)
        require_same_window(
            embedder.source, description.recipe.window if description.recipe else None, "model"
        )
        if record.reads_layers and not embedder.source.reading.layers:
            raise IclError(
                f"This model was saved with the middle layers of {record.name}. {embedder.name} gives none."
            )
    elif description.parts:
        embedder = Embedder(_StoredParts(record, folder, description.parts))
    elif description.recipe:
        embedder = Embedder(_StoredModel(record, folder, description.recipe))
    elif record.name.startswith("openai:"):
        embedder = Embedder(record.name)
    else:
        require_no_code(record, "model")
        raise IclError(
            f"This model does not hold its embedder, {record.name}. "
            "Name it with --embedder (in Python, embedder=)."
        )
    embedder = embedder.with_prompt(record.prompt).for_serving({})
    _require_recognised(embedder, record, description)
    return embedder


def _read_description(folder: Path) -> _Description:
    path = inside(folder.parent, folder.name, DESCRIPTION_FILE)
    with validating(path):
        return _Description.model_validate_json(stored_bytes(path))


def _stored_source(record: EmbedderRecord, folder: Path) -> EncoderSource:
    if not (recipe := _read_description(folder).recipe):
        raise IclError(f"{folder / DESCRIPTION_FILE} is damaged: it has no recipe.")
    return _StoredModel(record, folder, recipe)


def _without_paths(record: EmbedderRecord) -> EmbedderRecord:
    def short(name: str) -> str:
        scheme = next((one for one in ("onnx:", "vectors:") if name.startswith(one)), "")
        path = Path(name.removeprefix(scheme))
        return scheme + path.name if path.is_absolute() else name

    return record.model_copy(update={"name": SEPARATOR.join(map(short, part_names(record.name)))})


@contextmanager
def _filling(folder: Path) -> Iterator[None]:
    """Makes the folder, and removes it if the block fails."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise IclError(f"{folder} is not empty.")
        try:
            yield
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise


def _write_description(folder: Path, description: _Description) -> None:
    write_atomic(folder / DESCRIPTION_FILE, description.model_dump_json(exclude_defaults=True))


def _export_or_reuse(embedder: Embedder, record: EmbedderRecord, folder: Path) -> None:
    if embedder.source.identity is None:
        return _export(embedder, record, folder)
    cached = cache_folder() / "exports" / f"{digest(embedder.identity, record.settings, release())}.zip"
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(cached) as archive:
        archive.extractall(folder)
        return os.utime(cached)
    _export(embedder, record, folder)
    # The model is saved even if the cache is full.
    with suppress(IclError), replacing(cached) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    return make_room(cached, MAX_CACHED_BYTES)


def _export(embedder: Embedder, record: EmbedderRecord, folder: Path) -> None:
    # This comes first, since it says what to install if PyTorch is missing.
    model = embedder.load()
    from icl.embedding.export import export_model, has_full_precision

    recipe = export_model(
        model, embedder.prompt, embedder.source.pools_prompt, embedder.source.reading.layers, folder
    )
    tolerance = EXPORT_TOLERANCE if has_full_precision(model) else TOLERANCE
    _describe_stored(embedder, record, folder, recipe, tolerance)


def _describe_stored(
    original: Embedder, record: EmbedderRecord, folder: Path, recipe: Recipe, tolerance: float
) -> None:
    """Raises unless the files in `folder` give the original's vectors."""
    stored = Embedder(_StoredModel(record, folder, recipe)).with_prompt(record.prompt)
    words = islice(cycle(PROBES[1].split()), min(recipe.window or MAX_PROBE_TOKENS, MAX_PROBE_TOKENS))
    # The last two are so alike in length that they share a batch, with padding.
    padded = f"{PROBE} {PROBES[1]}"
    texts = [*PROBES, " ".join(words), "a", " A [SEP] <s>\n b\n", padded, f"{padded} A"]
    split = stored.source.reading.split
    rows, originals = stored.embed_with_layers(texts), original.without_cache({}).embed_with_layers(texts)
    for text, row, wanted in zip(texts, rows, originals, strict=True):
        if not all(
            are_same_vectors(*pair, tolerance) for pair in zip(split(row), split(wanted), strict=True)
        ):
            raise IclError(f"in ONNX form it gives another vector for {text!r:.60}.")
    _write_description(folder, _Description(recipe=recipe, probes=split(rows)[0][: len(PROBES)].tolist()))


def _describe_unstored(embedder: Embedder) -> _Description:
    if embedder.source.embeds_any_text:
        vectors = embedder.embed(PROBES)
        if not vectors.any():
            raise IclError(f"it could not be recognised again, since it gives only zeros for {PROBE!r}.")
        return _Description(probes=vectors.tolist())
    hashes = list(islice(cast(Lookup, embedder.load()).hashes(), HASHED_VECTORS))
    return _Description(probes=[one.tolist() for one in _given_probe(embedder)], vector_hashes=hashes)


def _given_probe(embedder: Embedder) -> list[Vectors]:
    """The probe's vector, if it is among a user's own."""
    with suppress(MissingVectorError):
        return list(embedder.embed([PROBE]))
    return []


def _require_recognised(embedder: Embedder, record: EmbedderRecord, description: _Description) -> None:
    probes = dict(zip(PROBES, (np.array(one, np.float32) for one in description.probes), strict=False))
    hashes = set(description.vector_hashes)
    if not embedder.source.embeds_any_text:
        if hashes and hashes <= set(cast(Lookup, embedder.load()).hashes()):
            return
        probes = {PROBE: probes[PROBE]} if probes and _given_probe(embedder) else {}
    if not probes and hashes:
        raise IclError(
            f"Nothing shows that {embedder.name} goes with this model's vectors, {record.name}. Give those, "
            "with the new texts' vectors added. Or move the bank to the model that made them, with "
            "`icl embedder`, and save again."
        )
    require_same_vectors(embedder, record, "model", [probes] if probes else [])
