"""Lists the built-in methods, tasks, models and retrievers, for `icl list`."""

from icl.engines.registry import ENGINES
from icl.learners.registry import LEARNERS
from icl.retrieval.registry import RETRIEVERS
from icl.selection.registry import METHODS
from icl.tasks.loading import built_in_tasks, load_task


def catalogue() -> dict[str, list[dict[str, str]]]:
    engines = {f"{scheme}:": entry for scheme, entry in ENGINES.items()}
    descriptions: dict[str, list[tuple[str, str]]] = {
        "methods": [(name, entry.description) for name, entry in METHODS.items()],
        "tasks": [(name, load_task(name).description) for name in built_in_tasks()],
        "models": [(name, entry.description) for name, entry in (engines | LEARNERS).items()],
        "retrieval": [(name, entry.description) for name, entry in RETRIEVERS.items()],
    }
    return {
        kind: [{"name": name, "description": description} for name, description in entries]
        for kind, entries in descriptions.items()
    }
