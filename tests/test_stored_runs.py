"""Run folders of earlier releases report what they measured, and only the newest format is written."""

import json
import shutil
from pathlib import Path

import pandas
import pytest
from helpers import Page, read_csv, run_icl, spy

import icl
from icl.eval.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

FIXTURES = Path(__file__).parent / "fixtures"
#: Each as that release wrote it, with the CSV files of its report. `run-format-1` and `run-format-2` are
#: earlier still: they lack keys that their formats gained later.
RELEASED = {"a533f9d": 1, "78ae20f": 2}


@pytest.fixture
def stored(tmp_path):
    def copy(name):
        if name == "a533f9d":
            shutil.unpack_archive(FIXTURES / "a533f9d.zip", tmp_path)
            return tmp_path / "classes" / "run"
        return shutil.copytree(FIXTURES / name.replace("78ae20f", "run-format-2-78ae20f"), tmp_path / "moved")

    return copy


def page_text(results):
    return " ".join(Page((results.folder / "report" / "index.html").read_text()).text.split())


def edit_manifest(folder, edit):
    edit(manifest := json.loads((folder / "run.json").read_text()))
    (folder / "run.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(("release", "run_format"), RELEASED.items())
def test_a_released_run_gives_the_figures_that_it_gave_and_is_not_rewritten(stored, release, run_format):
    folder = stored(release)
    manifest = (folder / "run.json").read_text()
    assert json.loads(manifest)["format"] == run_format
    before = {path: pandas.read_csv(path) for path in (folder / "report").glob("*.csv")}
    shutil.rmtree(folder / "report")
    icl.report(folder)
    assert len(before) >= 6
    for path, old in before.items():
        # A later release may add columns. Numbers may differ by rounding, as they do between processors.
        pandas.testing.assert_frame_equal(pandas.read_csv(path)[old.columns], old, rtol=1e-9)
    assert (folder / "run.json").read_text() == manifest


@pytest.mark.slow
def test_a_format_1_run_still_reports_the_same(stored):
    folder = stored("run-format-1")
    expected = read_csv(folder / "report/results.csv")
    shutil.rmtree(folder / "report")
    done = run_icl("report", folder, "--json")
    assert read_csv(folder / "report/results.csv") == [row | {"prompt": ""} for row in expected]
    assert {row["verdict"] for row in json.loads(done.stdout)["comparisons"]} == {"inconclusive"}
    assert "Topic:" in Page((folder / "report/index.html").read_text()).text
    assert {path.read_bytes()[:4] for path in (folder / "report/plots").iterdir()} == {b"%PDF", b"<?xm"}


def test_a_stored_suite_of_format_2_opens_whole(stored):
    results = icl.report(stored("run-format-2"))
    differences = {row["task"]: row["gap"] for row in results.comparisons if row["metric"] == "accuracy"}
    assert differences == pytest.approx({"one": -1 / 12, "two": 0, "mean": -1 / 24})
    assert (len(results.cells), [row["task"] for row in results.missing]) == (8, ["three"])


def test_a_stored_run_of_format_3_has_its_prompts_and_its_best_setting(stored):
    results = icl.report(stored("run-format-3"))
    assert [cell["prompt"] for cell in results.cells] == ["", "described"]
    best = json.loads((results.folder / "report" / "best.json").read_text())["support"]
    assert (best["model"]["name"], best["method"]["name"], best["labels"]) == ("hybrid", "random", 8)


def test_a_run_made_with_split_keeps_the_names_of_its_test_sets(stored):
    results = icl.report(stored("78ae20f"))
    assert {row["test_set"] for row in results.scores} == {"random", "domain"}
    assert "on the test set 'domain'" in results.conclusion


@pytest.mark.parametrize(
    ("name", "expected", "warns"),
    [
        ("run-format-1", "hf:openai-community/gpt2: none", False),
        ("78ae20f", "knn: none; smoothed: smooth", True),
    ],
)
def test_the_post_processing_is_what_the_run_recorded(stored, name, expected, warns):
    results = icl.report(stored(name))
    assert f"recorded this post-processing ({expected})" in page_text(results)
    assert any(expected in warning for warning in results.warnings) == warns


def test_models_with_the_same_post_processing_get_no_warning(stored):
    folder = stored("78ae20f")
    edit_manifest(folder, lambda run: run["tasks"][0]["models"]["knn"].update(pipeline={"smooth": True}))
    results = icl.report(folder)
    assert "post-processing (knn: smooth; smoothed: smooth)" in page_text(results)
    assert "post-processing" not in " ".join(results.warnings)


def test_auto_stood_for_fast_votek_in_a_run_without_its_methods_classes(stored):
    folder = stored("a533f9d")
    assert "fast-votek" not in " ".join(icl.report(folder).warnings)
    edit_manifest(folder, lambda run: run.pop("methods"))
    assert "`auto` stands for fast-votek" in " ".join(icl.report(folder).warnings)


def test_even_the_plainest_study_is_written_in_the_newest_format(run, light_embedder):
    manifest = json.loads((run(embedder=light_embedder).folder / "run.json").read_text())
    assert (manifest["format"], manifest["suite"], len(manifest["tasks"])) == (3, False, 1)


def test_each_cell_is_read_once(stored, monkeypatch):
    reads = spy(monkeypatch, RunFolder, "cell")
    results = icl.report(stored("78ae20f"))
    assert sorted(key for _, key in reads) == sorted(cell["key"] for cell in results.cells)
