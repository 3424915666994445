"""Keeps fits in a bank, so that its next command starts sooner."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from icl.core.errors import IclError
from icl.core.files import write_atomic
from icl.core.hashing import digest
from icl.core.installation import release
from icl.core.serialization import deserialize, serialize
from icl.learners.labelled_set import LabelledSet
from icl.learners.registry import LEARNERS

Fit = TypeVar("Fit")


@dataclass(frozen=True)
class Checkpoint(Generic[Fit]):
    """A subclass names the type of its `fit`, which is the file's schema."""

    #: A hash of all that it was fitted to.
    key: str
    fit: Fit


def stored_or_computed(
    kind: type[Checkpoint[Fit]],
    name: str,
    labelled: LabelledSet,
    labels: object,
    compute: Callable[[], Fit],
    *,
    store: bool = True,
) -> Fit:
    """The fit to these `labels`, and to the task and pool of `labelled`. Each `name` keeps its latest."""
    pool, folder = labelled.pool, labelled.checkpoints.folder_in_bank("hybrid")
    # Nothing says what is inside an embedder without an identity.
    if not (folder and pool.embedder.identity):
        return compute()
    path = folder / f"{name}.safetensors"
    key = digest(
        (release(), LEARNERS["hybrid"].version),
        (pool.sample.digest, pool.mean.tolist(), pool.embedder.identity),
        (labelled.task.serialize(), list(labelled.task.classes)),
        labels,
    )
    with suppress(IclError):
        if (stored := deserialize(kind, path)).key == key:
            return stored.fit
    fit = compute()
    if store:
        # The bank may be read-only.
        with suppress(IclError):
            write_atomic(path, serialize(kind(key, fit)))
    return fit
