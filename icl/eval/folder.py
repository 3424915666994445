"""Reads and writes a run folder. Each selection and each cell is one file, which is named by its key."""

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
from icl.core.files import inside, reading, stored_bytes, write_atomic, write_json
from icl.core.hashing import digest
from icl.core.records import Prediction, Prompt
from icl.eval.migrations import NEWEST_FORMAT, upgrade_manifest, upgrade_prediction, upgrade_selection
from icl.eval.plan import Cell, Plan, Rounds, Selection, describe
from icl.eval.stages.sample import Rows, TestSet
from icl.eval.stages.teachers import Taught

#: Longer than the first line of any cell's file.
SUMMARY_BYTES = 10_000


def pooled_key(cell_keys: Sequence[str]) -> str:
    """The key of a score that is computed from these cells together."""
    return cell_keys[0] if len(cell_keys) == 1 else digest(cell_keys)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = path / "run.json"
        self._failures = path / "failures.json"

    @contextmanager
    def started(self, plan: Plan) -> Iterator[None]:
        """Locks the folder for one run, and records the plan. Cells of earlier plans stay, unlisted."""
        # These refuse a link that leads out of the folder.
        for kind in "cells", "prompts", "rounds", "scores", "selections", "taught", "tests":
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
                # It refuses a file that is not ours to overwrite.
                self._stored_manifest()
            test_keys = {
                name: {test_set: self._save_test(test) for test_set, test in task.dataset.tests.items()}
                for name, task in plan.tasks.items()
            }
            write_json(self._manifest, describe(plan, test_keys))
            self._failures.unlink(missing_ok=True)
            yield

    def manifest(self) -> dict[str, Any]:
        """run.json, in the newest format."""
        return upgrade_manifest(self._stored_manifest())

    def _stored_manifest(self) -> dict[str, Any]:
        if not self._manifest.exists():
            raise IclError(f"{self.path} is not a run folder: it has no run.json.")
        content = self._load(self._manifest)
        if not isinstance(content, dict) or not isinstance(content.get("format"), int):
            raise IclError(f"{self._manifest} was not written by icl-kit. Use another folder.")
        if content["format"] > NEWEST_FORMAT:
            raise IclError(
                f"{self.path} has run format {content['format']}, "
                f"and this icl-kit reads up to {NEWEST_FORMAT}. Upgrade icl-kit."
            )
        return content

    def failures(self) -> dict[str, list[str]]:
        """For each task of a suite, the different reasons why the last run's steps failed."""
        return dict(self._load(self._failures)) if self._failures.exists() else {}

    def record_failure(self, task: str, reason: str) -> None:
        failures = self.failures()
        if reason not in failures.setdefault(task, []):
            failures[task].append(reason)
            write_json(self._failures, failures)

    def has_taught(self, key: str) -> bool:
        return self._file("taught", key, ".json").exists()

    def taught(self, key: str) -> Taught:
        return Taught(**self._load(self._file("taught", key, ".json")))

    def save_taught(self, taught: Taught) -> None:
        write_atomic(self._file("taught", taught.key, ".json"), json.dumps(vars(taught)))

    def has_picks(self, selection: Selection) -> bool:
        return self._selection_file(selection).exists()

    def picks(self, selection: Selection) -> Rounds | None:
        """The rounds of a finished selection, or None if it is not finished."""
        if (stored := self.selection(selection.key)) is None:
            return None
        rows = [pick["row"] for pick in stored["picks"]]
        return [rows[start:end] for start, end in pairwise([0, *stored["rounds"]])]

    def stored_rounds(self, selection: Selection) -> Rounds:
        """The rounds of an unfinished selection, or of the same one run to another budget."""
        path = self._rounds_file(selection)
        return list(self._load(path)) if path.exists() else []

    def save_rounds(self, selection: Selection, rounds: Rounds) -> None:
        if sum(map(len, rounds)) > sum(map(len, self.stored_rounds(selection))):
            write_atomic(self._rounds_file(selection), json.dumps(rounds))

    def selection(self, key: str) -> dict[str, Any] | None:
        """A finished selection's file."""
        path = self._file("selections", key, ".json")
        return upgrade_selection(self._load(path)) if path.exists() else None

    def save_picks(
        self,
        selection: Selection,
        pool: Rows,
        rounds: Rounds,
        seconds: Sequence[float | None],
        passes: Sequence[tuple[int, int]],
    ) -> None:
        picks = [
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
            "revealed": len(picks),
            "rounds": list(accumulate(map(len, rounds))),
            "seconds": [None if value is None else round(value, 3) for value in seconds],
            "passes": passes,
            "picks": picks,
        }
        write_json(self._selection_file(selection), content)

    def has_cell(self, key: str) -> bool:
        return self._file("cells", key, ".jsonl").exists()

    def is_finished(self, cell: Cell) -> bool:
        """Whether the cell is stored, with no row that a server failed on, and any diagnostics now wanted."""
        if not self.has_cell(cell.key):
            return False
        with reading(path := self._file("cells", cell.key, ".jsonl")), path.open("rb") as file:
            summary = file.readline(SUMMARY_BYTES)
        return b'"failed_rows"' not in summary and not (
            cell.with_diagnostics and b'"without_diagnostics"' in summary
        )

    def cell(self, key: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The cell's summary, and its row for each test example."""
        summary, *rows = self._load(self._file("cells", key, ".jsonl"), lines=True)
        return summary, list(map(upgrade_prediction, rows))

    def save_cell(
        self,
        key: str,
        summary: dict[str, Any],
        test: Rows,
        predictions: Sequence[Prediction],
        correct: Sequence[bool] | None,
    ) -> None:
        """`correct` is given where the report could not judge the outputs itself, as with SQL."""
        rows = [
            {"id": row.example.id, "gold": row.output, **asdict(prediction)}
            for row, prediction in zip(test, predictions, strict=True)
        ]
        for row in rows:
            # A study keeps each output. Where it would abstain, the row has a `reason`.
            del row["best_guess"]
        for row, is_correct in zip(rows, correct or (), strict=False):
            row["correct"] = is_correct
        if any(prompts := [row.pop("prompt") for row in rows]):
            write_atomic(
                self._file("prompts", key, ".json.gz"), gzip.compress(json.dumps(prompts).encode(), mtime=0)
            )
        write_atomic(
            self._file("cells", key, ".jsonl"), "".join(json.dumps(row) + "\n" for row in [summary, *rows])
        )

    def prompts(self, key: str) -> list[Prompt | None]:
        """Empty if the model has none, or if they were deleted to save space."""
        path = self._file("prompts", key, ".json.gz")
        return list(self._load(path)) if path.exists() else []

    def external_scores(self, key: str, metric: str) -> list[float | None] | None:
        path = self._file("scores", key + metric, ".json")
        return list(self._load(path)) if path.exists() else None

    def save_external_scores(self, key: str, metric: str, values: Sequence[float | None]) -> None:
        write_atomic(self._file("scores", key + metric, ".json"), json.dumps(values))

    def test(self, key: str) -> tuple[list[str], list[dict[str, Any]]]:
        """The names of a test set's groups, and its rows."""
        head, *rows = self._load(self._file("tests", key, ".jsonl"), lines=True)
        return head["groups"], rows

    def _save_test(self, test: TestSet) -> str:
        rows: list[dict[str, object]] = [
            {"id": query.id, "fields": query.fields, "unit": unit, "weight": weight, "groups": groups}
            for query, unit, weight, groups in zip(
                test.queries, test.units, test.weights, test.groups, strict=True
            )
        ]
        for row, replicate in zip(rows, test.replicates or (), strict=False):
            row["replicate"] = replicate
        text = "".join(json.dumps(line) + "\n" for line in [{"groups": test.group_names}, *rows])
        write_atomic(self._file("tests", key := digest(text), ".jsonl"), text)
        return key

    def _selection_file(self, selection: Selection) -> Path:
        return self._file("selections", selection.key, ".json")

    def _rounds_file(self, selection: Selection) -> Path:
        # Nested picks are the same whatever the budget, so all budgets share one file.
        return self._file(
            "rounds", selection.source_key if selection.selector.nested else selection.key, ".json"
        )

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
