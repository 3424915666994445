import json
import re
import shutil
import subprocess
import time
import warnings

import pytest
from filelock import FileLock
from helpers import (
    PLAIN,
    POOL_CSV,
    SUPPORT_TASK,
    TEST_CSV,
    Page,
    accuracies,
    icl_command,
    read_csv,
    selections,
    spy,
    stored_rows,
)
from transformers import AutoModelForCausalLM

import icl
from icl.core.cache import Cache
from icl.core.identity import class_identity
from icl.embedding import pool
from icl.eval.stages import trial
from icl.learners.learner import Traits
from icl.learners.model_loading import load_learner

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


class Unsure(icl.Learner):
    def traits(self, task):
        return Traits(gives=frozenset())

    def fit(self, labelled):
        raise AssertionError("The study should have been refused.")


@pytest.mark.real_plots
@pytest.mark.slow
def test_the_grid_shares_its_work(run, tiny, monkeypatch):
    loads = spy(monkeypatch, AutoModelForCausalLM, "from_pretrained")
    graphs = spy(monkeypatch, pool, "nearest_neighbours")
    loops = spy(monkeypatch, trial, "selection_rounds")
    results = run(
        methods=["random", "fast-votek", "votek"],
        budgets=[0, 6, 12, "all"],
        seeds=[0, 1],
        retrieval=["similar", "fixed"],
        test_size=4,
        models=[tiny(), "knn", tiny("short", max_context=64)],
    )
    rows = read_csv(results.folder / "report" / "results.csv")[::2]
    assert (
        ",".join(rows[0])
        == "task,test_set,model,method,selector_model,retrieval,budget,seed,metric,value,n,prompt"
    )
    per_mode = (3 * 2 + 1) * 2
    assert len(rows) == 2 * (1 + 2 * per_mode) + per_mode
    assert [row["model"] for row in rows if row["budget"] == "0"] == ["tiny", "short"]
    assert all(row["selector_model"] == (row["model"] if row["method"] == "votek" else "") for row in rows)
    assert (len(loads), len(graphs), len(loops)) == (1, 2, 2 * (2 + 3 * 2))
    for cell, row in zip(results.cells, rows, strict=True):
        stored = stored_rows(results, cell)
        assert float(row["value"]) == sum(item["output"] == item["gold"] for item in stored) / 4
        assert cell["labels"] == (80 if cell["budget"] == "all" else cell["budget"])
        assert max(item["input_tokens"] for item in stored) < (64 if cell["model"] == "short" else 96)


@pytest.mark.slow
def test_only_revealed_labels_are_shown_and_the_budget_is_kept(run, tiny):
    results = run(methods=["least-confidence"], budgets=[13], models=[tiny()])
    (selection,) = selections(results)
    assert selection["revealed"] == len(selection["picks"]) == 13
    shown = {i for row in stored_rows(results, results.cells[0]) for i in row["demonstration_ids"]}
    assert shown
    assert shown <= {pick["id"] for pick in selection["picks"]}


@pytest.mark.slow
def test_a_named_selecting_model_goes_first_and_loads_once(run, tiny, monkeypatch, empty_cache):
    loads = spy(monkeypatch, AutoModelForCausalLM, "from_pretrained")
    results = run(methods=[{"name": "votek", "model": "b"}], models=[tiny("a"), tiny("b", seed=1)])
    assert [row["selector_model"] for row in accuracies(results)] == ["b", "b"]
    assert (len(selections(results)), len(loads)) == (1, 2)


def test_models_that_select_for_each_other(run):
    methods = [{"name": "votek", "model": model, "as": f"by {model}"} for model in ("knn", "linear")]
    assert len(run(methods=methods, models=["knn", "linear"]).cells) == 4


@pytest.mark.slow
def test_more_labels_help_and_the_summary_is_paired(run):
    results = run(budgets=[8, "all"], seeds=[0, 1], pool_size=300, test_size=100)
    random, _, everything = results.scores[:3]
    values = [row["value"] for row in accuracies(results)]
    assert everything["mean"] > random["mean"] + 0.15
    assert results.comparisons[0]["gap"] == pytest.approx((sum(values[2:4]) - sum(values[:2])) / 2)
    assert random["worst_seed"] == min(values[:2])


def test_seeds_redraw_the_pool_but_not_the_test_rows(run):
    results = run(methods=["mfl"], seeds=[0, 1])
    first, second = ([row["id"] for row in stored_rows(results, cell)] for cell in results.cells)
    assert first == second
    first, second = ({pick["id"] for pick in selection["picks"]} for selection in selections(results))
    assert first != second


@pytest.mark.slow
def test_a_killed_run_ends_like_an_unbroken_one(write_study, tiny, tmp_path, fresh_replies, light_embedder):
    study = write_study(
        models=[tiny()], budgets=[6, 12], seeds=[0, 1, 2], test_size=20, embedder=light_embedder
    )
    unbroken, out = icl.run(study, out=tmp_path / "unbroken").folder, tmp_path / "killed"
    Cache("replies").path.unlink()
    with subprocess.Popen(icl_command("run", study, "--out", out)) as process:
        while len(list(out.glob("cells/*.jsonl"))) < 2 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert 2 <= len(list(out.glob("cells/*.jsonl"))) < 12
    assert len(icl.run(study, out=out).cells) == 12
    for name in "results.csv", "comparisons.csv":
        assert read_csv(out / "report" / name) == read_csv(unbroken / "report" / name)


def test_a_finished_run_does_nothing_again_even_after_a_move(run, tmp_path, monkeypatch):
    before = run().rows
    assert before
    (tmp_path / "out").rename(tmp_path / "moved")
    monkeypatch.setattr(trial.Trial, "evaluate", None)
    assert run("moved").rows == before
    with pytest.raises(TypeError, match="not callable"):
        run("new")


@pytest.mark.parametrize(
    "change", ["budget", "seed", "setting", "context", "weights", "train", "test", "task"]
)
@pytest.mark.slow
def test_nothing_stale_is_reused(run, tiny, tmp_path, change):
    for file in POOL_CSV, TEST_CSV, SUPPORT_TASK:
        shutil.copy(file, tmp_path)
    keys = {
        "task": "support.yaml",
        "data": {"train": "pool.csv", "test": "test.csv"},
        "methods": [{"name": "fast-votek", "k": 5}],
        "models": [tiny()],
    }
    earlier = run(**keys)
    before = stored_rows(earlier, earlier.cells[0])
    keys |= {
        "budget": {"budgets": [5]},
        "seed": {"seeds": [1]},
        "setting": {"methods": [{"name": "fast-votek", "k": 15}]},
        "context": {"models": [tiny(max_context=64)]},
        "weights": {"models": [tiny(seed=1)]},
    }.get(change, {})
    if name := {"train": "pool.csv", "test": "test.csv", "task": "support.yaml"}.get(change):
        text = (tmp_path / name).read_text().replace("Topic:", "Kind:")
        text = re.sub(r",[a-z]+(,[a-z]+)?\n", r",privacy\1\n", text).replace("text,privacy", "text,label")
        (tmp_path / name).write_text(text)
    reused, fresh = run(**keys), run("fresh", **keys)
    assert reused.rows == fresh.rows
    assert stored_rows(reused, reused.cells[0]) == stored_rows(fresh, fresh.cells[0]) != before


@pytest.mark.real_plots
def test_test_rows_in_the_pool_are_counted_and_left_out(run, tiny, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nmy parcel,delivery\nmy bill,billing\nmy login,login\n")
    (tmp_path / "b.csv").write_text("text,label\nmy  bill,billing\nsomething new,login\n")
    with pytest.warns(icl.Notice, match="up to 1 of 2 rows"):
        results = run(data={"train": "a.csv", "test": "b.csv"}, budgets=["all"], models=[tiny()])
    assert results.cells[0]["test_rows_in_pool"] == 1
    shown = {row["id"]: sorted(row["demonstration_ids"]) for row in stored_rows(results, results.cells[0])}
    assert shown == {"1": ["1", "3"], "2": ["1", "2", "3"]}


@pytest.mark.real_plots
@pytest.mark.slow
def test_a_budget_above_the_pool_is_capped_and_shown(run):
    with pytest.warns(icl.Notice, match="100 picks .* 80 distinct"):
        results = run(budgets=[100])
    assert {row["labels"] for row in results.scores} == {80}
    assert not results.comparisons
    assert "takes the whole pool of 80" in results.warnings[0]


@pytest.mark.real_plots
@pytest.mark.slow
def test_invalid_replies_are_counted_and_reported(run, tiny):
    with pytest.warns(icl.Notice, match="tiny: 12 of 12 predictions were invalid"):
        results = run(
            methods=["random"], models=[tiny(scoring="generate", max_new_tokens=2, constrain=False)]
        )
    assert results.rows[0]["value"] == 0


def test_several_test_sets_and_renamed_columns(run, tmp_path):
    for file in POOL_CSV, TEST_CSV:
        (tmp_path / file.name).write_text(file.read_text().replace("text,label", "Body,Queue", 1))
    tests = {"seen": "pool.csv", "new": "test.csv"}
    results = run(data={"train": "pool.csv", "test": tests, "columns": {"text": "body", "label": "queue"}})
    assert [row["test_set"] for row in results.cells] == ["seen", "new"] * 2
    assert [row | {"test_set": "test"} for row in results.rows if row["test_set"] == "new"] == run(
        "plain"
    ).rows


def test_a_users_own_selector_beside_the_study(run, tmp_path):
    (tmp_path / "my_methods.py").write_text(
        "import icl\n"
        "class Last(icl.Selector):\n"
        "    def propose(self, state, count):\n"
        "        return state.available.nonzero()[0][-1:]\n"
    )
    (selection,) = selections(run(methods=["my_methods:Last"], budgets=[3]))
    assert [pick["row"] for pick in selection["picks"]] == [79, 78, 77]
    (tmp_path / "my_methods.py").write_text((tmp_path / "my_methods.py").read_text().replace("-1:", "0:1:1"))
    picked = [
        [p["row"] for p in s["picks"]] for s in selections(run(methods=["my_methods:Last"], budgets=[3]))
    ]
    assert sorted(picked) == [[0, 1, 2], [79, 78, 77]]


def test_a_class_from_a_notebook_is_known_by_its_code():
    def identity(constant):
        namespace = {"__name__": "cell"}
        exec(f"class Mine:\n    def encode(self, texts):\n        return {constant}", namespace)
        return class_identity(namespace["Mine"])

    assert identity(1) == identity(1) != identity(2)


def test_doubtful_labels_get_a_note(run, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nmy parcel,0\nmy bill,1\nmy bill,3\n")
    with pytest.warns(icl.Notice) as notes:
        run(data={"train": "a.csv", "test": str(TEST_CSV)})
    text = " ".join(str(note.message) for note in notes)
    assert "0 is delivery, 1 is billing" in text
    assert "1 rows repeat an earlier text with another label" in text


def test_a_name_is_text_in_a_spreadsheet(run):
    results = run(models=[{"model": "knn", "as": "=1+1"}])
    assert read_csv(results.folder / "report" / "results.csv")[0]["model"] == "'=1+1"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"budget": [1]}, "budget: unknown key. Did you mean 'budgets'"),
        ({"budgets": [-1]}, "budgets: write a list"),
        ({"budgets": [0]}, "Nothing to run"),
        ({"seeds": [1, 1]}, "two entries are called 1"),
        ({"seeds": 3}, "seeds: .*list"),
        ({"task": "trek"}, "Did you mean 'trec'"),
        ({"data": None}, "no data of its own"),
        ({"data": {"train": "gone.csv", "test": "gone.csv"}}, "gone.csv: cannot be read"),
        ({"methods": ["mfl", "mfl"]}, "Name one with `as:`"),
        ({"methods": [{"name": "votek", "kk": 3}]}, "Did you mean 'k'"),
        ({"methods": [{"name": "mfl", "model": "knn"}]}, "uses no model"),
        ({"models": ["knnn"]}, "Did you mean 'knn'"),
        ({"models": [{"model": "knn", "max_shots": 3}]}, "unknown setting 'max_shots'"),
        ({"models": ["test_study:Unsure"], "methods": ["votek"]}, "gives no probabilities"),
        ({"models": [{"model": "hf:openai-community/gpt2", "max_context": 9}]}, "no room for a query"),
        ({"models": [{"model": "hf:openai-community/gpt2", "max_shot": 3}]}, "Did you mean 'max_shots'"),
        ({"data": {"train": "a", "test": "a", "columns": {"text": "Label"}}}, "both an input and the labels"),
        ({"retrieval": ["nearest"]}, "'nearest'. Choose from: similar, learned, random"),
    ],
)
def test_a_wrong_study_is_refused_before_anything_runs(run, tmp_path, keys, message):
    with pytest.raises(icl.IclError, match=message):
        run(**keys)
    assert not (tmp_path / "out").exists()


def test_a_newer_or_busy_folder_is_left_alone(run, tmp_path):
    manifest = run().folder / "run.json"
    with FileLock(tmp_path / "out" / ".lock"), pytest.raises(icl.IclError, match="Another run"):
        run()
    manifest.write_text('{"format": 99}')
    with pytest.raises(icl.IclError, match="format 99"):
        run()
    assert manifest.read_text() == '{"format": 99}'


class OwnVote(icl.Learner):
    def fit(self, labelled):
        warnings.warn("Fitted by vote.", icl.Notice, stacklevel=1)
        return load_learner("knn").fit(labelled)


class OtherVote(OwnVote):
    pass


def test_a_run_says_each_notice_once(write_study, light_embedder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = json.loads(write_study(embedder=light_embedder, diagnostics=False).read_text())
    with pytest.warns(icl.Notice) as notices:
        results = icl.run(study | {"models": [OwnVote(), OtherVote()]}, max_cost=1, progress=False)
    assert len(results.cells) == 4
    for words in "OwnVote) loads", "OtherVote) loads", "Fitted by vote":
        assert sum(words in str(notice.message) for notice in notices) == 1
    assert sum("cost limit" in str(notice.message) for notice in notices) == 2


@pytest.mark.slow
def test_the_page_says_what_post_processing_there_is_with_no_labels(run, tiny):
    default = {key: value for key, value in tiny("default").items() if key not in PLAIN}
    keys = {"test_size": 4, "pool_size": 12, "methods": ["random"], "diagnostics": False}

    def page_of(results):
        return " ".join(Page((results.folder / "report" / "index.html").read_text()).text.split())

    results = run(models=[default, tiny("plain")], budgets=[0], **keys)
    assert len({str(stored_rows(results, cell)) for cell in results.cells}) == 1
    assert "With no labels, it recorded this post-processing (default: none; plain: none)" in page_of(results)
    assert "smooth" not in page_of(results)
    assert "post-processing" not in " ".join(results.warnings)

    results = run(models=[default, tiny("own", calibrate=True)], budgets=[0, 4], **keys)
    assert "post-processing (default: smooth, calibrate, blend; own: calibrate)" in page_of(results)
    assert "post-processing with no labels (default: none; own: calibrate)" in " ".join(results.warnings)
