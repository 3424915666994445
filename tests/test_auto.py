import numpy as np
import pytest
from helpers import spy
from hypothesis import given, settings
from hypothesis import strategies as st

import icl
from icl.embedding import pool
from icl.embedding.geometry import centre, pool_mean
from icl.embedding.graph import nearest_neighbours
from icl.embedding.space import Smoother, smooth_over_graph
from icl.selection import auto

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


def unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


def cloud(size, seed=0, width=8):
    raw = np.random.default_rng(seed).standard_normal((size, width)).astype("f")
    return centre(raw, pool_mean(raw))


def blobs(sizes, width, spread=0.3):
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(len(sizes)), sizes)
    noise = spread * rng.standard_normal((len(classes), width))
    return (rng.standard_normal((len(sizes), width))[classes] + noise).astype("f"), classes


@settings(max_examples=20)
@given(st.integers(2, 60), st.integers(0, 15), st.integers(0, 99))
def test_smoothing_over_the_graph_follows_the_formula(size, k, seed):
    x = cloud(size, seed)
    near, z = nearest_neighbours(x, k, np.arange(size)), x.astype(float)
    for _ in range(2):
        z = np.array([unit(0.3 * x[i] + 0.7 * unit(z[near[i]].sum(axis=0))) for i in range(size)])
    assert smooth_over_graph(x, near) == pytest.approx(z, abs=1e-4)


@pytest.mark.parametrize(("size", "k"), [(1, 0), (49, 0), (160, 3), (900, 15)])
def test_a_query_is_smoothed_by_the_formula_alone_or_in_a_batch(size, k):
    anchors, queries = cloud(size), cloud(7, seed=1)

    def step(x, pulls):
        cosines = anchors.astype(float) @ x
        weights = np.clip((cosines - np.sort(cosines)[-k - 1]) / 0.01, 0, 1)
        return unit(0.3 * x + 0.7 * min(1, weights.sum()) * unit(weights @ pulls))

    first = np.array([step(x, anchors) for x in anchors])
    expected, smoother = np.array([step(x, first) for x in queries]), Smoother.over(anchors)
    assert smoother(queries) == pytest.approx(expected, abs=1e-4)
    assert smoother(queries[3:4]) == pytest.approx(expected[3:4], abs=1e-4)


def test_the_order_of_tied_anchors_changes_nothing():
    anchors = np.sign(cloud(200, width=4)) / 2
    queries = cloud(9, width=4)
    assert Smoother.over(anchors[::-1].copy())(queries) == pytest.approx(
        Smoother.over(anchors)(queries), abs=1e-5
    )


@pytest.mark.parametrize("width", [16, 200])
def test_each_cluster_gives_the_point_nearest_its_unsmoothed_mean_largest_first(width):
    raw, classes = blobs([20, 150, 40, 90], width)
    x, expected = centre(raw, pool_mean(raw)), []
    for number in 1, 3, 2, 0:
        rows = np.flatnonzero(classes == number)
        expected.append(min(rows, key=lambda row: np.linalg.norm(x[row] - x[rows].mean(axis=0))))
    assert icl.select(raw, 4) == icl.select(raw, 4, "auto") == expected


def test_it_goes_on_with_the_clusters_that_have_no_label():
    raw, classes = blobs([50] * 6, 16)
    assert sorted(classes[icl.select(raw, 3, labelled=[0, 120, 299])]) == [1, 3, 4]


def test_it_finds_more_classes_than_kmeans_in_a_noisy_pool():
    rng = np.random.default_rng(0)
    classes = np.arange(1500) % 30
    raw = rng.standard_normal((30, 60))[classes] + 2.0 * rng.standard_normal((1500, 60))

    def classes_found(method):
        return sum(len(set(classes[icl.select(raw, 30, method, seed=seed)])) for seed in range(3))

    assert classes_found("auto") > classes_found("kmeans")


def test_the_main_directions_keep_the_cosines_of_a_flat_pool():
    x = centre(cloud(300, width=20) @ cloud(20, width=400), np.zeros(400, "f"))
    projected = auto._in_main_directions(x)
    assert projected.shape == (300, 128)
    assert projected @ projected.T == pytest.approx(x @ x.T, abs=1e-4)


def test_neighbours_that_tie_but_for_rounding_do_not_pull():
    anchors = cloud(200, width=64)
    anchors[:5] = anchors[0] * (1 + 2e-7 * np.arange(5, dtype="f"))[:, None]
    query = unit(anchors[0] + anchors[9] / 2)[None]
    assert Smoother.over(anchors)(query) == pytest.approx(query, abs=1e-3)


def test_many_labels_do_not_multiply_the_clusters_and_budgets_share_the_graph(monkeypatch, run):
    clustered, built = spy(monkeypatch, auto, "k_means"), spy(monkeypatch, pool, "nearest_neighbours")
    monkeypatch.setattr(auto, "MOST_COUNTED_LABELS", 20)
    assert len(icl.select(cloud(300), 5, labelled=range(150))) == 5
    assert clustered[0][1] == 25
    run(methods=["auto"], budgets=[4, 8, 12])
    assert len(built) == 2


def test_a_large_pool_is_clustered_on_a_sample_that_knows_labels_copies_and_exclusions(monkeypatch):
    monkeypatch.setattr(auto, "SAMPLE_ROWS", 0)
    clustered = spy(monkeypatch, auto, "k_means")
    raw, classes = blobs([500] * 6, 16)
    assert sorted(classes[icl.select(raw, 3, labelled=[0, 1200, 2999])]) == [1, 3, 4]
    assert len(clustered[0][0]) == 6 * auto.MIN_ROWS_PER_CLUSTER
    # A sample would miss the few rows that are no copies.
    raw[3:] = raw[3]
    assert sorted(icl.select(raw, 3, labelled=[2000])) == [0, 1, 2]
