"""Studies in which each trial has its own pool, picks and test rows."""

import json
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from helpers import support_rows
from hypothesis import given
from hypothesis import strategies as st
from replicate_simulation import Design, coverage, coverage_over_tasks
from scipy import stats
from sklearn.metrics import f1_score
from toy_parts import Copying, WordHash

import icl
from icl.data.sampling import deal, share_sizes

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

ROWS = [
    {"text": text, "label": label, "author": f"a{n % 40}", "channel": "chat" if n % 9 else "phone"}
    for n, (text, label) in enumerate(random.Random(0).sample(support_rows(), len(support_rows())))
]
LABELS = sorted({row["label"] for row in ROWS})
TASK = {"name": "support", "inputs": ["text"], "output": "label", "classes": LABELS}


def study(**keys):
    return {
        "task": TASK,
        "data": {"train": ROWS},
        "test_share": 0.5,
        "embedder": WordHash(),
        "pool_size": 40,
        "methods": ["random", "mfl"],
        "budgets": [8],
        "models": ["knn"],
        "replicates": 6,
        "test_size": 48,
        "diagnostics": False,
    } | keys


@pytest.fixture
def run(tmp_path):
    return lambda out="out", **keys: icl.run(study(**keys), tmp_path / out, progress=False)


def predictions(results):
    """By method and replicate, the stored rows."""
    found = defaultdict(dict)
    for cell in results.cells:
        _, *rows = (results.folder / "cells" / f"{cell['key']}.jsonl").read_text().splitlines()
        found[cell["method"]][cell["seed"]] = list(map(json.loads, rows))
    return found


def ids(by_replicate):
    return {number: [row["id"] for row in rows] for number, rows in by_replicate.items()}


def stored_test_rows(results):
    (path,) = (results.folder / "tests").iterdir()
    return {row["id"]: row for row in map(json.loads, path.read_text().splitlines()[1:])}


def first(rows, **wanted):
    return next(row for row in rows if wanted.items() <= row.items())


def accuracy(rows):
    return np.mean([row["output"] == row["gold"] for row in rows])


def test_each_replicate_has_its_own_rows_and_picks_and_all_methods_share_the_rows(run):
    found = predictions(run(models=[Copying()]))
    shares = ids(found["random"])
    assert shares == ids(found["mfl"])
    assert [len(share) for share in shares.values()] == [8] * 6
    assert len({row for share in shares.values() for row in share}) == 48
    assert len({frozenset(rows[0]["demonstration_ids"]) for rows in found["mfl"].values()}) == 6


def test_the_interval_is_students_t_on_the_replicates_differences(run):
    results = run()
    found = predictions(results)
    gaps = [accuracy(found["mfl"][n]) - accuracy(found["random"][n]) for n in range(6)]
    expected, row = stats.ttest_1samp(gaps, 0), first(results.comparisons, metric="accuracy")
    assert (row["gap"], row["seeds"], row["n"]) == (pytest.approx(np.mean(gaps)), 6, 48)
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected.confidence_interval()))
    assert row["p"] == pytest.approx(expected.pvalue)
    score = first(results.scores, metric="accuracy", method="mfl")
    by_replicate = list(map(accuracy, found["mfl"].values()))
    assert (score["least"], score["greatest"]) == (min(by_replicate), max(by_replicate))


@pytest.mark.parametrize("metric", ["macro_f1", "my_metric:macro"])
def test_a_metric_that_is_no_mean_is_computed_on_all_rows_together(run, metric, tmp_path, monkeypatch):
    (tmp_path / "my_metric.py").write_text(
        "from sklearn.metrics import f1_score\n"
        "def macro(outputs, golds): return f1_score(golds, outputs, average='macro')\n"
    )
    monkeypatch.chdir(tmp_path)
    results = run(metrics=[metric])
    shares = list(predictions(results)["mfl"].values())

    def f1(parts):
        rows = [row for part in parts for row in part]
        return f1_score([row["gold"] for row in rows], [row["output"] for row in rows], average="macro")

    left_out = [f1(shares[:n] + shares[n + 1 :]) for n in range(6)]
    margin = stats.t.ppf(0.975, 5) * np.sqrt(5 * np.var(left_out))
    score = first(results.scores, metric=results.metrics[0].name, method="mfl")
    assert (score["mean"], score["low"]) == pytest.approx((f1(shares), f1(shares) - margin))
    assert f1(shares) != pytest.approx(np.mean([f1([share]) for share in shares]))


def test_a_unit_stays_in_one_replicate(run):
    results = run(unit="author", smallest_group=1, replicates=4)
    rows, replicates_of = stored_test_rows(results), defaultdict(set)
    for number, share in ids(predictions(results)["mfl"]).items():
        for row in share:
            replicates_of[rows[row]["unit"]].add(number)
    assert len(replicates_of) < len(rows)
    assert {len(numbers) for numbers in replicates_of.values()} == {1}


def test_groups_are_scored_on_all_replicates_rows_and_weighted_back(run):
    results = run(groups="channel", test_size=30, rows_per_group=8)
    rows = stored_test_rows(results)
    scored = [row | rows[row["id"]] for share in predictions(results)["mfl"].values() for row in share]
    by_group = {name: [row for row in scored if name in row["groups"]] for name in ("chat", "phone")}
    assert len(by_group["phone"]) >= 8
    for name, own in by_group.items():
        assert first(results.groups, method="mfl", group=name)["value"] == pytest.approx(accuracy(own))
    worst = first(results.scores, method="mfl", metric="worst_group_accuracy")
    assert worst["mean"] == pytest.approx(min(map(accuracy, by_group.values())))
    weights = [row["weight"] for row in scored]
    assert len(set(weights)) > 1
    weighted = np.average([row["output"] == row["gold"] for row in scored], weights=weights)
    assert first(results.scores, method="mfl", metric="accuracy")["mean"] == pytest.approx(weighted)


def test_a_dialogue_is_scored_whole_and_in_order(run):
    turns = [
        {"dialogue_id": f"d{d}", "turn_id": t, "system_utterance": "Yes?", "user_utterance": f"Area {d}, {t}"}
        | {"previous_state": {"area": str(t - 1)} if t else {}, "state": {"area": str(t)}}
        for d in range(30)
        for t in (2, 0, 1)
    ]
    results = run(task="multiwoz", data={"train": turns}, models=[Copying("{}")], replicates=4, test_size=24)
    rows = stored_test_rows(results)
    for share in ids(predictions(results)["mfl"]).values():
        assert [rows[row]["fields"]["user_utterance"][-1] for row in share] == list("012012")
        assert set(Counter(rows[row]["unit"] for row in share).values()) == {3}


def test_zero_shot_scores_every_replicates_rows(run):
    results = run(models=[Copying(LABELS[0])], budgets=[0])
    golds = [row["gold"] for share in predictions(results)["zero-shot"].values() for row in share]
    score = first(results.scores, metric="accuracy")
    assert (score["n"], score["mean"]) == (48, pytest.approx(golds.count(LABELS[0]) / 48))


def written(results, part):
    return {path: path.stat().st_mtime_ns for path in (results.folder / part).iterdir()}


def test_more_replicates_of_the_same_size_keep_every_cell(run):
    before = written(run(replicates=3, test_size=24), "cells")
    raised = run()
    assert before.items() < written(raised, "cells").items()
    assert {cell["key"] for cell in raised.cells} == {path.stem for path in written(raised, "cells")}
    assert raised.rows == run("fresh").rows


class Counting(Copying):
    asked = 0

    def generate(self, prompts, max_new_tokens, stop=()):
        Counting.asked += len(prompts)
        return super().generate(prompts, max_new_tokens, stop)


@pytest.mark.usefixtures("empty_cache")
def test_more_replicates_of_the_same_rows_keep_the_picks_and_the_replies(run):
    keys = {"models": ["test_replicates:Counting"], "methods": ["mfl"], "test_size": 16}
    selections = written(run(replicates=2, **keys), "selections")
    Counting.asked = 0
    raised = run(replicates=4, **keys)
    assert selections.items() < written(raised, "selections").items()
    assert Counting.asked == 8


def test_an_unfinished_run_compares_the_replicates_that_both_methods_have(run):
    results = run()
    found = predictions(results)
    (results.folder / "cells" / f"{first(results.cells, method='mfl', seed=2)['key']}.jsonl").unlink()
    row = first(icl.report(results.folder).comparisons, metric="accuracy")
    gaps = [accuracy(found["mfl"][n]) - accuracy(found["random"][n]) for n in (0, 1, 3, 4, 5)]
    assert (row["seeds"], row["n"], row["gap"]) == (5, 40, pytest.approx(np.mean(gaps)))


def test_an_open_comparison_says_what_would_settle_it(run):
    results = run(methods=["random", "diversity"])
    row = first(results.comparisons, metric="accuracy")
    assert row["verdict"] == "inconclusive"
    count = row["replicates_to_settle"]
    assert (row["test_size_to_settle"], row["calls_to_settle"]) == (8 * count, 2 * 8 * count)
    assert "is inconclusive" in results.conclusion
    tables = " ".join((results.folder / "report" / "tables.md").read_text().split())
    assert f"| {count} | {8 * count:,} | {16 * count:,} |" in tables


@pytest.mark.slow
def test_the_advised_replicates_mostly_find_the_difference():
    rng = np.random.default_rng(0)
    pilots = [Design(30, 20).compare(rng, 0.03) for _ in range(60)]
    advice = [row for row in pilots if row.replicates_to_settle and 0.025 < row.gap_to_settle < 0.035]
    design = Design(round(np.median([row.replicates_to_settle for row in advice])), 20)
    assert 0.68 <= np.mean([design.compare(rng, 0.03).verdict == "better" for _ in range(100)]) <= 0.92


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seeds": [0]}, "`seeds` or `replicates`, and not both"),
        ({"replicates": 49}, "each of the 49 needs a test row"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": [1, 2]}, "replicates"),
    ],
)
def test_a_design_that_cannot_run_is_refused(run, keys, message):
    with pytest.raises(icl.IclError, match=message):
        run(**keys)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=80), st.integers(1, 300), st.data())
def test_shares_are_disjoint_and_even_and_later_ones_change_no_earlier_one(unit_sizes, rows, data):
    replicates = data.draw(st.integers(1, len(unit_sizes)))
    sizes = share_sizes(unit_sizes, rows, replicates)
    shares = deal(len(unit_sizes), sizes)
    dealt = [unit for share in shares for unit in share]
    assert len(set(dealt)) == len(dealt) == sum(sizes)
    assert min(sizes) >= max(1, max(sizes) - 1)
    assert deal(len(unit_sizes), sizes[:-1]) == shares[:-1]
    assert rows < sum(unit_sizes) or len(dealt) == len(unit_sizes)


@pytest.mark.parametrize(
    "design", [Design(30, 20), Design(30, 20, rows_per_unit=5), Design(5, 120)], ids=["rows", "units", "five"]
)
def test_the_interval_covers_the_true_difference(design):
    # Three standard errors either side. benchmarks reliability intervals narrows that.
    assert 0.92 <= coverage(design, 500) <= 0.98


@pytest.mark.slow
def test_both_intervals_of_a_mean_over_tasks_cover_their_targets():
    these_tasks, new_task = coverage_over_tasks(Design(10, 20), 200, task_sd=0.1)
    assert 0.905 <= these_tasks <= 0.99
    assert 0.905 <= new_task <= 0.99
