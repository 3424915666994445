import tracemalloc
from fractions import Fraction
from math import ceil

import numpy as np
import pytest
from helpers import MINILM, run_selection, support_rows
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity

import icl
from icl.embedding import graph
from icl.embedding.pool import Pool
from icl.selection import coverage
from icl.selection.registry import load_selector

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

NESTED = ["random", "fast-votek", "mfl", "diversity", "ideal"]
MODEL_FREE = [*NESTED, "auto", "kmeans", "typiclust"]

# What the vote-k authors' code picks from `reference_vectors`.
REFERENCE = {
    "fast-votek": [
        889, 118, 161, 543, 307, 740, 432, 392, 486, 927, 247, 937, 947, 953, 762, 292, 115, 669, 1008,
        1084, 188, 102, 50, 1090, 1001, 918, 809, 800, 1186, 414, 145, 454, 334, 311, 402, 288, 104, 731,
        462, 335,
    ],
    "mfl": [
        13, 84, 117, 129, 160, 167, 269, 302, 328, 377, 391, 397, 432, 441, 498, 593, 595, 608, 609, 611,
        631, 656, 680, 690, 731, 765, 826, 889, 897, 947, 972, 1019, 1030, 1056, 1063, 1108, 1131, 1132,
        1171, 1187,
    ],
    "diversity": [
        788, 353, 632, 264, 682, 443, 1042, 465, 62, 772, 1108, 732, 547, 198, 403, 1040, 1193, 833, 697,
        93, 584, 462, 193, 487, 33, 222, 1118, 284, 797, 432, 422, 276, 207, 939, 154, 835, 744, 963, 75,
        272,
    ],
}  # fmt: skip


@pytest.fixture(scope="module")
def reference_vectors():
    r = np.random.RandomState(7)
    centres, w = r.standard_normal((12, 64)), 1 / np.arange(1, 13)
    rows = centres[r.choice(12, 1200, p=w / w.sum())]
    return (rows + 1.5 * r.standard_normal((1200, 64)) + 0.5).astype(np.float32)


@st.composite
def pools(draw, smallest=1):
    """Vectors, some of them copies, and a few rows that are already labelled."""
    size = draw(st.integers(smallest, 45))
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    vectors = (rng.standard_normal((size, 6)) + 1).astype(np.float32)
    if draw(st.booleans()):
        vectors = vectors[rng.integers(0, size, size)]
    return vectors, draw(st.lists(st.integers(0, size - 1), max_size=3, unique=True))


#: Many drawn pools and budgets end within a method's first ten picks, before it asks its model.
ROOMY = np.random.default_rng(0).standard_normal((45, 6)).astype(np.float32), []


def cosines(vectors):
    centred = vectors.astype(np.float64) - vectors.astype(np.float64).mean(axis=0)
    unit = [row / (np.linalg.norm(row) or 1) for row in centred]
    return np.array([[sum(a * b) for b in unit] for a in unit])


def candidates(vectors, labelled):
    excluded = [tuple(vectors[row]) for row in labelled]
    rows = [tuple(vector) for vector in vectors]
    return [i for i, row in enumerate(rows) if row not in excluded and rows.index(row) == i]


def naive_votes(vectors, k):
    cos, everyone = cosines(vectors), range(len(vectors))
    return [sorted((u for u in everyone if u != v), key=lambda u: (-cos[v, u], u))[:k] for v in everyone]


def best_voted(votes, labelled, rows):
    weights = {v: Fraction(1, 10 ** len(set(t) & set(labelled))) for v, t in enumerate(votes)}

    def score(u):
        return sum(weights[v] for v, targets in enumerate(votes) if u in targets and v not in labelled)

    scores = {u: score(u) for u in rows}
    return min(u for u in rows if scores[u] >= max(scores.values()) * (1 - Fraction(1, 10**12)))


def naive_fast_votek(vectors, count, k, labelled):
    votes, chosen = naive_votes(vectors, k), list(labelled)
    while len(chosen) < len(labelled) + count and (rows := candidates(vectors, chosen)):
        chosen.append(best_voted(votes, chosen, rows))
    return chosen[len(labelled) :]


def toy_confidence(row, labelled):
    return float(np.sin(row * 12.9898 + sum(labelled)))


def with_toy_model(method, vectors, count, **settings):
    """Returns the picks, and the labels that the model was shown at each call."""
    gold, shown = [f"label {row}" for row in range(len(vectors))], []

    def acquisition_model(labels, rows):
        shown.append(dict(labels))
        return [icl.Prediction("x", confidence=toy_confidence(row, labels)) for row in rows]

    selector = load_selector(method, **settings)
    picks = run_selection(
        selector, Pool.of_vectors(vectors), count, gold_labels=gold, acquisition_model=acquisition_model
    )
    assert all(list(labels) == picks[: len(labels)] for labels in shown)
    return picks, shown


def test_picks_equal_the_authors(reference_vectors):
    assert icl.select(reference_vectors, 40, method="fast-votek") == REFERENCE["fast-votek"]
    assert sorted(icl.select(reference_vectors, 40, method="mfl")) == REFERENCE["mfl"]
    first, *rest = REFERENCE["diversity"]
    assert icl.select(reference_vectors, 39, method="diversity", labelled=[first]) == rest


def test_working_in_blocks_changes_no_pick(reference_vectors, monkeypatch):
    monkeypatch.setattr(graph, "COSINES_AT_ONCE", 200_000)
    monkeypatch.setattr(graph, "RANKING_CELLS", 30_000)
    monkeypatch.setattr(coverage, "COSINES_AT_ONCE", 200_000)
    assert icl.select(reference_vectors, 40, method="fast-votek") == REFERENCE["fast-votek"]
    assert sorted(icl.select(reference_vectors, 40, method="mfl")) == REFERENCE["mfl"]


@given(pools(), st.integers(1, 50))
def test_graph_is_the_k_nearest_others(pool, k):
    vectors, _ = pool
    assert Pool.of_vectors(vectors).graph(k).votes_for.tolist() == list(map(sorted, naive_votes(vectors, k)))


@given(pools(), st.integers(1, 20), st.integers(1, 50))
def test_fast_votek_follows_the_formula(pool, count, k):
    vectors, labelled = pool
    picks = icl.select(vectors, count, method="fast-votek", k=k, labelled=labelled)
    assert picks == naive_fast_votek(vectors, count, k, labelled)


def test_fast_votek_survives_underflow():
    vectors = np.random.default_rng(0).standard_normal((90, 6)).astype(np.float32)
    votes = naive_votes(vectors, 85)
    picks = icl.select(vectors, 80, method="fast-votek", k=85, rho=1e6)
    for step in range(60, 80):  # Plain weights would be 1e-330 and less by now.
        before = set(picks[:step])
        weight = {v: 10 ** (6 * (85 - len(before & set(t)))) for v, t in enumerate(votes) if v not in before}
        score = {u: sum(w for v, w in weight.items() if u in votes[v]) for u in set(range(90)) - before}
        assert Fraction(score[picks[step]], max(score.values())) > 1 - 1e-9


@given(pools(), st.integers(1, 20))
def test_each_mfl_pick_covers_the_most(pool, count):
    vectors, labelled = pool
    cos, chosen = cosines(vectors), list(labelled)
    picks = icl.select(vectors, count, method="mfl", labelled=labelled)
    assert len(picks) == min(count, len(candidates(vectors, labelled)))
    for pick in picks:
        value = {u: cos[:, [*chosen, u]].max(axis=1).sum() for u in candidates(vectors, chosen)}
        assert value[pick] == pytest.approx(max(value.values()), abs=1e-4)
        chosen.append(pick)


def test_mfl_tells_close_first_gains_apart():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((3000, 768), dtype=np.float32)
    vectors = rng.standard_normal((30, 768), dtype=np.float32)[rng.integers(0, 30, 3000)] + 1.5 * noise
    # The two best gains are 3000.719 and 3000.716.
    gains = cosine_similarity(vectors - vectors.mean(axis=0, dtype=np.float64)).sum(axis=0)
    assert icl.select(vectors, 1, method="mfl") == [gains.argmax()] == [2744]


@given(pools(), st.integers(1, 20))
def test_each_diversity_pick_has_the_least_summed_cosine(pool, count):
    vectors, labelled = pool
    cos, chosen = cosines(vectors), list(labelled)
    picks = icl.select(vectors, count, method="diversity", labelled=labelled)
    assert len(picks) == min(count, len(candidates(vectors, labelled)))
    for pick in picks:
        value = {u: cos[u, chosen].sum() for u in candidates(vectors, chosen)}
        assert value[pick] == pytest.approx(min(value.values()), abs=1e-4)
        chosen.append(pick)


@given(pools(), st.integers(1, 30), st.integers(1, 12))
@example(ROOMY, 25, 5)
@pytest.mark.slow
def test_votek_follows_its_two_stages(pool, budget, k):
    vectors, _ = pool
    picks, shown = with_toy_model("votek", vectors, budget, k=k)
    budget = min(budget, len(candidates(vectors, [])))
    expected = naive_fast_votek(vectors, min(budget, max(10, ceil(budget / 10))), k, [])
    remaining = budget - len(expected)
    assert shown == ([{row: f"label {row}" for row in expected}] if remaining else [])
    if remaining:
        ranked = sorted(candidates(vectors, expected), key=lambda row: toy_confidence(row, expected))
        kept = ranked[: max(remaining, ceil(0.9 * len(ranked) - 1e-9))]
        votes = naive_votes(vectors, k)
        for rows in np.array_split(kept, remaining):
            expected.append(best_voted(votes, expected, rows.tolist()))
    assert picks == expected


def test_votek_labels_a_tenth_first(reference_vectors):
    picks, shown = with_toy_model("votek", reference_vectors, 205)
    assert len(set(picks)) == 205
    assert [list(labels) for labels in shown] == [REFERENCE["fast-votek"][:21]]


@given(pools(), st.integers(1, 35))
@example(ROOMY, 35)
def test_least_confidence_scores_afresh_each_round(pool, budget):
    vectors, _ = pool
    picks, shown = with_toy_model("least-confidence", vectors, budget)
    assert picks[:10] == icl.select(vectors, min(10, budget), method="random")
    assert [list(labels) for labels in shown] == [picks[:end] for end in range(10, len(picks), 10)]
    for end in range(10, len(picks), 10):
        ranked = sorted(candidates(vectors, picks[:end]), key=lambda row: toy_confidence(row, picks[:end]))
        assert picks[end : end + 10] == ranked[: min(10, budget - end)]


@pytest.mark.parametrize("method", NESTED)
def test_nested_methods_continue_where_they_stopped(reference_vectors, method):
    whole = icl.select(reference_vectors, 30, method=method, seed=3)
    assert icl.select(reference_vectors, 12, method=method, seed=3) == whole[:12]
    assert icl.select(reference_vectors, 18, method=method, seed=3, labelled=whole[:12]) == whole[12:]


@pytest.mark.slow
def test_random_is_uniform_and_depends_on_the_seed():
    firsts = [icl.select(np.eye(5), 1, method="random", seed=seed)[0] for seed in range(500)]
    assert all(70 < count < 130 for count in np.bincount(firsts, minlength=5))


@pytest.mark.parametrize("method", MODEL_FREE)
def test_thirty_copies_are_labelled_once(method):
    texts = ["where is my parcel", " where is  my parcel"] * 15 + [text for text, _ in support_rows()[:20]]
    picks = icl.select(texts, 21, method=method, embedder=MINILM)
    assert sorted(picks) == [0, *range(30, 50)]
    assert min(icl.select(texts, 20, method=method, embedder=MINILM, labelled=[17])) == 30


@pytest.mark.parametrize("method", MODEL_FREE)
@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_budget_above_a_pool_of_identical_rows_is_capped(method, size):
    with pytest.warns(icl.Notice, match="5 picks .* 1 distinct"):
        assert icl.select(np.ones((size, 4)), 5, method=method) == [0]


@pytest.mark.parametrize("method", ["mfl", "fast-votek"])
@pytest.mark.slow
def test_no_square_matrix_is_built(method):
    size = 24_000
    vectors = np.random.default_rng(0).standard_normal((size, 8), dtype=np.float32)
    tracemalloc.start()
    picks = icl.select(vectors, 2, method=method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(picks)) == 2
    assert peak < size * size * 4 / 5


def test_the_callers_vectors_are_left_alone(reference_vectors):
    copy = reference_vectors.copy()
    assert icl.select(copy.tolist(), 3) == icl.select(copy, 3)
    assert np.array_equal(copy, reference_vectors)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([], 1), {}, "empty"),
        (({"a": "b"}, 1), {}, "list of texts"),
        ((np.eye(3), 1), {"seed": None}, "seed"),
        (("one text", 1), {}, "list of texts"),
        ((["a", None], 1), {}, "Row 1"),
        (([[1, 2], [3]], 1), {}, "2-D"),
        (([[1, 2], [np.nan, 0]], 1), {}, "Vector 1"),
        ((np.eye(3), -1), {}, "whole number"),
        ((np.eye(3), 1), {"labelled": [-1]}, "from 0 to 2"),
        ((np.eye(3), 1), {"labelled": [True, False, True]}, "row indices"),
        ((np.eye(3), 1), {"method": "fastvotek"}, "Did you mean 'fast-votek'"),
        ((np.eye(3), 1), {"method": "votek"}, "needs a model"),
        ((np.eye(3), 1), {"method": "fast-votek", "k": 0}, "k: Input should be greater than 0"),
        ((np.eye(3), 1), {"method": "mfl", "k": 3}, "unknown setting 'k'"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(icl.IclError, match=message):
        icl.select(*arguments, **options)


@pytest.mark.parametrize("proposal", [[], [0, 0], [-1], [9], [1], [0, 2, 3]])
def test_the_loop_refuses_a_bad_proposal(proposal):
    class Stubborn(icl.Selector):
        def propose(self, state, count):
            return proposal

    with pytest.raises(icl.IclError, match="Stubborn must propose"):
        run_selection(Stubborn(), Pool.of_vectors(np.eye(4, dtype=np.float32)), 2, labelled=[1])
