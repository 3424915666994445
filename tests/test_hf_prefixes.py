"""`hf:` across many prompts: shared prefixes, batches, long prompts, memory, and encoder-decoder models."""

import random

import pytest
import torch
from helpers import plain_logprob
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
)

import icl
from icl.engines import hf_passes, hf_scoring
from icl.engines.prefixes import shared_lengths
from icl.engines.vllm import beam_search

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice", "error:`past_key_values`")
FLAN = "google/flan-t5-small"
RIVER, TOWN = (
    "The river runs past the old mill and on to the sea. " * 6,
    "A town stands on the hill above. " * 9,
)
#: Two groups, one with a longer prefix inside it, a repeat, and prompts that share nothing.
PROMPTS = [
    RIVER + "It is a",
    TOWN + "So",
    "Hello",
    RIVER + "Then we went home and it was a",
    TOWN + "What is a",
    RIVER + TOWN + "a",
    RIVER + "It is a",
    "One two three four",
]
CHOICES = [[" natural place", " natural film", " village"], [" yes", " no"]] * 4
KINDS = [(kind, {}) for kind in [*sorted(hf_scoring.MASKABLE), "gpt_neo", "bloom"]] + [
    ("mistral", {"sliding_window": 8}),
    ("gemma2", {"sliding_window": 70}),
    ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
]


def naive_scores(folder, prompts, choices, auto_class=AutoModelForCausalLM):
    model, tokenizer = auto_class.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)
    return [
        plain_logprob(model, tokenizer(prompt + choice)["input_ids"], len(tokenizer(prompt)["input_ids"]))
        for prompt, row in zip(prompts, choices, strict=True)
        for choice in row
    ]


def scores(engine, prompts=PROMPTS, choices=CHOICES):
    return [score.logprob for row in engine.score(prompts, choices) for score in row]


def watch(engine):
    """A list that gets the keyword arguments of each forward pass."""
    passes = []
    engine._model.register_forward_pre_hook(lambda _, __, inputs: passes.append(inputs), with_kwargs=True)
    return passes


def tokens_in(passes):
    return sum(inputs["input_ids"].numel() for inputs in passes)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "settings"), KINDS)
def test_scores_and_replies_are_those_of_one_prompt_at_a_time(tiny_model, kind, settings):
    folder = tiny_model(kind, **settings)
    engine = icl.load_model(f"hf:{folder}", max_context=256)
    expected = naive_scores(folder, PROMPTS, CHOICES)
    # The second time, the prefixes are there already.
    for _ in range(2):
        assert scores(engine) == pytest.approx(expected, abs=1e-3)
    plain = icl.load_model(f"hf:{folder}", max_context=256, prefix_cache_gb=0, batch_size=1)
    for found, alone in zip(engine.generate(PROMPTS, 3), plain.generate(PROMPTS, 3), strict=True):
        assert (found.text, found.logprob) == (alone.text, pytest.approx(alone.logprob, abs=1e-3))


@pytest.mark.parametrize("kind", ["gpt2", "bloom"])
def test_beams_after_a_shared_prefix(tiny_model, kind):
    shared, plain = (
        icl.load_model(f"hf:{tiny_model(kind)}", max_context=256, beams=2, prefix_cache_gb=size)
        for size in (1, 0)
    )
    assert [reply.text for reply in shared.generate(PROMPTS, 3)] == [
        reply.text for reply in plain.generate(PROMPTS, 3)
    ]


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neo"])
@pytest.mark.parametrize("per_call", [24, 1])
def test_a_shared_prefix_is_computed_once_also_across_calls(tiny_model, kind, per_call):
    engine = icl.load_model(f"hf:{tiny_model(kind)}")
    prompts = [f"{RIVER * 2}Number {number} is a" for number in range(24)]
    passes = watch(engine)
    for start in range(0, 24, per_call):
        scores(engine, prompts[start : start + per_call], CHOICES[:1] * per_call)
    assert tokens_in(passes) < 3 * engine.count_tokens(prompts[0])


def test_the_kept_prefixes_stay_within_their_bound(tiny_model):
    # Two layers' keys and values, of 32 floats each.
    bound = 100 * 2 * 2 * 32 * 4
    engine = icl.load_model(f"hf:{tiny_model()}", prefix_cache_gb=bound / 2**30)
    for prefix, is_kept in (RIVER, True), (TOWN, True), (RIVER * 2, False):
        scores(engine, [prefix + "a", prefix + "the"], CHOICES[:2])
        assert (0 < engine._prefixes.bytes <= bound) == is_kept
        assert engine._prefixes.bytes <= bound


@pytest.mark.parametrize("kind", ["llama", "gpt_neo"])
def test_a_long_prompt_needs_no_mask_of_its_square(tiny_model, monkeypatch, kind):
    monkeypatch.setattr(hf_scoring, "MAX_MASKED_TOKENS", 20)
    monkeypatch.setattr(hf_passes, "CHUNK_TOKENS", 16)
    engine = icl.load_model(f"hf:{tiny_model(kind)}")
    passes = watch(engine)
    assert scores(engine) == pytest.approx(naive_scores(tiny_model(kind), PROMPTS, CHOICES), abs=1e-3)
    prompt_tokens = engine.count_tokens(RIVER)
    assert all(
        inputs["attention_mask"].shape[-2] < prompt_tokens / 2
        for inputs in passes
        if "attention_mask" in inputs
    )


def test_batches_shrink_when_memory_runs_out_and_then_it_says_what_to_do(tiny_model):
    engine = icl.load_model(f"hf:{tiny_model()}", prefix_cache_gb=0)
    expected, passes, room = scores(engine), watch(engine), [200]

    def run_out(module, arguments, inputs):
        if inputs["input_ids"].numel() > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")

    scores(engine)
    assert max(len(inputs["input_ids"]) for inputs in passes) > 4
    engine._model.register_forward_pre_hook(run_out, with_kwargs=True)
    with pytest.warns(icl.Notice, match="batches are made smaller"):
        assert scores(engine) == pytest.approx(expected, abs=1e-3)
    room[0] = 20
    with pytest.raises(icl.IclError, match=r"single prompt\. Lower max_context"):
        engine.generate(PROMPTS, 2)


def test_a_device_map_and_a_model_that_is_no_plain_causal_class(tiny_model, tmp_path):
    text = AutoConfig.from_pretrained(tiny_model("mistral")).to_dict()
    vision = {
        "model_type": "pixtral",
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "head_dim": 8,
    }
    config = AutoConfig.for_model(
        "mistral3", text_config=text, vision_config=vision, image_token_index=50_000
    )
    AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_model()).save_pretrained(tmp_path)
    engine = icl.load_model(f"hf:{tmp_path}", device_map="auto")
    assert scores(engine) == pytest.approx(
        naive_scores(tmp_path, PROMPTS, CHOICES, AutoModelForImageTextToText), abs=1e-3
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_groups_save_as_much_as_the_best_cut_through_the_trie(seed, monkeypatch):
    monkeypatch.setattr("icl.engines.prefixes.MIN_SHARED_TOKENS", 1)
    monkeypatch.setattr("icl.engines.prefixes.MIN_SHARED_PART", 0)
    rng = random.Random(seed)
    sequences = [tuple(rng.choices([0, 1], [3, 1], k=rng.randint(1, 8))) for _ in range(7)]

    def most_saved(group, depth):
        children = [[one for one in group if one[depth:][:1] == (token,)] for token in (0, 1)]
        return max(depth * (len(group) - 1), sum(most_saved(child, depth + 1) for child in children if child))

    prefixes = [
        sequence[:length] for sequence, length in zip(sequences, shared_lengths(sequences), strict=True)
    ]
    assert sum(map(len, prefixes)) - sum(map(len, set(prefixes))) >= most_saved(sequences, 0)


@pytest.mark.parametrize("stop", [[], ["e"]])
def test_our_beam_search_is_that_of_transformers(tiny_model, stop):
    engine = icl.load_model(f"hf:{tiny_model()}", beams=3)
    tokenizer = engine._tokenizer

    @torch.no_grad()
    def next_tokens(contexts):
        best = [engine._model(torch.tensor([ids])).logits[0, -1].log_softmax(0).topk(6) for ids in contexts]
        return [dict(zip(row.indices.tolist(), row.values.tolist(), strict=True)) for row in best]

    prompts = ["Hello", "One two three", "It is a"]
    contexts = [tokenizer.encode(prompt)[0] for prompt in prompts]
    beams = beam_search(
        next_tokens,
        contexts,
        3,
        lambda ids: len(ids) == 5 or any(one in tokenizer.decode(ids) for one in stop),
    )
    replies = engine.generate(prompts, 5, stop)
    assert [(len(beam.tokens), beam.logprob) for beam in beams] == [
        (reply.tokens, pytest.approx(reply.logprob, abs=1e-3)) for reply in replies
    ]


@pytest.mark.slow
def test_an_encoder_decoder_model_scores_and_generates_as_transformers_does():
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(FLAN).eval(), AutoTokenizer.from_pretrained(FLAN)
    prompts = [
        "Review: a wonderful, moving film.\nIs it positive or negative?",
        "Translate to German: Thank you",
        "Hi",
    ]
    choices = [[" positive", " negative", " very negative"], ["Danke", "Vielen Dank für alles"], ["a"]]
    expected = []
    for prompt, row in zip(prompts, choices, strict=True):
        for choice in row:
            batch = tokenizer(prompt, text_target=choice.strip(), return_tensors="pt")
            expected.append(-model(**batch).loss.item() * batch["labels"].shape[1])
    engine = icl.load_model(f"hf:{FLAN}")
    assert scores(engine, prompts, choices) == pytest.approx(expected, abs=1e-3)
    written = [
        model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=6)[0] for prompt in prompts
    ]
    assert [reply.text for reply in engine.generate(prompts, 6)] == tokenizer.batch_decode(
        written, skip_special_tokens=True
    )
    with pytest.raises(icl.IclError, match="lacks their letters"):
        engine.score(["Hi"], [["好", "坏"]])


@pytest.mark.slow
def test_flan_t5_reads_sentiment_in_a_bank(tmp_path):
    rows = [{"sentence": "a dull, lifeless mess", "label": 0}, {"sentence": "a joy to watch", "label": 1}]
    bank = icl.Bank.create(
        tmp_path / "b", rows, task="sst2", label_column="label", embedder="toy_parts:WordHash"
    )
    predictor = bank.predictor(f"hf:{FLAN}", calibrate=False, blend=False)
    assert [one.output for one in predictor.predict(["truly wonderful", "awful and boring"])] == [
        "positive",
        "negative",
    ]
