"""Task templates, in Jinja's sandbox. Users' text is only ever a value, never a template."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from jinja2 import StrictUndefined, Template, TemplateError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from icl.core.errors import IclError

_ENVIRONMENT = ImmutableSandboxedEnvironment(undefined=StrictUndefined, autoescape=False)


@lru_cache(maxsize=64)
def _compile(template: str) -> Template:
    return _ENVIRONMENT.from_string(template)


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Each input is a variable; `row["Ticket text"]` reaches one whose name is not a word."""
    try:
        return _compile(template).render({"row": fields, **fields})
    except (TemplateError, ArithmeticError, TypeError, ValueError) as error:
        raise IclError(f"The task's template failed: {error}") from None


def check_template(template: str, inputs: Sequence[str], optional: Sequence[str]) -> None:
    try:
        used = meta.find_undeclared_variables(_ENVIRONMENT.parse(template))
    except TemplateError as error:
        raise ValueError(f"template: {error}") from None
    if unknown := used - {"row", *inputs}:
        raise ValueError(f"template: {min(unknown)!r} is not among the inputs ({', '.join(inputs)})")
    if not used:
        raise ValueError("template: it shows no input. Write an input in double braces, as in {{ text }}")
    # An input that is embedded but not shown would let a row be its own demonstration.
    full = dict.fromkeys(inputs, "first")
    for name in inputs:
        if name not in optional and fill(template, full) == fill(template, full | {name: "second"}):
            raise ValueError(
                f"template: it never shows the input {name!r}. Show it, or remove it from inputs"
            )
