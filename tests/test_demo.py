"""`icl demo`, with fewer replicates and test rows than it really has."""

import json
import re
import shlex
import shutil
from collections import Counter

import pytest
from helpers import read_csv
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.core.yaml_reader import read_yaml
from icl.demo import STUDY


def test_the_test_messages_are_distinct_uneven_and_not_in_the_pool():
    pool, test = (read_csv(STUDY.with_name(name)) for name in ("pool.csv", "test.csv"))
    assert len({row["text"].casefold() for row in pool + test}) == len(pool) + len(test) == 900
    sizes = Counter(row["label"] for row in test)
    assert sizes.keys() == {row["label"] for row in pool}
    assert max(sizes.values()) > 3 * min(sizes.values())
    assert read_yaml(STUDY)["test_size"] <= len(test)
    assert {row["purpose"] for row in pool + test} == set(
        read_yaml(STUDY.with_name("purpose.yaml"))["classes"]
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::icl.Notice")
def test_it_ends_with_each_models_result_the_report_and_a_bank_to_label(tmp_path, monkeypatch):
    study = shutil.copytree(STUDY.parent, tmp_path / "demo") / STUDY.name
    study.write_text(json.dumps(read_yaml(STUDY) | {"replicates": 2, "test_size": 12}))
    monkeypatch.setattr("icl.demo.STUDY", study)
    out = tmp_path / "my run"
    printed = CliRunner().invoke(app, ["demo", "-o", str(out)], catch_exceptions=False)
    assert "model-written" in printed.stderr
    *answers, ending = (" ".join(lines.split()) for lines in printed.stdout.split("\n\n"))
    results = icl.report(out)
    best = results.to_frame("scores").query("metric == 'accuracy'").groupby("model")["mean"].max()
    assert dict(
        re.match(r"(\w+) (?:\(\w+ retrieval\) )?with .*?: (\S+)%", line).groups() for line in answers
    ) == {model: f"{100 * best[model]:.1f}" for model in ("hybrid", "DistilGPT2")}
    assert re.search("(?i)the retriever learned .*similar", "".join(answers))
    assert f"The report: {out / 'report' / 'index.html'}" in ending
    assert shlex.split(ending.rpartition(": ")[2]) == ["icl", "serve", str(out / "bank")]

    bank = icl.Bank.open(out / "bank")
    assert (bank.pool_size, bank.demonstrations) == (400, [])
    bank.add("Where is it?", "delivery")
    again = CliRunner().invoke(app, ["demo", "-o", str(out), "--json"], catch_exceptions=False)
    assert json.loads(again.stdout)["conclusion"] == results.conclusion
    assert len(bank.demonstrations) == 1
