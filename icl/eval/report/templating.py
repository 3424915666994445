"""Fills the report's templates: `.html` for the page, and `.txt` for sentences in plain text."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from icl.metrics.intervals import MIN_UNITS


def render(template: str, **values: object) -> str:
    """Fill an HTML template. Every value is escaped, since names and texts come from users."""
    return _environment().get_template(template).render(values)


def say(template: str, macro: str, *arguments: object) -> str:
    """What a macro of a text template gives, on one line.

    HTML templates must get their sentences from here. A macro that they imported would not be escaped.
    """
    text = getattr(_environment().get_template(template).module, macro)(*arguments)
    return re.sub(r"\s*\n\s*", " ", str(text)).strip()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        auto_reload=False,
    )
    environment.filters |= {"thousands": "{:,.0f}".format, "quoted": repr}
    environment.globals["MIN_UNITS"] = MIN_UNITS
    return environment
