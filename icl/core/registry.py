"""Name tables: how a name, `my_module:MyClass` or an object becomes a method, a learner or a retriever."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from icl.core.errors import IclError, suggest, validating
from icl.core.installation import explaining_missing_libraries
from icl.core.user_code import import_named, is_import_path
from icl.core.values import plain_numbers

T = TypeVar("T")


class RegistryEntry(NamedTuple):
    """One line of a name table. The class at `target` is imported only when it is used.

    Stored results are keyed by the name and the `version`. Raise it when the class gives other results.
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


def find_class(name: str, table: Mapping[str, RegistryEntry], kind: str) -> type[Any]:
    """The class that `name` stands for: an entry of the table, or else `my_module:MyClass`."""
    if name in table:
        with explaining_missing_libraries():
            built_in: type[Any] = pkgutil.resolve_name(table[name].target)
        return built_in
    if not is_import_path(name):
        raise IclError(f"Unknown {kind} {name!r}. {suggest(name, table)}")
    found = import_named(name, kind, suggest(name, table))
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
    table: Mapping[str, RegistryEntry],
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
    cls = find_class(source, table, kind)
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
