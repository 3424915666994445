"""From a name to an object: built-in name tables, and `my_module:MyClass`."""

import importlib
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


class UnknownSettingError(IclError):
    def __init__(self, subject: str, key: str, known: list[str]) -> None:
        super().__init__(subject, key, known)

    def __str__(self) -> str:
        subject, key, known = self.args
        return f"{subject}: unknown setting {key!r}. {suggest(key, known) or 'It has no settings.'}"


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
        raise UnknownSettingError(subject, unknown[0], known) from None
    with validating(subject):
        return cls(*arguments, **settings)


def class_identity(cls: type) -> str:
    """Names a class in cache keys. For a user's class it changes with the file, and with the loaded code."""
    name = f"{cls.__module__}:{cls.__qualname__}"
    if cls.__module__.startswith("icl."):
        return name
    module = sys.modules.get(cls.__module__)
    source = Path(getattr(module, "__file__", None) or "")
    # A notebook has no file, and a file may have been edited since it was imported.
    members = vars(module).values() if module else ()
    own = [item for item in members if inspect.isclass(item) or inspect.isfunction(item)]
    loaded = [_behaviour(item) for item in [cls, *own] if item.__module__ == cls.__module__]
    return f"{name}@{digest(source.read_bytes().hex() if source.is_file() else None, loaded)}"


def _behaviour(item: object) -> object:
    if inspect.isclass(item):
        members = {key: getattr(value, "__func__", value) for key, value in vars(item).items()}
        return {key: _behaviour(value) for key, value in members.items() if not inspect.isclass(value)}
    if inspect.isfunction(item):
        return _behaviour(inspect.unwrap(item).__code__), _behaviour(item.__defaults__)
    if inspect.iscode(item):
        return item.co_code.hex(), item.co_names, _behaviour(item.co_consts)
    if isinstance(item, tuple):
        return list(map(_behaviour, item))
    return item if isinstance(item, str | int | float) else None


@contextmanager
def importable(*folders: Path) -> Iterator[None]:
    """Let `my_module:MyClass` find modules in `folders`, without shadowing installed packages.

    They are forgotten afterwards, so that the next study gets its own, as they are then.
    """
    added = [str(folder) for folder in folders if str(folder) not in sys.path]
    before = {name.partition(".")[0] for name in sys.modules}
    sys.path.extend(added)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        own = {
            name
            for name in {name.partition(".")[0] for name in sys.modules} - before
            if (file := getattr(sys.modules.get(name), "__file__", None))
            and any(Path(file) in (at / f"{name}.py", at / name / "__init__.py") for at in folders)
        }
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            del sys.modules[name]
