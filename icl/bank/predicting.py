"""Predictions as rows, for a file of any length."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from icl.core.errors import IclError, notify
from icl.core.records import Example
from icl.data.tables import read_rows
from icl.learners.base import Predictor
from icl.learners.fewshot import FewShotPredictor
from icl.prompts.render import as_text
from icl.tasks.task import Task

ROWS_AT_ONCE = 1024
_CUTS = {
    "cut_off": "Outputs are cut off, the first at id {}. Allow more: --set max_new_tokens=N.",
    "shortened": "Queries are shortened to fit the context, the first at id {}.",
}


def read_queries(source: str, task: Task, id_column: str | None) -> Iterator[Example]:
    """A row without an id goes by its number."""
    id_column = id_column or "id"
    for number, place, cells in read_rows(source, task.inputs, [id_column], split="test"):
        yield Example(cells.get(id_column) or str(number), task.normalize_inputs(cells, place))


def prediction_columns(task: Task, with_prompt: bool) -> dict[str, object]:
    """Each column with a value of its type."""
    own: dict[str, object] = {"output": "", "status": "", "probability": 0.0}
    own["probabilities"] = dict.fromkeys(task.labels, 0.0) or ""
    own |= {"demonstration_ids": [""], **({"prompt": ""} if with_prompt else {})}
    return {"id": "", **{_input_column(name): "" for name in task.inputs}, **own}


def _input_column(name: str) -> str:
    taken = name in ("output", "status", "probability", "probabilities", "demonstration_ids", "prompt")
    return f"input_{name}" if taken else name


def prediction_rows(
    predictor: Predictor, queries: Iterable[Example], with_prompt: bool
) -> Iterator[dict[str, Any]]:
    """One row for each query, in order."""
    if with_prompt and not isinstance(predictor, FewShotPredictor):
        raise IclError("Only a language model has a prompt to show.")
    stream = iter(queries)
    untold = dict(_CUTS)
    while batch := list(islice(stream, ROWS_AT_ONCE)):
        for query, prediction in zip(batch, predictor.predict(batch), strict=True):
            for cut in [cut for cut in untold if getattr(prediction, cut)]:
                notify(untold.pop(cut).format(query.id))
            probabilities = prediction.probabilities
            yield {
                "id": query.id,
                **{_input_column(name): text for name, text in query.fields.items()},
                "output": prediction.output,
                "status": prediction.status,
                "probability": probabilities.get(prediction.output or "") if probabilities else None,
                "probabilities": probabilities if predictor.task.labels else None,
                "demonstration_ids": list(prediction.demonstration_ids),
                **({"prompt": prediction.prompt and as_text(prediction.prompt)} if with_prompt else {}),
            }
