"""Studies of several tasks, with a baseline and sweeps, and their main table."""

import csv
import json
import re

import numpy as np
import pytest
from helpers import run_icl, spy
from scipy import stats
from test_replicates import LABELS, ROWS, TASK, first
from toy_parts import Constant, Copying, WordHash

import icl
from icl.eval.suite import read_suite
from icl.learners.network.training import ModelRunner

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


def entry(name, **overrides):
    """A task whose texts no other has."""
    rows = [row | {"text": f"{row['text']} {name}{n % 7}"} for n, row in enumerate(ROWS)]
    return {"task": TASK | {"name": name}, "data": {"train": rows}} | overrides


def suite(**keys):
    return {
        "tasks": [entry("one"), entry("two", test_size=24), entry("three", pool_size=30)],
        "test_share": 0.5,
        "embedder": WordHash(),
        "pool_size": 40,
        "methods": ["random", "mfl", "diversity"],
        "budgets": [6, 12],
        "models": ["knn"],
        "replicates": 4,
        "test_size": 48,
        "diagnostics": False,
    } | keys


NAMES = ["one", "two", "three"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return icl.run(suite(baseline="mfl"), tmp_path_factory.mktemp("suite") / "out", progress=False)


@pytest.fixture
def run(tmp_path):
    return lambda **keys: icl.run(suite(**keys), tmp_path / "out", progress=False)


def test_a_task_of_a_suite_gives_what_it_gives_alone(results, tmp_path):
    alone = suite(baseline="mfl") | entry("two", test_size=24)
    del alone["tasks"]
    alone = icl.run(alone, tmp_path / "alone", progress=False)
    for table in "rows", "scores", "comparisons":
        assert [row for row in getattr(results, table) if row["task"] == "two"] == getattr(alone, table)
    assert {(row["task"], row["n"]) for row in results.scores if row["task"] != "mean"} == {
        ("one", 48),
        ("two", 24),
        ("three", 48),
    }


def test_differences_are_from_the_baseline(results):
    wanted = {"task": "one", "metric": "accuracy", "budget": 6}
    score = {method: first(results.scores, method=method, **wanted)["mean"] for method in ("random", "mfl")}
    gap = first(results.comparisons, method="random", **wanted)["gap"]
    assert gap == pytest.approx(score["random"] - score["mfl"])
    assert {row["method"] for row in results.comparisons} == {"random", "diversity"}


def test_the_mean_over_tasks_has_both_intervals(results):
    wanted = {"metric": "accuracy", "budget": 6, "method": "random"}
    rows = [first(results.comparisons, task=name, **wanted) for name in NAMES]
    mean, gaps = first(results.comparisons, task="mean", **wanted), [row["gap"] for row in rows]
    variances = np.array([((row["high"] - row["gap"]) / stats.t.ppf(0.975, 3)) ** 2 for row in rows])
    welch_freedom = variances.sum() ** 2 / (variances**2 / 3).sum()
    these = stats.t.ppf(0.975, welch_freedom) * np.sqrt(variances.sum()) / 3
    new = max(these, stats.t.ppf(0.975, 2) * stats.sem(gaps))
    assert mean["gap"] == pytest.approx(np.mean(gaps))
    assert (mean["high"] - mean["gap"], mean["new_task_high"] - mean["gap"]) == pytest.approx((these, new))
    assert "accuracy on average over 3 tasks" in results.conclusion


def test_a_task_given_twice_does_not_narrow_the_mean(run):
    twice = run(tasks=[entry("one"), entry("one", **{"as": "again"})], budgets=[6])
    one, mean = (first(twice.comparisons, task=name, metric="accuracy") for name in ("one", "mean"))
    assert (mean["low"], mean["high"]) == pytest.approx((one["low"], one["high"]))


def test_the_main_table_has_a_column_for_each_task_and_the_best_in_bold(results):
    report = results.folder / "report"
    rows = list(csv.DictReader((report / "main_table.csv").open(encoding="utf-8-sig")))
    lines = [line for line in (report / "main_table.md").read_text().splitlines() if line.startswith("|")]
    header, _, *cells = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[:8]]
    assert header[3:7] == [*NAMES, "mean"]
    assert [(row["budget"], row["method"]) for row in rows] == [
        (budget, method) for budget in ("6", "12") for method in ("random", "mfl", "diversity")
    ]
    for row, shown in zip(rows, cells, strict=True):
        for name in *NAMES, "mean":
            wanted = {"task": name, "metric": "accuracy", "budget": int(row["budget"])}
            score = first(results.scores, method=row["method"], **wanted)
            best = max(other["mean"] for other in results.scores if wanted.items() <= other.items())
            cell = shown[header.index(name)]
            assert float(row[name]) == pytest.approx(score["mean"], abs=1e-6)
            assert cell.strip("*").startswith(f"{100 * score['mean']:.1f}")
            assert cell.startswith("**") == np.isclose(score["mean"], best)
            assert ("(" in cell) == (row["method"] != "mfl")
        trials = {"task": "one", "metric": "accuracy", "budget": int(row["budget"]), "method": row["method"]}
        values = [trial["value"] for trial in results.rows if trials.items() <= trial.items()]
        extremes = float(row["one least"]), float(row["one greatest"])
        assert extremes == pytest.approx((min(values), max(values)), abs=1e-6)
    bold = sum(cell.startswith("**") for row in cells for cell in row)
    assert (report / "main_table.tex").read_text().count(r"\textbf{") == bold


@pytest.mark.slow
def test_names_stay_text_in_the_main_table(run):
    name = "=a|b_<i>&%"
    report = run(tasks=[entry("one", **{"as": name}), entry("two")], budgets=[6]).folder / "report"
    assert f"'{name}" in next(csv.reader((report / "main_table.csv").open(encoding="utf-8-sig")))
    assert r"\&\%" in (report / "main_table.tex").read_text()
    assert r"a\|b" in (report / "main_table.md").read_text()
    assert "<i>" not in (report / "index.html").read_text()


@pytest.mark.slow
def test_active_learning_has_its_mean_over_the_rounds(run):
    keys = {"methods": ["random", {"name": "entropy", "model": "linear"}], "budgets": ["all"]}
    results = run(active_learning={"initial": 8, "batch": 4, "rounds": 2}, **keys)
    rows = csv.DictReader((results.folder / "report" / "main_table.csv").open(encoding="utf-8-sig"))
    row = first(rows, budget="mean over rounds", method="entropy")
    wanted = {"task": "one", "metric": "accuracy", "method": "entropy"}
    after_rounds = [first(results.scores, budget=budget, **wanted)["mean"] for budget in (12, 16)]
    assert float(row["one"]) == pytest.approx(np.mean(after_rounds), abs=1e-6)


@pytest.mark.slow
def test_the_report_is_written_again_from_the_folder(results):
    assert icl.report(results.folder).comparisons == results.comparisons
    assert re.search(r"one\s+two\s+three\s+mean", run_icl("report", results.folder).stdout)


def mean_rows(rows):
    return [row for row in rows if row["task"] == "mean"]


def test_tasks_that_share_a_selection_each_get_all_of_its_labels(run):
    tasks = [entry("one", test_size=24), entry("one", **{"as": "larger"})]
    keys = {"methods": [{"name": "entropy", "initial": 4, "batch": 4}], "replicates": 2}
    run(tasks=tasks, budgets=[8], **keys)
    results = run(tasks=tasks, budgets=[16], **keys)
    assert [cell["labels"] for cell in results.cells] == [16] * 4


def test_a_selection_that_lacks_picks_is_never_scored(run):
    keys = {"tasks": [entry("one")], "methods": ["mfl"], "budgets": [6], "replicates": 1}
    (path,) = (run(**keys).folder / "selections").iterdir()
    path.write_text(json.dumps({"picks": json.loads(path.read_text())["picks"][:4]}))
    with pytest.warns(icl.Notice, match="4 of its 6 picks"):
        assert not run(**keys, test_size=20).cells


def test_tasks_with_the_same_pools_are_not_independent(run):
    def with_test_rows(name, rows):
        return {"task": TASK, "as": name, "data": {"train": ROWS[:100], "test": rows}}

    results = run(
        tasks=[with_test_rows("a", ROWS[100:150]), with_test_rows("b", ROWS[150:200])], test_share=None
    )
    assert any("a, b share test rows or pools" in warning for warning in results.warnings)


def test_the_mean_averages_only_like_with_like_and_names_what_it_leaves_out(run):
    tasks = [entry("one", models=[Constant(LABELS[0]), "knn", "linear"]), entry("two", budgets=[6])]
    results = run(tasks=tasks, models=["knn", "linear"], methods=["random"], replicates=2)
    assert {(row["model"], row["budget"]) for row in mean_rows(results.scores)} == {("knn", 6), ("linear", 6)}
    # One task compares its models with the constant, and the other with knn.
    assert not mean_rows(results.model_gaps)
    assert "The mean leaves out each budget that not every task has: 12." in results.warnings
    assert any(re.search("each model .*Constant", warning) for warning in results.warnings)


@pytest.mark.slow
def test_different_metrics_with_one_name_have_no_mean(run):
    tasks = [entry(name, metrics=[{"name": f"test_suites:{name}", "as": "m"}]) for name in ("right", "wrong")]
    assert not mean_rows(run(tasks=tasks, methods=["random"], replicates=2).scores)
    same = run(metrics=[{"name": "test_suites:right", "as": "m"}], methods=["random"], replicates=2)
    assert mean_rows(same.scores)[0]["metric"] == "m"


def right(outputs, golds):
    return sum(output == gold for output, gold in zip(outputs, golds, strict=True))


def wrong(outputs, golds):
    return len(golds) - right(outputs, golds)


def test_different_rounds_have_no_mean_over_the_tasks(run):
    tasks = [
        entry(name, active_learning={"initial": 4, "batch": n, "rounds": 2})
        for name, n in (("a", 2), ("b", 4))
    ]
    report = run(tasks=tasks, methods=["random"], replicates=2).folder / "report"
    row = first(
        csv.DictReader((report / "main_table.csv").open(encoding="utf-8-sig")), budget="mean over rounds"
    )
    assert (bool(row["a"]), bool(row["b"]), row["mean"]) == (True, True, "")


def test_an_active_baseline_gives_the_same_difference_reversed(run):
    keys = {"tasks": [entry("one")], "methods": ["random", "entropy"], "budgets": [12]}
    keys["active_learning"] = {"initial": 8, "batch": 4, "rounds": 1}
    gaps = [
        first(run(baseline=name, **keys).comparisons, overall=True)["gap"] for name in ("random", "entropy")
    ]
    assert gaps[0] == pytest.approx(-gaps[1])
    assert gaps[0]


@pytest.mark.slow
def test_an_unfinished_task_is_left_out_of_the_mean(run):
    results = run(methods=["random", "mfl"], budgets=[6])
    for cell in results.cells:
        if cell["task"] == "two" and cell["seed"]:
            (results.folder / "cells" / f"{cell['key']}.jsonl").unlink()
    partial = icl.report(results.folder)
    gaps = [first(partial.comparisons, task=name)["gap"] for name in ("one", "three")]
    assert first(partial.comparisons, task="mean")["gap"] == pytest.approx(np.mean(gaps))
    assert "over 2 tasks" in partial.conclusion
    assert "The mean leaves out the tasks that are unfinished: two." in partial.warnings


def test_a_tasks_model_settings_add_to_the_shared_ones():
    tasks = [{"task": "trec", "model_settings": {"linear": {"c": 2}}}]
    shared = {"knn": {"k": 3}, "linear": {"c": 1, "smooth": True}}
    (study,) = read_suite(
        suite(tasks=tasks, models=["knn", "linear"], model_settings=shared)
    ).studies.values()
    assert [model.settings for model in study.models] == [{"k": 3}, {"c": 2, "smooth": True}]


@pytest.mark.slow
def test_one_tasks_impossible_context_leaves_the_others(run, tiny):
    tasks = [entry("one"), entry("two", model_settings={"tiny": {"max_context": 9000}})]
    with pytest.warns(icl.Notice, match="two is left out.*9000"):
        results = run(tasks=tasks, models=[tiny()], methods=["mfl"], budgets=[6], replicates=2, test_size=2)
    assert [cell["task"] for cell in results.cells] == ["one", "one"]


class Failing(Copying):
    def generate(self, prompts, max_new_tokens, stop=()):
        if "two" in prompts[0].split()[-2]:
            raise RuntimeError("out of memory")
        return super().generate(prompts, max_new_tokens, stop)


@pytest.mark.parametrize("fault", ["data", "model"])
def test_a_task_that_fails_leaves_the_others(tmp_path, fault):
    broken = entry("two", data={"train": "nowhere.csv"}) if fault == "data" else entry("two")
    study = suite(tasks=[entry("one"), broken, entry("three")], models=[Failing()], budgets=[6])
    reason = "nowhere.csv" if fault == "data" else "out of memory"
    with pytest.warns(icl.Notice, match=reason):
        results = icl.run(study, tmp_path / "out", progress=False)
    assert {row["task"] for row in results.scores} == {"one", "three", "mean"}
    assert {row["task"] for row in results.missing} == {"two"}
    assert any(re.search(f"two.*{reason}", warning) for warning in icl.report(results.folder).warnings)


@pytest.mark.slow
def test_a_model_is_loaded_once_for_all_tasks(run, tiny, monkeypatch):
    from transformers import AutoModelForCausalLM

    model, loads, load = tiny(cache=False), [], AutoModelForCausalLM.from_pretrained
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda *args, **keys: loads.append(1) or load(*args, **keys)
    )
    tasks = [entry("one"), entry("two", model_settings={"tiny": {"max_shots": 1}})]
    results = run(tasks=tasks, models=[model], methods=["mfl"], budgets=[6], replicates=2, test_size=4)
    shots = {cell["task"]: cell["mean_shots"] for cell in results.cells}
    assert (len(loads), shots["two"]) == (1, 1)
    assert shots["one"] > 1


def test_a_sweep_gives_what_its_entries_give_one_by_one(tmp_path):
    def scores(name, **keys):
        study = suite(tasks=[entry("one")], budgets=[6], replicates=2, **keys)
        return [
            (r["method"], r["model"], r["value"])
            for r in icl.run(study, tmp_path / name, progress=False).rows
        ]

    swept = scores(
        "swept",
        methods=[{"name": "fast-votek", "k": [2, 9]}],
        models=[{"model": "knn", "smooth": [True, False]}],
    )
    methods = [{"name": "fast-votek", "k": k, "as": f"fast-votek k={k}"} for k in (2, 9)]
    models = [{"model": "knn", "smooth": on, "as": f"knn smooth={str(on).lower()}"} for on in (True, False)]
    assert swept == scores("listed", methods=methods, models=models)
    assert len({(method, model) for method, model, _ in swept}) == 4


def test_a_users_class_gets_a_list_as_it_is():
    model = {"model": "toy_parts:Constant", "label": LABELS[0], "extra": [1, 2]}
    (entry,) = read_suite({"task": TASK, "models": [model]}).studies[""].models
    assert entry.settings["extra"] == [1, 2]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task": "trec"}, "`task` or `tasks`"),
        ({"tasks": []}, "write a list"),
        ({"tasks": ["trec", "trec"]}, "name of two entries"),
        ({"tasks": [{"task": "trec", "as": "mean"}]}, "name of the average"),
        ({"tasks": [{"test_size": 3}]}, "needs `task`"),
        ({"tasks": [{"task": "trec", "test_sise": 3}]}, "trec.*test_size"),
        ({"baseline": "mlf"}, "Did you mean 'mfl'"),
        ({"model_settings": {"kn": {"k": 1}}}, "no model is called 'kn'"),
        ({"methods": [{"name": "fast-votek", "k": []}]}, "empty list"),
        ({"methods": [{"name": "ideal", "k": range(1, 5000), "cascades": range(1, 5000)}]}, "limit"),
    ],
)
def test_a_mistake_is_named(run, keys, message):
    with pytest.raises(icl.IclError, match=f"(?s){message}"):
        run(**keys)


@pytest.mark.slow
@pytest.mark.usefixtures("empty_cache")
def test_the_dry_run_counts_the_selection_and_training_that_the_run_does(tmp_path, tiny_masked, monkeypatch):
    study = suite(
        tasks=[entry("one"), entry("two")],
        models=[{"model": f"finetune:{tiny_masked()}", "epochs": 1, "min_steps": 0, "as": "tuned"}],
        methods=["random", "entropy"],
        active_learning={"initial": 8, "batch": 4, "rounds": 2},
        budgets=[12],
        replicates=1,
        test_size=4,
    )
    forecast = icl.forecast(study, tmp_path / "out", progress=False)
    trained = spy(monkeypatch, ModelRunner, "train")
    results = icl.run(study, tmp_path / "out", progress=False)
    rows_read = sum(cell["selection_rows_read"] for cell in results.cells if cell["budget"] == 16)
    selection = first(forecast.selection, method="entropy")
    assert (selection["selections"], selection["rows_read"]) == (2, rows_read)
    assert rows_read >= 2 * (32 + 28)
    # An upper bound: the two methods' random starts turn out to be the same labels.
    assert len(trained) <= forecast.training[0]["trainings"] <= len(trained) + 2
    done = icl.forecast(study, tmp_path / "out", progress=False)
    assert (done.selection, done.training) == ([], [])
