"""Importing what a user names as `my_module:MyClass`, and telling when it has changed."""

import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from icl.core.errors import IclError
from icl.core.hashing import digest

_folders: ContextVar[tuple[str, ...]] = ContextVar("folders", default=())


def names_code(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.]*:\w+", name))


def import_named(name: str, kind: str, advice: str = "") -> Any:
    importlib.invalidate_caches()
    if PathFinder.find_spec(re.split("[.:]", name)[0], _folders.get()):
        # Only now, or a library's optional import could run a stranger's file of that name.
        sys.path.extend(folder for folder in _folders.get() if folder not in sys.path)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise IclError(f"The {kind} {name!r} cannot be imported: {error}. {advice}".rstrip()) from None


@contextmanager
def importable(*folders: Path) -> Iterator[None]:
    """Let `my_module:MyClass` find modules in `folders`, without shadowing installed packages.

    They are forgotten afterwards, so that the next study gets its own, as they are then.
    """
    added = {str(folder) for folder in folders} - set(sys.path)
    before = {name.partition(".")[0] for name in sys.modules}
    token = _folders.set(tuple(map(str, folders)))
    try:
        yield
    finally:
        _folders.reset(token)
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        own = {
            name
            for name in {name.partition(".")[0] for name in sys.modules} - before
            if (file := getattr(sys.modules.get(name), "__file__", None))
            and any(Path(file) in (at / f"{name}.py", at / name / "__init__.py") for at in folders)
        }
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            del sys.modules[name]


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
