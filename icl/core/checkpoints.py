"""Telling one set of model weights from another, without loading them."""

import hashlib
from pathlib import Path

from icl.core.cache import Cache
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest


def checkpoint_revision(name: str, revision: str | None = None) -> str:
    """The commit of a hub model, or a hash of a local model folder's files."""
    if (folder := Path(name)).is_dir():
        files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
        visible = [part for part in files if not any(piece.startswith(".") for piece in part.parts)]
        return digest({part.as_posix(): file_digest(files[part]) for part in visible})

    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception as error:  # The hub client's errors share no base class.
        raise IclError(
            f"{name!r} is neither a folder nor a model that can be fetched from the Hugging Face hub "
            f"(ids look like owner/name): {first_line(error)}"
        ) from None


def hub_revision(name: str, revision: str) -> str | None:
    """What to tell a library that loads the weights. A folder's hash would mean nothing to it."""
    return None if Path(name).is_dir() else revision


def require_unchanged(name: str, revision: str) -> None:
    """Weights load later than their revision was taken, and perhaps on another machine."""
    if Path(name).is_dir() and checkpoint_revision(name) != revision:
        raise IclError(f"The files in {name} are not those that the run started with.")


def file_digest(path: Path) -> str:
    # Weights run to gigabytes, so each state of a file is hashed once.
    status = path.stat()
    key = digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cache = Cache("files")
    known = cache.get([key])
    if not known:
        with path.open("rb") as file:
            known = {key: hashlib.file_digest(file, "sha256").digest()}
        cache.put(known)
    return known[key].hex()
