"""Identifies the version of a model checkpoint without loading its weights."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from icl.core.cache import Cache
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest

Model = TypeVar("Model")


def checkpoint_revision(name: str, revision: str | None = None) -> str:
    """Return the commit of a hub model, or a hash of the files in a local model folder."""
    folder = Path(name)
    if folder.is_dir():
        files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
        visible = [relative for relative in files if not any(part.startswith(".") for part in relative.parts)]
        return digest({relative.as_posix(): file_digest(files[relative]) for relative in visible})

    from huggingface_hub import try_to_load_from_cache

    def is_cached(filename: str) -> bool:
        return isinstance(try_to_load_from_cache(name, filename, revision=revision), str)

    try:
        # A static embedder has only the second. One that is in the cache needs no network.
        for filename in sorted(["config.json", "modules.json"], key=is_cached, reverse=True):
            if path := hub_file(name, filename, revision):
                return path.parent.name
        reason = "no config.json was found."
    except (OSError, ValueError) as error:
        reason = first_line(error)
    raise IclError(
        f"{name!r} is neither a folder nor a model that can be fetched from the Hugging Face hub "
        f"(ids look like owner/name): {reason}"
    )


def hub_file(name: str, filename: str, revision: str | None) -> Path | None:
    """Fetch a file of a hub model. Return None if the model lacks it, and raise if the hub does not say."""
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    # A commit never gains a file. The client notes that too, but asks again, and notes nothing for a mirror.
    is_commit = re.fullmatch("[0-9a-f]{40}", revision or "")
    absent, key = Cache("absent_files"), digest(name, revision, filename)
    if is_commit:
        if cached := try_to_load_from_cache(name, filename, revision=revision):
            return Path(cached) if isinstance(cached, str) else None
        with suppress(IclError):
            if absent.get([key]):
                return None
    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except Exception as error:  # The hub client's errors share no base class.
        if constants.HF_HUB_OFFLINE:
            return None
        # The client wraps a mirror's plain 404 in its error for a missing connection.
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status != 404 or isinstance(cause, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
            raise IclError(
                f"{filename} of {name} cannot be fetched: {first_line(cause or error).rstrip('.')}. "
                "If the whole model is in the cache, set HF_HUB_OFFLINE=1."
            ) from None
    if is_commit:
        with suppress(IclError):
            absent.put({key: b""})
    return None


def hub_revision(name: str, revision: str) -> str | None:
    """Return the `revision` argument for `from_pretrained`, which is None for a local folder."""
    return None if Path(name).is_dir() else revision


def load_pinned(load: Callable[..., Model], name: str, revision: str) -> Model:
    """Calls `load` as one would `from_pretrained`. A model that has loaded once needs the hub no more.

    Otherwise the libraries ask again for each file that the model lacks, and wait while the hub is down.
    """
    if Path(name).is_dir():
        return load(name)
    from huggingface_hub import constants

    # A first load must ask, since a file that is only missing from the cache would be passed over.
    whole, key = Cache("whole_models"), digest(constants.HF_HUB_CACHE, name, revision, load.__qualname__)
    with suppress(Exception):  # The files may have been deleted, which each library reports in its own way.
        if whole.get([key]):
            return load(name, revision=revision, local_files_only=True)
    model = load(name, revision=revision)
    if not constants.HF_HUB_OFFLINE:
        with suppress(IclError):
            whole.put({key: b""})
    return model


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
