"""Closes constrained JSON that a local model had no room to finish."""

import json
from dataclasses import replace

from pydantic_core import from_json

from icl.core.records import Generation


def closed_if_cut_off(reply: Generation) -> Generation:
    """Keeps the values that are complete. Whether those are enough for the schema is checked later."""
    if not reply.cut_off:
        return reply
    try:
        # A number at the very end may lack digits.
        value = from_json(reply.text.rstrip("0123456789.eE+-"), allow_partial=True)
    except ValueError:
        return reply
    text = json.dumps(value, ensure_ascii=False)
    return replace(
        reply, text=text, cut_off=False, closed_early=reply.closed_early or text != reply.text.strip()
    )
