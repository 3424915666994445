"""Identifies the version of a model checkpoint without loading its weights."""

import hashlib
from pathlib import Path

from icl.core.cache import Cache
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest


def checkpoint_revision(name: str, revision: str | None = None) -> str:
    """Return the commit of a hub model, or a hash of the files in a local model folder."""
    folder = Path(name)
    if folder.is_dir():
        files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
        visible = [relative for relative in files if not any(part.startswith(".") for part in relative.parts)]
        return digest({relative.as_posix(): file_digest(files[relative]) for relative in visible})

    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception as error:  # The hub client's errors share no base class.
        raise IclError(
            f"{name!r} is neither a folder nor a model that can be fetched from the Hugging Face hub "
            f"(ids look like owner/name): {first_line(error)}"
        ) from None


def hub_revision(name: str, revision: str) -> str | None:
    """Return the `revision` argument for `from_pretrained`, which is None for a local folder."""
    return None if Path(name).is_dir() else revision


def require_unchanged(name: str, revision: str) -> None:
    """Raise if a local model folder no longer matches `revision`.

    Weights are loaded some time after their revision was recorded, and perhaps on another machine.
    """
    if Path(name).is_dir() and checkpoint_revision(name) != revision:
        raise IclError(f"The files in {name} have changed since the run started.")


def file_digest(path: Path) -> str:
    """Return the SHA-256 hash of a file's content."""
    # Weights can be gigabytes, so the hash is cached by the file's path, size and timestamps.
    status = path.stat()
    key = digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cache = Cache("files")
    cached = cache.get([key])
    if not cached:
        with path.open("rb") as file:
            cached = {key: hashlib.file_digest(file, "sha256").digest()}
        cache.put(cached)
    return cached[key].hex()
