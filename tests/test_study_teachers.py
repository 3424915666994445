"""A model's `teacher` in a study."""

import json
from functools import partial

import numpy as np
import pytest
from helpers import POOL_CSV, TEST_CSV, Page, read_csv, selections, spy, stored_rows
from scripted_server import ScriptedServer, query_of, rejection
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.eval.report import writing
from icl.learners.hybrid.learner import Hybrid

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

USUAL = {"embedder": "toy_parts:WordHash", "methods": ["random"], "budgets": [0, 6], "diagnostics": False}
POOL, TEST = read_csv(POOL_CSV)[:80], read_csv(TEST_CSV)[:40]
GOLD = {row["text"]: row["label"] for row in (*POOL, *TEST)}
TAUGHT = "hybrid + llm"


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(writing, "draw_plots", lambda run: [])


def replayed(rows):
    """Every fifth answer is `billing`."""
    return [row | {"llm": row["label"] if n % 5 else "billing", "sure": n % 5} for n, row in enumerate(rows)]


@pytest.fixture
def study(write_study):
    def keys(teacher=None, train=None, test=None, **more):
        models = ["hybrid", {"model": "hybrid", "teacher": teacher or {"column": "llm"}}]
        data = {"train": train or replayed(POOL), "test": test or replayed(TEST)}
        written = json.loads(write_study(**USUAL | {"models": models, "test_size": 40} | more).read_text())
        return written | {"data": data}

    return keys


@pytest.fixture
def run(tmp_path):
    return lambda keys, **more: icl.run(keys, tmp_path / "out", progress=False, **more)


def test_the_sources_stand_side_by_side_with_paired_differences(study, run, tmp_path):
    results = run(study({"column": "llm", "confidence": "sure", "price": 0.01}, seeds=[0, 1, 2]))

    def accuracy(model, budget):
        cells = [cell for cell in results.cells if (cell["model"], cell["budget"]) == (model, budget)]
        return np.mean([row["output"] == row["gold"] for one in cells for row in stored_rows(results, one)])

    score = {"people": accuracy("hybrid", 6), "taught": accuracy(TAUGHT, 0), "both": accuracy(TAUGHT, 6)}
    score["teacher"] = np.mean([row["llm"] == row["label"] for row in replayed(TEST)])
    gaps = [row for row in results.teacher_gaps if row["metric"] == "accuracy"]
    assert len(gaps) == 5
    for row in gaps:
        first, second = row["pair"].split(" - ")
        assert row["low"] < row["gap"] == pytest.approx(score[first] - score[second])
    assert score["taught"] > accuracy("hybrid", 0)
    sentence = f"{score['people']:.1%} with people's 6 labels alone, "
    sentence += f"{score['taught']:.1%} with the teacher's 80 ($0.80)"
    assert sentence in results.conclusion
    assert "Adding people's labels to the teacher's is inconclusive" in results.conclusion
    assert "beat either" not in results.conclusion
    page = " ".join(Page((results.folder / "report/index.html").read_text()).text.split())
    assert sentence in page
    assert f"{score['people']:.1%} people's alone {score['taught']:.1%} the teacher's alone" in page
    assert "difference from random" not in page
    printed = CliRunner().invoke(app, ["report", str(results.folder), "--json"]).stdout
    assert json.loads(printed)["teacher_gaps"] == results.teacher_gaps
    # The teacher scores highest, and yet a bank gets the student.
    assert score["teacher"] == max(score.values())
    with pytest.warns(
        icl.Notice, match="the model hybrid.*80 labels of a teacher.*--label-column llm --by-model"
    ):
        icl.Bank.create(tmp_path / "bank", POOL_CSV, from_run=results.folder, embedder=USUAL["embedder"])


def test_no_scored_text_and_no_empty_or_invalid_cell_is_learnt(study, run, monkeypatch):
    train = replayed([*POOL, *(row | {"text": f" {row['text']} "} for row in TEST[:5])])
    train[1]["llm"], train[2]["llm"] = "", "no such class"
    # Each hold-out row has a copy in the pool.
    keys = study(train=train * 2, budgets=[0], pool_size=170, precision=0.5, holdout_size=10)
    held_out, fits = spy(monkeypatch, icl.eval.stages.trial.Trial, "teach"), spy(monkeypatch, Hybrid, "fit")
    results = run(keys)
    (labels,) = (one.model_labels["teacher"] for _, one in fits if one.model_labels)
    scored = {example.text for example, _ in held_out[0][0].holdout.rows}
    assert sorted(one.example.text for one in labels) == sorted(
        {row["text"] for row in [POOL[0], *POOL[3:]]} - scored
    )
    assert [cell["answered"] is None for cell in results.cells] == [False, False, True]


def test_keys_follow_the_teachers_labels_and_checks_have_picks_of_their_own(study, run):
    def keys_of(keys):
        return {cell["model"]: cell["key"] for cell in run(keys).cells if cell["budget"]}

    design = {"methods": ["adaptive"], "budgets": [6]}
    alone, first = keys_of(study(models=["hybrid"], **design)), keys_of(study(**design))
    train = replayed(POOL)
    train[3]["llm"] = ""
    results = run(study(train=train, **design))
    edited = {cell["model"]: cell["key"] for cell in results.cells}
    assert alone["hybrid"] == first["hybrid"] == edited["hybrid"]
    assert first[TAUGHT] != edited[TAUGHT]
    assert len(picks := selections(results)) == 3
    assert len({str(one["picks"]) for one in picks}) > 1


def test_limits_sweep_in_a_suite_with_replicates(study, run):
    keys = study({"column": "llm", "price": 0.1, "max_cost": [0.3, 50], "labels": 30}, test=TEST, seeds=None)
    task = keys.pop("task")
    keys |= {
        "replicates": 2,
        "tasks": [{"task": task, "as": "a"}, {"task": task, "as": "b", "pool_size": 40}],
    }
    with pytest.warns(icl.Notice, match="teacher llm has no score of its own"):
        results = run(keys)
    assert {cell["model"]: (cell["teacher_labels"], cell["teacher_cost"]) for cell in results.cells} == {
        "hybrid": (None, None),
        f"{TAUGHT} max_cost=0.3": (3, pytest.approx(0.3)),
        f"{TAUGHT} max_cost=50": (30, pytest.approx(3)),
    }
    gaps = {(r["task"], r["pair"]): r["gap"] for r in results.teacher_gaps if r["metric"] == "accuracy"}
    for pair in "both - people", "both - taught", "taught - people":
        assert gaps["mean", pair] == pytest.approx((gaps["a", pair] + gaps["b", pair]) / 2)


@pytest.mark.slow
def test_a_live_teacher_is_forecast_limited_and_never_paid_twice(study, run, empty_cache, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "mock")
    with ScriptedServer() as server:
        server.shorten_waits(monkeypatch)
        teacher = {"model": "openai:mock", "base_url": server.url, "api_key_env": "MOCK_KEY", "as": "llm"}
        teacher |= {"max_context": 1000, "price": {"input": 10, "output": 10}, "labels": 30}
        study = partial(study, task={"classes": sorted(set(GOLD.values()))}, test_size=10)
        keys = study(teacher, seeds=[0, 1])
        forecast = icl.forecast(keys, progress=False).models[0]
        assert server.asked == []
        server.answer = lambda body: GOLD[query_of(body)]
        stopped = run(keys, max_cost=0.005)
        assert server.asked
        assert stopped.spending["cost"] <= 0.005
        assert sum(cell["model"] == TAUGHT for cell in stopped.missing) == 4
        results = run(keys)
        assert not results.missing
        assert len(server.asked) == len(set(map(query_of, server.asked))) == forecast["requests"]
        assert all(str(body["messages"]).count("Text: ") == 1 for body in server.asked)
        assert {cell["teacher_labels"] for cell in results.cells} == {None, 30}
        assert "The teacher itself scores 100.0%" in results.conclusion
        assert "teacher llm: its input tokens are a cautious estimate" in " ".join(results.warnings)

        capped = run(study(teacher | {"max_cost": 0.01}, budgets=[0])).cells[1]
        assert 0 < capped["teacher_labels"] < 30
        assert 0 < capped["teacher_cost"] <= 0.01
        server.answer = lambda body: rejection(500, "Down")
        failed = run(study(teacher | {"labels": 80}, budgets=[0]))
        assert [cell["model"] for cell in failed.missing] == [TAUGHT]


@pytest.mark.parametrize(
    ("model", "teacher", "message"),
    [
        ("knn", {"column": "llm"}, "knn.*cannot learn from a teacher"),
        ("hybrid", {"labels": 5}, "either a `model` or a `column`"),
        ("hybrid", {"column": "label"}, "gold labels"),
        ("hybrid", {"column": "absent"}, "absent"),
        ("hybrid", {"column": "llm", "max_cost": 1}, "needs the `price`"),
        ("hybrid", {"column": "llm", "price": "low"}, "dollars for one label"),
        ("hybrid", {"column": "llm", "lables": 5}, "no 'lables'"),
        ("hybrid", "knn", "a teacher is a language model"),
        ("hybrid", {"model": "toy_parts:Echo", "blend": 0.2}, "Leave out `blend`"),
        ("hybrid", {"model": "toy_parts:Echo", "max_cost": 1}, "needs the model's `price`"),
    ],
)
def test_a_wrong_teacher_is_refused_before_any_work(study, run, tmp_path, model, teacher, message):
    with pytest.raises(icl.IclError, match=message):
        run(study(models=[{"model": model, "teacher": teacher}]))
    assert not (tmp_path / "out").exists()
