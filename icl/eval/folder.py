"""The run folder. Each selection and each cell is one file, written whole and named by its key."""

import gzip
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from icl.core.errors import IclError
from icl.core.files import inside, stored_bytes, write_atomic, write_json
from icl.core.hashing import digest
from icl.core.records import Prediction, Prompt
from icl.core.spending import CostTracker
from icl.eval.manifest import FORMAT, describe
from icl.eval.plan import Plan, Rounds, Selection
from icl.eval.sampling import Rows, TestSet


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = path / "run.json"

    @contextmanager
    def started(self, plan: Plan) -> Iterator[None]:
        """Hold the folder for one run, and record the plan. Cells of earlier plans stay, unlisted."""
        for kind in "cells", "prompts", "rounds", "scores", "selections", "tests":
            inside(self.path, kind)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(inside(self.path, ".lock")).acquire(timeout=0)
        except Timeout:
            raise IclError(f"Another run is writing to {self.path}. Wait for it, or use --out.") from None
        except OSError as error:
            raise IclError(f"{self.path}: cannot be the output folder: {error.strerror}.") from None
        with lock:
            if self._manifest.exists():
                self.manifest()
            samples = {name: self._save_test(test) for name, test in plan.dataset.tests.items()}
            write_json(self._manifest, describe(plan) | {"tests": samples})
            yield

    def manifest(self) -> dict[str, Any]:
        if not self._manifest.exists():
            raise IclError(f"{self.path} is not a run folder: it has no run.json.")
        content = self._load(self._manifest)
        if not isinstance(content, dict) or not isinstance(content.get("format"), int):
            raise IclError(f"{self._manifest} was not written by icl-kit. Use another folder.")
        if content["format"] > FORMAT:
            raise IclError(
                f"{self.path} has run format {content['format']}, and this icl-kit reads up to {FORMAT}. "
                "Upgrade icl-kit."
            )
        return content

    def record_spending(self, cost_tracker: CostTracker) -> None:
        """One entry for each run that asked a server anything."""
        if cost_tracker.usage.requests or cost_tracker.unconfirmed:
            path = self.path / "spending.json"
            write_json(path, [*(self._load(path) if path.exists() else []), cost_tracker.summary()])

    def picks(self, selection: Selection) -> Rounds | None:
        """None until the selection is finished."""
        if not (path := self._selection_file(selection)).exists():
            return None
        stored = self._load(path)
        rows = [pick["row"] for pick in stored["picks"]]
        return [rows[start:end] for start, end in pairwise([0, *stored.get("rounds", [len(rows)])])]

    def begun(self, selection: Selection) -> Rounds:
        """The rounds of an unfinished selection, or of the same one to another budget."""
        path = self._rounds_file(selection)
        return list(self._load(path)) if path.exists() else []

    def save_begun(self, selection: Selection, rounds: Rounds) -> None:
        if sum(map(len, rounds)) > sum(map(len, self.begun(selection))):
            write_atomic(self._rounds_file(selection), json.dumps(rounds))

    def save_picks(self, selection: Selection, pool: Rows, rounds: Rounds, revealed: int) -> None:
        described = [
            {
                "row": row,
                "id": pool[row].example.id,
                "fields": pool[row].example.fields,
                "output": pool[row].output,
            }
            for row in chain.from_iterable(rounds)
        ]
        content = {
            "method": selection.method,
            "seed": selection.seed,
            "revealed": revealed,
            "rounds": list(accumulate(map(len, rounds))),
            "picks": described,
        }
        write_json(self._selection_file(selection), content)

    def has_cell(self, key: str) -> bool:
        return self._file("cells", key, ".jsonl").exists()

    def cell(self, key: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """What is known of the cell as a whole, and its row for each test example."""
        facts, *rows = self._load(self._file("cells", key, ".jsonl"), lines=True)
        return facts, rows

    def save_cell(
        self,
        key: str,
        facts: dict[str, Any],
        test: Rows,
        predictions: Sequence[Prediction],
        verdicts: Sequence[dict[str, bool]],
    ) -> None:
        rows = [
            {"id": row.example.id, "gold": row.output, **asdict(prediction), **verdict}
            for row, prediction, verdict in zip(test, predictions, verdicts, strict=True)
        ]
        if any(prompts := [row.pop("prompt") for row in rows]):
            write_atomic(
                self._file("prompts", key, ".json.gz"), gzip.compress(json.dumps(prompts).encode(), mtime=0)
            )
        write_atomic(
            self._file("cells", key, ".jsonl"), "".join(json.dumps(row) + "\n" for row in [facts, *rows])
        )

    def prompts(self, key: str) -> list[Prompt | None]:
        """Empty if the model has none, or if they were deleted to save space."""
        path = self._file("prompts", key, ".json.gz")
        return list(self._load(path)) if path.exists() else []

    def outside_scores(self, key: str, metric: str) -> list[float | None] | None:
        path = self._file("scores", key + metric, ".json")
        return list(self._load(path)) if path.exists() else None

    def save_outside_scores(self, key: str, metric: str, values: Sequence[float | None]) -> None:
        write_atomic(self._file("scores", key + metric, ".json"), json.dumps(values))

    def test(self, key: str) -> tuple[list[str], list[dict[str, Any]]]:
        """The names of a test set's groups, and its rows."""
        head, *rows = self._load(self._file("tests", key, ".jsonl"), lines=True)
        return head["groups"], rows

    def _save_test(self, test: TestSet) -> str:
        rows = [
            {"id": query.id, "fields": query.fields, "unit": unit, "weight": weight, "groups": groups}
            for query, unit, weight, groups in zip(
                test.queries, test.units, test.weights, test.groups, strict=True
            )
        ]
        text = "".join(json.dumps(line) + "\n" for line in [{"groups": test.group_names}, *rows])
        write_atomic(self._file("tests", key := digest(text), ".jsonl"), text)
        return key

    def _selection_file(self, selection: Selection) -> Path:
        return self._file("selections", selection.key, ".json")

    def _rounds_file(self, selection: Selection) -> Path:
        return self._file("rounds", selection.source if selection.selector.nested else selection.key, ".json")

    def _file(self, kind: str, key: str, ending: str) -> Path:
        # A folder may be someone else's, and its keys must not lead out of it.
        if not re.fullmatch("[0-9a-f]+", key):
            raise IclError(f"{self._manifest} is damaged: {key!r:.60} is not a key.")
        return self.path / kind / f"{key}{ending}"

    def _load(self, path: Path, *, lines: bool = False) -> Any:
        content = stored_bytes(path)
        try:
            return list(map(json.loads, content.splitlines())) if lines else json.loads(content)
        except (ValueError, RecursionError):
            raise IclError(f"{path} is damaged. Delete it, and run the study again.") from None
