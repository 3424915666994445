"""The names of a task's and a study's keys, and `only`, which runs a model on part of a study."""

import json

import pytest
from bank_helpers import write_table
from helpers import POOL_CSV, selections, stored_rows
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.selection.registry import load_selector
from icl.tasks.loading import load_task

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


@pytest.fixture
def run(run, light_embedder):
    return lambda **keys: run(embedder=light_embedder, diagnostics=False, **keys)


def test_a_task_has_classes_which_stored_files_call_labels(tmp_path):
    (tmp_path / "task.yaml").write_text("classes: {neg: bad, pos: good}\ndescriptions: {Bad: Complaints}")
    task = load_task(tmp_path / "task.yaml")
    assert task == icl.Task(classes={"neg": "bad", "pos": "good"}, descriptions={"neg": "Complaints"})
    assert task.classes == task.serialize()["labels"] == {"neg": "bad", "pos": "good"}
    assert icl.Task.deserialize(task.serialize()).model_dump() == task.model_dump()
    with pytest.raises(icl.IclError, match="labels: unknown key"):
        icl.Task(labels=["c", "d"])
    with pytest.raises(icl.IclError, match="Did you mean 'classes'"):
        icl.Task(clases=["a", "b"])


def test_a_bank_stores_its_classes_under_the_key_labels(tmp_path, light_embedder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "pool.csv", ["text"], [["one"], ["two"], ["three"]])
    options = ["--pool", "pool.csv", "--text", "text", "--embedder", light_embedder]
    assert CliRunner().invoke(app, ["init", "bank", "--classes", "a,b", *options]).exit_code == 0
    assert json.loads((tmp_path / "bank" / "bank.json").read_text())["task"]["labels"] == {"a": "a", "b": "b"}
    assert "No such option" in CliRunner().invoke(app, ["init", "other", "--labels", "a,b", *options]).output


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"split": "random"}, "split: unknown key"),
        ({"shift": {"held_out": ["a"]}}, "shift.by: Field required"),
        ({"test_share": 25}, "test_share: Input should be less than 1"),
        ({"test_share": 0.5}, "'test' names the rows that are set aside"),
        ({"only": {"kn": {"methods": "mfl"}}}, "'kn' is not among the study's models. Did you mean 'knn'"),
        ({"only": {"knn": {"methods": ["auto"]}}}, "'auto' is not among the study's methods"),
        ({"only": {"knn": {"budgets": [13]}}}, "13 is not among the study's budgets"),
        ({"budgets": [0, 12], "only": {"knn": {"budgets": 0}}}, "knn has no zero-shot score"),
        ({"only": {"knn": {"budgets": []}}}, "at least 1 item"),
        ({"only": {"knn": {"seeds": [0]}}}, "only.knn.seeds: unknown key"),
    ],
)
def test_a_mistake_in_those_keys_is_named(run, keys, message):
    with pytest.raises(icl.IclError, match=message):
        run(**keys)


def test_only_leaves_out_cells_and_changes_no_other(run):
    keys = {"models": ["knn", "linear"], "methods": ["random", "mfl", "kmeans"], "budgets": [6, 12, "all"]}
    whole = run(out="whole", **keys)
    part = run(out="part", **keys, only={"linear": {"methods": ["random", "mfl"], "budgets": 6}})
    assert [(cell["method"], cell["budget"]) for cell in part.cells if cell["model"] == "linear"] == [
        ("random", 6),
        ("mfl", 6),
    ]
    assert (len(part.cells), part.missing) == (7 + 2, [])
    assert all(stored_rows(part, cell) == stored_rows(whole, cell) for cell in part.cells)


def test_a_model_with_fewer_budgets_selects_no_further(run):
    method = {"name": "least-confidence", "initial": 4, "batch": 4}
    results = run(
        methods=[method],
        budgets=[8, 40],
        only={"knn": {"budgets": [8]}},
        data={"train": str(POOL_CSV)},
        test_share=0.1,
    )
    assert [len(selection["picks"]) for selection in selections(results)] == [8]


def test_promptal_corrects_the_prior_unless_told_not_to():
    assert load_selector("promptal").correct_prior
    assert not load_selector("promptal", correct_prior=False).correct_prior
    with pytest.raises(icl.IclError, match="unknown setting 'calibrate'"):
        load_selector("promptal", calibrate=False)
