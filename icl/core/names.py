"""From a name in a table, or `my_module:MyClass`, to an object with its settings."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from icl.core.errors import IclError, suggest, validating
from icl.core.user_code import import_named, names_code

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
    if not names_code(name):
        raise IclError(f"Unknown {kind} {name!r}. {suggest(name, table)}")
    found = import_named(name, kind, suggest(name, table))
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
