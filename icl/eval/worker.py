"""Computing one selection or one cell. Pools, with their embeddings and graphs, are shared between them."""

from collections.abc import Sequence
from typing import Any

from icl.core.records import Prediction
from icl.eval.plan import Cell, Plan, Selection
from icl.learners.base import LabelledSet
from icl.learners.fewshot import FewShot
from icl.selection.loop import Oracle, judge_with, run_selection
from icl.selection.pool import TextPool


class Worker:
    def __init__(self, plan: Plan) -> None:
        self._dataset = plan.dataset
        self._embedder = plan.embedder
        self._pools: dict[int, TextPool] = {}

    def select(self, selection: Selection) -> tuple[list[int], int]:
        """The picks, and how many labels the oracle revealed for them."""
        pool = self._pool(selection.seed)
        oracle = Oracle([row.output for row in self._dataset.pools[selection.seed]])
        judge = judge_with(selection.judge.learner, self._dataset.task, pool) if selection.judge else None
        picks = run_selection(
            selection.selector, pool, selection.size, seed=selection.seed, oracle=oracle, judge=judge
        )
        return picks, len(oracle.revealed)

    def evaluate(self, cell: Cell, picks: Sequence[int]) -> tuple[dict[str, Any], list[Prediction]]:
        rows = self._dataset.pools[cell.seed]
        demonstrations = rows if cell.budget == "all" else [rows[row] for row in picks[: cell.budget]]
        learner = cell.model.learner
        if isinstance(learner, FewShot) and cell.retrieval:
            learner = learner.retrieving(cell.retrieval, cell.seed)
        predictor = learner.fit(LabelledSet(self._dataset.task, self._pool(cell.seed).space, demonstrations))
        queries = [row.example for row in self._dataset.tests[cell.test_set]]
        facts = {
            "labels": len(predictor.demonstrations),
            "test_rows_in_pool": self._dataset.overlap(cell.test_set, cell.seed) if demonstrations else 0,
        }
        return facts, predictor.predict(queries, leave_out_same=True)

    def _pool(self, seed: int) -> TextPool:
        if seed not in self._pools:
            self._pools[seed] = TextPool([row.example for row in self._dataset.pools[seed]], self._embedder)
        return self._pools[seed]
