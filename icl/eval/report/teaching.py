"""Sets people's labels, a teacher's labels and both together side by side, with paired differences."""

from collections.abc import Mapping
from typing import Any

from pandas import DataFrame

from icl.eval.report.columns import Setting
from icl.eval.report.comparisons import COLUMNS, Pair, add_verdicts, difference
from icl.eval.report.frames import Row, group_by, make_frame, rows_of
from icl.eval.report.trials import shared_seeds

#: By the name of a model that has a teacher: the names of the same model `untaught`, and of the `teacher`.
Teachers = Mapping[str, Mapping[str, Any]]
#: What each source of a score is called. `taught` is the student of the teacher's labels alone.
SOURCES = {
    "people": "people's alone",
    "taught": "the teacher's alone",
    "both": "both",
    "teacher": "the teacher itself",
}
_PAIRS = ("both", "people"), ("both", "taught"), ("taught", "people"), ("both", "teacher")


def sources(row: Row, scores: list[Row], teachers: Teachers) -> dict[str, Row]:
    """Of the `scores` in one metric, those that a taught model's `row` is set beside, by their source."""
    setting, names = Setting.of(row), teachers[row.model]
    found = {}
    for other in scores:
        if other.budget == 0 and Setting.of(other).lies_on_curve_of(setting):
            found["taught"] = other
        elif (other.model, other.test_set) == (names["teacher"], row.test_set):
            found["teacher"] = other
        elif row.budget != 0 and Setting.of(other) == setting._replace(model=names["untaught"]):
            found["people"] = other
    return found if row.budget == 0 else found | {"both": row}


def compare_sources(scores: DataFrame, teachers: Teachers) -> DataFrame:
    """A difference is listed under the taught model's setting. All of a metric are corrected together."""
    records = []
    for rows in group_by(rows_of(scores), "metric").values():
        in_metric = []
        for row in (row for row in rows if row.model in teachers):
            found = sources(row, rows, teachers)
            for names in [("taught", "teacher")] if row.budget == 0 else _PAIRS:
                sides = [found[name] for name in names if name in found]
                if len(sides) == 2 and shared_seeds([side.trials for side in sides]):
                    named = Setting.of(row)._asdict() | {"pair": " - ".join(names), "overall": True}
                    in_metric.append(difference([Pair(*sides)]) | named)
        add_verdicts(in_metric, rows[0].trials.metric)
        records += in_metric
    return make_frame(records, COLUMNS)
