"""The routes that the page calls. They are not public, and change with it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from fastapi import Query as Parameter
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from icl.bank.exchange import importer
from icl.bank.log.classes import describing, present_class, renaming, similar_class
from icl.bank.store import BankStore
from icl.core import limits
from icl.core.errors import IclError
from icl.server import views
from icl.server.labelling import Labelling
from icl.server.models import ServedBank
from icl.server.predict_routes import Body, Label, Query, Service, prediction_row
from icl.tasks.task import Task

Name = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
Json = dict[str, Any]


class Annotator(Body):
    annotator: Name


class OnExample(Annotator):
    id: str


class Answer(OnExample):
    check: str | None = None
    label: Label | None = None
    #: The cells of a JSON label that is given field by field.
    form: dict[str, str] = Field(default_factory=dict)
    saw_suggestion: bool = False


class NewClass(Body):
    name: Name
    #: Whether it is meant, though it resembles a class.
    is_confirmed: bool = False


class ClassChange(Body):
    name: Name
    new_name: Name
    description: str
    #: Whether it is meant, though it merges two classes.
    is_confirmed: bool = False


class Trial(Body):
    query: Query


def reading_routes(store: BankStore, model: ServedBank, service: Service, *, read_only: bool) -> APIRouter:
    """Those that a read-only server has too. Only the event loop uses `store`."""
    router = _trial_route(service, store)

    @router.get("/bank")
    async def bank() -> Json:
        store.refresh()
        return {"name": Path(store.name).name, "read_only": read_only, "task": views.task_view(store.state)}

    @router.get("/status")
    def status() -> Json:
        return asdict(model.status())

    return router


def model_routes(name: str, task: Task, service: Service) -> APIRouter:
    """Those of a saved model, whose page can only try a query, and shows no text."""
    router = _trial_route(service, None)

    @router.get("/bank")
    async def bank() -> Json:
        return {"name": name, "read_only": True, "is_model": True, "task": {"inputs": task.inputs}}

    return router


def _trial_route(service: Service, store: BankStore | None) -> APIRouter:
    router = APIRouter(prefix="/api", include_in_schema=False)

    @router.post("/trial")
    async def trial(request: Trial) -> Json:
        (prediction,), _ = await service.predict(service.examples([request.query]), service.target)
        likeliest = sorted((prediction.probabilities or {}).items(), key=lambda item: -item[1])
        demonstrations = []
        if store:
            store.refresh()
            demonstrations = views.demonstrations_view(store.state, prediction.demonstration_ids)
        return prediction_row(prediction) | {"likeliest": likeliest[:5], "demonstrations": demonstrations}

    return router


def labelling_routes(labelling: Labelling, service: Service) -> APIRouter:
    router = APIRouter(prefix="/api", include_in_schema=False)

    @router.post("/next")
    def next_text(request: Annotator) -> Json:
        # Read first: picks that arrive in between must not look like the end of the pool.
        picks = labelling.picker.picks
        with labelling.store() as store:
            shown = labelling.next_text(request.annotator)
            labelling.picker.wake()
            return {
                "example": shown and views.example_view(shown.example(store.task, "shown.json"), store.task),
                "is_picking": picks is None or (shown is None and labelling.picker.is_behind),
                "problem": picks and picks.problem,
                "progress": views.progress_view(store.state, request.annotator),
                "task_version": views.task_version(store.task),
            }

    @router.post("/answer")
    def answer(request: Answer) -> Json:
        """Replies with the next text, once the answer is on the disk."""
        answered = labelling.answer(
            request.annotator,
            request.id,
            request.check,
            request.label,
            request.form,
            saw_suggestion=request.saw_suggestion,
        )
        return next_text(request) | {"answered": answered}

    @router.post("/undo")
    def undo(request: OnExample) -> Json:
        labelling.undo(request.annotator, request.id)
        return next_text(request)

    @router.post("/suggestion")
    async def suggestion(request: OnExample) -> Json:
        example = await run_in_threadpool(labelling.may_get_suggestion, request.annotator, request.id)
        if example is None:
            return {"output": None}
        (prediction,), _ = await service.predict([example], None, can_wait=False)
        if prediction.output is not None:
            await run_in_threadpool(
                labelling.remember_suggestion, request.annotator, request.id, prediction.output
            )
        return prediction_row(prediction)

    @router.get("/answers")
    def answers(
        search: Annotated[str, Parameter(max_length=limits.NAME_CHARACTERS)] = "",
        label: str | None = None,
        annotator: str | None = None,
        conflicts: bool = False,
        offset: Annotated[int, Parameter(ge=0)] = 0,
    ) -> Json:
        with labelling.store() as store:
            return views.answers_view(
                store.state,
                search=search,
                label=label,
                annotator=annotator,
                only_conflicts=conflicts,
                offset=offset,
            )

    @router.post("/correction")
    def correct(request: Answer) -> Json:
        labelling.correct(request.annotator, request.id, request.label, request.form)
        return {}

    @router.post("/new-class")
    def add_class(request: NewClass) -> Json:
        with labelling.store() as store:
            is_new = present_class(store.task, request.name) is None
            similar = is_new and not request.is_confirmed and similar_class(request.name, store.task.classes)
            if similar:
                raise HTTPException(409, f"That resembles the class {similar}.")
            importer.record(store, [], [request.name])
            return {"name": present_class(store.task, request.name)}

    @router.post("/class")
    def change_class(request: ClassChange) -> Json:
        with labelling.store() as store:
            existing = present_class(store.task, request.new_name)
            if present_class(store.task, request.name) is None:
                # It may be this very request, sent again.
                if existing and store.task.output_type.find_class(request.name) == existing:
                    return {}
                raise IclError(f"{request.name} has been renamed or merged meanwhile. Load the page again.")
            is_merge = existing not in (None, present_class(store.task, request.name))
            if is_merge and not request.is_confirmed:
                raise HTTPException(409, f"{existing} is a class already, and a merge cannot be undone.")
            if request.new_name != request.name:
                store.change_classes(renaming, request.name, request.new_name)
            if not is_merge:
                store.change_classes(describing, request.new_name, request.description)
            return {}

    return router
