"""Which files a bank's folder has, and the locks and git files that let several people write to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from icl.core.errors import IclError
from icl.core.files import inside, write_atomic, writing

MANIFEST, LOG, ROUNDS, MODELS = "bank.json", "labels.jsonl", "rounds", "models"
SHOWN, SPENDING, PICTURE, VECTORS = "shown.json", "spending.json", "pool.png", "vectors.safetensors"
_POOL = ("pool-*.jsonl.gz", "space-*.safetensors", "batches-*.safetensors")
_MADE_FROM_POOL = ("anchors-*.safetensors", "index-*.npy", "inputs-*.jsonl", "sample-*.safetensors")
_MADE_FROM_LABELS = (VECTORS, PICTURE, f"{MODELS}/")
_LOCKS, _DRAFTS = ".*.lock", ".*.tmp"
#: Marks a folder whose creation has begun, so that what an interrupted one leaves can be written over.
_UNFINISHED = ".unfinished"
_GIT_FILES = {
    ".gitattributes": [
        "* -text",
        "# Keep the lines of both copies.",
        f"{LOG} merge=union",
        f"{ROUNDS}/* merge=union",
    ],
    ".gitignore": [
        "# These are made again when they are needed.",
        *_MADE_FROM_POOL,
        *_MADE_FROM_LABELS,
        "# These belong to one copy.",
        *(SHOWN, SPENDING, _LOCKS, _DRAFTS),
    ],
}
#: What creating a bank writes before its manifest.
_FIRST_FILES = (LOG, *_POOL, *_MADE_FROM_POOL, _DRAFTS)
OWN_FILES = (MANIFEST, *_FIRST_FILES, *_MADE_FROM_LABELS, SHOWN, SPENDING, f"{ROUNDS}/*")

#: How long to wait for another process to release a lock.
LOCK_SECONDS = 120


@contextmanager
def folder_lock(bank: Path, purpose: str = "write") -> Iterator[None]:
    """Each `purpose` has a lock of its own, so that labelling can go on while another process selects."""
    with writing(bank):
        try:
            lock = FileLock(inside(bank, f".{purpose}.lock")).acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise IclError(f"Another process is busy with {bank}. Try again when it ends.") from None
    with lock:
        yield


def write_git_files(bank: Path) -> None:
    """Writes those that the bank lacks."""
    for name, lines in _GIT_FILES.items():
        if not (bank / name).exists():
            write_atomic(bank / name, "\n".join(lines) + "\n")


def require_unused(path: Path) -> None:
    with writing(path):
        if path.exists() and not (path.is_dir() and _is_empty_or_unfinished(path)):
            raise IclError(f"{path} already exists, and is left as it is. Choose another name.")


@contextmanager
def creating(bank: Path) -> Iterator[None]:
    """The block gets a locked folder with an empty log. Without a manifest, its files are removed."""
    with writing(bank):
        bank.mkdir(parents=True, exist_ok=True)
    with folder_lock(bank), writing(bank):
        # Another process may have made a bank here meanwhile.
        require_unused(bank)
        (bank / _UNFINISHED).touch()
        try:
            _remove_first_files(bank)
            write_git_files(bank)
            (bank / LOG).touch()
            yield
        finally:
            if not (bank / MANIFEST).exists():
                _remove_first_files(bank)
            (bank / _UNFINISHED).unlink()


def _is_empty_or_unfinished(folder: Path) -> bool:
    log, leftovers = folder / LOG, (*_FIRST_FILES, *_GIT_FILES, _LOCKS, _UNFINISHED)
    has_labels = log.exists() and log.stat().st_size and not (folder / _UNFINISHED).exists()
    return not has_labels and all(any(map(file.match, leftovers)) for file in folder.iterdir())


def _remove_first_files(bank: Path) -> None:
    for file in list(bank.iterdir()):
        if any(map(file.match, _FIRST_FILES)):
            file.unlink(missing_ok=True)
