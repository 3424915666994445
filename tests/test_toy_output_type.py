"""A new kind of task is one class: here a number, which is right if it is within a tenth of the gold one."""

import re

import pytest
from helpers import all_rows, read_csv
from toy_parts import Copying, WordHash

import icl
from icl.tasks.outputs import registry
from icl.tasks.outputs.base import OutputType

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


class Number(OutputType):
    formats = ("number",)
    holdout_metric = "within_a_tenth"

    def read_cell(self, cell, example):
        if not re.fullmatch(r"\d+(\.\d+)?", cell):
            raise icl.IclError(f"{cell!r} is not a number.")
        return f"{float(cell):g}"

    def verbalize(self, demo, *, generating):
        return f"about {demo.output} euros"

    def parse_answer(self, answer, query, *, cut_off):
        number = re.search(r"\d+(\.\d+)?", answer)
        return number and self.read_cell(number[0], query)

    def score(self, output, gold):
        return float(abs(float(output) - float(gold)) <= float(gold) / 10)


TASK = {"name": "prices", "output_as": "number"}
ROWS = [
    {"id": f"{thing}{n}", "text": f"A {thing}, {thing} {n}", "label": f"{price + n}.0"}
    for thing, price in (("lamp", 20), ("chair", 100), ("sofa", 900))
    for n in range(12)
]


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(registry, "OUTPUT_TYPES", [*registry.OUTPUT_TYPES, Number])


def share_within_a_tenth(pairs):
    return sum(10 * abs(int(output) - int(gold)) <= int(gold) for output, gold in pairs) / len(pairs)


def test_it_works_in_a_bank(tmp_path):
    bank = icl.Bank.create(tmp_path / "bank", ROWS, task=TASK, label_column="", embedder=WordHash())
    gold = {row["id"]: row["label"] for row in ROWS}
    bank.select(3, "kmeans")
    held = bank.select(20, holdout=True).examples
    with pytest.raises(icl.IclError, match="'cheap' is not a number"):
        bank.label({held[0].id: "cheap"})
    bank.label({example.id: gold[example.id] for example in bank.pending})

    bank = icl.Bank.open(bank.path, embedder=WordHash())
    assert re.search(r"Answer: about 9\d\d euros\n\nText: A sofa\nAnswer:$", bank.prompter().text("A sofa"))
    assert bank.prompter().parse("Perhaps 12.50 euros.") == "12.5"
    outputs = [prediction.output for prediction in bank.predictor(Copying()).predict(held)]
    expected = share_within_a_tenth(
        [(out, gold[one.id][:-2]) for out, one in zip(outputs, held, strict=True)]
    )
    estimate = bank.status(Copying()).estimate
    assert (estimate["metric"], estimate["value"]) == ("within_a_tenth", pytest.approx(expected))
    assert 0 < expected < 1


def test_it_works_in_a_study_and_its_report(tmp_path):
    study = {"task": TASK, "data": {"train": ROWS}, "test_share": 0.4, "embedder": WordHash()}
    study |= {"methods": ["random"], "budgets": [4], "seeds": [0], "models": [Copying()]}
    results = icl.run(study, tmp_path / "run", progress=False)
    expected = share_within_a_tenth([(row["output"], row["gold"]) for row in all_rows(results)])
    assert 0 < expected < 1
    (row,) = read_csv(icl.report(tmp_path / "run").folder / "report" / "scores.csv")
    assert (row["metric"], float(row["mean"])) == ("within_a_tenth", pytest.approx(expected))
    assert "within a tenth %" in (tmp_path / "run" / "report" / "index.html").read_text()


def test_it_does_not_go_with_another_kind():
    with pytest.raises(icl.IclError, match="`classes` and `output_as: number` do not go together"):
        icl.Task(output_as="number", classes=["a", "b"])
