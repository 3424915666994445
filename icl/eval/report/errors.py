"""Collects the wrong predictions that the page lets one browse."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from icl.core.records import output_text
from icl.eval.report.analysis import TaskAnalysis
from icl.eval.report.answer import best_settings
from icl.eval.report.columns import SETTING
from icl.eval.report.frames import Row, group_by, rows_of
from icl.eval.report.markup import Table
from icl.eval.report.stored import StoredTask
from icl.prompts.render import as_text

#: A page has about so many errors of the models' best settings, and as many again of all the others.
ERRORS_PER_PAGE = 400
#: The least and the most of those that one list shows.
BEST_LIST_SIZES, OTHER_LIST_SIZES = (10, 150), (3, 25)
MAX_CONFUSIONS = 12


class Error(NamedTuple):
    """A prediction that is not fully right, at this `position` among its cell's test rows."""

    cell: Row
    position: int
    prediction: Mapping[str, Any]
    expected: str
    got: str
    #: Its inputs and its prompt, if the page shows it.
    fields: Mapping[str, str] = {}
    prompt: str = ""


class ErrorGroup(NamedTuple):
    """`size` errors, of which some are shown."""

    size: int
    shown: list[Error]
    #: Whether they all confuse the same two classes.
    is_one_confusion: bool


class ErrorList(NamedTuple):
    """The errors in these cells of one setting."""

    cells: Sequence[Row]
    groups: list[ErrorGroup]
    by_class: Table | None


def error_lists(task: TaskAnalysis, share: float) -> tuple[list[ErrorList], list[ErrorList]]:
    """Those of each model's best setting, and those of the others. The task has this `share` of the page."""
    others = group_by((cell for cell in rows_of(task.cells) if cell.mistakes is not None), *SETTING)
    best = [others.pop(answer.setting) for answer in best_settings(task)]

    def lists(
        settings: Sequence[Sequence[Row]], sizes: tuple[int, int], *, by_class: bool
    ) -> list[ErrorList]:
        size = int(np.clip(ERRORS_PER_PAGE * share / max(1, len(settings)), *sizes))
        return [_error_list(task.stored, cells, size, by_class=by_class) for cells in settings]

    return (
        lists(best, BEST_LIST_SIZES, by_class=task.stored.task.output_type.has_classes),
        lists(list(others.values()), OTHER_LIST_SIZES, by_class=False),
    )


def _error_list(run: StoredTask, cells: Sequence[Row], size: int, *, by_class: bool) -> ErrorList:
    errors = [
        Error(cell, position, row, output_text(row["gold"]), _output_or_status(row))
        for cell in cells
        for position, row in cell.mistakes.items()
    ]
    errors.sort(key=lambda error: error.cell.scored.scores[error.position])
    prompts_of = cache(run.folder.prompts)

    def in_full(error: Error) -> Error:
        prompts, test = prompts_of(error.cell.key), run.tests[error.cell.test_set]
        return error._replace(
            fields=test.scored_by(error.cell.seed)[error.position]["fields"],
            prompt=as_text(prompts[error.position] or "") if prompts else "",
        )

    # The commonest confusions each make a group, and all other errors one more.
    confusions, rest = [], errors
    if by_class:
        ranked = sorted(group_by(errors, "expected", "got").values(), key=len, reverse=True)
        most = min(MAX_CONFUSIONS, size // 2)
        confusions, rest = ranked[:most], [error for kind in ranked[most:] for error in kind]
    kinds = [*confusions, rest] if rest else confusions
    groups = [
        ErrorGroup(len(kind), list(map(in_full, kind[: size // len(kinds)])), kind is not rest)
        for kind in kinds
    ]
    return ErrorList(cells, groups, _class_table(cells, errors) if by_class else None)


def _class_table(cells: Sequence[Row], errors: Sequence[Error]) -> Table:
    """The class with the most errors comes first."""
    sizes = Counter(output_text(gold) for cell in cells for gold in cell.scored.golds)
    by_class, lines = group_by(errors, "expected"), []
    for name in sorted(sizes, key=lambda name: -len(by_class.get(name, ()))):
        taken_for, size = Counter(error.got for error in by_class.get(name, ())), sizes[name]
        usual, wrong = max(taken_for, key=taken_for.__getitem__, default=""), taken_for.total()
        lines.append([name, usual, str(size), str(wrong), f"{100 * (size - wrong) / size:.0f}"])
    return Table("", ["class", "most often taken for", "test rows", "wrong", "right %"], lines, 2)


def _output_or_status(prediction: Mapping[str, Any]) -> str:
    return f"({prediction['status']})" if prediction["output"] is None else output_text(prediction["output"])
