"""`icl serve` as programs use it."""

import asyncio
import json
import shutil
import signal
import socket
import threading
import tomllib
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import patch

import httpx2
import numpy as np
import pytest
import uvicorn
from bank_helpers import GOLD, label_pending
from helpers import ONNX_MINILM, spy, support_rows
from hypothesis import given
from hypothesis import strategies as st
from served_bank import eventually, light_bank, served
from starlette.requests import ClientDisconnect
from toy_parts import WordHash

import icl
from icl.cli.main import app
from icl.core import limits
from icl.core.records import normalize_text, normalize_unicode
from icl.embedding import turns, windows
from icl.embedding.embedder import Embedder
from icl.metrics.thresholds import PrecisionTarget
from icl.server import batching, models
from icl.server.security import token_for

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::icl.Notice")]
QUERIES = [text for text, _ in support_rows("test")[:40]]
TOKEN = "a-token-for-the-tests"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    bank = light_bank(tmp_path_factory.mktemp("shipped"), list(enumerate(GOLD)))
    bank.select(100)
    bank.select(150, holdout=True)
    label_pending(bank)
    return bank


@pytest.fixture(scope="module")
def server(shipped):
    with served(shipped) as running:
        yield running


@contextmanager
def in_thread(serve):
    """Yields a client of the server that `serve` starts in this process, where a test can hold its work."""
    started, run = SimpleQueue(), uvicorn.Server.run

    def note_and_run(server, sockets):
        started.put((server, sockets[0].getsockname()[1]))
        run(server, sockets)

    with ThreadPoolExecutor(1) as thread, patch.object(uvicorn.Server, "run", note_and_run):
        serving = thread.submit(serve)
        serving.add_done_callback(started.put)
        server, port = serving.result() if (first := started.get()) is serving else first
        try:
            with httpx2.Client(
                base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False, timeout=30
            ) as client:
                yield client
        finally:
            server.should_exit = True


class Held(icl.Learner):
    """Notes its queries. Until it is `released`, it holds those that start with "held", and its refits."""

    def __init__(self):
        self.fits, self.calls, self.released = [], [], threading.Event()

    def fit(self, labelled):
        self.fits.append(len(labelled.demonstrations))
        if len(self.fits) > 1:
            self.released.wait(30)
        predictor = Echo(labelled)
        predictor.learner = self
        return predictor

    def asked(self, start):
        return sum(text.startswith(start) for call in self.calls for text in call)


class Echo(icl.Predictor):
    def answer(self, queries, left_out):
        texts = [query.text for query in queries]
        self.learner.calls.append(texts)
        if any(text.startswith("held") for text in texts):
            self.learner.released.wait(30)
        if "bad" in texts:
            raise icl.IclError("bad")
        # An answer to the hold-out must be a class.
        answers = ["billing" if text in QUERIES else text.upper() for text in texts]
        return [icl.Prediction(answer, probabilities={answer: 1.0}) for answer in answers]


@pytest.fixture
def held(tmp_path):
    """A `bank` that is served with the `model` Held, its `client`, and `send`, which awaits no reply."""
    bank, model = light_bank(tmp_path, list(enumerate(QUERIES)), embedder=WordHash()), Held()
    bank.label({"0": "billing", "1": "login"})
    with (
        in_thread(partial(icl.serve, bank, model, port=0, read_only=True)) as client,
        ExitStack() as connections,
    ):

        def send(queries, missing_bytes=0):
            body = json.dumps({"queries": queries}).encode()
            connection = socket.create_connection(("127.0.0.1", client.base_url.port), 30)
            connections.enter_context(connection).sendall(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                b"Content-Length: %d\r\n\r\n%s" % (len(body) + missing_bytes, body)
            )
            return connection

        connections.callback(model.released.set)
        yield SimpleNamespace(bank=bank, model=model, client=client, send=send)


def ask(client, queries, **others):
    return client.post("/predict", json={"queries": queries, **others})


def outputs(client, queries):
    return [row["output"] for row in ask(client, queries).json()["predictions"]]


def assert_predicts_as(rows, predictor, queries=QUERIES):
    for row, expected in zip(rows, predictor.predict(queries), strict=True):
        assert row == expected.as_row() | {"probability": pytest.approx(expected.probability, abs=1e-3)}


@pytest.mark.parametrize("options", [{}, {"precision": 0.8}, {"precision": 0.8, "confidence": 0.6}])
def test_it_predicts_as_python_does(server, shipped, options):
    reply = server.predict([*QUERIES, ""], **options)
    assert_predicts_as(reply["predictions"], shipped.predictor(**options), [*QUERIES, ""])
    assert reply["labels"] == 100
    assert {row["status"] for row in reply["predictions"]} == {
        "ok",
        "invalid",
        *["abstained"] * bool(options),
    }


def test_a_server_keeps_a_recall_and_flags_unusual_queries(shipped):
    options, queries = (
        {"recall": {"billing": 0.5}, "confidence": 0.6},
        [*QUERIES[:9], "Who discovered Saturn?"],
    )
    with in_thread(partial(icl.serve, shipped, "knn", port=0, read_only=True, **options)) as client:
        rows = ask(client, queries).json()["predictions"]
        assert ask(client, queries, precision=0.8).status_code == 422
    assert_predicts_as(rows, shipped.predictor("knn", **options), queries)
    assert rows[-1]["unusual"] is True


def test_it_is_healthy_and_describes_its_routes(server):
    assert server.client.get("/healthz").json() == {"status": "ok"}
    assert server.client.head("/healthz").status_code == 200
    assert set(server.client.get("/openapi.json").json()["paths"]) == {"/predict", "/healthz"}
    assert server.predict([])["predictions"] == []
    (row,) = server.predict([{"text": QUERIES[0]}], probabilities=True)["predictions"]
    assert sum(row["probabilities"].values()) == pytest.approx(1)


def test_each_of_many_clients_gets_its_own_answer(server, shipped):
    with ThreadPoolExecutor(16) as clients:
        replies = list(clients.map(lambda query: server.predict([query]), QUERIES))
    assert_predicts_as([reply["predictions"][0] for reply in replies], shipped.predictor())


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{",
        b'{"queries": "a text"}',
        b'{"queries": [1]}',
        b'{"queries": [null]}',
        b'{"queries": [{"body": "a"}]}',
        b'{"queries": ["\\ud83d"]}',
        b'{"queries": ["\xff"]}',
        b'{"queries": ["a"], "\\ud83d": 1}',
        b'{"queries": ["a"], "model": "os:system"}',
        b'{"queries": ["a"], "precision": 90}',
        b'{"queries": ["a"], "precision": NaN}',
        b'{"queries": ["a"], "confidence": 0.9}',
        pytest.param(b"[" * 100_000, id="nested"),
        pytest.param(b'{"queries": [%s""]}' % (b'"",' * limits.REQUEST_QUERIES), id="too many"),
    ],
)
def test_a_bad_body_gives_422_with_a_short_reason(server, body):
    response = server.client.post("/predict", content=body, headers=JSON)
    assert response.status_code == 422
    assert 10 < len(response.json()["detail"]) < 500


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_comes(server):
    with socket.create_connection(("127.0.0.1", server.port), 10) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"
    chunks = (b" " * 100_000 for _ in range(limits.REQUEST_BYTES // 100_000 + 1))
    assert server.client.post("/predict", content=chunks, headers=JSON).status_code == 413
    assert "Content-Type" in server.client.post("/predict", data={"queries": "a"}).text


def test_a_body_of_very_many_values_is_refused_unparsed_but_signs_in_a_text_are_no_values(held):
    many = range(limits.REQUEST_VALUES + 1)
    for body in (
        {"queries": [dict.fromkeys(many, "\\")]},
        dict.fromkeys(many),
        {"queries": [[] for _ in many]},
    ):
        response = held.client.post("/predict", json=body)
        assert (response.status_code, "50,000 JSON values" in response.text) == (422, True)
    texts = ["\\", '\\",[{' * len(many)]
    assert outputs(held.client, texts) == texts


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "other.example@localhost"}, 403),
        ({"Host": "["}, 403),
        ({"Host": "localhost", "Origin": "http://localhost:9"}, 200),
        ({"Host": "localhost", "Origin": "http://localhost:9", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
        ({"X-Forwarded-For": "127.0.0.1"}, 403),
        ({"X-Forwarded-Proto": "https"}, 403),
        ({"Forwarded": "for=192.0.2.1"}, 403),
        ({"X-Real-IP": "192.0.2.1"}, 403),
        ({"CF-Connecting-IP": "192.0.2.1"}, 403),
        ({"Via": "1.1 proxy"}, 403),
    ],
)
def test_other_sites_are_refused(server, headers, status):
    assert server.client.post("/predict", json={"queries": ["a"]}, headers=headers).status_code == status
    assert server.client.get("/api/answers", headers=headers).status_code == status


def test_only_a_loopback_address_goes_without_a_token():
    assert [token_for(host, None) for host in ("127.0.0.1", "::1", "LocalHost")] == [None] * 3
    made_up = {token_for(host, "") for host in ("0.0.0.0", "::", "192.0.2.1", "server.example", "")}
    assert len(made_up - {None}) == 5
    with pytest.raises(icl.IclError, match="16 or more"):
        token_for("0.0.0.0", "short")


def test_a_shipped_copy_needs_its_token_and_no_pool_and_changes_nothing(shipped, tmp_path):
    copy = icl.Bank.open(
        shutil.copytree(shipped.path, tmp_path / "copy", ignore=shutil.ignore_patterns("pool-*"))
    )
    options = "--read-only", "--model", "linear", "--precision", "0.7"
    with served(copy, *options, ICL_TOKEN=TOKEN) as server:
        client = server.client
        for headers in {}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Bearer é".encode()}:
            assert {
                client.get(path, headers=headers).status_code for path in ("/", "/api/bank", "/?token=x")
            } == {401}
            assert client.post("/predict", json={"queries": []}, headers=headers).status_code == 401
        assert client.get("/healthz").status_code == 200
        bearer = {"Authorization": f"Bearer {TOKEN}", "Host": "proxy.example"}
        rows = client.post("/predict", json={"queries": QUERIES}, headers=bearer).json()["predictions"]
        assert_predicts_as(rows, shipped.predictor("linear", precision=0.7))
        proxied = {"Host": "127.0.0.1", "X-Forwarded-For": "192.0.2.1"}
        assert client.get("/api/bank", headers=proxied).status_code == 401
        for headers, status in [
            ({}, 200),
            ({"Host": "127.0.0.1", "X-Forwarded-Host": "proxy.example"}, 200),
            ({"Host": "127.0.0.1", "Sec-Fetch-Site": "same-origin"}, 200),
            ({"Host": "proxy.example:9"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Origin": "https://other.example:8443"}, 403),
        ]:
            from_page = bearer | {"Origin": "https://proxy.example:8443"} | headers
            assert client.get("/api/bank", headers=from_page).status_code == status
        assert f"/?token={TOKEN}" in server.printed
        assert client.get(f"/?token={TOKEN}", follow_redirects=True).url == f"{server.url}/"
        assert client.get("/api/status").json()["estimate"]["model"] == "linear"
        for route in "next", "answer", "correction", "new-class", "class", "undo":
            assert client.post(f"/api/{route}", json={}).status_code == 404
        server.process.terminate()
        server.process.join(30)
        assert server.process.exitcode == 0
    assert (copy.path / "labels.jsonl").read_bytes() == (shipped.path / "labels.jsonl").read_bytes()


def test_new_labels_are_picked_up_and_a_damaged_log_keeps_the_last_model(tmp_path):
    bank = light_bank(tmp_path, classes=None, open_classes=True)
    with served(bank) as server:
        assert server.client.get("/healthz").status_code == 503
        assert "class" in server.client.post("/predict", json={"queries": ["a"]}).json()["detail"]
        bank.add("Where is my parcel?", "delivery")
        bank.add("I was charged twice", "billing")
        assert server.client.get("/healthz").status_code == 200
        assert server.predict(["My parcel is late"])["predictions"][0]["output"] == "delivery"
        bank.rename_class("delivery", "shipping")
        bank.add("Where is my box?", "shipping")
        eventually(lambda: server.predict([])["labels"] == 3)
        with (bank.path / "labels.jsonl").open("a") as log:
            log.write("<<<<<<< HEAD\n")
        assert server.predict(["My parcel is late"])["predictions"][0]["output"] == "shipping"


def test_a_cost_limit_outlives_new_fits(tmp_path, scripted, monkeypatch):
    # Only the main thread may set a handler.
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    bank = light_bank(tmp_path, embedder="toy_parts:WordHash")
    options = [
        "--embedder",
        "toy_parts:WordHash",
        "--model",
        "openai:mock",
        "--base-url",
        scripted.url,
        "--max-context",
        "500",
        "--max-cost",
        "0.1",
    ]
    command = [
        "serve",
        str(bank.path),
        "--port",
        "0",
        *options,
        "--set",
        'price={"input": 100, "output": 100}',
    ]
    with in_thread(partial(app, command, standalone_mode=False)) as client:
        statuses = []
        for query in QUERIES:
            bank.add("A text", ["billing", "login"][len(statuses) % 2])
            statuses.append(ask(client, [query]).status_code)
            if statuses[-1] != 200:
                break
    assert (statuses[0], statuses[-1]) == (200, 503)
    assert len(scripted.asked) * 22 * 100 / 1e6 <= 0.1


def test_mistakes_stop_it_before_it_listens(server, shipped):
    for options, message in [
        ({"port": int(server.port)}, "Try another --port"),
        ({"model": "hybrd"}, "Did you mean 'hybrid'"),
        ({"precision": 90}, "precision is a share"),
        ({"holdout_share": 0.9}, "share is 0 to 0.5"),
        ({"method": "entropy"}, "icl select"),
    ]:
        with pytest.raises(icl.IclError, match=message):
            icl.serve(shipped, **{"port": 0} | options)


def test_waiting_requests_share_a_batch_but_no_fault(held, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_QUERIES", 6)
    monkeypatch.setattr(batching, "THREADS", 1)
    held.model.fits.clear()
    served_model = models.ServedModel(held.bank.predictor(held.model), None)
    target, batcher = PrecisionTarget(0.9, 0.9), batching.Batcher(served_model)
    served_model.prepare(target)

    async def submit(texts, target=None, *, is_abandoned=False):
        queries = list(map(held.bank.task.example, texts))
        predictions, _ = await batcher.predict(queries, target, lambda: is_abandoned)
        return [one.output or one.best_guess for one in predictions]

    async def submit_all():
        jobs = submit(["first"]), submit(["a", "b"]), submit(["c"], target), submit(["bad"])
        late = submit(["gone"], is_abandoned=True), submit(["one more"])
        return await asyncio.gather(*jobs, *late, return_exceptions=True)

    with ThreadPoolExecutor(1) as thread:
        _, a, other, bad, gone, one_more = thread.submit(asyncio.run, submit_all()).result()
    assert (a, other, str(bad)) == (["A", "B"], ["C"], "bad")
    assert (type(gone), type(one_more)) == (ClientDisconnect, models.BusyError)
    assert held.model.calls == [["first"], ["a", "b", "bad"], ["a", "b"], ["bad"], ["c"]]


def test_a_query_passes_large_requests_long_texts_a_slow_query_and_an_unfinished_body(held, monkeypatch):
    count, model = batching.THREADS + 1, held.model
    monkeypatch.setattr(limits, "WAITING_QUERIES", 201 * count + 20)
    held.send(["never"], missing_bytes=1)
    waiting = [held.send(["held long " * 5000]) for _ in range(count)]
    eventually(lambda: len(model.calls) == batching.THREADS)
    texts = [f"a text{'s' * (number * 7 % 20)} {number}" for number in range(150)]
    assert outputs(held.client, texts) == list(map(str.upper, texts))
    waiting += [held.send(["held in a large request"] * 200) for _ in range(count)]
    waiting += [held.send(["held alone"])]
    eventually(lambda: model.asked("held in") == batching.THREADS * batching.FIRST_PART_SIZE)
    eventually(lambda: model.asked("held alone"))
    refused = ask(held.client, ["a"] * 100)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    monkeypatch.setattr(limits, "WAITING_QUERIES", 2)
    assert outputs(held.client, ["a"]) == ["A"]
    assert model.asked("held in") == batching.THREADS * batching.FIRST_PART_SIZE
    model.released.set()
    assert {connection.recv(12) for connection in waiting} == {b"HTTP/1.1 200"}


def test_the_rest_of_an_abandoned_request_is_dropped(held, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_QUERIES", 1000)
    connection = held.send(["held"] * 1000)
    eventually(lambda: held.model.calls)
    # The server has seen the hang-up once it has closed its own end.
    connection.shutdown(socket.SHUT_WR)
    assert connection.recv(1) == b""
    assert ask(held.client, ["a"] * 10).status_code == 503
    held.model.released.set()
    eventually(lambda: ask(held.client, ["a"] * 10).status_code == 200)
    assert held.model.asked("held") == batching.FIRST_PART_SIZE


def test_no_request_waits_for_a_refit_or_for_its_holdout(held):
    bank, model, client = held.bank, held.model, held.client
    bank.label({"2": "login"})
    bank.select(5, holdout=True)
    bank.label({example.id: "billing" for example in bank.pending})
    assert len(bank.demonstrations) == 3
    eventually(lambda: ask(client, [], precision=0.9).status_code == 200 and len(model.fits) > 1)
    assert ask(client, QUERIES[:1], precision=0.9).json()["labels"] == 2
    model.released.set()
    eventually(lambda: ask(client, []).json()["labels"] == 3)
    model.calls.clear()
    assert ask(client, QUERIES[:1], precision=0.9).json()["labels"] == 3
    assert model.calls == [QUERIES[:1]]


def test_a_cheap_model_is_fitted_again_before_anyone_asks(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "POLL_SECONDS", 0.01)
    bank = light_bank(tmp_path, list(enumerate(QUERIES)), embedder=WordHash())
    bank.label({"0": "billing", "1": "login"})
    fits = spy(monkeypatch, icl.Bank, "predictor")
    with in_thread(partial(icl.serve, bank, "knn", port=0, read_only=True)):
        bank.label({"2": "login"})
        eventually(lambda: len(fits) == 2)


def test_requests_for_a_slow_status_share_it_and_leave_threads_for_others(held):
    places, status = models.MAX_WAITING_FOR_STATUS, held.bank.status("knn")
    with ThreadPoolExecutor(places + 4) as clients, patch.object(icl.Bank, "status") as measure:
        measure.side_effect = lambda *_: held.model.released.wait(30) and status
        replies = [clients.submit(held.client.get, "/api/status") for _ in range(places + 4)]
        eventually(lambda: sum(reply.done() for reply in replies) == 4)
        held.model.released.set()
        assert sorted(reply.result().status_code for reply in replies) == [200] * places + [503] * 4
    assert measure.call_count <= 2


def test_a_query_is_embedded_between_the_windows_of_others_which_stop_when_abandoned(monkeypatch):
    embedder, calls, queue = Embedder(ONNX_MINILM).without_cache({}), [], turns.ENCODER_TURNS._ends

    def encode(texts):
        calls.append(texts)
        if len(calls) == 1:
            eventually(lambda: len(queue) == 2)
        return np.ones((len(texts), 2))

    def check_wanted():
        if ["short"] in calls:
            raise ClientDisconnect

    def embed_until_abandoned(texts):
        turns.before_turn.set(check_wanted)
        return embedder.embed_with_layers(texts)

    monkeypatch.setattr(embedder.source, "load", lambda: SimpleNamespace(encode=encode))
    monkeypatch.setattr(turns, "SHORT_TURN_CHARACTERS", 3000)
    with turns.ENCODER_TURNS.kept_short(), ThreadPoolExecutor(3) as threads:
        long = threads.submit(embed_until_abandoned, ["long " * 5000])
        eventually(lambda: calls)
        many = threads.submit(embedder.embed_with_layers, [f"many {number}" for number in range(200)])
        eventually(lambda: queue)
        threads.submit(embedder.embed_with_layers, ["short"])
    assert [call[0][:4] for call in calls] == ["long", "shor", "many"]
    assert (type(long.exception()), len(many.result())) == (ClientDisconnect, 200)
    assert sum(map(len, calls[0])) <= 3000


def test_the_names_of_emoji_count_towards_what_is_read_of_a_text(monkeypatch):
    monkeypatch.setattr(windows, "MAX_READ_CHARACTERS", 4000)
    found = Embedder(ONNX_MINILM).source.window_reader("").windows("\N{GRINNING FACE}" * 4000)
    assert "grinning face" in found[0]
    assert sum(map(len, found)) <= 4001


MARKS = "\u0301\u0316\u0327\u0344\u05b0\u0f73\u3099\uff9e"


@given(st.lists(st.text(MARKS, min_size=30) | st.text(f"{MARKS} a\u1e69\u304b\u1100\u1161=\u0338\u2260\xa8")))
def test_normalising_gives_what_the_standard_library_does(pieces):
    for form in "NFC", "NFKC":
        assert normalize_unicode(form, "".join(pieces)) == unicodedata.normalize(form, "".join(pieces))


@pytest.mark.parametrize("normalize", [normalize_text, partial(normalize_unicode, "NFKC")])
@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73", "\u0301\uff9e"])
def test_the_standard_library_gets_no_long_run_of_marks_to_sort(monkeypatch, normalize, marks):
    calls = spy(monkeypatch, unicodedata, "normalize")
    normalize("a" + marks * 100)
    form, text = calls[-1]
    decomposed = "".join(unicodedata.normalize(form.replace("C", "D"), one) for one in text)
    assert not any(first > second > 0 for first, second in pairwise(map(unicodedata.combining, decomposed)))


def test_the_light_distribution_is_the_same_release_with_fewer_libraries():
    root = Path(__file__).parent.parent
    full, light = (
        tomllib.loads((root / name / "pyproject.toml").read_text())["project"] for name in ("", "light")
    )
    assert set(light["dependencies"]) < set(full["dependencies"])
    assert all(light[key] == full[key] for key in ("version", "requires-python", "scripts"))
