"""Intervals and verdicts, where the truth is known."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from icl.data.sampling import shuffled_units, weighted_sample
from icl.eval.report.comparisons import compare_methods
from icl.eval.report.conclusion import conclude_on_methods, conclude_on_models
from icl.eval.report.records import Metric, ModelGap, Setting
from icl.eval.report.series import Series
from icl.metrics import scores
from icl.metrics.intervals import VarianceComponents, holm, wilson_interval
from icl.metrics.sample import Sample
from icl.metrics.savings import labels_to_reach

ACCURACY = Metric("accuracy")


def plain_sample(rows, per_unit=1):
    return Sample([str(row // per_unit) for row in range(rows)], [1] * rows, [()] * rows, [], 1)


ROWS = plain_sample(256)


def simulate(rng, chances, *, seed_sd=0.02, seeds=3, sample=ROWS):
    """Series for {(method, budget): accuracy}. Half the time, a row's luck is the same in every cell."""
    difficulty = rng.random(sample.units)[sample.unit_of]
    series = {}
    for (method, budget), chance in chances.items():
        setting = Setting("test", "model", "", method, budget)
        series[setting] = Series(setting, sample, budget, {"accuracy": {}})
        for seed in range(seeds):
            fresh, keeps = rng.random((2, sample.units))[:, sample.unit_of]
            right = np.where(keeps < 0.5, difficulty, fresh) < chance + rng.normal(0, seed_sd)
            series[setting].values["accuracy"][seed] = scores.mean(sample, right.astype(float))
    return series


def trials(gain, count=400, **options):
    rng = np.random.default_rng(0)
    chances = {("random", 18): 0.6, ("new", 18): 0.6 + gain}
    return [compare_methods(simulate(rng, chances, **options), "random", ACCURACY)[0] for _ in range(count)]


@pytest.mark.parametrize(
    "options",
    [{"seed_sd": 0}, {"seed_sd": 0.02}, {"seed_sd": 0.08}, {"sample": plain_sample(256, per_unit=8)}],
    ids=["rows only", "seeds by 2", "seeds by 8", "dialogues"],
)
@pytest.mark.slow
def test_equal_methods_are_seldom_called_different(options):
    assert np.mean([row.verdict != "inconclusive" for row in trials(0, **options)]) <= 0.08


def test_a_gain_of_ten_points_is_covered_and_mostly_found():
    rows = trials(0.1)
    assert np.mean([row.low <= 0.1 <= row.high for row in rows]) >= 0.9
    assert np.mean([row.verdict == "better" for row in rows]) >= 0.6
    assert all((row.verdict == "better") == (row.low > 0) for row in rows)


def test_many_equal_methods_seldom_give_a_finding():
    rng, chances = np.random.default_rng(0), {(method, 18): 0.6 for method in ("random", *"abcdefgh")}
    runs = [compare_methods(simulate(rng, chances, seed_sd=0.05), "random", ACCURACY) for _ in range(100)]
    assert np.mean([any(row.verdict != "inconclusive" for row in rows) for rows in runs]) <= 0.08
    assert np.mean([any(row.low * row.high > 0 for row in rows) for rows in runs]) > 0.1


def test_what_is_said_to_settle_a_gap_mostly_does():
    large = simulate(np.random.default_rng(1), {("random", 18): 0.6, ("new", 18): 0.6}, seeds=40)
    control, method = (np.array(list(entry.values["accuracy"].values())) for entry in large.values())
    forty = VarianceComponents.estimate(method - control, 256)
    three = VarianceComponents(
        forty.between_units, forty.between_seeds * 40 / 3, forty.interaction * 40 / 3, 3, 256
    )
    seeds, times = three.size_to_detect(0.05, 0.05)
    found = [
        row.verdict == "better" for row in trials(0.05, 60, seeds=seeds, sample=plain_sample(256 * times))
    ]
    assert 0.65 <= np.mean(found) <= 0.98


def test_holm_on_a_worked_case():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize(
    ("score", "expected"),
    [(0.4, ("at most", 10)), (0.6, ("about", 100)), (0.7, ("about", 1000)), (0.71, ("more than", 1000))],
)
def test_labels_saved_stays_within_the_budgets_that_were_run(score, expected):
    assert labels_to_reach(score, {10: 0.5, 1000: 0.7}) == expected


@pytest.mark.parametrize(
    ("new", "seeds", "lower_is_better", "expected"),
    [
        (
            (0.7, 0.95),
            6,
            False,
            r"^new beats random by \d\d\.\d points .* needs more than 100 labels to match its 18",
        ),
        ((0.1, 0.2), 6, False, "^new loses to random by"),
        ((0.1, 0.2), 6, True, "^new beats random by"),
        ((0.3, 0.5), 3, False, r"^Inconclusive: .* About \d+ seeds and [\d,]+ test rows would settle"),
        ((0.6, 0.2), 6, False, "^Inconclusive: .* it is better at 18 and worse at 100 labels"),
        ((0.9, 0.9), 1, False, "^Inconclusive: .* One seed cannot"),
    ],
)
def test_the_conclusion_says_what_the_rows_do(new, seeds, lower_is_better, expected):
    metric = Metric("accuracy", lower_is_better=lower_is_better)
    chances = {("random", 18): 0.3, ("random", 100): 0.5, ("new", 18): new[0], ("new", 100): new[1]}
    series = simulate(np.random.default_rng(0), chances, seeds=seeds)
    summaries = [entry.score(metric) for entry in series.values()]
    assert re.search(
        expected, conclude_on_methods(summaries, compare_methods(series, "random", metric), metric, "random")
    )


def test_a_missing_seed_is_left_out_on_both_sides():
    series = simulate(np.random.default_rng(0), {("random", 18): 0.5, ("new", 18): 0.6}, seed_sd=0.1)
    control, method = (entry.values["accuracy"] for entry in series.values())
    del method[1]
    (row,) = compare_methods(series, "random", ACCURACY)
    gaps = [method[seed][0] - control[seed][0] for seed in (0, 2)]
    assert (row.seeds, row.gap, row.worst_seed) == pytest.approx((2, np.mean(gaps), min(gaps)))


def test_a_perfect_score_still_has_an_interval():
    (series,) = simulate(np.random.default_rng(0), {("random", 18): 2}).values()
    assert series.score(ACCURACY).low == pytest.approx(1 - 3 / 256, abs=1e-3)


def test_rare_groups_get_their_rows_and_the_weighted_mean_stays_true():
    groups = [("rare",) if row < 100 else ("common",) if row < 1000 else () for row in range(2000)]
    estimates = []
    for draw in range(100):
        weights = weighted_sample(shuffled_units(range(2000), range(2000), str(draw)), groups, 200, 40)
        rare = np.array([row < 100 for row in weights])
        assert (len(weights), rare.sum()) == (200, 40)
        estimates.append(np.average(rare, weights=list(weights.values())))
    assert np.mean(estimates) == pytest.approx(0.05, abs=0.003)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from([(), ("a",), ("a", "b")])), min_size=1),
    st.integers(1, 30),
    st.integers(0, 4),
)
def test_a_sample_keeps_units_whole(rows, size, per_group):
    units, groups = zip(*rows, strict=True)
    weights = weighted_sample(shuffled_units(range(len(rows)), units, "test"), groups, size, per_group)
    drawn = {units[row] for row in weights}
    assert set(weights) == {row for row, unit in enumerate(units) if unit in drawn}
    assert len(weights) >= min(size, len(rows))
    assert all(0 < weight <= 1 for weight in weights.values())
    for name in "ab":
        assert sum(name in groups[row] for row in weights) >= min(
            per_group, sum(name in own for own in groups)
        )


def test_a_loss_under_shift_is_named_beside_a_gain():
    rng, series = np.random.default_rng(0), {}
    for name, chance in ("seen", 0.7), ("shifted", 0.1):
        for entry in simulate(rng, {("random", 18): 0.5, ("new", 18): chance}, seeds=6).values():
            setting = replace(entry.setting, test_set=name)
            series[setting] = replace(entry, setting=setting)
    summaries = [entry.score(ACCURACY) for entry in series.values()]
    text = conclude_on_methods(summaries, compare_methods(series, "random", ACCURACY), ACCURACY, "random")
    assert re.search(r"^new beats .* 'seen'.* 1 is worse on 'shifted': new loses to random by [34]", text)


@pytest.mark.parametrize(("groups", "size"), [(16, 23), (27, 6)])
def test_the_worst_of_many_equal_groups_is_covered_and_gives_few_findings(groups, size):
    rng, names, rows = np.random.default_rng(0), list(map(str, range(groups))), groups * size
    sample = Sample(list(map(str, range(rows))), [1] * rows, [[name] for name in names * size], names, 5)
    metric, covered, found = Metric("worst_group_accuracy"), [], []
    for _ in range(100):
        series = {}
        for method in "random", "new":
            # All seeds agree, which is the hard case.
            right, setting = (rng.random(rows) < 0.6).astype(float), Setting("test", "model", "", method, 18)
            values = {metric.name: dict.fromkeys(range(3), scores.worst_group(sample, right))}
            series[setting] = Series(setting, sample, 18, values, [scores.by_group(sample, right)[0]] * 3)
        summary = series[setting].score(metric)
        covered.append(summary.low <= 0.6 <= summary.high)
        found.append(compare_methods(series, "random", metric)[0].verdict != "inconclusive")
    assert np.mean(covered) >= 0.9
    assert np.mean(found) <= 0.08


@pytest.mark.parametrize("right", [0, 7, 20])
def test_wilsons_interval_is_scipys(right):
    assert wilson_interval(right / 20, 20) == pytest.approx(
        binomtest(right, 20).proportion_ci(method="wilson")
    )


def test_the_conclusion_names_the_largest_gap_between_models_that_is_real():
    def model_gap(model, gap, low, high, verdict):
        setting = Setting("test", model, "", "auto", 18)
        return ModelGap(setting, "knn", "accuracy", gap, low, high, gap, None, verdict, True, 3, 256)

    real = model_gap("linear", -0.1, -0.2, -0.0004, "worse")
    noisy = model_gap("gpt", 0.3, -0.1, 0.7, "inconclusive")
    assert conclude_on_models([real, noisy], [real, noisy], ACCURACY) == (
        "The models differ in 1 of 2 comparisons with knn, most for auto with linear: -10.0 points of "
        "accuracy (at 18 labels; 95% interval -20.0 to -0.0)."
    )
    assert "no model's gap to knn is conclusive" in conclude_on_models([noisy], [noisy], ACCURACY)
    assert conclude_on_models([], [], ACCURACY) == ""
