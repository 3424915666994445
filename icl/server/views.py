"""What the page is told about a bank, as JSON values."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from icl.bank.log.state import LabelState
from icl.core.hashing import digest
from icl.core.records import Example, normalize_name, output_text
from icl.tasks.task import Task

ROWS_PER_PAGE = 50
DEMONSTRATIONS_SHOWN = 20


def task_view(state: LabelState) -> dict[str, Any]:
    task, output_type = state.task, state.task.output_type
    counts = Counter(name for label in state.labels.values() for name in output_type.labels_in(label))
    return {
        "version": task_version(task),
        "kind": output_type.editor,
        "inputs": list(task.inputs),
        "classes": [
            {"name": name, "description": task.descriptions.get(name, ""), "count": counts[name]}
            for name in task.classes
        ],
        "fields": [
            {"name": name, "values": list(values)} for name, values in output_type.form_fields.items()
        ],
        "schema": task.schema,
    }


def task_version(task: Task) -> str:
    """It changes with the classes, so that the page knows when to ask for them again."""
    return digest(list(task.classes), dict(task.descriptions))


def example_view(example: Example, task: Task) -> dict[str, Any]:
    """Columns are pairs, since JavaScript would sort an object's keys that look like numbers."""
    return {
        "id": example.id,
        "check": digest(example.key),
        "fields": list(example.fields.items()),
        "kept": list(example.kept.items()),
        "choices": task.output_type.choices(example) or None,
    }


def demonstrations_view(state: LabelState, ids: Sequence[str]) -> list[dict[str, Any]]:
    """A prompt has the nearest last, and the page has it first."""
    return [
        example_view(example, state.task) | {"label": state.labels[example.key]}
        for example in map(state.by_id.get, reversed(ids))
        if example and example.key in state.labels
    ][:DEMONSTRATIONS_SHOWN]


def progress_view(state: LabelState, annotator: str) -> dict[str, int]:
    name, holdout = state.spelling(annotator), len(state.holdout & state.labels.keys())
    return {
        "labelled": len(state.labels) - holdout,
        "holdout": holdout,
        "yours": sum(name in answers.votes for answers in state.answers.values()),
    }


def answers_view(
    state: LabelState,
    *,
    search: str,
    label: str | None,
    annotator: str | None,
    only_conflicts: bool,
    offset: int,
) -> dict[str, Any]:
    """One page of the answered examples that match, the newest first."""
    words, name = normalize_name(search).split(), annotator and state.spelling(annotator)
    keys = []
    for key, answers in reversed(state.answers.items()):
        output = state.labels.get(key)
        if (output is None and key not in state.skipped) or (only_conflicts and not answers.is_conflict):
            continue
        if name and name not in answers.votes and name not in answers.skipped_by:
            continue
        if label and (output is None or label not in state.task.output_type.labels_in(output)):
            continue
        example = state.by_text[key]
        parts = [key, example.id, *example.kept.values(), "" if output is None else output_text(output)]
        if not words or all(map(normalize_name(" ".join(parts)).__contains__, words)):
            keys.append(key)
    rows = [
        example_view(state.by_text[key], state.task)
        | {
            "label": state.labels.get(key),
            "answers": list(state.answers[key].votes.items()),
            "holdout": key in state.holdout,
            "conflict": state.answers[key].is_conflict,
        }
        for key in keys[offset : offset + ROWS_PER_PAGE]
    ]
    return {"rows": rows, "total": len(keys)}
