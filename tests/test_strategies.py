"""Each active-learning strategy against its formula, written naively."""

import math

import numpy as np
import pytest
from helpers import run_selection
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import pairwise_distances

import icl
from icl.embedding.pool import Pool
from icl.learners.predictor import ModelOutputs
from icl.selection.active import round_rng
from icl.selection.clusters import k_means
from icl.selection.loop import propose
from icl.selection.promptal import calibrated
from icl.selection.registry import load_selector
from icl.selection.state import SelectionState

ON_ONE_PASS = ["promptal", "entropy", "coreset", "bert-km", "badge", "cal", "patron"]
LABELLED, BATCH = 12, 6


class Table:
    """A model whose probabilities and features are given."""

    def __init__(self, seed, size=90, classes=4):
        rng = np.random.default_rng(seed)
        self.p = rng.dirichlet(np.linspace(0.3, 2, classes), size)
        self.h, self.first, raw = (rng.normal(0.5, 1, (size, 5)).astype(np.float32) for _ in range(3))
        self.passes = rng.dirichlet(np.ones(classes), (10, size))
        self.pool = Pool.of_vectors(raw)
        self.known = rng.permutation(size)[: min(LABELLED, size - 1)].tolist()
        self.rest = [row for row in range(size) if row not in self.known]
        self.state = SelectionState(self.pool, self.known, dict.fromkeys(self.known, "a"), seed, self)

    def outputs(self, labels, rows):
        return ModelOutputs(self.p[rows], self.h[rows], self.first[rows])

    def dropout_outputs(self, labels, rows, passes, rng):
        return (ModelOutputs(table[rows]) for table in self.passes[:passes])

    def picks(self, method, count=BATCH, **settings):
        return propose(
            load_selector(method, initial=len(self.known), batch=BATCH, **settings), self.state, count
        )

    def clusters(self, vectors):
        found = k_means(vectors[self.rest], BATCH, round_rng(self.state))
        return [[self.rest[at] for at in members] for members in found]

    def best(self, score):
        return sorted(self.rest, key=lambda row: -score(row))[:BATCH]


@pytest.fixture(params=range(4))
def table(request):
    return Table(request.param)


def entropy(p):
    return -sum(value * math.log(value) for value in p if value)


def naive_calibration(p, rows, k):
    classes = range(p.shape[1])
    support = {row for label in classes for row in sorted(rows, key=lambda row: -p[row, label])[:k]}
    prior = [sum(p[row, label] for row in support) / len(support) for label in classes]
    return {r: [p[r, i] / prior[i] / sum(p[r, j] / prior[j] for j in classes) for i in classes] for r in rows}


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("support", [1, 7, 100])
def test_calibration_is_equations_5_and_6(table, support):
    expected = naive_calibration(table.p, range(90), support)
    assert calibrated(table.p, support) == pytest.approx(np.array(list(expected.values())))


def test_k_means_gives_a_fixed_point_of_lloyds_steps(table):
    clusters = k_means(table.h, BATCH, np.random.default_rng(0))
    nearest = pairwise_distances(table.h, [table.h[rows].mean(axis=0) for rows in clusters]).argmin(axis=1)
    assert [np.flatnonzero(nearest == number).tolist() for number in range(BATCH)] == list(
        map(list, clusters)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"support": 5},
        {"scale": False},
        {"correct_prior": False},
        {"cluster": False},
        {"uncertainty_weight": 0},
        {"uncertainty_weight": 0.5, "neighbours": 3},
        {"uncertainty_weight": 0.5, "features": "first-token"},
        {"uncertainty_weight": 0.5, "features": "embedder"},
    ],
    ids=str,
)
def test_promptal_is_equations_7_to_9(table, settings):
    h = {"first-token": table.first, "embedder": table.pool.vectors}.get(settings.get("features"), table.h)
    p = naive_calibration(table.p, table.rest, settings.get("support", 100))
    weight, k = settings.get("uncertainty_weight", 0.9), settings.get("neighbours", 10)
    u = {row: entropy(p[row] if settings.get("correct_prior", True) else table.p[row]) for row in table.rest}
    d = {row: sum(sorted(math.dist(h[row], h[j]) for j in table.known)[:k]) / k for row in table.rest}

    def joint(rows):
        def scaled(score, row):
            low, high = min(score[r] for r in rows), max(score[r] for r in rows)
            return (score[row] - low) / (high - low or 1) if settings.get("scale", True) else score[row]

        return lambda row: weight * scaled(u, row) + (1 - weight) * scaled(d, row)

    by_cluster = [max(rows, key=joint(rows)) for rows in table.clusters(h)]
    expected = by_cluster if settings.get("cluster", True) else table.best(joint(table.rest))
    assert table.picks("promptal", **settings) == expected


def test_entropy_and_bald(table):
    def disagreement(row):
        return entropy(table.passes[:, row].mean(axis=0)) - sum(map(entropy, table.passes[:, row])) / 10

    assert table.picks("entropy") == table.best(lambda row: entropy(table.p[row]))
    assert table.picks("bald") == table.best(disagreement)


def test_coreset(table):
    taken = list(table.known)
    for _ in range(BATCH):
        taken.append(max(table.rest, key=lambda row: min(math.dist(table.h[row], table.h[j]) for j in taken)))
    assert table.picks("coreset") == taken[LABELLED:]


def test_bert_km(table):
    h = unit(table.h)
    nearest = [
        min(rows, key=lambda row: math.dist(h[row], h[rows].mean(axis=0))) for rows in table.clusters(h)
    ]
    assert table.picks("bert-km") == nearest


def test_badge_samples_as_if_it_built_the_gradients(table):
    rest, rng = table.rest, round_rng(table.state)
    g = [np.outer(table.p[row] - np.eye(4)[table.p[row].argmax()], table.h[row]).ravel() for row in rest]
    taken = [int(np.argmax([np.linalg.norm(own) for own in g]))]
    while len(taken) < BATCH:
        weights = np.array([min(math.dist(own, g[j]) ** 2 for j in taken) for own in g])
        taken.append(rng.choice(len(rest), p=weights / weights.sum()))
    assert table.picks("badge") == [rest[at] for at in taken]


def test_cal(table):
    h, p = unit(table.h), table.p

    def contrast(row):
        near = sorted(table.known, key=lambda j: math.dist(h[row], h[j]))[:10]
        return sum(p[j, c] * math.log(p[j, c] / p[row, c]) for j in near for c in range(4)) / 10

    assert table.picks("cal") == table.best(contrast)


@pytest.mark.parametrize(("rho", "beta", "gamma", "mu"), [(0.01, 1, 0.3, 0.5), (2, 0.05, 0.5, 1.5)])
def test_patron(table, rho, beta, gamma, mu):
    x, p = table.pool.vectors, naive_calibration(table.p, table.rest, 100)

    def merit(row, rows):
        near = sorted(table.rest, key=lambda j: math.dist(x[row], x[j]))[:51]
        spread = sum(entropy(p[j]) * math.exp(-rho * math.dist(x[row], x[j]) ** 2) for j in near) / 51
        return spread - beta * math.dist(x[row], x[rows].mean(axis=0))

    def apart(row, others):
        return sum(min(d**2, mu) for d in sorted(math.dist(x[row], x[j]) for j in others)[:10]) / 10

    clusters = table.clusters(x)
    picks = [max(rows, key=lambda row: merit(row, rows)) for rows in clusters]
    for at, rows in enumerate(clusters):
        others = [*table.known, *picks[:at], *picks[at + 1 :]]
        picks[at] = max(rows, key=lambda row: merit(row, rows) + gamma * apart(row, others))
    settings = {} if rho == 0.01 else {"rho": rho, "beta": beta, "gamma": gamma, "mu": mu}
    assert table.picks("patron", **settings) == picks


@pytest.mark.filterwarnings("error")
@given(
    method=st.sampled_from([*ON_ONE_PASS, "bald"]),
    size=st.integers(2, 30),
    equal_features=st.booleans(),
    certain=st.booleans(),
)
def test_a_degenerate_model_still_fills_the_batch(method, size, equal_features, certain):
    table = Table(size, size)
    table.h *= not equal_features
    table.p = np.eye(4)[np.arange(size) % 2] if certain else table.p
    assert len(table.picks(method)) == min(BATCH, len(table.rest))


@pytest.mark.parametrize("method", [*ON_ONE_PASS, "bald"])
def test_smaller_budgets_are_prefixes_that_start_with_randoms_labels(method):
    table = Table(0)

    def picks(selector, count):
        return run_selection(selector, table.pool, count, gold_labels=["a"] * 90, acquisition_model=table)

    selector = load_selector(method, initial=5, batch=BATCH)
    longest = picks(selector, 20)
    assert longest[:5] == picks(load_selector("random"), 5)
    assert all(picks(selector, count) == longest[:count] for count in (3, 8, 11, 13))


@pytest.mark.parametrize("method", ["entropy", "promptal", "badge", "cal", "patron"])
def test_rows_without_probabilities_are_passed_over(method):
    table = Table(0)
    table.p[table.rest[4:]] = np.nan
    assert sorted(table.picks(method)) == table.rest[:4]
    table.p[:] = np.nan
    with pytest.raises(icl.IclError, match="no probabilities"):
        table.picks(method)


def test_only_cal_needs_probabilities_for_the_labelled_rows():
    table = Table(0)
    expected = table.picks("promptal", features="embedder")
    table.p[table.known] = np.nan
    assert table.picks("promptal", features="embedder") == expected
    with pytest.raises(icl.IclError, match="any labelled row"):
        table.picks("cal", features="embedder")
