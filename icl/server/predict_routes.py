"""The routes for programs: POST /predict and GET /healthz."""

import asyncio
import json
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from icl.core import limits
from icl.core.errors import IclError, located
from icl.core.records import AbstentionReason, Example, Prediction, PredictionStatus
from icl.embedding.given_vectors import MissingVectorError
from icl.learners.abstention import precision_target
from icl.learners.recall import Promise, RecallTarget
from icl.metrics.thresholds import PrecisionTarget
from icl.server.batching import SMALL_SIZE, Batcher, Predicted
from icl.server.models import BusyError
from icl.server.security import next_message
from icl.tasks.task import Task

Share = Annotated[float, Field(gt=0, le=0.9999)]
Query = str | dict[str, str]
Label = str | list[str] | dict[str, Any]
_as_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Body(BaseModel):
    """A request can name no model, path or class, since it has no key beyond those listed."""

    model_config = ConfigDict(extra="forbid", strict=True)


class PredictRequest(Body):
    queries: list[Query] = Field(
        max_length=limits.REQUEST_QUERIES,
        fail_fast=True,
        description="Texts, or for a task with several inputs, objects with a text for each.",
    )
    precision: Share | None = Field(None, description="Abstain, so that this share of the answers is right.")
    confidence: Share | None = Field(None, description="How sure that must be. The default is 0.9.")
    probabilities: bool = Field(False, description="Whether to give every class's probability.")


class PredictionRow(BaseModel):
    output: Label | None
    status: PredictionStatus
    probability: float | None
    best_guess: Label | None = Field(None, description="Only where the status is abstained.")
    reason: AbstentionReason | None = Field(None, description="Why it abstained, if it did.")
    unusual: bool | None = Field(description="Whether the query is unlike what the hold-out measured.")
    probabilities: dict[str, float] | None = None
    cut_off: bool = Field(False, description="Only if the reply ran out of room.")
    shortened: bool = Field(False, description="Only if the query was cut to fit the context.")


class PredictResponse(BaseModel):
    predictions: list[PredictionRow]
    labels: int = Field(description="How many labels the model was fitted to.")


class Service:
    """Answers queries at the server's own precision, unless a request names another."""

    def __init__(self, task: Task, batcher: Batcher, promise: Promise) -> None:
        self._task, self._batcher = task, batcher
        self.target = promise if isinstance(promise, PrecisionTarget) else None
        self.keeps_recall = isinstance(promise, RecallTarget)
        self.is_ready = False

    def examples(self, queries: Sequence[Query]) -> list[Example]:
        examples = []
        for number, query in enumerate(queries, 1):
            with located(f"Query {number}"):
                examples.append(self._task.example(query))
        return examples

    async def predict(self, queries: Sequence[Example], target: PrecisionTarget | None) -> Predicted:
        """Drops the work if the client hangs up."""
        hang_up = asyncio.ensure_future(next_message.get()())
        try:
            return await self._batcher.predict(queries, target, hang_up.done)
        except (MissingVectorError, BusyError):
            raise
        except IclError as error:
            raise HTTPException(503, str(error)) from None
        finally:
            hang_up.cancel()


def prediction_row(prediction: Prediction) -> dict[str, Any]:
    return prediction.as_row() | {
        flag: True for flag in ("cut_off", "shortened") if getattr(prediction, flag)
    }


def _reply(predicted: Predicted, with_probabilities: bool) -> Response:
    """Row by row, since no other thread runs during one call of `json.dumps`."""
    rows = []
    for prediction in predicted.predictions:
        row = prediction_row(prediction)
        if with_probabilities:
            row["probabilities"] = prediction.probabilities and dict(prediction.probabilities)
        rows.append(_as_json(row).encode())
    body = b'{"predictions":[%s],"labels":%d}' % (b",".join(rows), predicted.labels)
    return Response(body, media_type="application/json")


def predict_routes(service: Service) -> APIRouter:
    router = APIRouter()
    cannot: dict[int | str, dict[str, Any]] = {
        503: {"description": "It cannot predict now. `detail` says why."}
    }

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz", responses=cannot)
    async def healthz() -> dict[str, str]:
        """200 once the server can predict."""
        if not service.is_ready:
            try:
                await service.predict([], service.target)
            except (HTTPException, BusyError):
                # This route needs no token, so it gives nothing away.
                raise HTTPException(503, "It cannot predict yet. POST /predict says why.") from None
            service.is_ready = True
        return {"status": "ok"}

    @router.post("/predict", response_model=PredictResponse, responses=cannot)
    async def predict(request: PredictRequest) -> Response:
        """One prediction for each query, in order."""
        if service.keeps_recall and (request.precision or request.confidence):
            raise IclError("This server keeps a recall, so a request names no precision or confidence.")
        target = precision_target(request.precision, request.confidence, service.target)
        queries = request.queries
        # A thread would slow these down. Other inputs may hold JSON, such as a question's choices.
        if len(queries) <= SMALL_SIZE and all(isinstance(query, str) for query in queries):
            return _reply(await service.predict(service.examples(queries), target), request.probabilities)
        predicted = await service.predict(await run_in_threadpool(service.examples, queries), target)
        return await run_in_threadpool(_reply, predicted, request.probabilities)

    return router
