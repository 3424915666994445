"""The routes that the page calls. They are not public, and change with it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException
from fastapi import Query as Parameter
from starlette.concurrency import run_in_threadpool

from icl.bank.log.blinding import hidden_columns
from icl.bank.log.classes import require_class
from icl.bank.quality.status import ModelFailedError
from icl.bank.store import BankStore
from icl.core import limits
from icl.core.errors import IclError
from icl.core.hashing import digest
from icl.core.records import Example, Prediction
from icl.learners.abstention import REASONS
from icl.server import views, writes
from icl.server.labelling import Labelling
from icl.server.models import ServedBank
from icl.server.predict_routes import Body, Query, Service, prediction_row
from icl.tasks.task import Task

Json = dict[str, Any]
_REASONS = {
    "invalid": "The model gave nothing that is a label.",
    "refused": "The model declined to answer.",
    "too_long": "The text is too long for the model.",
    "error": "The model failed on this text.",
}


class Annotator(Body):
    annotator: writes.Name


class Next(Annotator):
    #: The id of the class that they hunt for.
    find: writes.Name = ""


class OnExample(Annotator):
    id: str


class Trial(Body):
    query: Query


def _router(identity: Callable[[], str]) -> APIRouter:
    """Its routes refuse a page that names another bank, which was served on this port before."""

    def check_bank(bank: str | None = None) -> None:
        if bank not in (None, identity()):
            raise HTTPException(412, "Another bank is served here now.")

    return APIRouter(prefix="/api", include_in_schema=False, dependencies=[Depends(check_bank)])


def reading_routes(store: BankStore, model: ServedBank, service: Service, *, read_only: bool) -> APIRouter:
    """Those that a read-only server has too."""
    lock = threading.Lock()

    def demonstrations(ids: Sequence[str]) -> list[Json]:
        with lock:
            store.refresh()
            return views.demonstrations_view(store.state, ids)

    router = _trial_route(service, demonstrations, lambda: store.identity)

    @router.get("/bank")
    def bank() -> Json:
        with lock:
            store.refresh()
            return {
                "identity": store.identity,
                "name": Path(store.name).name,
                "read_only": read_only,
                "remote_model": model.remote_model,
                "task": views.task_view(store.state),
            }

    @router.get("/status")
    def status() -> Json:
        try:
            return asdict(model.status())
        except ModelFailedError as error:
            return asdict(error.status) | {"error": str(error)}

    return router


def model_routes(name: str, task: Task, service: Service) -> APIRouter:
    """Those of a saved model, whose page can only try a query, and shows no text."""
    identity = digest(name, task.inputs)
    router = _trial_route(service, lambda _: [], lambda: identity)

    @router.get("/bank")
    async def bank() -> Json:
        return {
            "identity": identity,
            "name": name,
            "read_only": True,
            "is_model": True,
            "task": {"inputs": task.inputs},
        }

    return router


def _trial_route(
    service: Service, demonstrations: Callable[[Sequence[str]], list[Json]], identity: Callable[[], str]
) -> APIRouter:
    router = _router(identity)

    @router.post("/trial")
    async def trial(request: Trial) -> Json:
        (query,) = service.examples([request.query])
        (prediction,), _ = await service.predict([query], service.target)
        likeliest = sorted((prediction.probabilities or {}).items(), key=lambda item: -item[1])
        return prediction_row(prediction) | {
            "reason": _why_no_answer(query, prediction),
            "likeliest": likeliest[:5],
            "demonstrations": await run_in_threadpool(demonstrations, prediction.demonstration_ids),
        }

    return router


def _why_no_answer(query: Example, prediction: Prediction) -> str | None:
    if prediction.status == "ok":
        return None
    if not query.text.strip():
        return "The text is empty. Type one to try."
    if prediction.reason:
        return REASONS[prediction.reason]
    said = prediction.error or prediction.reply
    return _REASONS[prediction.status] + (f" It said: {said:.300}" if said else "")


def labelling_routes(labelling: Labelling, service: Service) -> APIRouter:
    def identity() -> str:
        with labelling.store() as store:
            return store.identity

    router = _router(identity)
    _add_label_routes(router, labelling, service)
    _add_review_routes(router, labelling)
    return router


def _add_label_routes(router: APIRouter, labelling: Labelling, service: Service) -> None:
    @router.post("/next")
    def next_text(request: Next) -> Json:
        # Read first: picks that arrive in between must not look like the end of the pool.
        picks, name = labelling.picker.picks, request.annotator
        hunt = labelling.hunt(name, request.find)
        awaits_hunt = bool(request.find) and hunt is None and not (picks and picks.problem)
        with labelling.store() as store:
            hunted = None if awaits_hunt else hunt.chosen if hunt else ()
            shown, state = labelling.next_text(name, hunted), store.state
            labelling.picker.wake()
            reply: Json = {
                "example": None,
                "is_picking": picks is None
                or (shown is None and (awaits_hunt or labelling.picker.is_behind)),
                "problem": picks and picks.problem,
                "progress": views.progress_view(state, name),
                "task_version": state.classes.version,
                "hunt": views.hunt_view(state, request.find, hunt) if request.find else None,
            }
            if shown is None:
                return reply | {"reserved": labelling.count_reserved(name)}
            example = views.example_view(
                shown.example(store.task, "shown.json"), store.task, hidden_columns(state)
            )
            return reply | {
                "example": example | {"version": views.own_version(state, shown.key, name)},
                "suggestion": None if shown.suggestion is None else {"output": shown.suggestion},
            }

    def with_next_text(request: writes.OnText, reply: Json) -> Json:
        """A failure here must not look like one of the write. The page then asks again."""
        with suppress(IclError):
            return reply | next_text(Next(annotator=request.annotator, find=request.find))
        return reply

    @router.post("/answer")
    def answer(request: writes.Answer) -> Json:
        """Replies once the answer is on the disk."""
        with labelling.write(request.write) as (store, is_new):
            key = labelling.offered(request).key
            if is_new:
                labelling.answer(request)
            votes = store.state.answers[key].votes
            reply = {
                # A skip takes back no answer, such as one from another tab.
                "is_void": request.is_skip and store.state.spelling(request.annotator) in votes,
                "answered": store.state.by_text[key].id,
                "version": views.own_version(store.state, key, request.annotator),
                "overruled": views.overruled(store.state, key, request.annotator),
            }
        return with_next_text(request, reply)

    @router.post("/undo")
    def undo(request: writes.OnText) -> Json:
        with labelling.write(request.write) as (_, is_new):
            if is_new:
                labelling.undo(request)
        return with_next_text(request, {})

    @router.post("/suggestion")
    async def suggestion(request: OnExample) -> Json:
        example = await run_in_threadpool(labelling.may_get_suggestion, request.annotator, request.id)
        if example is None:
            return {"output": None}
        (prediction,), _ = await service.predict([example], None)
        return await run_in_threadpool(as_suggestion, request, prediction)

    def as_suggestion(request: OnExample, prediction: Prediction) -> Json:
        with labelling.store() as store:
            classes = store.state.classes
            if (output := classes.label_in_ids(prediction.output)) is not None:
                labelling.remember_suggestion(request.annotator, request.id, output)
            return {"output": output, "probability": prediction.probability, "task_version": classes.version}


def _add_review_routes(router: APIRouter, labelling: Labelling) -> None:
    @router.get("/answers")
    def answers(
        annotator: str = "",
        search: Annotated[str, Parameter(max_length=limits.NAME_CHARACTERS)] = "",
        example_id: str | None = None,
        class_id: str = "",
        only_mine: bool = False,
        only_conflicts: bool = False,
        limit: Annotated[int, Parameter(ge=0)] = 50,
    ) -> Json:
        with labelling.store() as store:
            return views.answers_view(
                store.state,
                annotator,
                search=search,
                example_id=example_id,
                class_id=class_id,
                only_mine=only_mine,
                only_conflicts=only_conflicts,
                limit=limit,
            )

    @router.post("/correction")
    def correct(request: writes.Correction) -> Json:
        with labelling.write(request.write) as (store, is_new):
            if is_new:
                writes.correct(store, request)
            key = writes.answered_text(store.state, request).key
            overruled = None if request.is_ruling else views.overruled(store.state, key, request.annotator)
            return {"version": store.state.version_of(key), "overruled": overruled}

    @router.post("/withdrawal")
    def withdraw_ruling(request: writes.OnText) -> Json:
        with labelling.write(request.write) as (store, is_new):
            if is_new:
                writes.withdraw_ruling(store, request)
            return {}

    @router.post("/new-class")
    def add_class(request: writes.NewClass) -> Json:
        with labelling.write(request.write) as (store, is_new):
            if is_new:
                writes.add_class(store, request)
            class_id = store.state.classes.id_of(require_class(store.task, request.name))
            return {"id": class_id, "task": views.task_view(store.state)}

    @router.post("/class")
    def change_class(request: writes.ClassEdit) -> Json:
        with labelling.write(request.write) as (store, is_new):
            if is_new:
                writes.change_class(store, request)
            return {}

    @router.post("/cancel")
    def cancel(request: writes.Cancellation) -> Json:
        return {"was_saved": labelling.cancel(request.cancelled)}
