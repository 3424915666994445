"""Checks and renders task templates in Jinja's sandbox. Users' text is never treated as a template."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from jinja2 import StrictUndefined, Template, TemplateError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from icl.core import limits
from icl.core.errors import IclError

# The sandbox blocks access to Python, but a loop, a call or `*` could still exhaust time or memory.
_ALLOWED_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.List, nodes.Neg, nodes.Concat),
    *(nodes.Getitem, nodes.Getattr, nodes.Slice, nodes.Filter, nodes.Keyword),
    *(nodes.If, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.Test, nodes.Not, nodes.And, nodes.Or),
)
_FILTERS = ("capitalize", "default", "length", "lower", "replace", "title", "trim", "truncate", "upper")


def replaced(text: str, old: str, new: str, place: object = "replace") -> str:
    """Do `str.replace`, checking the result's length first: chained replacements grow exponentially."""
    limits.check_length(len(text) + text.count(old) * (len(new) - len(old)), place)
    return text.replace(old, new)


_ENVIRONMENT = ImmutableSandboxedEnvironment(undefined=StrictUndefined, autoescape=False)
_ENVIRONMENT.filters["replace"] = lambda text, old, new: replaced(str(text), old, new)


@lru_cache(maxsize=64)
def _compile(template: str) -> Template:
    return _ENVIRONMENT.from_string(template)


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Render a template with each field as a variable.

    A field whose name is not an identifier is available as `row["Ticket text"]`.
    """
    try:
        return _compile(template).render({"row": fields, **fields})
    except (TemplateError, ArithmeticError, AssertionError, AttributeError, TypeError, ValueError) as error:
        raise IclError(f"The task's template failed: {error}") from None


def check_template(template: str, inputs: Sequence[str], optional: Sequence[str]) -> None:
    """Raise ValueError unless the template uses only allowed syntax and shows every required input."""
    try:
        tree = _ENVIRONMENT.parse(template)
        if not all(map(_is_allowed, tree.find_all(nodes.Node))):
            raise ValueError(
                f"template: it may use inputs, slices, `if`, and the filters {', '.join(_FILTERS)}"
            )
        used = meta.find_undeclared_variables(tree)
        _compile(template)
    except (TemplateError, RecursionError, SyntaxError) as error:
        raise ValueError(f"template: {error}") from None
    if unknown := used - {"row", *inputs}:
        raise ValueError(f"template: {min(unknown)!r} is not among the inputs ({', '.join(inputs)})")
    if not used:
        raise ValueError("template: it shows no input. Write an input in double braces, as in {{ text }}")
    # An input that is embedded but not shown would let a row be its own demonstration.
    fields = dict.fromkeys(inputs, "first")
    for name in inputs:
        if name not in optional and fill(template, fields) == fill(template, fields | {name: "second"}):
            raise ValueError(
                f"template: it never shows the input {name!r}. Show it, or remove it from inputs"
            )


def _is_allowed(node: nodes.Node) -> bool:
    return isinstance(node, _ALLOWED_NODES) and (not isinstance(node, nodes.Filter) or node.name in _FILTERS)
