"""What the page is told about a bank, as JSON values."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from icl.bank.log.answers import Answers
from icl.bank.log.blinding import blinded, hidden_columns
from icl.bank.log.events import Answer
from icl.bank.log.state import LabelState
from icl.bank.quality.finding import describe_left
from icl.core.hashing import digest
from icl.core.records import Example, Output, normalize_name, output_text
from icl.server.picking import Hunt
from icl.tasks.outputs.json_schema import allowed_types, branches, resolve_schema
from icl.tasks.task import Task

DEMONSTRATIONS_SHOWN = 20
_TYPE_WORDS = {"integer": "a whole number", "number": "a number"}
_RULE_WORDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "format": "format: {}",
    "pattern": "pattern: {}",
}


def task_view(state: LabelState) -> dict[str, Any]:
    """What is `labelled` does not include the hold-out."""
    task, classes = state.task, state.classes
    counts = Counter(
        (name, key in state.holdout)
        for key, label in state.labels.items()
        for name in task.output_type.labels_in(label)
    )
    return {
        "version": classes.version,
        "kind": task.output_type.editor,
        "inputs": list(task.inputs),
        "classes": [
            class_view(state, name) | {"labelled": counts[name, False], "holdout": counts[name, True]}
            for name in task.classes
        ],
        "class_names": {class_id: classes.name_of(class_id) for class_id in classes.ids},
        "fields": _fields_view(task) if task.output_type.form_fields else [],
        "schema": task.schema,
    }


def class_view(state: LabelState, name: str) -> dict[str, str]:
    view = {
        "id": state.classes.id_of(name),
        "name": name,
        "description": state.task.descriptions.get(name, ""),
    }
    return view | {"version": digest(view)}


def _fields_view(task: Task) -> list[dict[str, Any]]:
    schema, fields = resolve_schema(task.schema or {}), []
    for name, values in task.output_type.form_fields.items():
        field = schema["properties"][name]
        types = allowed_types(field)
        rules = [
            "required" if name in schema.get("required", ()) and "null" not in types else "optional",
            *(words for kind, words in _TYPE_WORDS.items() if kind in types and not values),
            *(
                words.format("YYYY-MM-DD" if (key, branch[key]) == ("format", "date") else branch[key])
                for branch in branches(field)
                for key, words in _RULE_WORDS.items()
                if key in branch
            ),
        ]
        description = field.get("description", "") if isinstance(field, dict) else ""
        fields.append(
            {"name": name, "values": list(values), "description": description, "rules": ", ".join(rules)}
        )
    return fields


def example_view(example: Example, task: Task, hidden: Container[str]) -> dict[str, Any]:
    """Columns are pairs, since JavaScript would sort an object's keys that look like numbers."""
    return {
        "id": example.id,
        "check": digest(example.key),
        "fields": list(example.fields.items()),
        "kept": list(blinded(example, hidden).kept.items()),
        "choices": task.output_type.choices(example) or None,
    }


def demonstrations_view(state: LabelState, ids: Sequence[str]) -> list[dict[str, Any]]:
    """A prompt has the nearest last, and the page has it first."""
    hidden = hidden_columns(state)
    return [
        example_view(example, state.task, hidden) | {"label": state.labels[example.key]}
        for example in map(state.by_id.get, reversed(ids))
        if example and example.key in state.labels
    ][:DEMONSTRATIONS_SHOWN]


def progress_view(state: LabelState, annotator: str) -> dict[str, int]:
    """`labelled` includes the hold-out, since a count of its own would tell which answers went there."""
    name = state.spelling(annotator)
    return {
        "labelled": len(state.labels),
        "yours": sum(name in answers.votes for answers in state.answers.values()),
    }


def hunt_view(state: LabelState, class_id: str, hunt: Hunt | None) -> dict[str, Any]:
    """`found` includes the hold-out. What is `left` may lag behind it by a few answers."""
    name = state.classes.name_of(class_id)
    return {
        "name": name,
        "found": sum(name in state.task.output_type.labels_in(label) for label in state.labels.values()),
        "left": describe_left(hunt.left) if hunt and not hunt.problem else None,
        "problem": hunt and hunt.problem,
    }


def own_version(state: LabelState, key: str, annotator: str) -> str:
    """It changes with this person's answer to the text, and with no one else's."""
    name = state.spelling(annotator)
    return digest(
        [one.event for one in state.current_answers(key) if one.annotator == name and not one.ruling]
    )


def label_text(label: Output) -> str:
    return (", ".join(label) or "no tags") if isinstance(label, list) else output_text(label)


def what_counts(answers: Answers) -> str:
    """A sentence that gives the label, and who said it."""
    givers = _givers(answers)
    if not givers:
        return "The text has no label."
    kind = "ruling" if givers[0].ruling else "answer"
    return f"What counts is {label_text(answers.label)}, the {kind} of {', '.join(map(_name_of, givers))}."


def overruled(state: LabelState, key: str, annotator: str) -> str | None:
    """What counts, if this person's answer does not."""
    answers = state.answers.get(key, Answers())
    own = answers.votes.get(state.spelling(annotator))
    return None if own is None or own == answers.label else what_counts(answers)


def _givers(answers: Answers) -> list[Answer]:
    """Those whose answer is the label. A ruling owes nothing to the people who happen to agree."""
    if answers.deciding and answers.deciding.ruling:
        return [answers.deciding]
    return [one for one in answers.current if one.label is not None and one.label == answers.label]


def _name_of(answer: Answer) -> str:
    return answer.annotator or ("an import" if answer.source == "import" else "someone unnamed")


def answers_view(
    state: LabelState,
    annotator: str,
    *,
    search: str,
    example_id: str | None,
    class_id: str,
    only_mine: bool,
    only_conflicts: bool,
    limit: int,
) -> dict[str, Any]:
    """The first of the answered examples that match, the newest first, and how many of each kind match."""
    words, name = normalize_name(search).split(), state.spelling(annotator)
    label, keys, hidden = class_id and state.classes.name_of(class_id), [], hidden_columns(state)
    for key, answers in reversed(state.answers.items()):
        output = state.labels.get(key)
        if (output is None and key not in state.skipped) or (only_conflicts and not answers.is_conflict):
            continue
        if only_mine and all(one.annotator != name for one in answers.current):
            continue
        if label and (output is None or label not in state.task.output_type.labels_in(output)):
            continue
        example = blinded(state.by_text[key], hidden)
        if example_id not in (None, example.id):
            continue
        parts = [key, example.id, *example.kept.values(), "" if output is None else output_text(output)]
        if not words or all(map(normalize_name(" ".join(parts)).__contains__, words)):
            keys.append(key)
    labelled = state.labels.keys() & keys
    return {
        "rows": [row_view(state, key, name, hidden) for key in keys[:limit]],
        "total": len(keys),
        "labelled": len(labelled),
        "skipped": len(keys) - len(labelled),
        "task_version": state.classes.version,
    }


def row_view(state: LabelState, key: str, annotator: str, hidden: Container[str]) -> dict[str, Any]:
    """`takes_ruling` is whether this person's change is a ruling, unless they say otherwise."""
    answers, name = state.answers[key], state.spelling(annotator)
    givers = _givers(answers)
    has_ruled = any(one.ruling and one.annotator == name for one in givers)
    # A ruling that a later one has overruled is kept only for undoing that.
    shown = [one for one in answers.current if not one.ruling or one in answers.standing]
    return example_view(state.by_text[key], state.task, hidden) | {
        "version": state.version_of(key),
        "label": answers.label,
        "answers": [
            {
                "by": _name_of(one),
                "label": one.label,
                "ruling": one.ruling,
                "counts": one in givers,
                "is_yours": one.annotator == name,
            }
            for one in shown
        ],
        "takes_ruling": has_ruled or (answers.label is not None and name not in answers.votes),
        "conflict": answers.is_conflict,
    }
