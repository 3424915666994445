import numpy as np
import pytest
from helpers import MINILM
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer

from icl.embedding.embedder import Embedder
from icl.embedding.geometry import centre
from icl.retrieval.plain import SimilarityIndex

ASKED = []


class Lengths:
    def encode(self, texts):
        ASKED.extend(texts)
        return [[len(text), 1.0] for text in texts]


@pytest.mark.slow
def test_embeddings_are_the_models_own(embedder):
    texts = ["a rather longer text comes first", "short", "short", "{{ 7*7 }}"]
    assert np.allclose(embedder.embed(texts), SentenceTransformer(MINILM).encode(texts), atol=1e-5)


def test_each_text_is_embedded_once_and_embedders_do_not_mix(embedder):
    embedder.embed(["a"])
    assert Embedder("test_retrieval:Lengths").embed(["bb", "a", "bb"]).tolist() == [[2, 1], [1, 1], [2, 1]]
    assert Embedder("test_retrieval:Lengths").embed(["ccc", "a"]).tolist() == [[3, 1], [1, 1]]
    assert sorted(ASKED) == ["a", "bb", "ccc"]


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 1000))
def test_the_index_gives_every_row_by_falling_cosine_then_index(size, distinct, seed):
    rng = np.random.default_rng(seed)
    points = centre(rng.standard_normal((distinct + 1, 12), dtype=np.float32), np.zeros(12, np.float32))
    vectors, query = points[rng.integers(0, distinct, size)], points[-1]
    expected = sorted(range(size), key=lambda row: (-sum(vectors[row].astype(float) * query), row))
    assert list(SimilarityIndex(vectors).ranked(query)) == expected
