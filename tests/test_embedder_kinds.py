"""The embedders `onnx:` and `openai:`, and a user's own vectors."""

import hashlib
import json
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bank_helpers import GOLD, label_pending, make_bank
from helpers import MINILM, ONNX_MINILM, spy, support_rows
from huggingface_hub import constants, get_session, hf_hub_download
from sentence_transformers import SentenceTransformer
from toy_parts import WordHash

import icl
from icl.core.checkpoints import checkpoint_revision, load_pinned
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import find_encoder
from icl.embedding.saving import load_embedder, save_embedder

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
TEXTS = list(GOLD)[:120]
QUERIES = [text for text, _ in support_rows("test")]
ODD_TEXTS = ["", "  Ünïcode 日本語 [SEP] \n", " ".join(TEXTS), "x" * 100_000]


def labelled(bank):
    bank.select(24)
    label_pending(bank)
    return bank


def onnx_folder(folder, pooling, modules=("Transformer", "Pooling")):
    (folder / "1").mkdir(parents=True)
    for name in "config.json", "tokenizer.json", "onnx/model.onnx":
        (folder / Path(name).name).symlink_to(hf_hub_download(ONNX_MINILM.removeprefix("onnx:"), name))
    (folder / "1" / "config.json").write_text(json.dumps(pooling))
    (folder / "modules.json").write_text(json.dumps([{"type": f"a.{name}", "path": "1"} for name in modules]))
    return f"onnx:{folder}"


@pytest.mark.slow
def test_onnx_gives_the_vectors_of_torch_alone_or_in_a_batch():
    texts = [*ODD_TEXTS, *QUERIES[:40]]
    onnx, torch = (find_encoder(spec).load() for spec in (ONNX_MINILM, MINILM))
    together = onnx.encode(texts)
    assert together[:, :384] == pytest.approx(torch.encode(texts), abs=1e-5)
    alone = np.concatenate([onnx.encode([text]) for text in texts])
    assert together[:, :384] == pytest.approx(alone[:, :384], abs=1e-6)
    # The layers' states are not normalised, and so are larger.
    assert together[:, 384:] == pytest.approx(alone[:, 384:], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pooling", "token"), [({"pooling_mode_cls_token": True}, 0), ({"pooling_mode": "lasttoken"}, -1)]
)
def test_onnx_pools_as_its_folder_says(tmp_path, pooling, token):
    tokens = find_encoder(MINILM).load().encode(QUERIES[:8], output_value="token_embeddings")
    vectors = Embedder(onnx_folder(tmp_path / "model", pooling)).embed(QUERIES[:8])
    assert vectors == pytest.approx(np.array([one[token].cpu().numpy() for one in tokens]), abs=1e-4)


@pytest.mark.slow
def test_onnx_refuses_what_it_would_get_wrong(tmp_path):
    with pytest.raises(icl.IclError, match="Dense"):
        Embedder(onnx_folder(tmp_path / "a", {"pooling_mode": "mean"}, ["Pooling", "Dense"]))
    with pytest.raises(icl.IclError, match="pooling"):
        Embedder(onnx_folder(tmp_path / "b", {"pooling_mode_max_tokens": True}))
    (tmp_path / "c").mkdir()
    with pytest.raises(icl.IclError, match="how its tokens are pooled"):
        Embedder(f"onnx:{tmp_path / 'c'}")


@pytest.mark.slow
def test_a_bank_moves_to_onnx_and_then_predicts_the_same_without_torch(tmp_path):
    bank, queries = labelled(make_bank(tmp_path)), [*QUERIES, ODD_TEXTS[2]]
    before = bank.predictor().predict(queries)
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        bank.change_embedder(onnx_folder(tmp_path / "other", {"pooling_mode": "cls"}))
    assert bank.embedder_name == MINILM
    bank.change_embedder(ONNX_MINILM)
    after = icl.Bank.open(bank.path).predictor().predict(queries)
    assert [one.output for one in after] == [one.output for one in before]
    assert [one.probability for one in after] == pytest.approx([one.probability for one in before], abs=1e-3)
    program = "import icl, sys; icl.Bank.open(sys.argv[1]).predictor().predict(['a']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, bank.path], text=True).split()
    assert {"torch", "transformers", "sklearn", "onnxruntime"} & set(loaded) == {"onnxruntime"}


class Hub(BaseHTTPRequestHandler):
    """Has one model. A number in place of a file's content is its status. Like a mirror's, a 404 is plain."""

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.server.requests += 1
        content = self.server.files.get(self.path.split("/", 5)[-1], 404)
        body = json.dumps(content).encode()
        self.send_response(content if isinstance(content, int) else 200)
        if not isinstance(content, int):
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD


@pytest.fixture
def hub(tmp_path, monkeypatch, empty_cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield server
        server.shutdown()


def test_a_cached_model_starts_though_the_hub_never_answers(hub, monkeypatch):
    hub.files = {"config.json": {}, "sentence_bert_config.json": {"max_seq_length": 256}}
    assert find_encoder("a/b").usual_prompt() == ""
    assert find_encoder("a/b").window == 256
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.01)
        source = find_encoder("a/b")
        assert (source.window, source.usual_prompt()) == (256, "")


def test_a_request_that_the_hub_refuses_is_not_an_absent_file(hub):
    hub.files = {
        "config.json": {},
        "sentence_bert_config.json": 403,
        "config_sentence_transformers.json": 403,
    }
    with pytest.raises(icl.IclError, match=r"sentence_bert_config\.json of a/b cannot be fetched: .*403"):
        _ = find_encoder("a/b").window
    with pytest.raises(icl.IclError, match="HF_HUB_OFFLINE"):
        find_encoder("a/b").usual_prompt()
    hub.files = {"config.json": {}, "sentence_bert_config.json": {"max_seq_length": 256}}
    source = find_encoder("a/b")
    assert (source.window, source.usual_prompt()) == (256, "")
    # What it has and lacks is now known without it.
    hub.requests = 0
    source = find_encoder("a/b", source.revision)
    assert (source.window, source.usual_prompt(), hub.requests) == (256, "", 0)


def test_a_static_embedder_is_found_by_its_id(hub):
    hub.files = {"modules.json": [{"type": "sentence_transformers.models.StaticEmbedding", "path": "0"}]}
    source = find_encoder("a/b")
    assert (source.revision, source.window) == ("a" * 40, None)


class Embeddings(BaseHTTPRequestHandler):
    """Gives its vectors in reverse. Its second request is refused, and its third reply lacks a vector."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        with self.server.lock:
            self.server.requests.append(texts)
            number = len(self.server.requests)
        vectors = self.server.sign * np.asarray(WordHash().encode(texts))
        data = [{"index": at, "embedding": vector.tolist()} for at, vector in enumerate(vectors)][::-1]
        content = json.dumps({"data": data[number == 3 :], "usage": {"prompt_tokens": 1000}}).encode()
        self.send_response(429 if number == 2 else 200)
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def embedding_server(monkeypatch, empty_cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        server.requests, server.sign, server.lock = [], 1, threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ICL_EMBEDDING_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("ICL_EMBEDDING_PRICE", "2")
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_servers_vectors_are_retried_cached_and_billed(tmp_path, embedding_server):
    bank = make_bank(tmp_path, embedder="openai:mock")
    sent = len(embedding_server.requests)
    (spent,) = json.loads((bank.path / "spending.json").read_text())
    assert (spent["requests"], spent["cost"]) == (sent - 1, pytest.approx((sent - 1) * 0.002))
    assert Embedder("openai:mock").embed(TEXTS) == pytest.approx(np.asarray(WordHash().encode(TEXTS)))
    assert len(embedding_server.requests) == sent
    twin = labelled(make_bank(tmp_path, name="twin", embedder=WordHash()))
    assert labelled(bank).predictor().predict(QUERIES) == twin.predictor().predict(QUERIES)
    with pytest.raises(icl.IclError, match="could pass the limit"):
        bank.predictor(max_cost=1e-9).predict(["A new text"])


def test_a_server_that_swaps_its_model_is_noticed_with_or_without_the_cache(tmp_path, embedding_server):
    bank = make_bank(tmp_path, embedder="openai:mock")
    embedding_server.sign = -1
    with pytest.raises(icl.IclError, match="another model"):
        icl.Bank.open(bank.path).predictor()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICL_CACHE", str(tmp_path / "empty"))
        with pytest.raises(icl.IclError, match="does not give the vectors"):
            icl.Bank.open(bank.path).predictor()


@pytest.mark.slow
def test_a_saved_model_asks_the_server_again_and_notices_another_model(tmp_path, embedding_server):
    record = save_embedder(Embedder("openai:mock"), folder := tmp_path / "saved")
    assert load_embedder(record, folder).embed(TEXTS[:3]) == pytest.approx(WordHash().encode(TEXTS[:3]))
    embedding_server.sign = -1
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICL_CACHE", str(tmp_path / "empty"))
        with pytest.raises(icl.IclError, match="does not give the vectors"):
            load_embedder(record, folder)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["dict", "npz", "parquet", "csv"])
def test_own_vectors_serve_for_picks_and_their_model_for_new_texts(tmp_path, embedder, form):
    texts, path = TEXTS + QUERIES, tmp_path / f"vectors.{form}"
    vectors = embedder.embed(texts)
    if form == "npz":
        np.savez(path, texts=texts, vectors=vectors)
    elif form != "dict":
        getattr(pd.DataFrame({"Text": texts, "Embedding": vectors.tolist()}), f"to_{form}")(path, index=False)
    given = dict(zip(texts, vectors, strict=True)) if form == "dict" else f"vectors:{path}"
    bank = make_bank(tmp_path, embedder=given)
    bank.select(60)
    label_pending(bank)
    golds = np.array([label for _, label in support_rows("test")])
    hybrid, knn = (
        np.mean(golds == [one.output for one in bank.predictor(model).predict(QUERIES)])
        for model in ("hybrid", "knn")
    )
    # Chance is 1 in 8, and the classes' names are of no help.
    assert min(hybrid, knn) > 0.5
    with pytest.raises(icl.IclError, match="no vector for 'I was billed twice'"):
        bank.predictor().predict(["I was billed twice"])
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        bank.change_embedder("toy_parts:WordHash")
    bank.change_embedder(ONNX_MINILM)
    shipped = icl.Bank.open(shutil.copytree(bank.path, tmp_path / "shipped"))
    assert shipped.predictor().predict(["I was billed twice"])[0].output == "billing"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"texts": ["a", "b"], "vectors": np.ones((3, 2))}, "2 texts and 3 vectors"),
        ({"texts": np.array(["a"], object), "vectors": np.ones((1, 2))}, "must be saved by"),
        ({"vectors": np.ones((1, 2))}, "must be saved by"),
        ({"texts": ["a"], "vectors": [[np.nan, 1]]}, "finite numbers"),
        ({"texts": ["a", "a "], "vectors": np.eye(2)}, "two different vectors"),
    ],
)
def test_a_wrong_file_of_vectors_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(icl.IclError, match=f"v.npz.*{message}"):
        Embedder(f"vectors:{tmp_path / 'v.npz'}").embed(["a"])


@pytest.mark.slow
def test_select_puts_the_usual_prompt_before_each_text_as_a_bank_does(tmp_path):
    class Watching(icl.Selector):
        def propose(self, state, count):
            self.vectors = state.pool.vectors
            return [0]

    spec, texts = onnx_folder(tmp_path / "e5-small", {"pooling_mode": "mean"}), TEXTS[:6]
    alone, in_bank = Watching(), Watching()
    icl.select(texts, 1, alone, embedder=spec)
    icl.Bank.create(tmp_path / "bank", texts, classes=["a", "b"], embedder=spec).select(1, in_bank)
    raw = Embedder(spec).embed([f"query: {text}" for text in texts])
    centred = raw - raw.mean(axis=0)
    expected = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    assert alone.vectors == pytest.approx(expected, abs=1e-4)
    assert in_bank.vectors == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures("empty_cache")
def test_a_serving_embedder_reads_the_cache_only_if_asked_and_never_writes_to_it(tmp_path):
    embedder, cache = Embedder("toy_parts:WordHash"), tmp_path / "cache" / "embeddings.sqlite"

    def newly_encoded(texts, **options):
        before = embedder.load().encoded
        assert np.array_equal(embedder.for_serving({}, **options).embed(texts), WordHash().encode(texts))
        return embedder.load().encoded - before

    assert newly_encoded(TEXTS[:3], read_cache=True) == 3
    assert not cache.parent.exists()
    embedder.embed(TEXTS[:2])
    content = cache.read_bytes()
    assert (newly_encoded(TEXTS[:3]), newly_encoded(TEXTS[:3], read_cache=True)) == (3, 1)
    assert cache.read_bytes() == content
    cache.write_text("This is no database, and must not stop a prediction.")
    assert newly_encoded(TEXTS[:3], read_cache=True) == 3


@pytest.mark.slow
def test_a_model_that_has_loaded_once_asks_the_hub_nothing(empty_cache, monkeypatch):
    revision = checkpoint_revision(MINILM)
    first = load_pinned(SentenceTransformer, MINILM, revision)
    requests = spy(monkeypatch, type(get_session()), "send")
    again = load_pinned(SentenceTransformer, MINILM, revision)
    assert not requests
    assert np.array_equal(first.encode("a text"), again.encode("a text"))
