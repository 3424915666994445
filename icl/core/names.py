"""From a name to an object: built-in name tables, and `my_module:MyClass`."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from icl.core.errors import IclError, suggest, validating
from icl.core.hashing import digest

T = TypeVar("T")


class Entry(NamedTuple):
    """One line of a name table. The class is imported only when it is used."""

    target: str
    description: str


def find_class(name: str, table: Mapping[str, Entry], kind: str) -> type[Any]:
    if name in table:
        built_in: type[Any] = pkgutil.resolve_name(table[name].target)
        return built_in
    if not re.fullmatch(r"[\w.]+:\w+", name):
        raise IclError(f"Unknown {kind} {name!r}. {suggest(name, table)}")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise IclError(f"The {kind} {name!r} cannot be imported: {error}. {suggest(name, table)}") from None
    if not inspect.isclass(found):
        raise IclError(f"The {kind} {name!r} is not a class.")
    return found


def construct(subject: str, cls: Callable[..., T], /, *arguments: object, **settings: object) -> T:
    """Call `cls`, reporting a wrong setting as a mistake in `subject`."""
    signature = inspect.signature(cls)
    try:
        signature.bind(*arguments, **settings)
    except TypeError as error:
        known = list(signature.parameters)[len(arguments) :]
        unknown = [key for key in settings if key not in known]
        if not unknown:
            raise IclError(f"{subject}: {error}.") from None
        advice = suggest(unknown[0], known) if known else "It has no settings."
        raise IclError(f"{subject}: unknown setting {unknown[0]!r}. {advice}") from None
    with validating(subject):
        return cls(*arguments, **settings)


def class_identity(cls: type) -> str:
    """Names a class in cache keys. For a user's class it changes when the file is edited."""
    name = f"{cls.__module__}:{cls.__qualname__}"
    source = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if cls.__module__.startswith("icl.") or source is None:
        return name
    return f"{name}@{digest(Path(source).read_bytes().hex())}"


@contextmanager
def importable(*folders: Path) -> Iterator[None]:
    """Let `my_module:MyClass` find modules in `folders`, without shadowing installed packages."""
    added = [str(folder) for folder in folders]
    sys.path.extend(added)
    try:
        yield
    finally:
        for folder in added:
            del sys.path[-1 - sys.path[::-1].index(folder)]
