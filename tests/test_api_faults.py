"""The openai: engine against a server that misbehaves."""

import json
import math
import os
import subprocess
import threading
import time

import pytest
from faulty_server import FAULTS, FaultyServer
from helpers import GPT2, PLAIN, all_rows, icl_command, run_icl
from scripted_server import ScriptedServer

import icl
from icl.core.cache import Cache
from icl.engines.api.transport import RateLimiter

pytestmark = [
    pytest.mark.filterwarnings("ignore::icl.Notice"),
    pytest.mark.usefixtures("fresh_replies"),
]

PRICE = {"input": 100, "output": 200}


@pytest.fixture
def server(monkeypatch):
    ScriptedServer.shorten_waits(monkeypatch)
    with FaultyServer() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def api(server):
    def entry(name="mock", *, plain=True, **settings):
        settings = PLAIN | settings if plain else settings
        return {"model": f"openai:{name}", "base_url": server.url, "max_context": 400, **settings}

    return entry


def load(server, name="mock", **settings):
    return icl.load_model(f"openai:{name}", base_url=server.url, **settings)


@pytest.mark.slow
def test_faults_change_no_result_and_no_valid_reply_is_asked_for_twice(server, api, run):
    grid = {"models": [api(max_shots=3)], "test_size": 100, "seeds": [0, 1, 2], "budgets": [6, 24]}
    clean = run("clean", **grid)
    Cache("replies").path.unlink()
    server.valid.clear()
    server.faults.clear()
    server.fail_at_random(0.3)
    faulty = run("faulty", **grid)
    assert all_rows(faulty) == all_rows(clean)
    assert {cell["scoring"] for cell in faulty.cells} == {"first-token"}
    assert server.valid.total() > 1000
    assert max(server.valid.values()) == 1
    assert all(server.faults[fault] > 50 for fault in FAULTS)


@pytest.mark.parametrize(
    ("offers", "chat", "scorings"),
    [
        ({}, True, ["first-token", "generate"]),
        ({"logprobs": False}, True, ["generate"]),
        ({"chat": False}, False, ["first-token", "generate"]),
        ({"completions": False}, True, ["first-token", "generate"]),
        ({"elsewhere": (200, "<html>")}, True, ["first-token", "generate"]),
        ({"elsewhere": (401, "Not with this key")}, True, ["first-token", "generate"]),
        ({"reasoning": True, "completions": False}, True, ["generate"]),
    ],
)
def test_the_probe_finds_what_is_really_given_despite_faults_and_only_once(server, offers, chat, scorings):
    vars(server).update(offers)
    faults = iter(["500", "dropped", None, "429", "broken JSON", None, "no log-probabilities"] * 3)
    server.fault = lambda body: next(faults, None)
    engine = load(server)
    assert (engine.chat, engine.scorings) == (chat, scorings)
    server.requests.clear()
    assert load(server).identity == engine.identity
    assert not server.requests


@pytest.mark.slow
def test_a_reasoning_model_gets_room_to_think(server, api, run):
    plain = run("plain", models=[api(scoring="generate")])
    server.reasoning, server.completions = True, False
    with pytest.warns(icl.Notice, match="refuses temperature 0"):
        thinking = run("thinking", models=[api("other")])
    assert [row["output"] for row in all_rows(thinking)] == [row["output"] for row in all_rows(plain)]
    assert {row["output_tokens"] for row in all_rows(thinking)} == {101}


def test_refusals_and_nonsense_count_as_wrong(server, api, run):
    server.logprobs = False
    load(server)
    server.fault = lambda body: "filtered" if len(str(body)) % 2 else None
    server.say = lambda prompt: "Who can say?"
    results = run(models=[api()])
    assert {row["status"] for row in all_rows(results)} == {"refused", "invalid"}
    assert {row["value"] for row in results.rows} == {0}


@pytest.mark.slow
def test_a_server_that_stops_giving_log_probabilities_leaves_cells_unfinished(server, api, run):
    load(server)
    server.logprobs = False
    grid = {"models": [api(retries=1), "knn"], "seeds": [0, 1], "methods": ["random", "least-confidence"]}
    with pytest.warns(icl.Notice, match="no log-probabilities"):
        broken = run(**grid)
    assert {row["model"] for row in broken.rows} == {"knn"}
    assert len(broken.missing) == 4
    server.logprobs = True
    repaired = run(**grid)
    assert (len(repaired.cells), repaired.missing) == (8, [])
    assert {row["status"] for row in all_rows(repaired)} == {"ok"}


def test_models_without_probabilities_cannot_select_or_be_made_to_score(server, api, run):
    server.logprobs = False
    with pytest.raises(icl.IclError, match="gives no probabilities"):
        run(models=[api()], methods=["votek"])
    with pytest.raises(icl.IclError, match=r"cannot score by first-token. It offers: generate"):
        run(models=[api(scoring="first-token")])


@pytest.mark.slow
def test_a_comparison_that_mixes_ways_is_flagged(api, run, tiny):
    assert "mock by first-token, tiny by prompt-logprobs" in run(models=[api(), tiny()]).warnings[0]
    alike = run(models=[api(scoring="generate"), tiny(scoring="generate"), {"model": "knn", "smooth": False}])
    # Only the random-weight model's own predictions earn a warning.
    assert {warning.split(":")[0] for warning in alike.warnings} == {"tiny"}


def test_a_wrong_model_name_fails_at_once(server):
    with pytest.raises(icl.IclError, match=r"mokc does not exist.*Did you mean 'mock'"):
        load(server, "mokc")
    assert len(server.requests) <= 4


@pytest.mark.slow
def test_the_key_is_checked_at_once_and_kept_nowhere(server, api, write_study, light_embedder, tmp_path):
    server.key = "sk-right-0123456789"
    command = "run", write_study(models=[api()], embedder=light_embedder), "--out", tmp_path / "out"
    wrong = run_icl(*command, env=os.environ | {"OPENAI_API_KEY": "sk-wrong-0123456789"})
    assert wrong.returncode == 2
    assert "refused the API key in OPENAI_API_KEY" in wrong.stderr
    assert "0123456789" not in wrong.stderr
    right = run_icl(*command, env=os.environ | {"OPENAI_API_KEY": server.key})
    assert right.returncode == 0
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"replies.sqlite", "probes.sqlite", "run.json"} <= {path.name for path in files}
    assert not any(server.key.encode() in path.read_bytes() for path in files)
    assert server.key not in right.stdout + right.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api_key": "sk-secret"}, "unknown setting 'api_key'"),
        ({"api_key_env": "sk-secret"}, "name of an environment variable"),
        ({"base_url": "http://me:sk-secret@127.0.0.1/v1"}, "no key, password"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "must look like"),
        ({"extra_body": {"n": 5}}, "cannot set 'n'"),
        ({"gpus": 1}, "takes no gpus"),
    ],
)
def test_wrong_settings_are_refused_without_repeating_a_secret(api, run, settings, message):
    with pytest.raises(icl.IclError, match=message) as caught:
        run(models=[api(**settings)])
    assert "sk-secret" not in str(caught.value)


@pytest.mark.slow
def test_concurrency_is_bounded_and_used(server):
    engine = load(server, concurrency=5)
    server.latency = 0.1
    replies = engine.generate([f"Topic: w{number}" for number in range(20)], 4)
    assert [reply.text for reply in replies] == [f"w{number}" for number in range(20)]
    assert server.most_in_flight == 5


@pytest.mark.slow
def test_retry_after_and_the_rate_limit_are_waited_for(server):
    engine = load(server)
    faults, server.retry_after = iter(["429"]), "0.5"
    server.fault = lambda body: next(faults, None)
    engine.generate(["a"], 4)
    assert server.arrivals[-1] - server.arrivals[-2] >= 0.5
    paced, start = load(server, requests_per_minute=600), time.monotonic()
    paced.generate(list("abcdef"), 4)
    assert server.arrivals[-1] - start >= 0.5
    by_tokens = RateLimiter(600, 6000)
    assert [by_tokens.delay(tokens, 10) for tokens in (200, 1, 1)] == pytest.approx([0, 2, 2.1])


@pytest.mark.slow
def test_the_cost_limit_holds_and_a_later_run_goes_on(server, api, write_study, tmp_path):
    study = write_study(models=[api(price=PRICE, concurrency=16), "knn"], test_size=60, seeds=[0, 1])
    spent, results = [], None
    while results is None or results.missing:
        results = icl.run(study, tmp_path / "out", max_cost=1.5, progress=False)
        spent.append(results.spending)
        assert sum(row["model"] == "knn" for row in results.cells) == 4
    assert len(spent) > 1
    assert all(1.2 < part["cost"] <= 1.5 for part in spent[:-1])
    assert sum(part["requests"] for part in spent) == len(server.requests)
    assert max(count for body, count in server.valid.items() if "Topic" in body) == 1
    assert json.loads((tmp_path / "out/spending.json").read_text()) == spent
    stopped = run_icl("run", write_study(models=[api("other", price=PRICE)]), "--max-cost", 0.1, cwd=tmp_path)
    assert stopped.returncode == 1
    assert "could pass the limit of $0.1" in stopped.stderr


@pytest.mark.parametrize(("limit", "message"), [(1, "needs a price"), (math.nan, "0 dollars or more")])
def test_a_cost_limit_that_could_not_hold_is_refused(api, write_study, tmp_path, limit, message):
    with pytest.raises(icl.IclError, match=message):
        icl.run(write_study(models=[api()]), tmp_path / "out", max_cost=limit)


@pytest.mark.slow
def test_a_dry_run_sends_and_writes_nothing(server, api, write_study, tmp_path):
    study = write_study(models=[api(price=PRICE)], methods=["random", "votek"], budgets=[0, 12])
    done = run_icl("run", study, "--dry-run", cwd=tmp_path)
    assert done.returncode == 0
    assert "an upper bound" in done.stdout
    assert "reveals up to 24 training labels" in done.stdout
    assert "cautious estimate" in done.stderr
    assert not server.requests
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["adaptive", "least-confidence"])
def test_the_llm_of_hybrid_counts_in_the_forecast_and_the_cap(server, api, write_study, tmp_path, method):
    load(server, tokenizer=GPT2)
    entry = {"model": "hybrid", "llm": api(tokenizer=GPT2, price=PRICE, plain=False), "llm_share": 0.5}
    study = write_study(models=[entry], methods=[method], budgets=[0, 20], pool_size=40)
    before = len(server.requests)
    expected = icl.forecast(study, tmp_path / "out", progress=False).models[0]
    assert (len(server.requests), expected["upper_bound"]) == (before, method != "adaptive")
    capped = icl.run(study, tmp_path / "out", max_cost=0.3, progress=False)
    assert capped.missing
    assert 0 < capped.spending["cost"] <= 0.3
    results = icl.run(study, tmp_path / "out", progress=False)
    for key in "requests", "input_tokens":
        spent = capped.spending[key] + results.spending[key]
        assert spent == expected[key] if method == "adaptive" else spent <= expected[key]
    if method == "adaptive":
        assert sum(cell["requests"] for cell in results.cells) == expected["requests"]


@pytest.mark.parametrize("method", ["mfl", "votek", "least-confidence"])
@pytest.mark.slow
def test_the_forecast_is_exact_or_says_that_it_is_a_bound(server, api, write_study, tmp_path, method):
    load(server, tokenizer=GPT2)
    # The exact forecast also has the requests of post-processing.
    entry = api(tokenizer=GPT2, price=PRICE, plain=method != "mfl")
    study = write_study(models=[entry], methods=["random", method], budgets=[0, 6, 24], seeds=[0, 1])
    forecast = icl.forecast(study, tmp_path / "out", progress=False)
    results = icl.run(study, tmp_path / "out", progress=False)
    expected, spent = forecast.models[0], results.spending
    files = (results.folder / "selections").iterdir()
    revealed = len({pick["id"] for path in files for pick in json.loads(path.read_text())["picks"]})
    assert expected["upper_bound"] == forecast.labels_upper_bound == (method != "mfl")
    assert 0 < spent["cost"] <= expected["cost"]
    if method == "mfl":
        assert sum(cell["cost"] for cell in results.cells) == pytest.approx(spent["cost"], rel=0.05)
        assert (expected["requests"], expected["input_tokens"]) == (spent["requests"], spent["input_tokens"])
        assert forecast.labels == revealed
    else:
        assert spent["input_tokens"] <= expected["input_tokens"] <= 2 * spent["input_tokens"]
        assert spent["requests"] <= expected["requests"]
        assert revealed <= forecast.labels
    assert icl.forecast(study, tmp_path / "out", progress=False).models[0]["requests"] == 0


@pytest.mark.slow
def test_several_processes_share_one_cache(server, api, write_study, light_embedder, tmp_path):
    study = write_study(models=[api()], embedder=light_embedder, test_size=50, seeds=[0, 1])
    processes = [subprocess.Popen(icl_command("run", study, "--out", tmp_path / name)) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    server.requests.clear()
    third = icl.run(study, tmp_path / "c", progress=False)
    assert not server.requests
    assert all(all_rows(icl.run(study, tmp_path / name)) == all_rows(third) for name in "ab")


def test_a_chat_server_is_counted_with_a_tokenizer_that_has_no_template(server, api, run):
    server.completions = False
    with pytest.warns(icl.Notice, match="no chat template"):
        assert not run(models=[api(tokenizer=GPT2)]).missing


def test_a_prompt_that_the_server_rejects_leaves_its_cell_unfinished_by_name(server, api, run):
    load(server)
    server.fault = lambda body: "400"
    with pytest.warns(icl.Notice, match="Not finished: openai:mock, random.*HTTP 400"):
        assert len(run(models=[api(), "knn"]).missing) == 2
