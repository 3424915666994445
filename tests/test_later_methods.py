"""k-means, TypiClust, IDEAL and AdaICL against their definitions."""

import math
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_selection import ROOMY, candidates, cosines, naive_votes, pools, toy_confidence, with_toy_model

import icl
from icl.embedding.pool import Pool
from icl.selection.clusters import pool_clusters
from icl.selection.ideal import Ideal
from icl.selection.state import SelectionState

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


def state_of(vectors, labelled=()):
    return SelectionState(Pool.of_vectors(vectors), labelled, {}, 0)


def to_centre(x, row, rows):
    return math.dist(x[row], x[rows].mean(axis=0))


def to_neighbours(x, row, rows):
    return np.mean(sorted(math.dist(x[row], x[other]) for other in rows if other != row)[:20] or [0])


@pytest.mark.parametrize(
    ("method", "cost", "ignored"), [("kmeans", to_centre, 0), ("typiclust", to_neighbours, 5)]
)
@settings(max_examples=50)
@given(pools(), st.integers(1, 12))
@pytest.mark.slow
def test_each_pick_is_the_best_of_the_cluster_with_the_fewest_labels(method, cost, ignored, pool, count):
    vectors, labelled = pool
    state, chosen = state_of(vectors, labelled), list(labelled)
    picks = icl.select(vectors, count, method, labelled=labelled)
    assert len(picks) == min(count, len(candidates(vectors, labelled)))
    for pick in picks:
        left = set(candidates(vectors, chosen))
        clusters = [rows for rows in pool_clusters(state, len(labelled) + len(picks)) if left & set(rows)]
        rows = min(clusters, key=lambda own: (len(own) <= ignored, len(set(own) & set(chosen)), -len(own)))
        costs = {row: cost(state.pool.vectors, row, rows) for row in left & set(rows)}
        assert costs[pick] == pytest.approx(min(costs.values()), abs=1e-5)
        chosen.append(pick)


@pytest.mark.parametrize("method", ["kmeans", "typiclust"])
def test_the_groups_without_a_label_get_one_each(method):
    groups = np.arange(200) % 5
    vectors = 10 * np.eye(5)[groups] + np.random.default_rng(0).standard_normal((200, 5))
    assert sorted(groups[icl.select(vectors, 3, method, labelled=[0, 3])]) == [1, 2, 4]


def test_an_edge_is_live_with_its_share_of_the_cosines():
    vectors = np.random.default_rng(0).standard_normal((14, 4)).astype(np.float32)
    expected = np.zeros((14, 14))
    for row, near in enumerate(naive_votes(vectors, 10)):
        weights = np.maximum(cosines(vectors)[row, near], 0)
        expected[row, near] = weights / weights.sum()
    graphs = Ideal(cascades=2000).live_edges(state_of(vectors))
    assert np.mean([graph.toarray() for graph in graphs], axis=0) == pytest.approx(expected, abs=0.04)


@settings(max_examples=30)
@given(pools(), st.integers(1, 8))
def test_each_ideal_pick_reaches_the_most(pool, count):
    vectors, labelled = pool
    graphs = [nx.DiGraph(edges.toarray()) for edges in Ideal().live_edges(state_of(vectors))]
    reach = [
        {(at, v) for at, g in enumerate(graphs) for v in {u, *nx.descendants(g, u)}}
        for u in range(len(vectors))
    ]
    chosen = list(labelled)
    while len(chosen) < len(labelled) + count and (rows := candidates(vectors, chosen)):
        chosen.append(max(rows, key=lambda u: len(reach[u].union(*(reach[v] for v in chosen)))))
    assert icl.select(vectors, count, "ideal", labelled=labelled) == chosen[len(labelled) :]


@settings(max_examples=40)
@given(pools(smallest=12), st.integers(8, 30), st.integers(1, 15))
@example(ROOMY, 25, 5)
def test_adaicl_covers_the_hard_half_in_two_phases(pool, budget, k):
    vectors, _ = pool
    picks, shown = with_toy_model("adaicl", vectors, budget, k=k)
    budget, votes = min(budget, len(candidates(vectors, []))), naive_votes(vectors, k)
    chosen, asked_at = icl.select(vectors, min(10, budget), "kmeans"), []

    def worth(u, voters):
        own = [v for v in voters if u in votes[v] and v not in chosen]
        return sum(Fraction(1, 10 ** len(set(votes[v]) & set(chosen))) for v in own)

    for size in filter(None, [math.ceil((budget - len(chosen)) / 2), (budget - len(chosen)) // 2]):
        asked_at.append(len(chosen))
        ranked = sorted(candidates(vectors, chosen), key=lambda row: toy_confidence(row, chosen))
        hard = sorted(ranked[: max(size, len(ranked) // 2)])
        voters = [v for v in range(len(vectors)) if any((vectors[v] == vectors[u]).all() for u in hard)]
        for _ in range(size):
            chosen.append(max((u for u in hard if u not in chosen), key=lambda u: worth(u, voters)))
    assert picks == chosen
    assert list(map(len, shown)) == asked_at
