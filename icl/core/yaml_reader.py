"""Reading study and task files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, Event, ScalarEvent

from icl.core import limits
from icl.core.errors import IclError
from icl.core.files import reading


def read_yaml(path: Path, *, strings_only: bool = False) -> dict[str, Any]:
    """A YAML mapping. With `strings_only`, `007`, `1.0` and `null` stay as written."""
    with reading(path), path.open(encoding="utf-8-sig") as file:
        text = file.read(limits.YAML_CHARACTERS + 1)
    if len(text) > limits.YAML_CHARACTERS:
        raise IclError(f"{path} is over the limit of {limits.YAML_CHARACTERS:,} characters.")
    kind = "base" if strings_only else "safe"
    try:
        _check_expansion(YAML(typ=kind, pure=True).parse(text), path)
        content = YAML(typ=kind, pure=True).load(text)
    except IclError:
        raise
    except Exception as error:  # Each tag fails in a way of its own.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        hint = " The file holds a no-break space; retype it." if "\xa0" in text else ""
        raise IclError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}.{hint}") from None
    if not isinstance(content, dict):
        raise IclError(f"{path}: expected lines of the form `key: value`.")
    return content


def _check_expansion(events: Iterable[Event], path: Path) -> None:
    """The size and depth with every alias written out, found without building anything."""
    size = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    # For each open list or mapping: its anchor, the size before it, and the depth of its deepest member.
    open_nodes: list[tuple[str | None, int, int]] = []
    for event in events:
        place, depth = f"{path}, line {event.start_mark.line + 1}", 0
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
            # Until it ends, an alias to it would be endlessly deep.
            anchored[event.anchor] = 0, limits.YAML_DEPTH
            open_nodes.append((event.anchor, size, 0))
            size += 1
        elif isinstance(event, CollectionEndEvent):
            anchor, before, deepest = open_nodes.pop()
            anchored[anchor] = size - before, (depth := deepest + 1)
        if open_nodes:
            open_nodes[-1] = *open_nodes[-1][:2], max(open_nodes[-1][2], depth)
        if len(open_nodes) + depth > limits.YAML_DEPTH:
            raise IclError(f"{place}: it is nested over the limit of {limits.YAML_DEPTH} levels.")
        if size > limits.YAML_CHARACTERS:
            raise IclError(
                f"{place}: with its aliases written out, the file is over the limit of "
                f"{limits.YAML_CHARACTERS:,} characters."
            )
