"""All of a text counts, and the user is told of what the embedder cannot read."""

import warnings
from itertools import product

import numpy as np
import pytest
from helpers import MINILM, ONNX_MINILM, spy, support_rows
from hypothesis import given
from hypothesis import strategies as st

import icl
from icl.embedding import windows
from icl.embedding.embedder import Embedder
from icl.embedding.suitability import notify_if_unsuited
from icl.embedding.windows import WindowReader

ENGLISH = [text for text, _ in support_rows()]
PREAMBLE = "Thank you for reading this note, which I wrote on a quiet afternoon at home. " * 17


@pytest.fixture(scope="module")
def tokenizer(embedder):
    return embedder.source.tokenizer


def notices(embedder, texts, names=()):
    with warnings.catch_warnings(record=True, action="always") as caught:
        notify_if_unsuited(embedder, [icl.Example("", {"text": text}) for text in texts], names)
    return " ".join(str(one.message) for one in caught)


@given(
    st.lists(
        st.sampled_from(["the", "antidisestablishment", "x" * 70, "日本", "3.14", " ", "\n"]), max_size=150
    )
)
def test_windows_fit_and_lose_nothing(tokenizer, pieces):
    for text in " ".join(pieces), "".join(pieces):
        found = WindowReader(tokenizer, 24, "query: ").windows(text)
        assert max(len(tokenizer.encode(f"query: {one}").ids) for one in found) <= 24
        assert "".join("".join(found).split()) == "".join(text.split())


def test_a_text_that_fits_is_left_as_it_is_and_words_stay_whole(tokenizer):
    reader = WindowReader(tokenizer, 256, "")
    assert reader.windows(f"  {ENGLISH[0]}\n") == [f"  {ENGLISH[0]}\n"]
    assert " ".join(reader.windows(" ".join(ENGLISH))).split() == " ".join(ENGLISH).split()


def test_each_character_is_tokenised_a_bounded_number_of_times(tokenizer, monkeypatch):
    calls, text = spy(monkeypatch, tokenizer, "encode"), " ".join(ENGLISH * 4)
    WindowReader(tokenizer, 64, "").windows(text)
    assert sum(len(call[0]) for call in calls) < 3 * len(text)


def test_a_text_over_the_limit_is_read_to_its_end_with_a_notice(embedder, tokenizer):
    text = "word " * 100_000 + "finale"
    found = WindowReader(tokenizer, 256, "").windows(text)
    assert found[-1].endswith("finale")
    assert sum(map(len, found)) < 1.01 * windows.MAX_READ_CHARACTERS
    assert "1 of 2 texts are longer than 200,000 characters" in notices(embedder, [text, PREAMBLE])


@pytest.mark.slow
def test_evidence_after_the_window_counts_with_no_labels(tokenizer):
    assert len(tokenizer.encode(PREAMBLE).ids) > 256
    rows = [row for row in support_rows() if row[1] in ("login", "delivery", "refund")][:45]
    texts, labels = [PREAMBLE + text for text, _ in rows], [label for _, label in rows]
    model = icl.Classifier(classes=sorted(set(labels)), embedder=ONNX_MINILM).fit(texts, [None] * len(texts))
    assert model.score(texts, labels) > 0.7


def test_an_older_bank_still_cuts_and_says_so():
    older = Embedder(MINILM, settings={})
    first, second = older.embed([PREAMBLE + "My parcel is late", PREAMBLE + "I forgot my password"])
    assert first == pytest.approx(second, abs=1e-6)
    assert "longer than the 256 tokens" in notices(older, [PREAMBLE])


def test_a_study_computes_long_texts_anew_and_keeps_the_results_of_short_ones(embedder):
    assert [embedder.source.rewrites(text, "") for text in (PREAMBLE, "Fine 👍", ENGLISH[0])] == [
        True,
        True,
        False,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("names", [("positive", "negative"), ("😀", "😡")])
def test_emoji_are_read_as_texts_and_as_names(names):
    signs = dict(zip(names, ["😀😍👍🥰😊🎉", "😡👎🤮😠😤😞"], strict=True))
    rows = [(a + b, name) for name in names for a, b in product(signs[name], repeat=2)]
    texts, labels = zip(*rows, strict=True)
    with pytest.warns(icl.Notice, match="mostly emoji"):
        model = icl.Classifier(classes=list(names)).fit(texts, [None] * len(texts))
    assert model.score(texts, labels) >= 0.8


@pytest.mark.parametrize(
    "foreign",
    [
        "我被重复扣款了",
        "Meine Rechnung ist leider wieder falsch",
        "ฉันลืมรหัสผ่าน",
        "Мой заказ не пришёл",
    ],
)
@pytest.mark.parametrize("english", [0, 10, 60])
def test_a_pool_that_is_partly_in_another_language_is_noticed(embedder, foreign, english):
    assert "multilingual" in notices(embedder, [foreign] * 30 + ENGLISH[:english])


def test_english_is_not_noticed_and_an_unreadable_name_is(embedder):
    assert notices(embedder, ENGLISH + ["我被重复扣款了"] * 5, ["billing", "👍"]) == ""
    assert "cannot read the name '🙏🙏'" in notices(
        Embedder(MINILM, settings={}), ENGLISH, ["billing", "🙏🙏"]
    )
    assert np.ptp(embedder.embed(["👍", "👎"]), axis=0).any()
