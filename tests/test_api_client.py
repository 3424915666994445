"""What goes over the wire to a server: retries and their waits, keys, headers and proxies."""

import os
import subprocess
import sys
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from scripted_server import ScriptedServer, completion, query_of, rejection
from toy_parts import WordHash

import icl
from icl.core.spending import CostLimitError, CostTracker, billed_to

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
PRICE = {"input": 100, "output": 200}
OUT_OF_TOKENS = rejection(
    400,
    "Could not finish the message because max_tokens or model output limit was reached. "
    "Please try again with higher max_tokens.",
    type="invalid_request_error",
)


@pytest.fixture
def load(scripted):
    return lambda **settings: icl.load_model("openai:mock", **{"base_url": scripted.url} | settings)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the SDK would have slept."""
    slept = []
    monkeypatch.setattr("openai._base_client.time", SimpleNamespace(**vars(time) | {"sleep": slept.append}))
    return slept


def ask(engine):
    return engine.generate(["Text: a"], 4)[0].text


def in_turn(*replies):
    remaining = iter(replies)
    return lambda body: next(remaining)


def gemini_limit(delay):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    return 429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}]


@pytest.mark.parametrize(("headers", "tries"), [({"x-should-retry": "false"}, 1), ({}, 13)])
def test_a_server_can_forbid_retries(scripted, load, headers, tries):
    scripted.answer = lambda body: (*rejection(500, "Oops"), headers)
    with pytest.raises(icl.IclError, match="HTTP 500: Oops"):
        ask(load())
    assert len(scripted.asked) == tries


def test_a_wait_is_honoured_in_each_form(scripted, load, waits):
    engine, limit = load(), rejection(429, "Slow down")
    scripted.answer = in_turn(
        (*limit, {"Retry-After": formatdate(time.time() + 90, usegmt=True)}),
        (*limit, {"Retry-After": "30"}),
        (*limit, {"Retry-After-Ms": "1500"}),
        gemini_limit("57.8s"),
        "billing",
    )
    assert ask(engine) == "billing"
    assert waits == [pytest.approx(90, abs=5), 30, 1.5, 57.8]


def test_a_wait_of_hours_stops_the_work(scripted, load, waits):
    engine = load()
    scripted.answer = scripted.probe = lambda body: gemini_limit("40000s")
    with pytest.raises(icl.IclError, match="Retry-After: 40000"):
        ask(engine)
    assert (len(scripted.asked), waits) == (1, [])


def test_waits_of_milliseconds_do_not_use_up_the_retries_at_once(scripted, load, waits, monkeypatch):
    engine = load()
    monkeypatch.setattr("icl.engines.api.transport.FIRST_WAIT", 0.1)
    monkeypatch.setattr("icl.engines.api.transport.pause", waits.append)
    scripted.answer = in_turn(*[(*rejection(429, "Slow down"), {"Retry-After-Ms": "6"})] * 12, "billing")
    assert ask(engine) == "billing"
    assert sum(waits) > 60


def test_the_cost_limit_covers_each_retry(scripted, load):
    engine, tracker = load(price=PRICE), CostTracker(0.02)
    scripted.answer = lambda body: completion("", choices=[])
    with billed_to(tracker), pytest.raises(CostLimitError):
        ask(engine)
    assert 1 < len(scripted.asked) == tracker.usage.requests < 13
    assert tracker.cost <= 0.02


@pytest.mark.slow
def test_a_reply_that_times_out_is_sent_three_times_and_may_be_billed(scripted, load):
    load()
    engine, tracker = load(price=PRICE, timeout=0.5), CostTracker()
    scripted.answer = lambda body: scripted.TRICKLE
    with billed_to(tracker), pytest.raises(icl.IclError, match=r"in 3 tries.*no whole reply within"):
        ask(engine)
    assert tracker.unconfirmed >= 3 * 4 * PRICE["output"] / 1e6


def test_a_reply_over_the_size_limit_is_dropped(scripted, load, monkeypatch):
    monkeypatch.setattr("icl.core.limits.REPLY_BYTES", 1000)
    scripted.answer = lambda body: "a" * 1000
    with pytest.raises(icl.IclError, match="over the limit of 1,000 bytes"):
        ask(load(retries=0))


def test_azures_api_version_goes_with_every_request(scripted, load, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "azure-key")
    assert ask(load(base_url=f"{scripted.url}/?api-version=2024-10-21")) == "billing"
    assert {path for path, _ in scripted.received} == {
        f"{path}?api-version=2024-10-21"
        for path in ("/v1/models", "/tokenize", "/v1/completions", "/v1/chat/completions")
    }
    assert {headers["api-key"] for _, headers in scripted.received} == {"azure-key"}
    with pytest.raises(icl.IclError, match="no key, password or query") as caught:
        load(base_url=f"{scripted.url}?api-version=1&api-key=sk-secret")
    assert "sk-secret" not in str(caught.value)


@pytest.fixture
def secrets_in(monkeypatch):
    """Sets all that the SDK reads by itself, and gives a function for those that a server has received."""
    names = "key", "admin", "org", "project", "custom", "bearer"
    variables = "OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"
    for variable, name in zip(variables, names, strict=False):
        monkeypatch.setenv(variable, f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret-custom\nAuthorization: secret-bearer")
    return lambda server: {
        name for name in names for _, headers in server.received if f"secret-{name}" in str(headers)
    }


def test_the_environments_headers_go_only_to_the_server_that_it_names(
    scripted, load, secrets_in, monkeypatch
):
    ask(load())
    assert secrets_in(scripted) == {"key"}
    scripted.received.clear()
    monkeypatch.delenv("OPENAI_API_KEY")
    assert ask(load()) == "billing"
    assert secrets_in(scripted) == set()
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    ask(load())
    assert secrets_in(scripted) == {"org", "project", "custom"}


@pytest.mark.parametrize("query", ["", "?api-version=1"])
def test_a_redirect_to_another_server_carries_no_secret(scripted, load, secrets_in, monkeypatch, query):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url + query)
    with ScriptedServer() as other:
        scripted.answer = lambda body: (307, {}, {"Location": f"{other.url}/chat/completions"})
        other.answer = lambda body: "login"
        assert ask(load(base_url=None)) == "login"
        assert (secrets_in(scripted), secrets_in(other)) == ({"key", "org", "project", "custom"}, set())


@pytest.fixture
def set_proxy(monkeypatch):
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    return lambda url: monkeypatch.setenv("ALL_PROXY", url)


def test_a_socks_proxy_is_used(scripted, load, set_proxy):
    ports, answer_http = [], scripted.RequestHandlerClass

    def answer_socks(connection, *arguments):
        """RFC 1928, with no authentication. The server then plays the far end as well."""
        assert connection.recv(3) == b"\5\1\0"
        connection.sendall(b"\5\0")
        request = connection.recv(10)
        ports.append(int.from_bytes(request[-2:]))
        connection.sendall(b"\5\0" + request[2:])
        answer_http(connection, *arguments)

    with ScriptedServer() as proxy:
        proxy.RequestHandlerClass = answer_socks
        set_proxy(f"socks5://127.0.0.1:{proxy.server_port}")
        assert ask(load()) == "billing"
    assert (set(ports), scripted.received) == ({scripted.server_port}, [])


@pytest.mark.parametrize(
    ("scheme", "message"), [("socks4", "ALL_PROXY.*socks5://"), ("socks5", "SOCKS proxy")]
)
def test_a_proxy_that_cannot_be_used_gets_a_clear_message(scripted, load, set_proxy, scheme, message):
    scripted.RequestHandlerClass = lambda connection, *_: (
        connection.recv(99) and connection.sendall(b"HTTP/1.1 400")
    )
    set_proxy(f"{scheme}://me:secret@127.0.0.1:{scripted.server_port}")
    with pytest.raises(icl.IclError, match=message) as caught:
        load()
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("probe_needs", "limits"),
    [(0, [32, 2080]), (100, [2080]), (100, [2080, 4128])],
    ids=["reasons on hard prompts", "always reasons", "always reasons, and long on hard prompts"],
)
def test_a_400_for_running_out_of_tokens_is_a_reply_that_was_cut_off(scripted, tmp_path, probe_needs, limits):
    def answer(body):
        if "max_tokens" in body:
            return rejection(400, "Unsupported parameter: 'max_tokens'")
        needed = limits[-1] if query_of(body) else probe_needs
        return "billing" if body["max_completion_tokens"] >= needed else OUT_OF_TOKENS

    scripted.answer = scripted.probe = answer
    bank = icl.Bank.create(tmp_path / "bank", ["a", "b"], classes=["billing", "login"], embedder=WordHash())
    tracker = CostTracker()
    with billed_to(tracker):
        (prediction,) = bank.predictor("openai:mock", base_url=scripted.url, price=PRICE).predict(["hard"])
    assert (prediction.output, prediction.status) == ("billing", "ok")
    assert [body["max_completion_tokens"] for body in scripted.asked] == limits
    assert tracker.unconfirmed > sum(limits[:-1]) * PRICE["output"] / 1e6


@pytest.mark.slow
def test_the_sdk_is_imported_only_once_a_server_is_asked(scripted):
    script = f"""
import pathlib, sys
import icl, icl.cli.main
from icl.embedding.server_encoder import EmbeddingServer
from icl.engines.registry import build_engine

icl.cli.main.app(["--help"], standalone_mode=False)
icl.Bank, EmbeddingServer("mock")
engine = build_engine("openai:mock", pathlib.Path(), base_url={scripted.url!r})
assert "openai" not in sys.modules
engine.connect()
assert "openai" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
