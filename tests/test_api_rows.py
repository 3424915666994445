"""What a server does to one row: asking again, constraints, reasoning, failures, and what is spent."""

import itertools
import json
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from bank_helpers import write_table
from helpers import PLAIN, all_rows, icl_command, read_csv
from jsonschema import Draft202012Validator
from scripted_server import completion, query_of, rejection
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.core.spending import CostLimitError, CostTracker, Price, SpendingFile, Usage, billed_to
from icl.engines.api.responses import read_generation, read_usage

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
PRICE = {"input": 100, "output": 200}
ROWS = [
    {"text": f"{word} {number}", "label": label}
    for number in range(8)
    for word, label in [("charge", "billing"), ("password", "login")]
]
QUERIES = [f"invoice {number}" for number in range(40)]


@pytest.fixture
def bank(tmp_path):
    return icl.Bank.create(
        tmp_path / "bank",
        ROWS[:4],
        classes=["billing", "login"],
        label_column="label",
        embedder="toy_parts:WordHash",
    )


@pytest.fixture
def model(bank, scripted):
    return lambda name="mock", **settings: bank.predictor(
        f"openai:{name}", base_url=scripted.url, **{"retries": 2} | settings
    )


@pytest.fixture
def study(scripted, tmp_path):
    keys = {
        "task": {"classes": ["billing", "login"]},
        "data": {"train": ROWS, "test": [{"text": query, "label": "billing"} for query in QUERIES[:10]]},
        "embedder": WordHash(),
        "methods": ["random"],
        "budgets": [4],
        "seeds": [0],
        "models": [{"model": "openai:mock", "base_url": scripted.url, "retries": 1, "price": PRICE, **PLAIN}],
    }
    return lambda call=icl.run, changes=(), **options: call(
        keys | dict(changes), tmp_path / "run", progress=False, **options
    )


def outputs(predictor, queries=QUERIES):
    return [prediction.output for prediction in predictor.predict(queries)]


def is_second(body):
    return "nothing else" in body["messages"][-1]["content"]


def honouring(body, otherwise="Who can say?"):
    """Gives the first value that a request's schema allows for each required field."""
    if "response_format" not in body:
        return otherwise
    schema = body["response_format"]["json_schema"]["schema"]
    return json.dumps(
        {name: schema["properties"][name].get("enum", [None])[0] for name in schema["required"]}
    )


def test_a_reply_without_a_label_is_asked_for_once_more_and_both_count(scripted, study):
    scripted.answer = lambda body: (
        "billing" if is_second(body) and query_of(body) != QUERIES[0] else "It is not login."
    )
    assert study(icl.forecast).models[0]["requests"] == 10
    results = study()
    assert Counter(row["status"] for row in all_rows(results)) == {"ok": 9, "invalid": 1}
    (cell,) = results.cells
    assert (len(scripted.asked), cell["requests"], cell["asked_again"], cell["output_tokens"]) == (
        20,
        20,
        10,
        40,
    )
    assert results.spending["requests"] == 20 + len(scripted.probes)


def test_a_server_that_honours_a_schema_is_asked_once_with_it(scripted, model):
    scripted.answer = scripted.probe = honouring
    assert outputs(model()) == ["billing"] * 40
    assert len(scripted.asked) == 40
    assert outputs(model(constrain=False)) == [None] * 40


def test_a_server_that_ignores_a_schema_is_not_sent_one(scripted, model):
    assert outputs(model()) == ["billing"] * 40
    assert not any("response_format" in body for body in scripted.asked)


@pytest.mark.parametrize("rejects", ["optional fields", "our schema"])
def test_a_server_that_is_strict_about_schemas_still_gives_typed_objects(scripted, tmp_path, rejects):
    def answer(body):
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        if schema and (
            schema["required"] != list(schema["properties"]) or (rejects == "our schema" and query_of(body))
        ):
            return rejection(400, "Invalid schema for response_format")
        if not query_of(body):
            return honouring(body)
        reply = {"people": 3, "day": None} if schema else {"people": 3}
        Draft202012Validator(schema or {}).validate(reply)
        return json.dumps(reply)

    scripted.answer = scripted.probe = answer
    schema = {
        "properties": {"people": {"type": "integer"}, "day": {"type": "string"}},
        "required": ["people"],
    }
    bank = icl.Bank.create(tmp_path / "json", ["a", "b"], schema=schema, embedder=WordHash())
    assert outputs(bank.predictor("openai:mock", base_url=scripted.url), ["for three"]) == [{"people": 3}]
    assert ("response_format" in scripted.asked[-1]) == (rejects == "optional fields")


@pytest.mark.parametrize("thought", ["<think>Label: login", "So the label is login. But", ""])
def test_a_model_that_reasons_only_on_hard_prompts_gets_room_for_those(scripted, model, thought):
    def answer(body):
        if query_of(body) == "easy":
            return "login"
        if body["max_tokens"] < 500 or query_of(body) == "endless":
            return completion(thought, "length")
        return f"{thought} ...</think>billing" if thought else "billing"

    scripted.answer = answer
    easy, hard, endless = model().predict(["easy", "hard", "endless"])
    assert [(one.output, one.asked_again) for one in (easy, hard, endless)] == [
        ("login", False),
        ("billing", True),
        (None, True),
    ]
    assert endless.cut_off
    assert sorted(body["max_tokens"] for body in scripted.asked) == [32] * 3 + [32 + 2048] * 2


def test_content_in_typed_parts_is_its_text(scripted, model):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "login"}]}
    scripted.answer = lambda body: completion(
        [thought, {"type": "text", "text": "bill"}, {"type": "text", "text": "ing"}]
    )
    assert outputs(model(), ["a"]) == ["billing"]


FAULTS = {
    "400": (rejection(400, "Bad input"), "error"),
    "long": (rejection(400, "No.", code="context_length_exceeded"), "too_long"),
    "long on llama.cpp": (rejection(400, "The request exceeds the available context size"), "too_long"),
    "azure": (rejection(400, "No.", code="content_filter"), "refused"),
    "moderation": (rejection(403, "No."), "refused"),
    "moderation in a 200": ({"error": {"code": 403, "message": "No."}}, "refused"),
    "gemini": ({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, "refused"),
    "500": (rejection(500, "Oops"), "error"),
    "no shape": ({"choices": []}, "error"),
    "empty": ("", "error"),
    "trickle": (None, "error"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_one_bad_row_in_ten_costs_no_other_and_nothing_is_paid_for_twice(scripted, bank, fault):
    reply, status = FAULTS[fault]
    bad = QUERIES[::10]
    scripted.answer = lambda body: (
        (scripted.TRICKLE if reply is None else reply) if query_of(body) in bad else "billing"
    )
    settings = {"base_url": scripted.url, "retries": 1, "timeout": 1 if reply is None else 60}
    with pytest.warns(icl.Notice, match=rf"the rows 1 \({status}\), 11 "):
        rows = list(bank.predict_rows(QUERIES, "openai:mock", **settings))
    assert [row["status"] for row in rows] == [status if query in bad else "ok" for query in QUERIES]

    scripted.answer = lambda body: "billing"
    again = Counter(row["status"] for row in bank.predict_rows(QUERIES, "openai:mock", **settings))
    assert again == ({"ok": 36, "refused": 4} if fault in ("azure", "gemini") else {"ok": 40})
    assert sum(query_of(body) not in bad for body in scripted.asked) == 36


def test_a_study_stores_the_other_rows_and_a_later_run_asks_for_the_failed_one(scripted, study):
    scripted.answer = lambda body: rejection(500, "Oops") if query_of(body) == QUERIES[3] else "billing"
    first = study()
    assert (first.rows[0]["value"], first.cells[0]["failed"], first.missing) == (0.9, 1, [])
    assert "got no answer from the server" in " ".join(first.warnings)
    assert "HTTP 500: Oops" in (first.folder / "report" / "index.html").read_text()
    scripted.answer = lambda body: "billing"
    scripted.asked.clear()
    assert study(icl.forecast).models[0]["requests"] == 1
    assert (study().rows[0]["value"], list(map(query_of, scripted.asked))) == (1, [QUERIES[3]])


@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_server_that_fails_on_everything_is_no_fault_of_the_rows(scripted, model, status):
    predictor = model()
    scripted.answer = scripted.probe = lambda body: rejection(status, "Closed today")
    with pytest.raises(icl.IclError, match="Closed today"):
        predictor.predict(QUERIES)
    assert len(set(map(query_of, scripted.asked))) < len(QUERIES)


@pytest.mark.parametrize(
    "details",
    [
        {"type": "insufficient_quota"},
        {"code": "credit_balance_exhausted"},
        {"code": "project_spend_limit_exceeded"},
    ],
)
def test_an_account_without_credit_is_not_retried(scripted, model, details):
    scripted.answer = lambda body: rejection(429, "Pay", **details)
    with pytest.raises(icl.IclError, match="out of credit"):
        model().predict(["a"])
    assert len(scripted.asked) == 1


def test_replies_of_two_models_never_mix(scripted, model):
    def serve(name, label):
        scripted.answer = scripted.probe = lambda body: completion(label, model=name)

    serve("mock-1", "billing")
    old = model()
    assert outputs(old, ["a"]) == ["billing"]
    serve("mock-2", "login")
    for predictor in model(), old:
        with pytest.raises(icl.IclError, match="changed from 'mock-1' to 'mock-2'"):
            predictor.predict(["a", "b"])
    assert outputs(model(), ["a", "b"]) == ["login", "login"]
    routed = model(check_model=False)
    serve("mock-1", "billing")
    assert outputs(routed, ["c"]) == ["billing"]


def test_a_name_that_is_not_listed_works_unless_any_name_would(scripted, model):
    scripted.models = [{"id": "llama:latest", "owned_by": "library"}]
    with pytest.warns(icl.Notice, match="OLLAMA_CONTEXT_LENGTH=8000"):
        assert outputs(model("llama", max_context=8000), ["a"]) == ["billing"]
    scripted.models = [{"id": "mock"}, {"id": "other"}]
    with pytest.raises(icl.IclError, match="answers, but not with 'typo'"):
        model("typo")
    scripted.probe = lambda body: (
        "four" if body["model"] == "deployment" else rejection(404, "No such deployment")
    )
    assert outputs(model("deployment"), ["a"]) == ["billing"]


def test_a_prompt_that_the_server_cut_is_noticed(scripted, model):
    def answer(body):
        words = sum(len(message["content"].split()) for message in body["messages"])
        return completion("billing", usage={"prompt_tokens": min(words + 10, 100)})

    scripted.answer = answer
    with pytest.warns(icl.Notice, match="Some prompts were cut"):
        assert [one.shortened for one in model().predict(["short", "long " * 200])] == [False, True]


def test_log_probabilities_of_only_0_and_the_placeholder_are_none():
    def read(other):
        step = {"token": "a", "logprob": 0.0}
        reply = completion("a")
        reply["choices"][0]["logprobs"] = {
            "content": [step | {"top_logprobs": [step, {"token": "b", "logprob": other}]}]
        }
        generation = read_generation(reply, with_logprobs=True)
        return generation.first_tokens, generation.logprob

    assert read(-9999) == (None, None)
    assert read(-20) == ({"a": 0, "b": -20}, 0)


def test_threads_share_a_predictor_and_its_bound_and_one_failure_stops_no_other(scripted, model):
    in_flight, most = [], []

    def answer(body):
        in_flight.append(None)
        most.append(len(in_flight))
        time.sleep(0.005)
        in_flight.pop()
        return rejection(402, "Pay") if query_of(body) == "0 invoice 5" else "billing"

    scripted.answer = answer
    predictor = model(concurrency=3)
    with ThreadPoolExecutor(6) as threads:
        failing, *others = [
            threads.submit(outputs, predictor, [f"{n} {query}" for query in QUERIES[:12]]) for n in range(6)
        ]
    assert "out of credit" in str(failing.exception())
    assert [future.result() for future in others] == [["billing"] * 12] * 5
    assert max(most) == 3


@pytest.mark.parametrize(
    "counts",
    [
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300}},
        {
            "prompt_tokens": 1000,
            "prompt_cache_hit_tokens": 600,
            "cache_creation_input_tokens": 300,
            "prompt_tokens_details": None,
        },
        {"prompt_tokens": 100, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 300},
    ],
)
def test_cached_tokens_have_their_own_prices(counts):
    usage = read_usage({"usage": counts | {"completion_tokens": 10}})
    price = Price(input=2, output=8, cached_input=0.2, cache_write=2.5)
    assert price.of(usage) * 1e6 == pytest.approx(100 * 2 + 600 * 0.2 + 300 * 2.5 + 10 * 8)
    assert price.at_most(Usage(1, 1000, 10)) * 1e6 == pytest.approx(1000 * 2.5 + 10 * 8)
    tracker = CostTracker()
    tracker.reserve(0)
    tracker.settle(0, usage, Price(input=2, output=8))
    assert (tracker.cost * 1e6, tracker.unconfirmed * 1e6) == pytest.approx((2080, 600))


def predict_arguments(bank, scripted, folder):
    table = write_table(folder / "queries.csv", ["text"], zip(QUERIES))
    model = ["--model", "openai:mock", "--base-url", scripted.url, "--set", f"price={json.dumps(PRICE)}"]
    model += ["--set", "scoring=generate"]
    return list(
        map(
            str,
            [
                "predict",
                bank.path,
                table,
                "-o",
                folder / "out.csv",
                "--embedder",
                "toy_parts:WordHash",
                *model,
            ],
        )
    )


def spent(folder):
    return json.loads((folder / "spending.json").read_text())


def test_predict_forecasts_stops_at_its_cap_and_goes_on(bank, scripted, tmp_path):
    def predict(*options):
        return CliRunner().invoke(app, [*predict_arguments(bank, scripted, tmp_path), *options])

    def forecast():
        return json.loads(predict("--dry-run", "--json").stdout)

    before = forecast()
    assert (before["requests"], scripted.asked, scripted.probes) == (40, [], [])
    (tmp_path / "out.csv").write_text("older")
    assert "Run it again to go on" in str(predict("--max-cost", "0.1").exception)
    paid = len(scripted.asked)
    assert 0 < Counter(row["status"] for row in read_csv(tmp_path / "out.partial.csv"))["ok"] == paid < 40
    assert (tmp_path / "out.csv").read_text() == "older"
    assert forecast()["requests"] == 40 - paid

    assert "Servers reported" in predict().stderr
    assert (len(read_csv(tmp_path / "out.csv")), len(scripted.asked)) == (40, 40)
    assert not (tmp_path / "out.partial.csv").exists()
    costs = [entry["cost"] for entry in spent(bank.path)]
    assert costs[0] <= 0.1
    assert (
        before["cost"] > sum(costs) == pytest.approx((40 + len(scripted.probes)) * (20 * 100 + 2 * 200) / 1e6)
    )


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_is_stopped_ends_and_leaves_its_spending_on_record(bank, scripted, tmp_path, ending):
    all_waiting, arrivals = threading.Barrier(8 + 1), itertools.count()

    def answer(body):
        if next(arrivals) < 10:
            return "billing"
        all_waiting.wait()
        return scripted.TRICKLE

    scripted.answer = answer
    command = icl_command(*predict_arguments(bank, scripted, tmp_path))
    # A shell's background jobs ignore Ctrl-C, and so would their children.
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(command, cwd=__file__.rpartition("/")[0], preexec_fn=heed_interrupts)
    try:
        all_waiting.wait(100)
        process.send_signal(ending)
        # Its requests would take for ever, and their timeout two minutes.
        assert process.wait(60)
    finally:
        process.kill()
    (entry,) = spent(bank.path)
    assert entry["requests"] == 10 + len(scripted.probes)
    assert entry["unconfirmed_cost"] > 8 * 20 * 100 / 1e6


def test_commands_at_once_each_keep_their_entry_after_those_of_earlier_releases(tmp_path):
    (tmp_path / "spending.json").write_text(json.dumps([{"cost": 1}], indent=1) + "\n")
    one, other = SpendingFile(tmp_path), SpendingFile(tmp_path)
    for file, cost in (one, 2.123456), (other, 3), (one, 4):
        file.save({"cost": cost})
    assert spent(tmp_path) == [{"cost": 1}, {"cost": 4}, {"cost": 3}]


class Asking(icl.Selector):
    """Holds a paid model of its own."""

    def __init__(self, url):
        self.url = url

    def propose(self, state, count):
        engine = icl.load_model("openai:mock", base_url=self.url, price=PRICE, concurrency=1)
        engine.generate([f"Text: {query}" for query in QUERIES], 5)
        return state.available.nonzero()[0][:count]


def test_a_users_own_model_is_capped_and_a_dry_run_spends_nothing_on_it(scripted, study):
    changes = {"methods": [Asking(scripted.url)], "models": ["knn"]}
    with pytest.warns(icl.Notice, match=r"cannot count what your own code \(Asking\)"):
        assert study(icl.forecast, changes).labels_upper_bound
    assert scripted.asked == scripted.probes == []
    with pytest.warns(icl.Notice, match="cannot cover what it asks in another way"):
        results = study(changes=changes, max_cost=0.05)
    assert results.missing
    assert 0 < len(scripted.asked) < 40
    assert results.spending["cost"] <= 0.05


def test_a_predictors_cap_holds_over_all_its_calls(model, scripted):
    predictor = model(price=PRICE, max_cost=0.1)
    with pytest.raises(CostLimitError):
        [predictor.predict([query]) for query in QUERIES]
    assert 0 < len(scripted.asked) < 40
    with pytest.raises(icl.IclError, match="needs a price"):
        model(max_cost=1)


def test_many_rows_that_always_fail_do_not_stop_the_rest(scripted, model):
    scripted.answer = lambda body: rejection(500, "Oops") if query_of(body) in QUERIES else "billing"
    predictor = model(concurrency=1)
    assert outputs(predictor, QUERIES) + outputs(predictor, ["last"]) == [None] * 40 + ["billing"]
    assert len(scripted.asked) == 32 * 3 + 8 + 1


def test_older_predictions_stay_if_the_server_fails_on_every_row(bank, scripted, tmp_path):
    scripted.answer = lambda body: rejection(400, "No")
    (tmp_path / "out.csv").write_text("older")
    assert "failed on every row" in str(
        CliRunner().invoke(app, predict_arguments(bank, scripted, tmp_path)).exception
    )
    assert (tmp_path / "out.csv").read_text() == "older"


def test_a_server_that_crashes_on_a_schema_is_asked_without(scripted, model):
    scripted.probe = lambda body: rejection(500, "Oops") if "response_format" in body else "four"
    assert outputs(model(), ["a"]) == ["billing"]


def test_a_model_object_can_be_forecast_and_an_enclosing_limit_binds_a_banks_predictor(bank, scripted, model):
    learner = icl.FewShot("openai:mock", base_url=scripted.url)
    probes = len(scripted.probes)
    assert (bank.forecast(QUERIES, learner)["requests"], len(scripted.probes)) == (40, probes)
    predictor = model(price=PRICE)
    with billed_to(CostTracker(0)), pytest.raises(CostLimitError):
        predictor.predict(QUERIES)
    assert scripted.asked == []


def test_free_text_that_is_reasoning_without_a_mark_is_asked_for_again(scripted, tmp_path):
    thought = "Okay, the user wants a translation. Let me think"
    scripted.answer = lambda body: (
        completion(thought, "length") if body["max_tokens"] < 500 else f"{thought}</think>Hallo"
    )
    bank = icl.Bank.create(tmp_path / "free", ["a", "b"], embedder=WordHash())
    assert outputs(bank.predictor("openai:mock", base_url=scripted.url), ["Hello"]) == ["Hallo"]


def test_the_context_is_held_to_the_window_that_the_server_states(scripted):
    scripted.models = [{"id": "mock", "max_model_len": 300}]
    assert icl.load_model("openai:mock", base_url=scripted.url).max_context == 300
    with pytest.raises(icl.IclError, match="max_context is 301, but mock has a window of 300"):
        icl.load_model("openai:mock", base_url=scripted.url, max_context=301)
