"""The two promises: programs written for a released version keep working, and its folders open whole."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from itertools import chain, compress
from pathlib import Path

import pytest
from helpers import read_csv
from released import scenarios

import icl
from icl.core.cache import cache_folder

HERE = Path(__file__).parent
TABLES = "results", "scores", "comparisons", "model_gaps", "groups", "cells"
#: Post-processing now counts only as far as the labels support it, so this model's probabilities differ.
POST_PROCESSED = "adjusted"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::icl.Notice"),
    pytest.mark.usefixtures("fresh_replies"),
]
each_kind = pytest.mark.parametrize("kind", scenarios.TASKS)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """What a533f9d wrote: for each kind of task a run and a bank, and one cache of their replies."""
    folder = tmp_path_factory.mktemp("recorded")
    shutil.unpack_archive(HERE / "fixtures" / "a533f9d.zip", folder)
    return folder


@pytest.fixture
def completions(monkeypatch):
    # The release always smoothed in full. Labels that cut that back would retrieve other demonstrations.
    monkeypatch.setattr("icl.learners.labelled_set._vote_likelihood", lambda *_: 0.0)
    # The release reserved no texts for a later hold-out.
    monkeypatch.setattr("icl.bank.holdout.RESERVED_SHARE", 0)
    # The release's new banks retrieved by `similar`.
    monkeypatch.setattr("icl.bank.creation.LABEL_RETRIEVER", "similar")
    with scenarios.serving() as asked:
        yield asked


def copy_of(recorded, kind, target, *, without=()):
    folder = shutil.copytree(recorded / kind, target / kind, ignore=shutil.ignore_patterns(*without))
    # The upgrade step for a task's file.
    task = folder / "task.yaml"
    task.write_text(task.read_text().replace('"labels"', '"classes"'))
    return folder


def said(recorded, kind):
    return json.loads((recorded / kind / "said.json").read_text())


def first_requests(completions, kind):
    """Leaves out what the release did not ask: the probe for constraints, the second request for a reply that
    gave no label, and with classes the questions about labelled texts that weigh post-processing."""
    labelled = [row["text"] for row in scenarios.rows_of(kind)[scenarios.TRAIN]] if kind == "classes" else []
    return [
        body
        for body in completions
        if not re.search("Count on: one|Reply with only", str(body))
        and not ("messages" in body and any(text in body["messages"][-1]["content"] for text in labelled))
    ]


def assert_contains(new, old, place="top"):
    """A later release may add keys. Numbers may differ by rounding, as they do between processors."""
    if isinstance(old, dict):
        for key in old.keys() - {"seconds", "key", "selection"}:
            assert_contains(new[key], old[key], f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for position, pair in enumerate(zip(new, old, strict=True)):
            assert_contains(*pair, f"{place}[{position}]")
    else:
        assert new == (pytest.approx(old, rel=2e-3, abs=1e-4) if isinstance(old, float) else old), place


def as_number(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


def figures(run, without_zero_shot_of=(), without=()):
    def is_kept(row):
        models = {row.get("model"), row.get("against")}
        return models.isdisjoint(without) and (
            row.get("budget") != "0" or models.isdisjoint(without_zero_shot_of)
        )

    return {
        name: [
            {key: as_number(cell) for key, cell in row.items()}
            for row in filter(is_kept, read_csv(run / "report" / f"{name}.csv"))
        ]
        for name in TABLES
    }


def cells(run):
    """Each cell's picks, prompts and predictions, in the study's order."""
    found = []
    manifest = json.loads((run / "run.json").read_text())
    for cell in manifest.get("tasks", [manifest])[0]["cells"]:
        picks, prompts = (
            run / "selections" / f"{cell['selection']}.json",
            run / "prompts" / f"{cell['key']}.json.gz",
        )
        lines = (run / "cells" / f"{cell['key']}.jsonl").read_text().splitlines()
        found.append(
            cell
            | {
                "picks": picks.exists() and json.loads(picks.read_text()),
                "prompts": prompts.exists() and json.loads(gzip.decompress(prompts.read_bytes())),
                "lines": list(map(json.loads, lines)),
            }
        )
    return found


@each_kind
@pytest.mark.real_plots
def test_a_study_gives_the_same_picks_prompts_predictions_and_figures(recorded, kind, tmp_path, completions):
    folder = copy_of(recorded, kind, tmp_path, without=["run"])
    results = scenarios.run_study(folder, kind)
    assert len(completions) > 20
    # With no demonstration the mock states no label. It is now asked again, and gives none, where a label
    # used to be taken from its first token's alternatives.
    corrected = set()
    for new, old in zip(cells(folder / "run"), cells(recorded / kind / "run"), strict=True):
        if new["model"] == POST_PROCESSED:
            assert_contains(new["picks"], old["picks"])
        elif any(line.get("asked_again") for line in new["lines"][1:]):
            assert {line["reply"] for line in old["lines"][1:]} == {scenarios.NO_ANSWER}
            assert {line["status"] for line in new["lines"][1:]} == {"invalid"}
            corrected.add(new["model"])
        else:
            assert_contains(new, old)
    assert_contains(*(figures(one / "run", corrected, [POST_PROCESSED]) for one in (folder, recorded / kind)))
    # What applies with no labels now has a caveat of its own, and so has a cost that is an estimate.
    warnings = [
        one for one in results.warnings if not re.search("processing with no labels|cautious estimate", one)
    ]
    assert len(warnings) == len(said(recorded, kind)["warnings"])


@each_kind
def test_replies_that_were_paid_for_are_not_asked_for_again(recorded, kind, tmp_path, completions):
    shutil.copytree(recorded / "cache", cache_folder(), dirs_exist_ok=True)
    folder = copy_of(recorded, kind, tmp_path, without=["run", "bank"])
    assert not scenarios.run_study(folder, kind).missing
    scenarios.build_bank(folder, kind)
    scenarios.use_bank(folder, kind)
    assert first_requests(completions, kind) == []


@each_kind
def test_a_run_folder_opens_whole_and_goes_on_from_its_replies(recorded, kind, tmp_path, completions):
    shutil.copytree(recorded / "cache", cache_folder(), dirs_exist_ok=True)
    folder = copy_of(recorded, kind, tmp_path, without=["report"])
    assert not icl.report(folder / "run").missing
    assert_contains(figures(folder / "run"), figures(recorded / kind / "run"))
    old = cells(folder / "run")
    assert not scenarios.run_study(folder, kind).missing
    assert first_requests(completions, kind) == []
    # Written replies are read again by today's rules, also those that votek picks by. Every other cell stays.
    for new_cell, old_cell in zip(cells(folder / "run"), old, strict=True):
        has_replies = old_cell["method"] == "votek" or any(line.get("reply") for line in old_cell["lines"])
        # So are the results of `knn` and `linear`, whose default for `smooth` is another.
        uses_embeddings = {old_cell["model"], old_cell["selector_model"]} & {"knn", "linear"}
        assert (new_cell["key"] != old_cell["key"]) == bool(has_replies or uses_embeddings)


@each_kind
@pytest.mark.usefixtures("completions")
def test_a_bank_gives_the_same_picks_prompts_and_predictions(recorded, kind, tmp_path):
    expected = said(recorded, kind)
    if kind == "classes":
        # The language models have the bank's post-processing. Only their probabilities differ.
        for row in chain(*expected["bank"]["predictions"][:2], expected["bank"]["rows"]):
            for key in "output", "probability", "probabilities", "confidence":
                row.pop(key, None)
        for key in "value", "low", "high":
            del expected["bank"]["status"]["estimate"][key]
    elif estimate := expected["bank"]["status"]["estimate"]:
        # With three hits or misses at most, the interval is now longer on that side.
        hits, misses = (share * estimate["n"] for share in (estimate["value"], 1 - estimate["value"]))
        for key in compress(("low", "high"), (0 < hits < 3.5, 0 < misses < 3.5)):
            del estimate[key]
    assert_contains(scenarios.use_bank(copy_of(recorded, kind, tmp_path / "old"), kind), expected["bank"])
    new = copy_of(recorded, kind, tmp_path / "new", without=["bank"])
    assert scenarios.build_bank(new, kind) == expected["picks"]
    assert_contains(scenarios.use_bank(new, kind), expected["bank"])


def test_a_program_that_uses_every_public_name_runs(tmp_path):
    program = [sys.executable, HERE / "released" / "program.py"]
    done = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.stdout == "Every public name works.\n", done.stderr[-3000:]
