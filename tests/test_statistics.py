"""Intervals and verdicts, where the truth is known."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from replicate_simulation import ACCURACY, against_random, score_frame
from scipy.stats import binomtest

from icl.data.sampling import shuffled_units, weighted_sample
from icl.eval.report.analysis import Analysis
from icl.eval.report.answer import best_settings, conclusion
from icl.eval.report.cells import ScoredRows
from icl.eval.report.columns import CELL, Metric
from icl.eval.report.comparisons import compare_methods
from icl.eval.report.frames import make_frame
from icl.eval.report.scores import mean_score
from icl.eval.report.stored import StoredTestSet
from icl.eval.report.trials import Seeds
from icl.metrics import scores
from icl.metrics.intervals import VarianceComponents, holm, wilson_interval
from icl.metrics.savings import labels_to_reach


def plain_rows(count, per_unit=1):
    return StoredTestSet(
        [], [{"unit": str(n // per_unit), "weight": 1, "groups": ()} for n in range(count)], 1
    )


ROWS = plain_rows(256)


def simulate(rng, chances, *, seed_sd=0.02, seeds=3, test=ROWS, metric=ACCURACY):
    """Trials for {(method, budget): accuracy}. Half the time, a row's luck is the same in every cell."""
    sample = test.sample
    difficulty = rng.random(sample.units)[sample.unit_of]
    simulated = {}
    for setting, chance in chances.items():
        by_seed = {}
        for seed in range(seeds):
            fresh, keeps = rng.random((2, sample.units))[:, sample.unit_of]
            right = np.where(keeps < 0.5, difficulty, fresh) < chance + rng.normal(0, seed_sd)
            by_seed[seed] = scores.mean(sample, right.astype(float))
        simulated[setting] = Seeds(metric, test, by_seed, {})
    return simulated


def conclude(simulated, metric=ACCURACY):
    frame, nothing = score_frame(simulated), make_frame([], [*CELL, "metric", "teacher_labels"])
    comparisons = compare_methods(frame, "random")
    task = Analysis(
        "task",
        [metric],
        "random",
        "seed",
        nothing,
        nothing,
        frame,
        comparisons,
        *[nothing] * 4,
        {},
        nothing,
        nothing,
    )
    return conclusion(best_settings(task), [task])


def trials(gain, count=400, **options):
    rng = np.random.default_rng(0)
    chances = {("random", 18): 0.6, ("new", 18): 0.6 + gain}
    return [against_random(simulate(rng, chances, **options))[0] for _ in range(count)]


@pytest.mark.parametrize(
    "options",
    [{"seed_sd": 0}, {"seed_sd": 0.02}, {"seed_sd": 0.08}, {"test": plain_rows(256, per_unit=8)}],
    ids=["rows only", "seeds by 2", "seeds by 8", "dialogues"],
)
@pytest.mark.slow
def test_equal_methods_are_seldom_called_different(options):
    assert np.mean([row.verdict != "inconclusive" for row in trials(0, **options)]) <= 0.08


@pytest.mark.slow
def test_a_gain_of_ten_points_is_covered_and_mostly_found():
    rows = trials(0.1)
    assert np.mean([row.low <= 0.1 <= row.high for row in rows]) >= 0.9
    assert np.mean([row.verdict == "better" for row in rows]) >= 0.6
    assert all((row.verdict == "better") == (row.low > 0) for row in rows)


@pytest.mark.slow
def test_many_equal_methods_seldom_give_a_finding():
    rng, chances = np.random.default_rng(0), {(method, 18): 0.6 for method in ("random", *"abcdefgh")}
    runs = [against_random(simulate(rng, chances, seed_sd=0.05)) for _ in range(100)]
    assert np.mean([any(row.verdict != "inconclusive" for row in rows) for rows in runs]) <= 0.08
    assert np.mean([any(row.low * row.high > 0 for row in rows) for rows in runs]) > 0.1


def test_what_is_said_to_settle_a_difference_mostly_does():
    large = simulate(np.random.default_rng(1), {("random", 18): 0.6, ("new", 18): 0.6}, seeds=40)
    control, method = (np.array(list(entry.by_seed.values())) for entry in large.values())
    forty = VarianceComponents.estimate(method - control, 256)
    three = VarianceComponents(
        forty.between_units, forty.between_seeds * 40 / 3, forty.interaction * 40 / 3, 3, 256
    )
    seeds, times = three.size_to_detect(0.05, 0.05)
    found = [row.verdict == "better" for row in trials(0.05, 60, seeds=seeds, test=plain_rows(256 * times))]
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
            r"100 labels picked by new.* \d\d\.\d points better than random",
        ),
        ((0.1, 0.2), 6, False, r"^model with 100 random labels.* new is \d\d\.\d points worse than random"),
        ((0.1, 0.2), 6, True, r"^model with 18 labels picked by new.* points better than random"),
        ((0.3, 0.5), 3, False, r"The difference .* is inconclusive \(95% interval -\S+ to \+\S+\)\.$"),
        (
            (0.6, 0.2),
            6,
            False,
            "18 labels picked by new.* better .* But over all the budgets .* inconclusive",
        ),
        ((0.9, 0.9), 1, False, "is inconclusive: one seed gives no interval, so run three or more"),
    ],
)
def test_the_conclusion_says_what_the_rows_do(new, seeds, lower_is_better, expected):
    metric = Metric("accuracy", lower_is_better=lower_is_better)
    chances = {("random", 18): 0.3, ("random", 100): 0.5, ("new", 18): new[0], ("new", 100): new[1]}
    simulated = simulate(np.random.default_rng(0), chances, seeds=seeds, metric=metric)
    assert re.search(expected, conclude(simulated, metric))


def test_too_few_test_rows_are_named_as_the_reason_for_no_interval():
    simulated = simulate(np.random.default_rng(0), {("random", 18): 0, ("new", 18): 1}, test=plain_rows(9))
    assert conclude(simulated).endswith("an interval needs at least 10 test rows, dialogues or other units.")


def test_a_gain_says_what_labels_it_saves_and_an_open_difference_what_would_settle_it():
    random = {("random", 18): 0.3, ("random", 100): 0.5}
    gain, *_ = against_random(simulate(np.random.default_rng(0), random | {("new", 18): 0.7}, seeds=6))
    assert (gain.verdict, gain.random_needs, gain.random_labels) == ("better", "more than", 100)
    *_, mean = against_random(
        simulate(np.random.default_rng(0), random | {("new", 18): 0.3, ("new", 100): 0.5})
    )
    assert mean.verdict == "inconclusive"
    assert mean.seeds_to_settle * mean.rows_to_settle > 3 * 256


def test_a_missing_seed_is_left_out_on_both_sides():
    simulated = simulate(np.random.default_rng(0), {("random", 18): 0.5, ("new", 18): 0.6}, seed_sd=0.1)
    control, method = (own.by_seed for own in simulated.values())
    del method[1]
    (row,) = against_random(simulated)
    differences = [method[seed][0] - control[seed][0] for seed in (0, 2)]
    assert (row.seeds, row.gap, row.worst_seed) == pytest.approx((2, np.mean(differences), min(differences)))


def test_a_perfect_score_still_has_an_interval():
    (perfect,) = simulate(np.random.default_rng(0), {("random", 18): 2}).values()
    assert mean_score([perfect])["low"] == pytest.approx(1 - 3 / 256, abs=1e-3)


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
    rng, simulated = np.random.default_rng(0), {}
    for name, chance in ("seen", 0.7), ("shifted", 0.1):
        simulated |= simulate(rng, {("random", 18, name): 0.5, ("new", 18, name): chance}, seeds=6)
    expected = r"'seen'.* new is \S+ points better .* 'shifted'.* new is [34]\S+ points worse"
    assert re.search(expected, conclude(simulated))


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "size"), [(16, 23), (27, 6)])
def test_the_worst_of_many_equal_groups_is_covered_and_gives_few_findings(groups, size):
    rng, names = np.random.default_rng(0), list(map(str, range(groups)))
    rows = [{"unit": str(row), "weight": 1, "groups": [name]} for row, name in enumerate(names * size)]
    test, metric, covered, found = StoredTestSet(names, rows, 5), Metric("worst_group_accuracy"), [], []
    for _ in range(100):
        simulated = {}
        for method in "random", "new":
            # All seeds agree, which is the hard case, and so one seed's rows stand for all.
            right = (rng.random(len(rows)) < 0.6).astype(float)
            by_seed = dict.fromkeys(range(3), scores.worst_group(test.sample, right))
            simulated[method, 18] = Seeds(metric, test, by_seed, {0: ScoredRows([], [], right, {})})
        frame = score_frame(simulated)
        covered.append(frame.low[1] <= 0.6 <= frame.high[1])
        found.append(compare_methods(frame, "random").verdict[0] != "inconclusive")
    assert np.mean(covered) >= 0.9
    assert np.mean(found) <= 0.08


@pytest.mark.parametrize("right", [0, 7, 20])
def test_wilsons_interval_is_scipys(right):
    assert wilson_interval(right / 20, 20) == pytest.approx(
        binomtest(right, 20).proportion_ci(method="wilson")
    )


def test_a_small_difference_keeps_its_sign_but_a_rounding_error_has_none():
    assert ACCURACY.format_range(-0.2, -0.0004, signed=True) == "-20.0 to -0.0"
    assert ACCURACY.format(-1e-17, signed=True) == "+0.0"
