"""Imports what a user names as `my_module:MyClass`."""

import importlib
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

_folders: ContextVar[tuple[str, ...]] = ContextVar("folders", default=())


def is_import_path(name: str) -> bool:
    """Whether the name has the form `my_package.my_module:MyClass`."""
    return bool(re.fullmatch(r"\w[\w.]*:\w+", name))


def import_named(name: str, kind: str, advice: str = "") -> Any:
    """The class or function at an import path. `kind` and `advice` go into the error if there is none."""
    importlib.invalidate_caches()
    if PathFinder.find_spec(re.split("[.:]", name)[0], _folders.get()):
        # The folders join the path only now. Earlier, a library's optional import could run a file in them.
        sys.path.extend(folder for folder in _folders.get() if folder not in sys.path)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise IclError(f"The {kind} {name!r} cannot be imported: {error}. {advice}".rstrip()) from None


@contextmanager
def importable(*folders: Path) -> Iterator[None]:
    """Inside, `import_named` also finds modules in `folders`. Installed packages come first.

    Afterwards those modules are unloaded, so that the next study imports its own files, with any edits.
    """
    added = {str(folder) for folder in folders} - set(sys.path)
    loaded_before = _top_level_modules()
    token = _folders.set(tuple(map(str, folders)))
    try:
        yield
    finally:
        _folders.reset(token)
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        user_modules = {name for name in _top_level_modules() - loaded_before if _lies_in(name, folders)}
        for name in [name for name in sys.modules if name.partition(".")[0] in user_modules]:
            del sys.modules[name]


def _top_level_modules() -> set[str]:
    return {name.partition(".")[0] for name in sys.modules}


def _lies_in(module: str, folders: tuple[Path, ...]) -> bool:
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return any(file in (folder / f"{module}.py", folder / module / "__init__.py") for folder in folders)
