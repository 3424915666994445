"""Records which embedder a bank was made with, and recognises it when the bank is opened."""

import uuid
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from icl.bank.store import BankStore
from icl.core.errors import IclError
from icl.core.records import Example
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import PROBE, EncoderSource
from icl.embedding.encoders import EncoderSpec
from icl.embedding.geometry import Vectors
from icl.embedding.joined import JoinedModels
from icl.embedding.pool import TextPool
from icl.embedding.record import (
    OBJECT_PREFIX,
    EmbedderRecord,
    Owner,
    record_of,
    require_no_code,
    require_same_vectors,
    require_same_window,
)

#: Beside the probe's vector, a bank stores those of a few of its own texts, since an embedder may know no
#: word of the probe.
POOL_PROBES = 8


def describe_embedder(embedder: Embedder, examples: Sequence[Example]) -> EmbedderRecord:
    """Makes the record of a new bank's embedder.

    If the embedder is a Python object, this also caches its vectors of the `examples` on the disk.
    """
    record = record_of(embedder)
    if not record.revision:
        # Nothing says what is inside an object, so its vectors are cached for this bank alone.
        record = record.model_copy(update={"revision": uuid.uuid4().hex})
        embedder.identified_as(OBJECT_PREFIX + record.revision, [example.text for example in examples])
    return record


def probe_vectors(pool: TextPool) -> dict[str, Vectors]:
    """The arrays by which `open_embedder` recognises the pool's embedder."""
    vectors = pool.embedder.embed([example.text for example in pool.calibration_inputs[:POOL_PROBES]])
    knows_probe = pool.embedder.source.embeds_any_text
    probe = pool.embedder.embed([PROBE])[0] if knows_probe else np.zeros_like(vectors[0])
    return {"probe": probe, "pool_probes": vectors}


def open_embedder(store: BankStore, given: EncoderSpec | None) -> Embedder:
    """The bank's embedder: the one `given` by the caller, once it is checked, or else the recorded one."""
    record = store.manifest.embedder
    if given is None or given == "":
        embedder = load_recorded(record, "bank")
    else:
        embedder = Embedder(given, settings=record.settings)
    embedder = embedder.with_prompt(record.prompt)
    store.record_spending(embedder.source.cost_tracker)
    if not (embedder.source.is_pinned and embedder.source.revision == record.revision):
        _require_stored_vectors(embedder, store)
    if embedder.identity is None and record.name.startswith(OBJECT_PREFIX):
        return embedder.identified_as(OBJECT_PREFIX + record.revision)
    return embedder


def change_embedder(store: BankStore, spec: str) -> None:
    """Records another form of the bank's embedder. The caller holds the lock for selecting."""
    record = store.manifest.embedder
    windows = _recorded_windows(record)
    known = {"window": windows[0]} if len(windows) == 1 and windows[0] else {}
    embedder = Embedder(spec, settings=known | record.settings)
    parts = _parts(embedder.source)
    for part, window in zip(parts, windows, strict=True) if len(parts) == len(windows) else ():
        require_same_window(part, window, "bank")
    prompt = record.prompt or embedder.source.missing_prompt()
    embedder = embedder.with_prompt(prompt)
    _require_stored_vectors(embedder, store)
    moved = describe_embedder(embedder, ())
    # A server or a class has no settings. The old ones stay, for a move back.
    moved = moved.model_copy(update={"settings": moved.settings or record.settings})
    with store.locked():
        store.update_manifest(embedder=moved)


def _recorded_windows(record: EmbedderRecord) -> list[int | None]:
    with suppress(IclError):
        return [part.window for part in _parts(load_recorded(record, "bank").source)]
    return []


def _parts(source: EncoderSource) -> Sequence[EncoderSource]:
    return source.parts if isinstance(source, JoinedModels) else [source]


def load_recorded(record: EmbedderRecord, owner: Owner) -> Embedder:
    require_no_code(record, owner)
    for folder in record.paths:
        if folder.is_absolute() and not folder.is_dir():
            raise IclError(f"The {owner}'s embedder was in {folder}. Say where it is now, with --embedder.")
    if not all(part.isalnum() for part in record.revision.split("+")):
        raise IclError(f"{owner}.json is damaged: {record.revision!r:.60} is not an embedder's revision.")
    return Embedder(record.name, record.revision, settings=record.settings)


def _require_stored_vectors(embedder: Embedder, store: BankStore) -> None:
    files = store.pool_files()
    stored = files.read_space()
    # Older banks have no vectors of their own texts, and a shipped one may lack the texts.
    inputs = files.read_calibration_inputs(store.task) if "pool_probes" in stored else []
    of_pool = dict(zip((one.text for one in inputs), stored.get("pool_probes", ()), strict=False))
    # A bank that was made from given vectors has none for the probe.
    has_probe = embedder.source.embeds_any_text and (stored["probe"].any() or not of_pool)
    # The probe goes first and alone, so that a wrong server gets none of the pool's texts.
    checks = [one for one in ({PROBE: stored["probe"]} if has_probe else {}, of_pool) if one]
    require_same_vectors(embedder, store.manifest.embedder, "bank", checks)
