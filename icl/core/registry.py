"""Registries: how a name, `my_module:MyClass` or an object becomes a method, a learner or a retriever."""

import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast, dataclass_transform

from pydantic.dataclasses import dataclass

from icl.core.errors import IclError, suggest, validating
from icl.core.installation import explaining_missing_libraries
from icl.core.numerics import plain_numbers

T = TypeVar("T")

_folders: ContextVar[tuple[str, ...]] = ContextVar("folders", default=())


class RegistryEntry(NamedTuple):
    """One line of a registry. The class at `target` is imported only when it is used.

    Stored results are keyed by the name and the `version`. Raise it when the class's results change.
    """

    target: str
    description: str
    version: int = 1


class UnknownSettingError(IclError):
    def __init__(self, subject: str, key: str, known: list[str]) -> None:
        super().__init__(subject, key, known)

    def __str__(self) -> str:
        subject, key, known = self.args
        return f"{subject}: unknown setting {key!r}. {suggest(key, known) or 'It has no settings.'}"


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_settings(cls: type[T]) -> type[T]:
    """Gives a built-in class a constructor that takes its annotated attributes, and validates them."""
    return cast(type[T], dataclass(cls, kw_only=True, eq=False, repr=False, config={"extra": "forbid"}))


def find_class(name: str, registry: Mapping[str, RegistryEntry], kind: str) -> type[Any]:
    """The class that `name` stands for: an entry of the registry, or else `my_module:MyClass`."""
    if name in registry:
        with explaining_missing_libraries():
            built_in: type[Any] = pkgutil.resolve_name(registry[name].target)
        return built_in
    if not is_import_path(name):
        raise IclError(f"Unknown {kind} {name!r}. {suggest(name, registry)}")
    found = import_named(name, kind, suggest(name, registry))
    if not inspect.isclass(found):
        raise IclError(f"The {kind} {name!r} is not a class.")
    return found


def construct(subject: str, cls: Callable[..., T], /, *arguments: object, **settings: object) -> T:
    """Calls `cls`, and reports a wrong setting as a mistake in `subject`."""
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
        return cls(*arguments, **plain_numbers(settings))


def build(
    source: object,
    registry: Mapping[str, RegistryEntry],
    kind: str,
    base: type[Any],
    settings: Mapping[str, Any],
) -> Any:
    """Returns `source` if it is an instance of `base`, and otherwise makes one from its name and settings."""
    if isinstance(source, base):
        require_no_settings(source, settings)
        return source
    if not isinstance(source, str):
        raise IclError(f"A {kind} is a name or an instance of icl.{base.__name__}. Got {source!r:.60}.")
    cls = find_class(source, registry, kind)
    if not issubclass(cls, base):
        raise IclError(f"{source} is not a subclass of icl.{base.__name__}.")
    return construct(f"{kind.capitalize()} {source}", cls, **settings)


def require_no_settings(instance: object, settings: Mapping[str, Any]) -> None:
    if settings:
        raise IclError(
            f"{name_of(instance)} is an object, which has its settings already. "
            f"Pass {min(settings)} to its constructor."
        )


def name_of(source: object) -> str:
    """Returns the name that results and messages use for a method, model or retriever."""
    if isinstance(source, str):
        return source
    return str(getattr(source, "display_name", None) or getattr(source, "__name__", type(source).__name__))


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
    loaded_before = set(sys.modules)
    token = _folders.set(tuple(map(str, folders)))
    try:
        yield
    finally:
        _folders.reset(token)
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        new = sys.modules.keys() - loaded_before
        user_modules = {name for name in new if "." not in name and _lies_in(name, folders)}
        for name in [name for name in new if name.partition(".")[0] in user_modules]:
            del sys.modules[name]


def _lies_in(module: str, folders: tuple[Path, ...]) -> bool:
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return any(file in (folder / f"{module}.py", folder / module / "__init__.py") for folder in folders)
