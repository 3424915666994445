"""Reading what servers send."""

import math

import pytest
from faulty_server import gpt2_tokenizer
from helpers import support_rows
from hypothesis import given
from hypothesis import strategies as st

from icl.core.records import ChoiceScore, Generation
from icl.engines.api.responses import MALFORMED, read_echo, read_generation, read_usage, scores_from_echoes
from icl.engines.estimate import estimate_tokens, most_tokens
from icl.learners.fewshot.answers import from_first_token
from icl.tasks.task import Task

TASK = Task(name="t", classes=["very good", "very bad", "billing", "theatre"])


@pytest.mark.parametrize(
    ("text", "first", "output", "probability"),
    [
        ("Billing", {"Billing": 0.4, " bill": 0.2, "theat": 0.2, "Hm": 0.2}, "billing", 0.75),
        ("theatre", {"the": 0.6, "billing": 0.2}, "theatre", 0.75),
        ("the cat", {"the": 0.6, "billing": 0.2}, None, None),
        ("Billing? No.", {"Billing": 0.9}, None, None),
        ("very bad", {"very": 0.6, "billing": 0.4}, "very bad", None),
        ("**theatre**", {"**": 0.9, "billing": 0.1}, "theatre", None),
        ("very nice", {"very": 0.9, "billing": 0.1}, None, None),
        ("I cannot help", {"I": 0.999, "billing": 1e-6}, None, None),
        ("Hello", {"Hello": 0.9, "b": 0.1}, None, None),
    ],
)
def test_first_tokens_decide_only_where_they_can(text, first, output, probability):
    reply = Generation(text, 2, -1, first_tokens={token: math.log(p) for token, p in first.items()})
    prediction = from_first_token(TASK, TASK.placeholder, reply)
    assert prediction.output == output
    assert (prediction.probabilities or {}).get(output) == pytest.approx(probability)


def test_the_mark_for_an_unknown_probability_is_not_a_probability():
    top = [{"token": "a", "logprob": -1}, {"token": "b", "logprob": -9999}]
    steps = [{"token": "b", "logprob": -9999, "top_logprobs": top}]
    reply = {"choices": [{"message": {"content": "b"}, "logprobs": {"content": steps}}]}
    assert read_generation(reply, with_logprobs=True) == Generation("b", 1, None, first_tokens={"a": -1})


def test_an_echo_that_is_ignored_is_not_read_as_one():
    block = {"tokens": [" x"], "token_logprobs": [-1.0]}
    with pytest.raises(MALFORMED, match="no log-probabilities for the prompt"):
        read_echo({"choices": [{"text": " x", "logprobs": block}]}, "a b c")


def test_echoed_choices_are_scored_after_the_same_tokens():
    merged = [("Q", None), (" Answer", -2.0)]
    apart = [("Q", None), (" Ans", -3.0), ("el", -1.0)]
    assert scores_from_echoes([merged, apart], ["wer", "el"]) == [ChoiceScore(-2, 1), ChoiceScore(-4, 2)]


@given(st.text())
def test_no_text_has_more_tokens_than_the_meter_holds_for(text):
    assert len(gpt2_tokenizer()(text)["input_ids"]) <= most_tokens(text)


@pytest.mark.parametrize(
    "text",
    [
        " ".join(text for text, _ in support_rows()),
        "\u8bf7\u95ee\u6211\u7684\u5305\u88f9\u5728\u54ea\u91cc" * 9,
        "SELECT x0.ID FROM T_9 WHERE k='ZXQJW' -- 0x7f3a9c",
    ],
    ids=["english", "chinese", "code"],
)
def test_the_estimate_errs_on_the_high_side(text):
    counted = len(gpt2_tokenizer()(text)["input_ids"])
    assert counted <= estimate_tokens(text) <= 2 * counted


def test_tokens_that_are_billed_but_not_listed_still_count():
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 111}
    assert read_usage({"usage": usage}).output_tokens == 101
    assert read_usage({"usage": dict.fromkeys(usage, 0)}) is None
