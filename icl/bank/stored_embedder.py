"""Records which embedder a bank was made with, and recognises it when the bank is opened."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from icl.bank.formats import FORMAT
from icl.bank.pool_files import PoolFiles
from icl.bank.store import BankStore
from icl.core.errors import IclError
from icl.core.records import Example
from icl.core.spending_file import SpendingFile
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import PROBE, are_same_vectors
from icl.embedding.encoders import EncoderSpec, names_class
from icl.embedding.geometry import Vectors
from icl.embedding.pool import TextPool
from icl.embedding.record import EmbedderRecord

#: Beside the probe's vector, a bank stores those of a few of its own texts, since an embedder may know no
#: word of the probe.
POOL_PROBES = 8
#: Starts the recorded name of an embedder that was a Python object.
OBJECT_PREFIX = "object:"


def describe_embedder(embedder: Embedder, examples: Sequence[Example]) -> EmbedderRecord:
    """Makes the record of a new bank's embedder.

    If the embedder is a Python object, this also caches its vectors of the `examples` on the disk.
    """
    if revision := embedder.source.revision:
        settings = dict(embedder.source.settings)
        return EmbedderRecord(
            name=embedder.name, revision=revision, prompt=embedder.prompt, settings=settings
        )
    # Nothing says what is inside an object, so its vectors are cached for this bank alone.
    record = EmbedderRecord(name=OBJECT_PREFIX + embedder.name, revision=uuid.uuid4().hex)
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
        embedder = _load_recorded(record)
    else:
        embedder = Embedder(given, settings=record.settings)
    embedder = embedder.with_prompt(record.prompt)
    record_spending(embedder, store.path)
    if not (embedder.source.is_pinned and embedder.source.revision == record.revision):
        _require_stored_vectors(embedder, store)
    if embedder.identity is None and record.name.startswith(OBJECT_PREFIX):
        return embedder.identified_as(OBJECT_PREFIX + record.revision)
    return embedder


def record_spending(embedder: Embedder, bank: Path) -> None:
    if embedder.source.cost_tracker:
        embedder.source.cost_tracker.save_with(SpendingFile(bank).save)


def change_embedder(store: BankStore, spec: str) -> None:
    """Records another form of the bank's embedder. The caller holds the lock for selecting."""
    record = store.manifest.embedder
    # The probes are short, and would not show that a longer text is cut elsewhere.
    window = _recorded_window(record)
    embedder = Embedder(spec, settings=record.settings or ({"window": window} if window else {}))
    if window and embedder.source.window not in (None, window):
        raise IclError(
            f"{embedder.name} reads {embedder.source.window} tokens, and this bank's reads {window}."
        )
    prompt = record.prompt or embedder.source.default_prompt()
    embedder = embedder.with_prompt(prompt)
    _require_stored_vectors(embedder, store)
    with store.locked():
        store.update_manifest(format=FORMAT, embedder=describe_embedder(embedder, ()))


def _recorded_window(record: EmbedderRecord) -> int | None:
    with suppress(IclError):
        return _load_recorded(record).source.window
    return None


def _load_recorded(record: EmbedderRecord) -> Embedder:
    if record.name.startswith(OBJECT_PREFIX):
        raise IclError(
            "This bank's embedder is a Python object, "
            f"of the class {record.name.removeprefix(OBJECT_PREFIX)}, "
            "which a bank cannot store. Pass it again: icl.Bank.open(path, embedder=...). "
            "On the command line, name a class or model that gives the same vectors, with --embedder."
        )
    folder = Path(record.name.removeprefix("onnx:"))
    if folder.is_absolute() and not folder.is_dir():
        raise IclError(f"The bank's embedder was in {folder}. Say where it is now, with --embedder.")
    if names_class(record.name) or (folder.is_dir() and not folder.is_absolute()):
        raise IclError(
            f"The bank names the embedder {record.name!r}, but a bank is data and cannot run code. "
            "If you trust that embedder, name it yourself with --embedder (in Python, embedder=)."
        )
    if not record.revision.isalnum():
        raise IclError(f"bank.json is damaged: {record.revision!r:.60} is not an embedder's revision.")
    return Embedder(record.name, record.revision, settings=record.settings)


def _require_stored_vectors(embedder: Embedder, store: BankStore) -> None:
    files = PoolFiles(store.path, store.manifest.pool)
    stored = files.read_space()
    # Older banks have no vectors of their own texts, and a shipped one may lack the texts.
    inputs = files.read_calibration_inputs(store.task) if "pool_probes" in stored else []
    of_pool = dict(zip((one.text for one in inputs), stored.get("pool_probes", ()), strict=False))
    # A bank that was made from given vectors has none for the probe.
    has_probe = embedder.source.embeds_any_text and (stored["probe"].any() or not of_pool)
    # The probe goes first and alone, so that a wrong server gets none of the pool's texts.
    checks = [one for one in ({PROBE: stored["probe"]} if has_probe else {}, of_pool) if one]
    if not (
        checks and all(all(map(are_same_vectors, embedder.embed(list(one)), one.values())) for one in checks)
    ):
        name = store.manifest.embedder.name.removeprefix(OBJECT_PREFIX)
        raise IclError(f"{embedder.name} does not give the vectors of this bank's embedder, {name}.")
