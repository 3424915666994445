"""What the page's outbox sends, and the writes that change earlier answers and classes.

A write names what its sender had seen, as a `version`. If that is not what the bank has, it is refused with
what the bank has. Labels come with the ids of their classes, which no renaming changes.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import HTTPException
from pydantic import Field

from icl.bank.exchange import importer
from icl.bank.exchange.matching import Submission
from icl.bank.log.blinding import hidden_columns
from icl.bank.log.classes import changed_task, describing, present_class, renaming, similar_class
from icl.bank.log.events import new_id
from icl.bank.log.state import LabelState
from icl.bank.store import BankStore
from icl.core import limits
from icl.core.errors import IclError
from icl.core.hashing import digest
from icl.core.records import Example, normalize_text, output_text
from icl.server import views
from icl.server.predict_routes import Body, Label
from icl.tasks.outputs.json_schema import find_problem, resolve_schema
from icl.tasks.task import Task

Name = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]


class Write(Body):
    #: Its id. One that the bank has had is not done again.
    write: str = Field(default_factory=new_id)


class OnText(Write):
    annotator: Name
    id: str
    #: The digest of the text that the annotator saw.
    check: str | None = None
    version: str | None = None
    #: The id of the class that they hunt for, which decides their next text.
    find: Name = ""


class Labelled(OnText):
    label: Label | None = None
    #: The cells of a JSON label that is given field by field.
    form: dict[str, str] = Field(default_factory=dict)


class Answer(Labelled):
    #: The one that was on the screen.
    suggestion: Label | None = None

    @property
    def is_skip(self) -> bool:
        return self.label is None and not self.form


class Correction(Labelled):
    is_ruling: bool = False


class NewClass(Write):
    name: Name
    #: Whether it is meant, though it resembles a class.
    is_confirmed: bool = False


class ClassEdit(Write):
    id: str
    version: str
    name: Name
    description: str
    #: The id of the class with that name, once they have agreed to merge the two.
    merge_into: str | None = None


class Cancellation(Write):
    cancelled: str


class Refusal(HTTPException):
    """One that the page can act on, by its `facts`."""

    def __init__(self, message: str, status: int = 409, **facts: object) -> None:
        super().__init__(status, {"message": message, **facts})


def answered_text(state: LabelState, request: OnText) -> Example:
    """After a merge, two texts may have one id."""
    example = state.by_id.get(request.id)
    if example and request.check in (None, digest(example.key)):
        return example
    for key, example in state.by_text.items():
        if digest(key) == request.check:
            return example
    raise IclError("This text is no longer on offer. Load the page again.")


def record_label(store: BankStore, request: Labelled, text: Example, **details: Any) -> None:
    """`details` are further fields of the `Submission`."""
    label = store.state.classes.label_in_names(request.label)
    form = {name: cell.strip() for name, cell in request.form.items()}
    if form and not store.task.output_type.form_fields:
        raise IclError("This bank's labels have no fields.")
    submission = Submission(
        "This answer",
        "",
        dict(text.fields),
        "" if label is None else output_text(label),
        exact=True,
        form=form,
        annotator=request.annotator,
        kept=text.kept,
        **details,
    )
    try:
        importer.record(store, [submission])
    except IclError:
        if problems := form and _field_problems(store.task, form):
            raise Refusal(f"Nothing was saved. Check: {', '.join(problems)}.", 422, fields=problems) from None
        raise


def _field_problems(task: Task, form: Mapping[str, str]) -> dict[str, str]:
    schema, values = resolve_schema(task.schema or {}), task.output_type.read_form(form)
    problems = {name: "It is required." for name in schema.get("required", ()) if name not in values}
    for name, value in values.items():
        if problem := find_problem(value, schema["properties"][name]):
            problems[name] = problem
    return {name: problems[name] for name in task.output_type.form_fields if name in problems}


def correct(store: BankStore, request: Correction) -> None:
    example = answered_text(store.state, request)
    _refuse_if_stale(store.state, request, example.key)
    record_label(store, request, example, is_ruling=request.is_ruling, example=example)


def withdraw_ruling(store: BankStore, request: OnText) -> None:
    example = answered_text(store.state, request)
    _refuse_if_stale(store.state, request, example.key)
    importer.withdraw_ruling(store, example)


def _refuse_if_stale(state: LabelState, request: OnText, key: str) -> None:
    if key not in state.answers:
        raise IclError(f"The bank has no answer for the id {request.id!r:.60}.")
    if request.version not in (None, state.version_of(key)):
        raise Refusal(
            "Nothing was saved, since this text's answers have changed meanwhile. "
            + views.what_counts(state.answers[key]),
            now=views.row_view(state, key, request.annotator, hidden_columns(state)),
        )


def add_class(store: BankStore, request: NewClass) -> None:
    is_doubtful = not request.is_confirmed and present_class(store.task, request.name) is None
    if similar := is_doubtful and similar_class(request.name, store.task.classes):
        raise Refusal(f"That resembles the class {similar}.", resembles=similar)
    importer.record(store, [], [request.name])


def change_class(store: BankStore, request: ClassEdit) -> None:
    """Renames or merges it and describes it, as one unit."""
    task, classes = store.task, store.state.classes
    name = classes.name_of(request.id)
    now = views.class_view(store.state, name)
    if now["id"] != request.id:
        raise IclError(f"Nothing was saved, since this class has meanwhile been merged into {name}.")
    if now["version"] != request.version:
        raise Refusal(
            f"Nothing was saved, since the class has changed meanwhile. Its name is {name}, and its "
            f"description: {now['description'] or 'none'}. To replace what you have changed, save again.",
            now=now,
        )
    changes, description = renaming(task, name, request.name), request.description
    target = present_class(task, request.name)
    if target and target != name:
        # Neither description is dropped.
        parts = task.descriptions.get(target, ""), normalize_text(description)
        description = " ".join(dict.fromkeys(filter(None, parts)))
        if request.merge_into != classes.id_of(target):
            described = f" Its description would be: {description}" if description else ""
            message = f"{target} is a class already, and a merge cannot be undone.{described}"
            raise Refusal(message, merge_into=classes.id_of(target))
    store.record([], [*changes, *describing(changed_task(task, *changes), request.name, description)])
