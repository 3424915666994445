"""The routes for programs: POST /predict and GET /healthz."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from icl.core import limits
from icl.core.errors import IclError, located
from icl.core.records import Example, Prediction, PredictionStatus
from icl.embedding.given_vectors import MissingVectorError
from icl.learners.abstention import precision_target
from icl.metrics.thresholds import PrecisionTarget
from icl.server.batching import Batcher, BusyError, Predicted
from icl.tasks.task import Task

Share = Annotated[float, Field(gt=0, le=0.9999)]
Query = str | dict[str, str]
Label = str | list[str] | dict[str, Any]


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
    probabilities: dict[str, float] | None = None
    cut_off: bool = Field(False, description="Only if the reply ran out of room.")
    shortened: bool = Field(False, description="Only if the query was cut to fit the context.")


class PredictResponse(BaseModel):
    predictions: list[PredictionRow]
    labels: int = Field(description="How many labels the model was fitted to.")


class Service:
    """Answers queries at the server's own precision, unless a request names another."""

    def __init__(self, task: Task, batcher: Batcher, target: PrecisionTarget | None) -> None:
        self._task, self.batcher, self.target = task, batcher, target
        self.is_ready = False

    def examples(self, queries: Sequence[Query]) -> list[Example]:
        examples = []
        for number, query in enumerate(queries, 1):
            with located(f"Query {number}"):
                examples.append(self._task.example(query))
        return examples

    async def predict(
        self, queries: Sequence[Example], target: PrecisionTarget | None, *, can_wait: bool = True
    ) -> Predicted:
        try:
            return await asyncio.wrap_future(self.batcher.submit(queries, target, can_wait=can_wait))
        except MissingVectorError:
            raise
        except IclError as error:
            headers = {"Retry-After": "1"} if isinstance(error, BusyError) else None
            raise HTTPException(503, str(error), headers) from None


def prediction_row(prediction: Prediction) -> dict[str, Any]:
    return prediction.as_row() | {
        flag: True for flag in ("cut_off", "shortened") if getattr(prediction, flag)
    }


def predict_routes(service: Service) -> APIRouter:
    router = APIRouter()
    cannot: dict[int | str, dict[str, Any]] = {
        503: {"description": "It cannot predict now. `detail` says why."}
    }

    @router.get("/healthz", responses=cannot)
    async def healthz() -> dict[str, str]:
        """200 once the server can predict."""
        if not service.is_ready:
            try:
                await service.predict([], service.target)
            except HTTPException:
                # This route needs no token, so it gives nothing away.
                raise HTTPException(503, "It cannot predict yet. POST /predict says why.") from None
            service.is_ready = True
        return {"status": "ok"}

    @router.post("/predict", response_model=PredictResponse, responses=cannot)
    async def predict(request: PredictRequest) -> JSONResponse:
        """One prediction for each query, in order."""
        target = precision_target(request.precision, request.confidence, service.target)
        predictions, labels = await service.predict(service.examples(request.queries), target)
        rows = list(map(prediction_row, predictions))
        for row, prediction in zip(rows, predictions, strict=True) if request.probabilities else ():
            row["probabilities"] = prediction.probabilities and dict(prediction.probabilities)
        return JSONResponse({"predictions": rows, "labels": labels})

    return router
