"""Finds the modules of a user's own that a module imports, at any depth, without running any of them."""

import ast
import dis
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType

from icl.core.hashing import digest

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def imports_digest(cls: type) -> list[str]:
    """A hash of the user's other modules that the module of this class or function imports.

    It is in a list, which is empty if there are none, so that it then leaves a key as it is.
    """
    module = sys.modules.get(cls.__module__)
    file = getattr(module, "__file__", None)
    if module is None or cls.__module__.startswith("icl.") or (file and _is_installed(file)):
        return []
    if file and Path(file).is_file():
        waiting = list(_imported_names(_compiled(Path(file).read_bytes()), module.__package__))
    else:
        # A notebook has no file. What its cells have imported is among its globals.
        values = list(vars(module).values())
        waiting = [value.__name__ for value in values if inspect.ismodule(value)]
        waiting += [one.__module__ or "" for one in values if inspect.isclass(one) or inspect.isfunction(one)]
        waiting += _imported_names(_loaded_code(module), None)
    found, seen = {}, {module.__name__}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        spec = _find_users_module(name)
        if spec and spec.origin and Path(spec.origin).is_file():
            source = Path(spec.origin).read_bytes()
            found[name] = digest(source.hex(), _outdated(sys.modules.get(name), source))
            waiting += _imported_names(_compiled(source), spec.parent)
    return [digest(found)] if found else []


def _find_users_module(name: str) -> ModuleSpec | None:
    """`find_spec` alone would import the packages above the module."""
    first, *others = name.split(".")
    if not first.isidentifier() or first in ("icl", "__main__"):
        return None
    try:
        spec = find_spec(first)
    except (ImportError, ValueError):
        return None
    for part in others:
        if spec is None or _is_installed(spec.origin):
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec is None or not spec.has_location or _is_installed(spec.origin):
        return None
    return ModuleSpec(name, None, origin=spec.origin, is_package=spec.submodule_search_locations is not None)


def _is_installed(file: str | None) -> bool:
    path = Path(file or "")
    return path.is_relative_to(_STANDARD_LIBRARY) or bool({"site-packages", "dist-packages"} & {*path.parts})


def _imported_names(codes: Iterable[CodeType], package: str | None) -> Iterator[str]:
    """Every name that may be a module which the code imports, as both `a` and `a.b` in `from a import b`."""
    for code in codes:
        # Most functions import nothing, and disassembling is slow.
        instructions = dis.get_instructions(code) if dis.opmap["IMPORT_NAME"] in code.co_code[::2] else ()
        steps = [step for step in instructions if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):
                    yield (name := resolve_name("." * level.argval + step.argval, package))
                    yield from (f"{name}.{member}" for member in members.argval or ())
        if {"import_module", "__import__"} & {*code.co_names}:
            yield from (value for value in code.co_consts if isinstance(value, str))


def _outdated(module: ModuleType | None, source: bytes) -> list[object]:
    """The functions and constants of a loaded module that are not as in its file, which was edited since.

    It is empty otherwise, so that it makes no difference whether a module is loaded yet.
    """
    if module is None or not (compiled := _compiled(source)):
        return []
    outdated: list[object] = [
        (code.co_code.hex(), code.co_names, [repr(one) for one in code.co_consts if not inspect.iscode(one)])
        for code in _loaded_code(module)
        if code.co_filename == module.__file__ and code not in compiled
    ]
    for name, written in _constants(source).items():
        if isinstance(loaded := vars(module).get(name), str | int | float) and loaded != written:
            outdated.append((name, loaded))
    return outdated


def _loaded_code(module: ModuleType) -> list[CodeType]:
    """That of the module's functions, and of its classes' methods."""
    classes = [value for value in vars(module).values() if inspect.isclass(value)]
    owners = [module, *(cls for cls in classes if cls.__module__ == module.__name__)]
    members = (value for owner in owners for value in vars(owner).values())
    plain = (one.__func__ if isinstance(one, staticmethod | classmethod) else one for one in members)
    functions = [one for one in plain if inspect.isfunction(one) and one.__module__ == module.__name__]
    return [code for function in functions for code in _with_inner(function.__code__)]


@lru_cache
def _compiled(source: bytes) -> tuple[CodeType, ...]:
    """Empty for a compiled extension, or for a file that cannot be imported."""
    try:
        return tuple(_with_inner(compile(source, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return ()


@lru_cache
def _constants(source: bytes) -> dict[str, object]:
    """Those that the file sets with a plain `NAME = 3`."""
    constants: dict[str, object] = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) if name.isupper():
                constants[name] = value
    return constants


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _with_inner(inner)
