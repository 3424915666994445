"""`prompts:` as an axis of a study."""

import json
from string import ascii_lowercase

import numpy as np
import pytest
import yaml
from helpers import MINILM, PLAIN, SUPPORT_TASK, Page, all_rows, read_csv, selections, spy, stored_rows
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.eval.folder import RunFolder
from icl.eval.stages.trial import Trial

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

ECHO = {"model": "toy_parts:Echo", "as": "echo", "max_shots": 2, **PLAIN}
REVERSED = {"instruction": "Reverse it."}
DESCRIBED = {"descriptions": {"login": "password account sign", "billing": "charged invoice card"}}
TASK = yaml.safe_load(SUPPORT_TASK.read_text())


@pytest.fixture
def study(run):
    usual = {"embedder": "toy_parts:WordHash", "methods": ["random"], "models": [ECHO], "diagnostics": False}
    return lambda out="out", **keys: run(out, **usual | keys)


def keys_by(results, *axes):
    return {tuple(cell[axis] for axis in axes): cell["key"] for cell in results.cells}


@pytest.mark.slow
def test_a_prompt_is_the_task_in_that_wording_and_is_paired_with_the_first(study, monkeypatch):
    design = {"budgets": [0, 30], "seeds": [0, 1, 2, 3], "test_size": 80, "embedder": MINILM}
    alone = {"plain": study(**design), "other": study("other", task=TASK | REVERSED, **design)}
    evaluated = spy(monkeypatch, Trial, "evaluate")
    results = study(prompts={"plain": None, "other": REVERSED}, **design)
    # The cells of the study without prompts are kept.
    assert [cell.prompt for _, cell, _ in evaluated] == ["other"] * 5
    assert all_rows(results) == [*all_rows(alone["plain"]), *all_rows(alone["other"])]

    def accuracy(prompt):
        cells = [cell for cell in results.cells if (cell["prompt"], cell["budget"]) == (prompt, 30)]
        return np.mean([row["output"] == row["gold"] for one in cells for row in stored_rows(results, one)])

    gaps = {row["budget"]: row for row in results.prompt_gaps if row["metric"] == "accuracy"}
    assert gaps.keys() == {0, 30}
    assert gaps[0]["low"] < gaps[0]["gap"] < gaps[0]["high"]
    gap = gaps[30]
    assert (gap["prompt"], gap["against"], gap["verdict"]) == ("other", "plain", "worse")
    assert gap["low"] < gap["gap"] == pytest.approx(accuracy("other") - accuracy("plain"))
    assert results.conclusion.startswith("echo (plain prompt) with 30 random labels")
    assert f"The prompt other is {-100 * gap['gap']:.1f} points worse than plain (95%" in results.conclusion
    for name in "results", "cells", "scores", "main_table":
        assert {row["prompt"] for row in read_csv(results.folder / "report" / f"{name}.csv")} == set(alone)
    assert "Against the prompt plain" in Page((results.folder / "report/index.html").read_text()).text
    assert "Against the prompt plain" in CliRunner().invoke(app, ["report", str(results.folder)]).stdout
    printed = CliRunner().invoke(app, ["report", str(results.folder), "--json"]).stdout
    assert json.loads(printed)["prompt_gaps"] == results.prompt_gaps


def test_a_model_runs_only_for_the_prompts_that_change_what_it_reads(study):
    prompts = {"plain": {}, "other": REVERSED, "described": DESCRIBED | REVERSED}
    results = study(prompts=prompts, models=[ECHO, "knn", "hybrid"], methods=["random", "adaptive"])
    assert list(keys_by(results, "model", "prompt")) == [
        *(("echo", name) for name in prompts),
        *[("knn", ""), ("hybrid", ""), ("hybrid", "described")],
    ]
    assert len(selections(results)) == 2
    described = study("alone", task=TASK | DESCRIBED, models=["hybrid"])
    (cell,) = (
        one
        for one in results.cells
        if (one["model"], one["prompt"], one["method"]) == ("hybrid", "described", "random")
    )
    assert stored_rows(results, cell) == stored_rows(described, described.cells[0])
    means = {
        (row["model"], row["prompt"]): row["mean"]
        for row in results.scores
        if (row["metric"], row["method"]) == ("accuracy", "random")
    }

    def gaps(table):
        rows = (row for row in table if (row["metric"], row["method"]) == ("accuracy", "random"))
        return {
            (row["model"], row["prompt"]): means[row["model"], row["prompt"]] - row["gap"] for row in rows
        }

    plain = means["echo", "plain"]
    assert gaps(results.prompt_gaps) == pytest.approx(
        {("echo", "other"): plain, ("echo", "described"): plain, ("hybrid", "described"): means["hybrid", ""]}
    )
    assert gaps(results.model_gaps) == pytest.approx(
        {("knn", ""): plain, ("hybrid", ""): plain, ("hybrid", "described"): means["echo", "described"]}
    )


def test_a_prompted_model_selects_with_each_prompt(study):
    methods = ["random", {"name": "least-confidence", "model": "echo"}]
    results = study(prompts={"plain": {}, "other": REVERSED}, models=["knn", ECHO], methods=methods)
    of_knn = [(cell["method"], cell["prompt"]) for cell in results.cells if cell["model"] == "knn"]
    assert of_knn == [("random", ""), ("least-confidence", "plain"), ("least-confidence", "other")]
    assert len({str(one["picks"]) for one in selections(results)}) == 3
    assert {row["prompt"] for row in results.comparisons if row["model"] == "knn"} == {"plain", "other"}


def test_the_classes_get_other_words_and_keep_their_names(study):
    words = {name: name.upper() for name in reversed(TASK["classes"])}
    results = study(
        prompts={"loud": {"classes": words, "template": "Q: {{ text }}\nA:", "separator": "\n--\n"}}
    )
    (cell,) = results.cells
    assert {row["output"] for row in stored_rows(results, cell)} <= set(TASK["classes"])
    prompt = RunFolder(results.folder).prompts(cell["key"])[0]
    assert any(f"\nA: {word}\n--\nQ: " in prompt for word in words.values())


def test_a_dry_run_counts_each_prompt_and_a_suite_averages_them(study, write_study, empty_cache):
    keys = {"embedder": "toy_parts:WordHash", "methods": ["random"], "models": [ECHO], "budgets": [0, 12]}
    prompts = {"plain": {}, "other": REVERSED}
    one, two = (
        icl.forecast(write_study(**keys, **more), progress=False) for more in ({}, {"prompts": prompts})
    )
    assert (two.models[0]["requests"], two.labels) == (2 * one.models[0]["requests"], one.labels)
    suite = json.loads((path := write_study(**keys, prompts=prompts)).read_text())
    task = suite.pop("task")
    suite["tasks"] = [{"task": task, "as": "a"}, {"task": task, "as": "b", "pool_size": 40}]
    results = icl.run(suite, path.with_name("suite"), progress=False)
    gaps = {
        row["task"]: row["gap"]
        for row in results.prompt_gaps
        if (row["metric"], row["budget"]) == ("accuracy", 12)
    }
    assert gaps["mean"] == pytest.approx((gaps["a"] + gaps["b"]) / 2) != 0


def test_prompts_that_no_model_reads_get_a_notice(study):
    with pytest.warns(icl.Notice, match="The prompts are left out"):
        assert len(study(prompts={"a": {}, "b": REVERSED}, models=["knn"]).cells) == 1


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        (["plain"], "give each prompt a name"),
        ({"a": "Be brief."}, "give each prompt a name"),
        ({"": {}}, "a name of its own"),
        ({"a": {"inputs": ["body"]}}, "a: 'inputs' is not a key for wording.*instruction"),
        ({"a": {"classes": [*TASK["classes"], "spam"]}}, "a: .*cannot add the class 'spam'"),
        ({"a": {"classes": TASK["classes"][1:]}}, "cannot leave out the class 'delivery'"),
        ({"a": {"template": "{{ body }}"}}, "prompts: a"),
        ({"a": {"instruction": "long " * 500}}, "echo: the prompt a"),
    ],
)
def test_a_wrong_prompt_is_refused_before_any_work(study, tmp_path, prompts, message):
    with pytest.raises(icl.IclError, match=message):
        study(prompts=prompts)
    assert not (tmp_path / "out").exists()


def test_each_retriever_is_paired_with_the_first(study):
    results = study(retrieval=["similar", "random"], models=["knn", ECHO], budgets=[0, 12], seeds=[0, 1])
    means = {row["retrieval"]: row["mean"] for row in results.scores if row["metric"] == "accuracy"}
    (gap,) = (row for row in results.retrieval_gaps if row["metric"] == "accuracy")
    assert (gap["retrieval"], gap["against"]) == ("random", "similar")
    assert gap["gap"] == pytest.approx(means["random"] - means["similar"])
    assert "Against the retriever similar" in Page((results.folder / "report/index.html").read_text()).text
    assert f"the retriever random and similar, {100 * gap['gap']:+.1f} points" in results.conclusion


@pytest.mark.slow
def test_a_masked_model_is_trained_for_each_prompt_that_it_reads(study, tiny_masked, empty_cache):
    def model(name, scheme="finetune", **settings):
        return {"model": f"{scheme}:{tiny_masked()}", "as": name, "epochs": 1, "min_steps": 0, **settings}

    changes = {
        "template": {"template": "{{ text }} Team:"},
        "words": {"classes": dict(zip(TASK["classes"], ascii_lowercase, strict=False))},
    }
    models = [model("head"), model("mask", template="{{ text }} {{ mask }}"), model("soft", "promptal")]
    design = {"budgets": [4], "test_size": 4}
    results = study(prompts={"other": REVERSED} | changes, models=models, **design)
    rows = {(cell["model"], cell["prompt"]): stored_rows(results, cell) for cell in results.cells}
    assert list(rows) == [
        ("head", ""),
        ("mask", ""),
        ("mask", "words"),
        *(("soft", one) for one in ("", *changes)),
    ]
    assert len(set(map(str, rows.values()))) == len(rows)
    for name, keys in changes.items():
        alone = study(name, task=TASK | keys, models=models[2:], **design)
        assert rows["soft", name] == all_rows(alone)
