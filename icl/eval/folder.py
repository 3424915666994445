"""The run folder. Each selection and each cell is one file, written whole and named by its key."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from icl.core.errors import IclError
from icl.core.files import reading, write_atomic, write_json
from icl.core.records import Prediction
from icl.core.spending import Meter
from icl.eval.dataset import Rows
from icl.eval.plan import Cell, Plan, Selection
from icl.learners.base import Learner
from icl.learners.fewshot import FewShot
from icl.prompts.task import Task

FORMAT = 1
_PACKAGES = ("icl-kit", "torch", "transformers", "sentence-transformers", "numpy", "scikit-learn")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = path / "run.json"

    @contextmanager
    def started(self, plan: Plan) -> Iterator[None]:
        """Hold the folder for one run, and record the plan. Cells of earlier plans stay, unlisted."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise IclError(f"Another run is writing to {self.path}. Wait for it, or use --out.") from None
        except OSError as error:
            raise IclError(f"{self.path}: cannot be the output folder: {error.strerror}.") from None
        with lock:
            if self._manifest.exists():
                self.manifest()
            write_json(self._manifest, _describe(plan))
            yield

    def manifest(self) -> dict[str, Any]:
        content = self._load(self._manifest)
        if not isinstance(content, dict) or not isinstance(content.get("format"), int):
            raise IclError(f"{self._manifest} was not written by icl-kit. Use another folder.")
        if content["format"] > FORMAT:
            raise IclError(
                f"{self.path} has run format {content['format']}, and this icl-kit reads up to {FORMAT}. "
                "Upgrade icl-kit."
            )
        return content

    def record_spending(self, meter: Meter) -> None:
        """One entry for each run that asked a server anything."""
        if meter.usage.requests or meter.unconfirmed:
            path = self.path / "spending.json"
            write_json(path, [*(self._load(path) if path.exists() else []), meter.summary()])

    def picks(self, selection: Selection) -> list[int] | None:
        path = self._selection_file(selection)
        return [pick["row"] for pick in self._load(path)["picks"]] if path.exists() else None

    def save_picks(self, selection: Selection, pool: Rows, picks: Sequence[int], revealed: int) -> None:
        described = [
            {
                "row": row,
                "id": pool[row].example.id,
                "fields": pool[row].example.fields,
                "output": pool[row].output,
            }
            for row in picks
        ]
        content = {
            "method": selection.method,
            "seed": selection.seed,
            "revealed": revealed,
            "picks": described,
        }
        write_json(self._selection_file(selection), content)

    def has_cell(self, key: str) -> bool:
        return self._cell_file(key).exists()

    def cell(self, key: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """What is known of the cell as a whole, and its row for each test example."""
        facts, *rows = self._load(self._cell_file(key), lines=True)
        return facts, rows

    def save_cell(
        self, cell: Cell, facts: dict[str, Any], test: Rows, predictions: Sequence[Prediction]
    ) -> None:
        rows = [
            {"id": row.example.id, "gold": row.output, **asdict(prediction)}
            for row, prediction in zip(test, predictions, strict=True)
        ]
        write_atomic(self._cell_file(cell.key), "".join(json.dumps(row) + "\n" for row in [facts, *rows]))

    def _selection_file(self, selection: Selection) -> Path:
        return self.path / "selections" / f"{selection.key}.json"

    def _cell_file(self, key: str) -> Path:
        return self.path / "cells" / f"{key}.jsonl"

    def _load(self, path: Path, *, lines: bool = False) -> Any:
        with reading(path):
            text = path.read_text(encoding="utf-8")
        try:
            return list(map(json.loads, text.rstrip("\n").split("\n"))) if lines else json.loads(text)
        except ValueError:
            raise IclError(f"{path} is damaged. Delete it, and run the study again.") from None


def _describe(plan: Plan) -> dict[str, Any]:
    task = plan.dataset.task
    return {
        "format": FORMAT,
        "versions": {package: version(package) for package in _PACKAGES},
        "study": plan.study.model_dump(mode="json", by_alias=True, exclude_none=True),
        "task": task.model_dump(mode="json", exclude_none=True),
        "embedder": plan.embedder.identity,
        "models": {
            label: {"identity": model.identity, **_describe_prompting(model.learner, task)}
            for label, model in plan.models.items()
        },
        "digests": {"pools": plan.pool_digests, "tests": plan.test_digests},
        "cells": [
            {
                "key": cell.key,
                "selection": cell.selection.key if cell.selection else None,
                "test_set": cell.test_set,
                "model": cell.model.label,
                "method": cell.method,
                "selector_model": cell.judge.label if cell.judge else "",
                "retrieval": cell.retrieval or "",
                "budget": cell.budget,
                "seed": cell.seed,
            }
            for cell in plan.cells
        ],
    }


def _describe_prompting(learner: Learner, task: Task) -> dict[str, Any]:
    if not isinstance(learner, FewShot):
        return {"scoring": ""}
    return {
        "scoring": learner.scoring(task),
        "chat": learner.engine.chat,
        "counting": learner.engine.counting,
        "max_context": learner.max_context,
    }
