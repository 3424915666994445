"""Reads the YAML of study and task files, within limits on size and depth."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, Event, ScalarEvent

from icl.core import limits
from icl.core.errors import IclError
from icl.core.files import reading


def read_yaml(path: Path, *, strings_only: bool = False) -> dict[str, Any]:
    """Read a YAML mapping. With `strings_only`, values such as `007`, `1.0` and `null` stay strings."""
    text = read_limited(path)
    loader_type = "base" if strings_only else "safe"
    try:
        _check_expansion(YAML(typ=loader_type, pure=True).parse(text), path)
        content = YAML(typ=loader_type, pure=True).load(text)
    except IclError:
        raise
    except Exception as error:  # Each YAML tag raises its own type of error.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        hint = " The file holds a no-break space; retype it." if "\xa0" in text else ""
        raise IclError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}.{hint}") from None
    if not isinstance(content, dict):
        raise IclError(f"{path}: expected lines of the form `key: value`.")
    return content


def read_limited(path: Path) -> str:
    """The text of a file of settings, such as a task or a schema."""
    with reading(path), path.open(encoding="utf-8-sig") as file:
        text = file.read(limits.YAML_CHARACTERS + 1)
    if len(text) > limits.YAML_CHARACTERS:
        raise IclError(f"{path} is over the limit of {limits.YAML_CHARACTERS:,} characters.")
    return text


def _check_expansion(events: Iterable[Event], path: Path) -> None:
    """Raise if the document would be too large or too deep with its aliases expanded.

    It works on parser events, so nothing is actually expanded.
    """
    size = 0
    # For each anchor: the expanded size and depth of its node.
    anchored: dict[str | None, tuple[int, int]] = {}
    # For each open list or mapping: its anchor, the size before it, and the depth of its deepest member.
    open_nodes: list[tuple[str | None, int, int]] = []
    for event in events:
        place = f"{path}, line {event.start_mark.line + 1}"
        depth = 0
        if isinstance(event, ScalarEvent):
            limits.check_texts([event.value], place)
            if "\0" in event.value:
                raise IclError(f"{place}: a value holds a null character. Remove it.")
            anchored[event.anchor] = len(event.value) + 1, 0
            size += len(event.value) + 1
        elif isinstance(event, AliasEvent):
            added, depth = anchored.get(event.anchor, (0, 0))
            size += added
        elif isinstance(event, CollectionStartEvent):
            # An alias to a node from inside that node would be infinitely deep.
            anchored[event.anchor] = 0, limits.YAML_DEPTH
            open_nodes.append((event.anchor, size, 0))
            size += 1
        elif isinstance(event, CollectionEndEvent):
            anchor, size_before, deepest = open_nodes.pop()
            depth = deepest + 1
            anchored[anchor] = size - size_before, depth
        if open_nodes:
            anchor, size_before, deepest = open_nodes[-1]
            open_nodes[-1] = anchor, size_before, max(deepest, depth)
        if len(open_nodes) + depth > limits.YAML_DEPTH:
            raise IclError(f"{place}: it is nested over the limit of {limits.YAML_DEPTH} levels.")
        if size > limits.YAML_CHARACTERS:
            raise IclError(
                f"{place}: with its aliases written out, the file is over the limit of "
                f"{limits.YAML_CHARACTERS:,} characters."
            )
