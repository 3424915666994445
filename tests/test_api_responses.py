"""Models that have only the Responses API. The SDK's own types check the mock's requests and replies."""

import math

import pytest
from openai.types.responses import Response, ResponseCreateParams, ResponseTextConfigParam
from pydantic import TypeAdapter
from scripted_server import query_of, rejection
from toy_parts import WordHash

import icl
from icl.core.spending import CostTracker, billed_to

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
THOUGHT = {"type": "reasoning", "id": "r", "summary": []}
USAGE = {
    "input_tokens": 20,
    "input_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 0},
    "output_tokens": 5,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 25,
}


def message(part, **fields):
    return {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    } | fields


def text(words, **fields):
    return {"type": "output_text", "text": words, "annotations": []} | fields


def response(*output, **fields):
    plain = {"id": "a", "created_at": 0, "object": "response", "model": "mock", "status": "completed"}
    no_tools = {"tools": [], "tool_choice": "none", "parallel_tool_calls": False}
    reply = Response.model_validate(plain | no_tools | {"output": output, "usage": USAGE} | fields)
    return 200, reply.model_dump(mode="json")


def incomplete(reason, *output):
    return response(*output, status="incomplete", incomplete_details={"reason": reason})


@pytest.fixture
def predict(scripted, tmp_path):
    """`answer` maps a request's body, and its query or None, to a reply."""

    def run(answer, queries, **settings):
        def respond(body):
            assert body.keys() <= ResponseCreateParams.__args__[0].__annotations__.keys()
            assert (body["store"], body["max_output_tokens"] >= 16) == (False, True)
            return answer(body, query_of({"messages": body["input"]}))

        scripted.respond = respond
        bank = icl.Bank.create(
            tmp_path / "bank", ["a", "b"], classes=["billing", "login"], embedder=WordHash()
        )
        return bank.predictor("openai:mock", base_url=scripted.url, **settings).predict(queries)

    return run


def test_a_reasoning_model_gets_room_and_its_schema_and_is_billed(predict):
    def answer(body, query):
        if "temperature" in body:
            return rejection(400, "Unsupported parameter: 'temperature'")
        if body["max_output_tokens"] < (10**6 if query == "endless" else 100):
            return incomplete("max_output_tokens", THOUGHT)
        form = TypeAdapter(ResponseTextConfigParam).validate_python(body["text"])["format"]
        name, field = next(iter(form["schema"]["properties"].items()))
        aside = message(text("Label: billing"), phase="commentary")
        return response(THOUGHT, aside, message(text(f'{{"{name}": "{field["enum"][-1]}"}}')))

    with billed_to(tracker := CostTracker()):
        predictions = predict(
            answer, ["easy", "endless"], price={"input": 1, "cached_input": 0, "output": 10}
        )
    assert [(one.output, one.status) for one in predictions] == [("login", "ok"), (None, "invalid")]
    assert tracker.cost == pytest.approx(tracker.usage.requests * (12 + 5 * 10) / 1e6)
    assert tracker.usage.requests >= 3


def test_log_probabilities_score_the_classes(predict):
    def answer(body, query):
        shares = {"login": 0.8, "billing": 0.2}
        top = [{"token": token, "bytes": [], "logprob": math.log(share)} for token, share in shares.items()]
        is_asked = body.get("top_logprobs") and body["include"] == ["message.output_text.logprobs"]
        return response(message(text("login", logprobs=[top[0] | {"top_logprobs": top}] if is_asked else [])))

    (prediction,) = predict(answer, ["a"])
    assert (prediction.output, prediction.confidence) == ("login", pytest.approx(math.log(0.8)))


def test_refusals_and_failures_give_no_label(predict):
    label = message(text("billing"))
    replies = {
        "refused": response(message({"type": "refusal", "refusal": "billing"})),
        "filtered": incomplete("content_filter", label),
        "flagged": response(status="failed", error={"code": "invalid_prompt", "message": "No"}),
        "failed": response(label, status="failed", error={"code": "server_error", "message": "Oops"}),
        "queued": response(status="queued"),
    }
    predictions = predict(
        lambda body, query: replies.get(query, response(label)), [*replies, "fine"], retries=1
    )
    expected = [(None, "refused")] * 3 + [(None, "error")] * 2 + [("billing", "ok")]
    assert [(one.output, one.status) for one in predictions] == expected
