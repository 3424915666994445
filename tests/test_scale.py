"""What large pools get, with the limits lowered so that small ones get it too."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from helpers import selections, spy
from hypothesis import given, settings
from hypothesis import strategies as st

import icl
from icl.core import numerics
from icl.core.cache import cache_folder
from icl.embedding import approximate, embedder, graph
from icl.embedding.approximate import approximate_neighbours, cpu_search, torch_search
from icl.embedding.embedder import Embedder
from icl.embedding.geometry import CentredVectors, centre, pool_mean
from icl.learners.predictor import Predictor
from icl.selection import coverage

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

SEARCHES = {"faiss": cpu_search, "torch": partial(torch_search, "cpu")}


def clustered(size, width=24, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((40, width))
    return (centres[rng.integers(40, size=size)] + 0.6 * rng.standard_normal((size, width))).astype("f")


def normalised(raw):
    return centre(raw, pool_mean(raw))


def naive_neighbours(vectors, k):
    cosines = vectors.astype(float) @ vectors.T
    np.fill_diagonal(cosines, -np.inf)
    return np.sort(np.argsort(-cosines)[:, :k])


def mean_nearest_cosine(raw, picks):
    vectors = normalised(raw)
    return (vectors @ vectors[picks].T).max(axis=1).mean()


@pytest.fixture
def as_if_large(monkeypatch, empty_cache):
    def lower():
        monkeypatch.setattr(graph, "EXACT_ROWS", 50)
        monkeypatch.setattr(approximate, "SEARCHED_ROWS", 300)
        monkeypatch.setattr(numerics, "MAPPED_BYTES", 1000)
        monkeypatch.setattr(numerics, "BLOCK_CELLS", 20_000)

    return lower


def test_vectors_that_are_centred_when_read_equal_a_centred_copy():
    raw, rows = clustered(300) + 3, np.array([7, 0, 299])
    raw[0] = mean = pool_mean(raw)
    uncopied, copy = CentredVectors(raw, mean), centre(raw, mean)
    assert np.array_equal(uncopied[rows], copy[rows])
    assert uncopied @ copy[rows].T == pytest.approx(copy @ copy[rows].T, abs=1e-5)


@pytest.mark.parametrize("k", [7, 150])
@pytest.mark.parametrize("search", SEARCHES)
def test_searching_every_row_gives_the_exact_graph(search, k):
    vectors = normalised(clustered(500))
    assert np.array_equal(approximate_neighbours(vectors, k, SEARCHES[search]), naive_neighbours(vectors, k))


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.slow
def test_a_tenth_of_the_comparisons_find_nearly_all_neighbours(search, as_if_large):
    as_if_large()
    vectors, compared = normalised(clustered(3000)), []

    def counting(queries, targets, k):
        compared.append(len(queries) * len(targets))
        return SEARCHES[search](queries, targets, k)

    pairs = zip(approximate_neighbours(vectors, 15, counting), naive_neighbours(vectors, 15), strict=True)
    assert np.mean([np.isin(found, true).mean() for found, true in pairs]) > 0.95
    assert sum(compared) < 0.16 * 3000**2


@settings(max_examples=25)
@given(st.integers(2, 400), st.integers(1, 400), st.integers(1, 160))
def test_copies_still_get_k_different_neighbours_and_never_themselves(size, distinct, k):
    vectors = normalised(clustered(distinct)[np.arange(size) % distinct])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(approximate, "SEARCHED_ROWS", 20)
        found = approximate_neighbours(vectors, k, SEARCHES["faiss"])
    assert len(found) == size
    for row, near in enumerate(found.tolist()):
        assert len(set(near) & (set(range(size)) - {row})) == min(k, size - 1)


def test_one_crowded_cell_does_not_make_the_search_quadratic(as_if_large):
    as_if_large()
    raw = clustered(3000)
    raw[:2500] = raw[0]
    widths = []

    def counting(queries, targets, k):
        widths.append(len(targets))
        return SEARCHES["faiss"](queries, targets, k)

    approximate_neighbours(normalised(raw), 5, counting)
    assert max(widths) < 400


@pytest.mark.parametrize("method", ["auto", "fast-votek", "mfl"])
@pytest.mark.slow
def test_large_pools_are_covered_as_well_and_continue_from_labels(method, as_if_large, monkeypatch):
    raw, settings = clustered(3000), {"k": 50} if method == "fast-votek" else {}
    exact = mean_nearest_cosine(raw, icl.select(raw, 40, method, **settings))
    as_if_large()
    monkeypatch.setattr(coverage, "STAGE", 32)
    picks = icl.select(raw, 40, method, **settings)
    assert mean_nearest_cosine(raw, picks) > 0.98 * exact
    more = icl.select(raw, 20, method, labelled=picks[:20], **settings)
    assert len({*picks[:20], *more}) == 40
    assert mean_nearest_cosine(raw, picks[:20] + more) > 0.97 * exact


def test_large_mfl_is_nested_and_can_take_the_whole_pool(as_if_large, monkeypatch):
    as_if_large()
    monkeypatch.setattr(coverage, "STAGE", 8)
    raw = clustered(70)[np.arange(100) % 70]
    everything = icl.select(raw, 70, "mfl")
    assert sorted(everything) == list(range(70))
    assert icl.select(raw, 11, "mfl") == everything[:11]


@pytest.mark.parametrize("method", ["auto", "fast-votek", "mfl"])
@pytest.mark.slow
def test_no_method_holds_a_matrix_of_all_pairs(method, as_if_large):
    as_if_large()
    raw = clustered(12_000, 8)
    icl.select(raw[:100], 2, method)
    tracemalloc.start()
    icl.select(raw, 5, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(raw) ** 2 / 2


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_mapped_vectors_give_the_same_picks_and_leave_no_file(dtype, tmp_path, monkeypatch, empty_cache):
    raw = clustered(300).astype("float16")
    expected = icl.select(raw.tolist(), 9)
    np.save(tmp_path / "vectors.npy", raw.astype(dtype))
    monkeypatch.setattr(numerics, "MAPPED_BYTES", 1000)
    assert isinstance(normalised(raw.astype("f")).base, np.memmap)
    assert icl.select(np.load(tmp_path / "vectors.npy", mmap_mode="r"), 9) == expected
    assert not list(cache_folder().iterdir())


def test_a_large_graph_is_cached_by_content_and_mended_if_damaged(as_if_large, monkeypatch):
    as_if_large()
    built, raw = spy(monkeypatch, approximate, "approximate_neighbours"), clustered(400)
    picks = icl.select(raw, 5, "fast-votek", k=9)
    assert (icl.select(raw, 5, "fast-votek", k=9), len(built)) == (picks, 1)
    (file,) = (cache_folder() / "graphs").iterdir()
    file.write_bytes(file.read_bytes()[:500])
    assert (icl.select(raw, 5, "fast-votek", k=9), len(built)) == (picks, 2)
    icl.select(raw, 5, "fast-votek", k=10)
    icl.select(raw[::-1], 5, "fast-votek", k=9)
    assert len(built) == 4


ENCODED = []


class Interrupted:
    def encode(self, texts):
        if len(ENCODED) == 20:
            ENCODED.append(None)
            raise KeyboardInterrupt
        ENCODED.extend(texts)
        return [[int(text), 1] for text in texts]


def test_embedding_goes_on_from_the_last_whole_shard(as_if_large, monkeypatch):
    as_if_large()
    monkeypatch.setattr(embedder, "TEXTS_PER_SHARD", 10)
    monkeypatch.setattr(embedder, "TEXTS_PER_LOOKUP", 64)
    texts = [str(number % 150) for number in range(200)]
    with pytest.raises(KeyboardInterrupt):
        Embedder("test_scale:Interrupted").embed(texts)
    assert Embedder("test_scale:Interrupted").embed(texts).tolist() == [[int(text), 1] for text in texts]
    assert sorted(filter(None, ENCODED)) == sorted(set(texts))


@pytest.mark.parametrize("name", ["votek", "adaicl", "least-confidence", "entropy", "promptal"])
@pytest.mark.slow
def test_the_model_reads_a_stated_sample_and_picks_from_it(name, run, monkeypatch):
    asked = spy(monkeypatch, Predictor, "predict")
    protocol = {} if name in ("votek", "adaicl") else {"initial": 10, "batch": 6}
    with pytest.warns(icl.Notice, match="reads a random 25 of the pool's 200 rows"):
        results = run(pool_size=200, budgets=[16], methods=[{"name": name, "sample": 25, **protocol}])
    passes = [{query.id for query in queries} for _, queries in asked if len(queries) > 16]
    assert {len(rows) for rows in passes} == {35 if name == "promptal" else 25}
    (stored,) = selections(results)
    assert len(stored["picks"]) == 16
    assert {pick["id"] for pick in stored["picks"][10:]} <= set.union(*passes)


@pytest.mark.slow
def test_a_forecast_counts_the_sample_and_not_the_pool(write_study, tiny, tmp_path):
    def requests(**setting):
        method = {"name": "votek", "k": 9, **setting}
        study = write_study(pool_size=200, methods=[method], models=[tiny(cache=False)])
        return icl.forecast(study, tmp_path / "out", progress=False).models[0]["requests"]

    assert (requests(), requests(sample=25)) == (200 + 12, 25 + 10 + 12)


@pytest.mark.slow
def test_a_protocols_sample_is_part_of_the_results_key(run):
    def picks(**setting):
        protocol = {"initial": 8, "batch": 8, "rounds": 1, **setting}
        return run(methods=["entropy"], budgets=[16], active_learning=protocol).cells[-1]["key"]

    assert picks() == picks(sample=80) != picks(sample=20)


@pytest.mark.parametrize(
    ("method", "message"),
    [({"name": "mfl", "sample": 5}, "uses no model"), ({"name": "votek", "sample": 0.5}, "whole number")],
)
def test_a_wrong_sample_is_refused(method, message, run):
    with pytest.raises(icl.IclError, match=message):
        run(methods=[method])
