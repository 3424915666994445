"""`icl serve` as programs use it."""

import shutil
import socket
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from bank_helpers import GOLD, label_pending
from helpers import support_rows
from served_bank import eventually, light_bank, served

import icl
from icl.core import limits
from icl.core.spending import CostTracker
from icl.server.batching import Batcher, BusyError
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


def test_it_is_healthy_and_describes_its_routes(server):
    assert server.client.get("/healthz").json() == {"status": "ok"}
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


def test_a_cost_limit_outlives_new_fits(tmp_path, scripted):
    bank = light_bank(tmp_path)
    options = [
        "--model",
        "openai:mock",
        "--base-url",
        scripted.url,
        "--max-context",
        "500",
        "--max-cost",
        "0.1",
    ]
    with served(bank, *options, "--set", 'price={"input": 100, "output": 100}') as server:
        statuses = []
        for query in QUERIES:
            bank.add("A text", ["billing", "login"][len(statuses) % 2])
            statuses.append(server.client.post("/predict", json={"queries": [query]}).status_code)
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


def test_waiting_requests_share_a_batch_but_no_fault(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_QUERIES", 4)
    started, release, batches = threading.Event(), threading.Event(), []

    def predict(queries):
        batches.append(queries)
        started.set()
        release.wait(30)
        if "bad" in queries:
            raise icl.IclError("bad")
        return [query.upper() for query in queries]

    fitted = SimpleNamespace(predict=predict, provenance=SimpleNamespace(labels=0))
    served_model = SimpleNamespace(predictor=lambda *_, **__: fitted, cost_tracker=CostTracker())
    batcher = Batcher(served_model, threads=1)
    batcher.submit(["first"], None)
    started.wait(30)
    a, other, bad = (batcher.submit(*job) for job in [(["a", "b"], None), (["c"], 0.9), (["bad"], None)])
    with pytest.raises(BusyError):
        batcher.submit(["one more"], None)
    release.set()
    assert (a.result(30).predictions, other.result(30).predictions) == (["A", "B"], ["C"])
    assert str(bad.exception()) == "bad"
    assert batches == [["first"], ["a", "b", "bad"], ["a", "b"], ["bad"], ["c"]]
    batcher.close(30)


def test_the_light_distribution_is_the_same_release_with_fewer_libraries():
    root = Path(__file__).parent.parent
    full, light = (
        tomllib.loads((root / name / "pyproject.toml").read_text())["project"] for name in ("", "light")
    )
    assert set(light["dependencies"]) < set(full["dependencies"])
    assert all(light[key] == full[key] for key in ("version", "requires-python", "scripts"))
