"""The identity of a method, learner or retriever: a string that stays the same as long as its results do.

Stored results are keyed by it. An identity that changes needlessly costs a second run, and one that fails to
change gives stale results.
"""

import hashlib
import inspect
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path, PurePath

import numpy as np
from pydantic import BaseModel

from icl.core.errors import notify
from icl.core.hashing import digest
from icl.core.imported_code import imports_digest
from icl.core.registry import RegistryEntry, name_of

#: The last release that changed every result. A part whose results change raises its own version.
RESULTS_VERSION = "0.1.0"
#: The first release keyed results by these strings. They stay, so that its runs are not run again.
_FIRST_KEYS = {
    "method": {
        "adaicl": "icl.selection.adaicl:AdaIcl",
        "auto": "icl.selection.auto:Auto",
        "badge": "icl.selection.features:Badge",
        "bald": "icl.selection.uncertainty:Bald",
        "bert-km": "icl.selection.features:BertKMeans",
        "cal": "icl.selection.features:Contrastive",
        "coreset": "icl.selection.features:CoreSet",
        "diversity": "icl.selection.coverage:Diversity",
        "entropy": "icl.selection.uncertainty:Entropy",
        "fast-votek": "icl.selection.votek:FastVoteK",
        "ideal": "icl.selection.ideal:Ideal",
        "kmeans": "icl.selection.clustered:KMeans",
        "least-confidence": "icl.selection.baselines:LeastConfidence",
        "mfl": "icl.selection.coverage:FacilityLocation",
        "patron": "icl.selection.promptal:Patron",
        "promptal": "icl.selection.promptal:PromptAL",
        "random": "icl.selection.baselines:Random",
        "typiclust": "icl.selection.clustered:TypiClust",
        "votek": "icl.selection.votek:VoteK",
    },
    "learner": {
        "finetune:": "icl.learners.masked.learner:FineTune",
        "promptal:": "icl.learners.masked.learner:SoftPromptTune",
    },
    "retriever": {"fixed": "fixed", "random": "random", "similar": "similar"},
}


def part_identity(cls: type, registry: Mapping[str, RegistryEntry], kind: str) -> str:
    """Returns the identity of a method's, learner's or retriever's class.

    A built-in class goes by its name and version in `registry`, so its file can move. Any other gets its
    `class_identity`.
    """
    for name, entry in registry.items():
        if entry.target == f"{cls.__module__}:{cls.__qualname__}":
            first_key = _FIRST_KEYS[kind].get(name) if entry.version == 1 else None
            return first_key or f"{name}@{entry.version}"
    return class_identity(cls)


def class_identity(cls: type) -> str:
    """Identifies a class or function by its import path, and a user's also by a hash of its code.

    That code is its module, and the user's other modules that this imports.
    """
    path = f"{cls.__module__}:{cls.__qualname__}"
    if cls.__module__.startswith("icl."):
        return path
    module = sys.modules.get(cls.__module__)
    source = Path(getattr(module, "__file__", None) or "")
    # The loaded code counts too: a notebook has no file, and a file may have been edited since its import.
    members = vars(module).values() if module else ()
    definitions = [item for item in members if inspect.isclass(item) or inspect.isfunction(item)]
    loaded = [_describe_code(item) for item in [cls, *definitions] if item.__module__ == cls.__module__]
    written = source.read_bytes().hex() if source.is_file() else None
    return f"{path}@{digest(written, loaded, *imports_digest(cls))}"


def attributes_identity(instance: object) -> str:
    """A hash of an object's `fingerprint`, or else of its attributes.

    If those are not all plain data, such as a loaded model, the result is new each time.
    """
    try:
        return digest(getattr(instance, "fingerprint", "") or _describe_data(vars(instance)))
    except (TypeError, RecursionError):
        notify(
            f"The {name_of(instance)} object holds more than plain data, "
            "so it cannot be recognised in a later run, and its results will be computed again. "
            "To keep them, set its `fingerprint` to a string that changes whenever its results would."
        )
        return uuid.uuid4().hex


def _describe_data(value: object) -> object:
    """The value in a form that JSON can hold. Raises TypeError if it is not plain data."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, BaseModel):
        return _describe_data(value.model_dump())
    if isinstance(value, dict):
        return _describe_data(list(value.items()))
    if isinstance(value, list | tuple):
        return list(map(_describe_data, value))
    if isinstance(value, set | frozenset):
        return sorted(digest(_describe_data(item)) for item in value)
    raise TypeError(type(value))


def _describe_code(item: object) -> object:
    """The bytecode and constants of a class or function, in a form that JSON can hold."""
    if inspect.isclass(item):
        members = {key: getattr(value, "__func__", value) for key, value in vars(item).items()}
        return {key: _describe_code(value) for key, value in members.items() if not inspect.isclass(value)}
    if inspect.isfunction(item):
        return _describe_code(inspect.unwrap(item).__code__), _describe_code(item.__defaults__)
    if inspect.iscode(item):
        return item.co_code.hex(), item.co_names, _describe_code(item.co_consts)
    if isinstance(item, tuple):
        return list(map(_describe_code, item))
    return item if isinstance(item, str | int | float) else None
