"""Each retriever against its formula written naively, and in each place that takes one."""

import math
import re
import sys
from collections import Counter

import numpy as np
import pytest
from bank_helpers import CLASSES
from helpers import PLAIN, demonstrations, plain_logprob, support_rows
from scripted_server import query_of
from toy_parts import WordHash
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.core.gpus import unload_embedders
from icl.embedding.approximate import approximate_neighbours, best_search
from icl.embedding.embedder import Embedder
from icl.embedding.geometry import l2_normalize
from icl.embedding.graph import nearest_neighbours
from icl.learners.fewshot.learned import LearnedSimilarity
from icl.retrieval.lexical import terms
from icl.retrieval.plain import SimilarityIndex
from icl.retrieval.registry import RETRIEVERS, load_retriever
from icl.retrieval.reordering import DEFAULT_CROSS_ENCODER
from icl.retrieval.retriever import Candidates, PreparedRetriever

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
ROWS = support_rows()[:40]
DEMOS, QUERIES = demonstrations(ROWS), [row.example for row in demonstrations(support_rows("test")[:4])]
TASK = icl.Task(classes=CLASSES)


def embed(examples):
    rows = [np.random.default_rng(list(example.text.encode())).standard_normal(24) for example in examples]
    return l2_normalize(np.array(rows, np.float32))


VECTORS = embed([demo.example for demo in DEMOS]).astype(float)


def ranked(name, query, fitting=list, engine=None, similarity=None, **settings):
    prepared = PreparedRetriever(
        load_retriever(name, **settings), Candidates(DEMOS, embed, 0, fitting, TASK, engine, similarity)
    )
    return [DEMOS.index(demo) for demo in next(prepared.retrieve([query]))]


def cosines(query):
    return VECTORS @ embed([query])[0]


def falling(values):
    return sorted(range(len(values)), key=lambda position: -values[position])


def greedy(gain, count, among=range(40)):
    taken = []
    for _ in range(count):
        taken.append(max((row for row in among if row not in taken), key=lambda row: gain(taken, row)))
    return taken


def naive_bm25(query):
    texts = [re.findall(r"[^\W_]+", text.lower()) for text, _ in ROWS]
    mean_length = np.mean(list(map(len, texts)))

    def score(word, text):
        holding = sum(word in other for other in texts)
        idf = math.log(1 + (len(texts) - holding + 0.5) / (holding + 0.5))
        return idf * text.count(word) / (text.count(word) + 1.5 * (0.25 + 0.75 * len(text) / mean_length))

    return [sum(score(word, text) for word in re.findall(r"[^\W_]+", query.text.lower())) for text in texts]


@pytest.mark.parametrize("query", QUERIES)
def test_bm25_and_its_fusion(query):
    scores, similar = naive_bm25(query), cosines(query)
    assert [scores[row] for row in ranked("bm25", query)] == pytest.approx(
        sorted(scores, reverse=True), abs=1e-5
    )
    fused = [
        1 / (61 + sum(other > similar[row] for other in similar))
        + (scores[row] > 0) / (61 + sum(other > scores[row] + 1e-6 for other in scores))
        for row in range(40)
    ]
    assert [fused[row] for row in ranked("fused", query)] == pytest.approx(sorted(fused, reverse=True))


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (["今天天气很好", "我的信用卡丢了", "卡车用信号灯"], "信用卡怎么办"),
        (["อากาศดีมาก", "บัตรเครดิตหาย", "ขอบคุณ"], "ทำบัตรเครดิตใหม่"),
        (["날씨가 좋다", "카드를 잃어버렸어요", "감사합니다"], "카드가 없어요"),
        (["कल मौसम", "मेरा कार्ड खो गया", "किरण डर"], "कार्ड"),
    ],
)
def test_bm25_finds_words_in_other_scripts(texts, query):
    demos = demonstrations((text, "a") for text in texts)
    prepared = PreparedRetriever(load_retriever("bm25"), Candidates(demos, embed))
    assert next(next(prepared.retrieve([icl.Example("", {"text": query})]))) is demos[1]
    assert terms("कार्ड") == ["कार्ड"]


@pytest.mark.parametrize("query", QUERIES)
def test_mmr_and_dpp(query):
    similar = cosines(query)
    nearest = falling(similar)[:20]

    def marginal(taken, row):
        return 0.6 * similar[row] - 0.4 * max((VECTORS[row] @ VECTORS[other] for other in taken), default=0)

    def log_determinant(taken, row):
        scaled = VECTORS[[*taken, row]] * np.exp(3 * similar[[*taken, row]] / 2)[:, None]
        return np.linalg.slogdet(scaled @ scaled.T)[1]

    assert (
        ranked("mmr", query, diversity=0.4, nearest=20)
        == greedy(marginal, 20, nearest) + falling(similar)[20:]
    )
    assert ranked("dpp", query, nearest=20)[:12] == greedy(log_determinant, 12, nearest)
    # With more demonstrations than dimensions, the determinant is 0.
    assert sorted(ranked("dpp", query)) == list(range(40))


@pytest.mark.slow
def test_rerank_is_the_cross_encoders_order():
    from sentence_transformers import CrossEncoder

    model, nearest = CrossEncoder(DEFAULT_CROSS_ENCODER), falling(cosines(QUERIES[0]))[:8]
    expected = sorted(nearest, key=lambda row: -model.predict([(QUERIES[0].text, ROWS[row][0])])[0])
    # The second time from the cache.
    assert (
        ranked("rerank", QUERIES[0], nearest=8)[:8] == ranked("rerank", QUERIES[0], nearest=8)[:8] == expected
    )


def test_cone_is_the_order_of_the_models_loss_on_the_query(tiny_model):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(tiny_model()).eval(),
        AutoTokenizer.from_pretrained(tiny_model()),
    )

    def logprob(row):
        shown = f"Text: {ROWS[row][0]}\nLabel: {ROWS[row][1]}"
        ids = tokenizer(f"{shown}\n\nText: {QUERIES[0].text}\nLabel:")["input_ids"]
        return plain_logprob(model, ids, len(tokenizer(shown)["input_ids"]))

    expected = sorted(falling(cosines(QUERIES[0]))[:8], key=logprob, reverse=True)
    spec = f"hf:{tiny_model()}"
    assert ranked("cone", QUERIES[0], engine=icl.load_model(spec), nearest=8)[:8] == expected
    assert ranked("cone", QUERIES[0], model=spec, nearest=8)[:8] == expected
    with pytest.raises(icl.IclError, match="cone needs a local language model"):
        ranked("cone", QUERIES[0])


def test_cached_is_a_covering_block_and_then_the_best_of_the_rest(bank):
    similarity = LearnedSimilarity(bank.labelled_set())
    block = greedy(lambda taken, row: (VECTORS @ VECTORS[[*taken, row]].T).max(axis=1).sum(), 7)
    for query in QUERIES:
        others = [row for row in ranked("learned", query, similarity=similarity) if row not in block]
        assert (
            ranked("cached", query, lambda rows: rows[:10], None, similarity, similar=3) == block + others[:3]
        )


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    rows = [{"text": text, "label": label} for text, label in ROWS]
    return icl.Bank.create(
        tmp_path_factory.mktemp("bank"),
        rows,
        classes=CLASSES,
        label_column="label",
        embedder="toy_parts:WordHash",
    )


def test_order_changes_only_the_order_and_balance_gives_each_class_a_turn(bank):
    def nearest(k=6, **settings):
        return bank.nearest(QUERIES[:1], k, retrieval={"name": "similar", **settings})[0]

    usual, shuffled = nearest(), nearest(order="random")
    assert nearest(order="reversed") == usual[::-1]
    assert shuffled not in (usual, usual[::-1])
    assert all(demo in usual for demo in shuffled)
    by_rank = nearest(40)[::-1]
    firsts = [
        demo for demo in by_rank if demo is next(other for other in by_rank if other.output == demo.output)
    ]
    assert nearest(len(firsts), balance=True)[::-1] == firsts
    assert len(Counter(demo.output for demo in nearest(len(firsts), name="fixed", balance=True))) == len(
        firsts
    )
    with pytest.raises(icl.IclError, match="Retriever similar: order"):
        nearest(order="backwards")


@pytest.mark.parametrize("order", ["nearest-last", "random"])
def test_every_prompt_of_cached_opens_with_the_same_block(bank, order):
    prompter = bank.prompter(600, retrieval={"name": "cached", "similar": 2, "order": order})
    prompts = [prompter.text(query).split("\n\n") for query in QUERIES]
    assert (
        len({tuple(parts[:-3]) for parts in prompts}) == 1 < len({tuple(parts[-3:-1]) for parts in prompts})
    )
    assert len(prompts[0]) > 8


class Longest(icl.Retriever):
    def rank(self, candidates, queries):
        return [falling([len(demo.example.text) for demo in candidates.demonstrations])] * len(queries)


def test_a_users_own_retriever_takes_order_on_the_command_line_and_in_adapters(bank, tiny_model):
    import dspy

    from icl.integrations.dspy import BankFewShot
    from icl.integrations.langchain import BankExampleSelector

    retrieval = {"name": "test_retrievers:Longest", "order": "reversed"}
    longest = sorted((text for text, _ in ROWS), key=len, reverse=True)[:2]
    selector = BankExampleSelector(bank, used_in="chat", k=2, retrieval=retrieval)
    assert [row["text"] for row in selector.select_examples({"text": "a"})] == longest
    module = BankFewShot(bank, dspy.Predict("text -> label"), k=2, retrieval=retrieval)
    assert [row.text for row in module._demonstrations({"text": "a"})] == longest
    options = [
        "--model",
        f"hf:{tiny_model()}",
        "--max-shots",
        "2",
        "--show-prompt",
        "--embedder",
        "toy_parts:WordHash",
    ]
    settings = ["--set", "calibrate=false", "--set", f"retrieval={retrieval}".replace("'", '"')]
    shown = CliRunner().invoke(app, ["predict", str(bank.path), "--query", "a", *options, *settings]).stdout
    assert re.findall("Text: (.*)", shown) == [*longest, "a"]


@pytest.mark.slow
def test_a_study_compares_them_all_and_counts_cached_tokens(tmp_path, tiny_model):
    rows = [{"text": text, "label": label} for text, label in ROWS]
    modes = [{"name": name, "nearest": 3} if name in ("cone", "rerank") else name for name in RETRIEVERS]
    study = {
        "task": TASK,
        "data": {
            "train": rows,
            "test": [{"text": text, "label": label} for text, label in support_rows("test")[:5]],
        },
        "embedder": WordHash(),
        "methods": ["random"],
        "budgets": [20],
        "seeds": [0],
        "retrieval": [*modes, {"name": "similar", "order": "reversed", "as": "far-last"}],
        "models": [{"model": f"hf:{tiny_model()}", **PLAIN}],
    }
    forecast = icl.forecast(study, tmp_path, progress=False).models[0]
    cells = {cell["retrieval"]: cell for cell in icl.run(study, tmp_path, progress=False).cells}
    assert list(cells) == [*RETRIEVERS, "far-last"]
    assert len({cell["key"] for cell in cells.values()}) == len(cells)
    assert (
        cells["fixed"]["cached_tokens"] > cells["cached"]["cached_tokens"] > cells["similar"]["cached_tokens"]
    )
    assert forecast["upper_bound"]
    assert forecast["cached_tokens"] >= cells["fixed"]["cached_tokens"]


def test_a_server_gets_prompts_that_start_alike_together_and_the_forecast_prices_the_cache(bank, scripted):
    price = {"input": 10, "cached_input": 1, "output": 0}
    settings = {"base_url": scripted.url, "concurrency": 1, "price": price, "scoring": "generate"}
    queries = ["b", "a", "c"]
    assert [
        one.status for one in bank.predictor("openai:mock", max_shots=0, **settings).predict(queries)
    ] == ["ok"] * 3
    assert list(map(query_of, scripted.asked)) == sorted(queries)
    forecast = bank.forecast(queries, "openai:mock", retrieval="fixed", **settings)
    assert forecast["cached_tokens"] == pytest.approx(forecast["input_tokens"] * 2 / 3, rel=0.02)
    assert forecast["cost_if_cached"] == pytest.approx(forecast["cost"] - 9e-6 * forecast["cached_tokens"])


def test_on_macos_the_searches_are_the_same_without_faiss(monkeypatch):
    vectors = l2_normalize(np.random.default_rng(0).standard_normal((400, 8), dtype=np.float32))
    expected = list(SimilarityIndex(vectors).ranked(vectors[0]))
    search = best_search()
    monkeypatch.setattr("icl.embedding.approximate.sys", type("Mac", (), {"platform": "darwin"}))
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert list(SimilarityIndex(vectors).ranked(vectors[0])) == expected
    assert type(best_search()) is type(search)
    assert (
        approximate_neighbours(vectors, 5, best_search()) == nearest_neighbours(vectors, 5, np.arange(400))
    ).all()


def test_an_embedder_that_was_unloaded_loads_again(empty_cache):
    embedder = Embedder("toy_parts:WordHash")
    embedder.embed(["a"])
    unload_embedders()
    assert embedder._loaded.encoder is None
    assert (embedder.embed(["b"]) == WordHash().encode(["b"])).all()


class Accepting(Longest):
    def __init__(self, **settings):
        self.settings = settings


def test_order_arranges_a_retriever_that_accepts_any_setting(bank):
    def nearest(**settings):
        return bank.nearest(["a"], 3, retrieval={"name": "test_retrievers:Accepting", **settings})[0]

    assert nearest(order="reversed") == nearest()[::-1] != nearest()
