"""A study that scores a promised precision."""

import csv
import json

import pytest
from made_up_texts import GOLD, texts
from toy_parts import Copying, WordHash

import icl

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

ROWS = [{"text": text, "label": GOLD[text]} for text in texts(200, 200)]
STUDY = {
    "task": {"classes": ["spam", "ham"]},
    "data": {"train": ROWS},
    "test_share": 0.2,
    "pool_size": 150,
    "embedder": WordHash(),
    "methods": ["random"],
    "budgets": [0, "all"],
    "seeds": [0],
    "models": ["hybrid"],
    "diagnostics": False,
}
PROMISE = {"precision": 0.9, "holdout_size": 120}


def test_it_gives_what_is_answered_and_leaves_the_scores_alone(tmp_path):
    plain = icl.run(STUDY, tmp_path, progress=False)
    results = icl.run(STUDY | PROMISE, tmp_path, progress=False)
    assert results.rows == plain.rows
    assert [cell["answered"] for cell in plain.cells] == [None, None]
    few, many = results.cells
    assert (few["answered"], few["precision_reached"]) == (0, None)

    _, *rows = map(json.loads, (tmp_path / "cells" / f"{many['key']}.jsonl").read_text().splitlines())
    right = [row["output"] == row["gold"] for row in rows if row["reason"] is None]
    assert 0 < many["answered"] == pytest.approx(len(right) / len(rows))
    assert many["precision_reached"] == pytest.approx(sum(right) / len(right))
    assert many["precision_reached"] >= max(
        0.9, sum(row["output"] == row["gold"] for row in rows) / len(rows)
    )
    with (tmp_path / "report" / "cells.csv").open(encoding="utf-8-sig") as file:
        assert float(list(csv.DictReader(file))[1]["answered"]) == many["answered"]
    for name in "index.html", "tables.md":
        assert "At a precision of 90%" in (tmp_path / "report" / name).read_text().replace("\\", "")


def test_the_holdout_is_outside_the_pool_and_is_forecast(tmp_path):
    with pytest.warns(icl.Notice, match="leaves 200 for a pool"):
        forecast = icl.forecast(STUDY | PROMISE | {"pool_size": 3000}, tmp_path, progress=False)
    assert forecast.labels == 320
    assert icl.forecast(STUDY | PROMISE, tmp_path, progress=False).labels == 150 + 120


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"precision": 90}, "precision"),
        ({"confidence": 0.9}, "belong to a `precision`"),
        ({"precision": 0.9}, "200 is over half"),
        (PROMISE | {"models": [Copying()]}, "no probabilities"),
    ],
)
def test_what_cannot_be_promised_is_refused_before_any_work(keys, message, tmp_path):
    with pytest.raises(icl.IclError, match=message):
        icl.run(STUDY | keys, tmp_path / "run", progress=False)
    assert not (tmp_path / "run" / "cells").exists()
