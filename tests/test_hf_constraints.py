"""`hf:` with a constraint, and with chat templates that reason."""

import copy
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import DISTILGPT2, plain_logprob
from jsonschema import Draft202012Validator, FormatChecker
from transformers import AutoModelForCausalLM, AutoTokenizer

import icl
from icl.core.records import Constraint
from icl.engines.engine import GenerationOptions
from icl.engines.local import closed_if_cut_off
from icl.engines.tokenizer import Tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
PROMPTS = ["Once upon a time", "1 2 3", 'He said "', "Text: a table for two\nAnswer:"]
SCHEMAS = {
    "required": {
        "name": {"type": "string", "minLength": 2},
        "age": {"type": "integer", "minimum": 3},
        "kind": {"enum": ["a b", "ç"]},
        "day": {"type": "string", "format": "date"},
    },
    "nested": {
        "items": {
            "type": "array",
            "minItems": 1,
            "items": {
                "type": "object",
                "properties": {"n": {"type": "number"}},
                "required": ["n"],
                "additionalProperties": False,
            },
        },
        "code": {"type": "string", "pattern": "^[x-z}]+-[0-9]$", "maxLength": 6},
        "sure": {"type": ["boolean", "null"]},
    },
}
CHAT = [{"role": "user", "content": "Hello"}]


@pytest.mark.slow
@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize("name", SCHEMAS)
def test_even_random_weights_give_valid_json_within_the_limit(tiny_model, name, beams):
    schema = {
        "type": "object",
        "properties": SCHEMAS[name],
        "required": list(SCHEMAS[name]),
        "additionalProperties": False,
    }
    engine = icl.load_model(f"hf:{tiny_model()}", beams=beams)
    replies = engine.generate_with(PROMPTS, GenerationOptions(60, constraint=Constraint(schema=schema)))
    for reply in replies:
        Draft202012Validator(schema, format_checker=FormatChecker()).validate(json.loads(reply.text))
        assert (reply.tokens <= 60, reply.cut_off) == (True, False)
    # Random weights never end a string or a list of their own accord.
    assert any(reply.closed_early for reply in replies)


@pytest.mark.slow
def test_a_constraint_changes_no_reply_that_follows_it_nor_its_probability():
    prompt = "".join(f'{word}: {{"word": "{word}"}}\n' for word in ["cat", "dog", "bird", "cow"]) + "fish:"
    engine = icl.load_model(f"hf:{DISTILGPT2}")
    schema = {"type": "object", "properties": {"word": {"type": "string"}}, "additionalProperties": False}
    (free,) = engine.generate([prompt], 20, ["\n"])
    (held,) = engine.generate_with([prompt], GenerationOptions(20, constraint=Constraint(schema=schema)))
    assert (held.text, held.closed_early) == (free.text, False)
    tokenizer = AutoTokenizer.from_pretrained(DISTILGPT2)
    ids = [*tokenizer(prompt + held.text)["input_ids"], tokenizer.eos_token_id]
    expected = plain_logprob(
        AutoModelForCausalLM.from_pretrained(DISTILGPT2), ids, len(tokenizer(prompt)["input_ids"])
    )
    assert held.logprob == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_a_label_that_starts_another_can_still_be_chosen():
    engine = icl.load_model(f"hf:{DISTILGPT2}")
    options = GenerationOptions(5, constraint=Constraint(choices=("card", "card fee")))
    prompts = [f"Label: {label}\n" * 4 + "Label:" for label in ("card", "card fee")]
    assert [reply.text.strip() for reply in engine.generate_with(prompts, options)] == ["card", "card fee"]


def test_a_generated_class_is_always_one_of_the_classes_from_any_thread(bank, tiny_model):
    predictor = bank.predictor(
        f"hf:{tiny_model()}", scoring="generate", max_context=100, max_new_tokens=12, cache=False
    )
    with ThreadPoolExecutor(4) as threads:
        together = [row[0] for row in threads.map(predictor.predict, [[prompt] for prompt in PROMPTS])]
    assert {(one.status, one.asked_again) for one in together} == {("ok", False)}
    assert [one.output for one in together] == [one.output for one in predictor.predict(PROMPTS)]


@pytest.mark.parametrize(
    ("text", "closed"),
    [('{"a": "b", "c": "d', '{"a": "b"}'), ('{"a": 1, "n": 12', '{"a": 1}'), ('["x", "y', '["x"]')],
)
def test_json_that_was_cut_off_keeps_only_its_whole_values(text, closed):
    reply = closed_if_cut_off(icl.Generation(text, 9, cut_off=True))
    assert (reply.text, reply.closed_early) == (closed, True)


def with_template(model, folder, ending):
    shutil.copytree(model, folder)
    tokenizer = copy.deepcopy(AutoTokenizer.from_pretrained(model))
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}\n{% endfor %}Reply:" + ending
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("ending", "kwargs", "seen"),
    [
        ("<think>", None, "<think>\n</think>\n\n"),
        ("[THINK]", None, "[THINK]\n[/THINK]\n\n"),
        ("{% if enable_thinking is false %} Now:{% endif %}", None, " Now:"),
        ("{{ tone }}", {"tone": " Calmly:"}, " Calmly:"),
    ],
)
def test_labels_are_scored_after_the_reasoning_is_closed(tiny_model, tmp_path, ending, kwargs, seen):
    folder = with_template(tiny_model(), tmp_path / "model", ending)
    engine = icl.load_model(f"hf:{folder}", chat=True, chat_template_kwargs=kwargs)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(f"Hello\nReply:{seen}billing")["input_ids"]
    ((score,),) = engine.score([CHAT], [["billing"]])
    with torch.no_grad():
        expected = plain_logprob(
            AutoModelForCausalLM.from_pretrained(folder).eval(), ids, len(ids) - score.tokens
        )
    assert score.logprob == pytest.approx(expected, abs=1e-3)
    # Scores that were cached from inside the open block must not be found.
    assert engine.identity != icl.load_model(f"hf:{folder}", chat=False).identity


def test_a_model_that_is_told_to_reason_only_generates(tiny_model, tmp_path):
    folder = with_template(tiny_model(), tmp_path / "model", "<think>")
    engine = icl.load_model(f"hf:{folder}", chat=True, chat_template_kwargs={"enable_thinking": True})
    assert (engine.scorings, engine.can_constrain()) == (["generate"], False)
    assert engine.count_tokens(CHAT) == engine.count_tokens("Hello\nReply:<think>")


def test_a_server_whose_template_opens_reasoning_gets_room_and_is_not_scored(tiny_model, tmp_path, scripted):
    folder = with_template(tiny_model(), tmp_path / "model", "<think>")
    engine = icl.load_model("openai:mock", base_url=scripted.url, tokenizer=str(folder))
    engine.generate([[{"role": "user", "content": "Text: a"}]], 5)
    assert (engine.scorings, scripted.asked[0]["max_tokens"]) == (["generate"], 5 + 2048)


def test_marks_that_are_special_tokens_stay_in_the_text(tiny_model, tmp_path):
    inner = copy.deepcopy(AutoTokenizer.from_pretrained(tiny_model()))
    inner.add_special_tokens({"additional_special_tokens": ["[THINK]", "[/THINK]"]})
    inner.save_pretrained(tmp_path)
    ids = inner(f"[THINK]login[/THINK]billing{inner.eos_token}")["input_ids"]
    assert Tokenizer(str(tmp_path)).decode(ids) == "[THINK]login[/THINK]billing"
