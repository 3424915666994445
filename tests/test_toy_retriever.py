"""A new retriever is one class: here one that prefers demonstrations of about the query's length."""

import json

import pytest
from helpers import all_rows, read_csv, selections, support_rows
from toy_parts import Copying, WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


class ByLength(icl.Retriever):
    def __init__(self, offset=0):
        self.offset = offset

    def prepare(self, candidates):
        self.lengths = [len(demo.example.text) + self.offset for demo in candidates.demonstrations]

    def rank(self, candidates, queries):
        for query in queries:
            yield sorted(range(len(self.lengths)), key=lambda at: abs(self.lengths[at] - len(query.text)))


NAME = f"{__name__}:ByLength"
ROWS = [{"text": text, "label": label} for text, label in support_rows()[:60]]
CLASSES = sorted({label for _, label in support_rows()})


def nearest_in_length(rows, text, offset=0):
    return min(rows, key=lambda row: abs(len(row["text"]) + offset - len(text)))


@pytest.fixture
def bank(tmp_path):
    options = {"classes": CLASSES, "label_column": "label", "embedder": "toy_parts:WordHash"}
    return icl.Bank.create(tmp_path / "bank", ROWS, **options)


@pytest.mark.parametrize(
    ("retrieval", "offset"), [(NAME, 0), (ByLength(9), 9), ({"name": NAME, "offset": -9}, -9)]
)
def test_it_works_in_a_bank(bank, retrieval, offset):
    query = "Is this about forty characters in length?"
    expected = nearest_in_length(ROWS, query, offset)
    assert bank.nearest([query], 2, retrieval=retrieval)[0][-1].example.text == expected["text"]
    assert expected["text"] in bank.prompter(max_shots=1, retrieval=retrieval).text(query)
    assert bank.predictor(Copying(), retrieval=retrieval).predict([query])[0].output == expected["label"]


def test_it_works_on_the_command_line(bank):
    words = [
        "predict",
        str(bank.path),
        "--query",
        "Hi",
        "--model",
        "toy_parts:Copying",
        "--json",
        "--show-prompt",
    ]
    words += ["--set", f"retrieval={NAME}", "--max-shots", "1", "--embedder", "toy_parts:WordHash"]
    printed = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)
    assert nearest_in_length(ROWS, "Hi")["text"] in printed["prompt"]


def test_it_works_in_a_study_and_its_report(tmp_path):
    study = {
        "task": {"classes": CLASSES},
        "data": {"train": ROWS[:40], "test": ROWS[40:]},
        "embedder": WordHash(),
    }
    study |= {"methods": ["random"], "budgets": [10], "seeds": [0], "models": [Copying()]}
    retrieval = [{"name": NAME, "as": "length"}, {"name": NAME, "offset": 9, "as": "shorter"}, "similar"]
    results = icl.run(study | {"retrieval": retrieval}, tmp_path / "run", progress=False)
    picks = [pick["fields"] | {"label": pick["output"]} for pick in selections(results)[0]["picks"]]
    rows = all_rows(results)
    for offset, cell in (0, rows[:20]), (9, rows[20:40]):
        texts = [ROWS[39 + int(row["id"])]["text"] for row in cell]
        assert [row["output"] for row in cell] == [
            nearest_in_length(picks, t, offset)["label"] for t in texts
        ]
    report = icl.report(tmp_path / "run").folder / "report"
    assert [row["retrieval"] for row in read_csv(report / "cells.csv")] == ["length", "shorter", "similar"]
    assert "shorter" in (report / "index.html").read_text()


@pytest.mark.parametrize(
    ("rankings", "message"),
    [
        ([[0, 0], [1]], "different positions from 0 to 59, and gave 0"),
        ([[-1], [1]], "and gave -1"),
        ([[60], [1]], "and gave 60"),
        ([[0.5], [1]], "and gave 0.5"),
        ([[0]], "gave 1 rankings for 2 queries"),
        ([[0], [1], [2]], "one list of positions for each query"),
        ([0, 1], "one list of positions for each query"),
    ],
)
def test_a_wrong_ranking_is_an_error(bank, rankings, message):
    class Wrong(icl.Retriever):
        def rank(self, candidates, queries):
            return rankings

    with pytest.raises(icl.IclError, match=message):
        bank.predictor(Copying(), retrieval=Wrong()).predict(["a", "b"])
