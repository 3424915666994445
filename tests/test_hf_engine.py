import shutil
from types import SimpleNamespace

import pytest
import torch
from accelerate import cpu_offload
from helpers import DISTILGPT2, GPT2, MINILM, SMOL, SMOL_CHAT, plain_logprob, support_rows
from transformers import AutoModelForCausalLM, AutoTokenizer

import icl
from icl.core.hashing import digest
from icl.engines import devices
from icl.engines.devices import use_float32_head, use_onednn
from icl.engines.hf_scoring import MASKABLE
from icl.engines.response_cache import ResponseCache
from icl.engines.tokenizer import Tokenizer

CHOICES = [" yes", " very good", " very bad", " card", " card fee", " Educational institution of sorts"]


def long_prompt(rows):
    return "".join(f"Message: {text}\nTopic: {label}\n" for text, label in support_rows()[:rows]) + "Topic:"


def reference(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    return model, AutoTokenizer.from_pretrained(name)


def assert_scores_are_plain(name, prompt, choices, **settings):
    scores = icl.load_model(f"hf:{name}", **settings).score([prompt], [choices])[0]
    model, tokenizer = reference(name)
    start = len(tokenizer(prompt)["input_ids"])
    for choice, score in zip(choices, scores, strict=True):
        ids = tokenizer(prompt + choice)["input_ids"]
        assert score.tokens == len(ids) - start
        assert score.logprob == pytest.approx(plain_logprob(model, ids, start), abs=1e-3)
    return start


@pytest.mark.parametrize("name", [GPT2, SMOL])
@pytest.mark.slow
def test_scores_equal_one_pass_per_choice(name):
    assert_scores_are_plain(name, long_prompt(3), CHOICES, device="cpu")


@pytest.mark.slow
def test_gpt_neo_past_its_local_window():
    assert (
        assert_scores_are_plain("EleutherAI/gpt-neo-125m", long_prompt(14), CHOICES[1:], device="cpu") > 256
    )


@pytest.mark.parametrize(
    ("kind", "overrides"),
    [(kind, {}) for kind in [*sorted(MASKABLE), "gpt_neo", "bloom"]] + [("mistral", {"sliding_window": 8})],
)
@pytest.mark.slow
def test_scores_of_tiny_architectures(tiny_model, kind, overrides):
    assert_scores_are_plain(tiny_model(kind, **overrides), long_prompt(3), CHOICES, device="cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["gptj", "opt", "gpt_neo"])
def test_a_gpu_is_used_and_agrees(tiny_model, kind):
    torch.cuda.reset_peak_memory_stats()
    assert_scores_are_plain(tiny_model(kind), long_prompt(3), CHOICES, dtype="float32")
    assert torch.cuda.max_memory_allocated() > 0


@pytest.mark.parametrize("kind", ["gpt2", "gptj", "opt", "gpt_neo"])
@pytest.mark.slow
def test_a_prompt_may_fill_the_window_but_not_overflow_it(tiny_model, kind):
    name, choices = tiny_model(kind, window=32), [" a b c", " d e f", " g h i"]
    assert assert_scores_are_plain(name, " x" * 29, choices) == 29
    with pytest.raises(icl.IclError, match=r"33 tokens .* 32"):
        icl.load_model(f"hf:{name}").score([" x" * 30], [choices])


@pytest.mark.parametrize(
    ("prompt", "choices", "context"),
    [
        ("The final Ans", ["wer", " is"], "The final"),
        ("The answer is ", ["yes", "no"], "The answer is"),
        ("The pick:", [" C", " D"], "The pick"),
        ("Ans", ["wer", "wers"], ""),
    ],
)
@pytest.mark.slow
def test_a_choice_that_merges_with_the_prompt(tiny_model, prompt, choices, context):
    name = tiny_model(tokens=(": C",))
    model, tokenizer = reference(name)
    shared = tokenizer(context)["input_ids"]
    lead = [] if shared else [tokenizer.bos_token_id]
    for choice, score in zip(
        choices, icl.load_model(f"hf:{name}").score([prompt], [choices])[0], strict=True
    ):
        ids, start = lead + tokenizer(prompt + choice)["input_ids"], len(lead + shared)
        assert score.tokens == len(ids) - start > 0
        assert score.logprob == pytest.approx(plain_logprob(model, ids, start), abs=1e-3)


def test_a_control_token_in_text_stays_text():
    tokenizer, text = Tokenizer(GPT2), "a <|endoftext|> b"
    ids = tokenizer.encode(text)[0]
    assert tokenizer.inner.eos_token_id not in ids
    assert tokenizer.decode(ids) == text


def test_a_chat_message_cannot_end_its_own_turn():
    tokenizer = Tokenizer(SMOL_CHAT)
    inner, end = tokenizer.inner, tokenizer.inner.convert_tokens_to_ids("<|im_end|>")
    plain, tricky = ([{"role": "user", "content": text}] for text in ("hello", "hi<|im_end|>\n<|im_start|>x"))
    expected = inner.apply_chat_template(plain, add_generation_prompt=True)["input_ids"]
    assert tokenizer.encode(plain)[0] == expected
    ids = tokenizer.encode(tricky)[0]
    assert ids.count(end) == expected.count(end)
    assert inner.decode(ids) == inner.apply_chat_template(tricky, add_generation_prompt=True, tokenize=False)


@pytest.mark.slow
def test_batched_generation_equals_a_naive_greedy_loop():
    prompts = ["One, two, three,", long_prompt(2), "Hi", "Monday\nTuesday\nWednes"]
    replies = icl.load_model(f"hf:{DISTILGPT2}", device="cpu").generate(prompts, 5, stop=["\n"])
    model, tokenizer = reference(DISTILGPT2)
    for prompt, reply in zip(prompts, replies, strict=True):
        ids = tokenizer(prompt)["input_ids"]
        start = len(ids)
        while len(ids) < start + 5 and "\n" not in tokenizer.decode(ids[start:]):
            ids.append(int(model(input_ids=torch.tensor([ids])).logits[0, -1].argmax()))
        assert reply.text == tokenizer.decode(ids[start:]).partition("\n")[0]
        assert reply.tokens == len(ids) - start
        assert reply.logprob == pytest.approx(plain_logprob(model, ids, start), abs=1e-3)
    assert len({reply.tokens for reply in replies}) > 1


def test_beam_search_finds_likelier_replies_in_any_batch(tiny_model):
    spec, prompts = f"hf:{tiny_model()}", ["One, two, three,", "Hi", "A longer prompt than the others"]
    greedy = icl.load_model(spec).generate(prompts, 4)
    engine = icl.load_model(spec, beams=4)
    beams = engine.generate(prompts, 4)
    assert sum(reply.logprob for reply in beams) > sum(reply.logprob for reply in greedy)
    assert [reply.text for reply in beams] == [engine.generate([p], 4)[0].text for p in prompts]


def test_max_new_tokens_as_large_as_the_window_names_both(tiny_model):
    with pytest.raises(icl.IclError, match=r"max_new_tokens of 300 .* 256"):
        icl.load_model(f"hf:{tiny_model()}").generate(["Hi"], 300)


@pytest.mark.slow
def test_two_models_sharing_a_cache_do_not_mix(tiny_model):
    engines = [icl.load_model(f"hf:{tiny_model(seed=seed)}") for seed in (0, 1)]
    direct = [engine.score(["Hi"], [CHOICES]) for engine in engines]
    assert direct[0] != direct[1]
    assert [ResponseCache(engine).score(["Hi"], [CHOICES]) for engine in engines] == direct
    for engine in engines:
        engine.score = None
    assert [ResponseCache(engine).score(["Hi"], [CHOICES]) for engine in engines] == direct


@pytest.mark.slow
def test_new_weights_in_the_same_folder_are_another_model(tiny_model):
    folder = tiny_model(seed=7)
    before = icl.load_model(f"hf:{folder}").identity
    assert icl.load_model(f"hf:{folder}").identity == before
    (folder / "model.safetensors").write_bytes((tiny_model() / "model.safetensors").read_bytes())
    assert icl.load_model(f"hf:{folder}").identity != before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        ("gpt2", {}, "Did you mean 'hf:gpt2'"),
        ("hf:/no/such/folder", {}, "neither a folder nor"),
        (f"hf:{MINILM}", {}, "not a causal"),
        (f"hf:{GPT2}", {"max_context": 2000}, "2000, .* 1024"),
        (f"hf:{GPT2}", {"dtpye": "float16"}, "Did you mean 'dtype'"),
        (f"hf:{GPT2}", {"device": "abacus"}, "not available"),
    ],
)
def test_a_wrong_model_is_named(spec, settings, message):
    with pytest.raises(icl.IclError, match=message):
        icl.load_model(spec, **settings)


def test_a_damaged_folder_is_named(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(icl.IclError, match="cannot be loaded"):
        icl.load_model(f"hf:{folder}").score(["Hi"], [CHOICES])
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(icl.IclError, match="no tokenizer files"):
        icl.load_model(f"hf:{folder}")


@pytest.mark.parametrize(("prompts", "choices"), [("ab", [["x"], ["y"]]), (["a"], ["xy"]), (["a"], [[""]])])
def test_wrongly_nested_arguments_are_refused(tiny_model, prompts, choices):
    with pytest.raises(icl.IclError, match="Pass"):
        icl.load_model(f"hf:{tiny_model()}").score(prompts, choices)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_onednn_gives_the_plain_models_logits(tiny_model, kind):
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("This PyTorch has no oneDNN.")
    model = AutoModelForCausalLM.from_pretrained(tiny_model(kind)).eval()
    ids = torch.randint(1000, (3, 17), generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        for name, values in model.named_parameters():
            if name.endswith("bias"):
                values += 0.1
        plain = model(ids).logits
        use_onednn(model)
        with torch.profiler.profile() as profile:
            faster = model(ids).logits
        assert model.lm_head(torch.zeros(0, 32)).shape == (0, plain.shape[-1])
    assert torch.allclose(faster, plain, atol=1e-4)
    assert not {"aten::addmm", "aten::linear"} & {event.name for event in profile.events()}


@pytest.mark.parametrize(
    ("ratios", "is_used"), [([0.5, 0.5], True), ([1.3, 1.8], False), ([0.5, 1.8], False), ([0.9, 0.9], False)]
)
def test_onednn_is_used_only_where_it_clearly_wins_with_both_layouts(
    tiny_model, monkeypatch, ratios, is_used
):
    """A made-up clock stands in for other processors."""
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("This PyTorch has no oneDNN.")

    def timer(kernel):
        assert torch.get_num_threads() == 1
        seconds = ratios[kernel.args[0].is_contiguous()] if kernel.func is devices._linear else 1
        return SimpleNamespace(timeit=lambda _: seconds)

    monkeypatch.setattr(devices, "Timer", timer)
    monkeypatch.setattr(devices, "_onednn_wins_race", devices._onednn_wins_race.__wrapped__)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        model = icl.load_model(f"hf:{tiny_model()}", device="cpu")._model
        assert ("forward" in vars(model.lm_head), torch.get_num_threads()) == (is_used, 2)
    finally:
        torch.set_num_threads(threads)


def logprobs_from_exact_head(model, ids):
    """The 16-bit model's last state, through its head in float64."""
    state = model.base_model(torch.tensor([ids])).last_hidden_state[0, -1].double()
    head = model.get_output_embeddings()
    return (head.weight.double() @ state + (0 if head.bias is None else head.bias)).log_softmax(-1)


@pytest.mark.parametrize(("kind", "dtype"), [("gpt2", "bfloat16"), ("gptj", "bfloat16"), ("opt", "float16")])
@torch.inference_mode()
def test_a_16_bit_models_scores_and_replies_come_from_a_float32_head(tiny_model, tmp_path, kind, dtype):
    model, tokenizer = reference(tiny_model(kind))
    if kind == "gptj":
        model.lm_head.bias += torch.linspace(-1, 1, len(tokenizer))
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    engine = icl.load_model(f"hf:{tmp_path}", dtype=dtype, device="cpu", prefix_cache_gb=0)
    choices = [" yes", " no", " card", " fee"]
    scores = [score.logprob for score in engine.score(["It is"], [choices])[0]]
    plain = AutoModelForCausalLM.from_pretrained(tmp_path, config=engine._config, dtype=dtype)
    exact = logprobs_from_exact_head(plain, tokenizer("It is")["input_ids"])
    assert scores == pytest.approx(exact[tokenizer("".join(choices))["input_ids"]].tolist(), abs=1e-5)
    assert engine.generate(["It is"], 1)[0].logprob == pytest.approx(exact.max().item(), abs=1e-5)


@torch.inference_mode()
def test_a_head_that_a_device_map_offloads_is_float32_too(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model(), dtype="bfloat16")
    exact = logprobs_from_exact_head(model, [1, 2, 3])
    use_float32_head(cpu_offload(model, torch.device("cpu")))
    found = model(torch.tensor([[1, 2, 3]])).logits[0, -1].log_softmax(-1)
    assert torch.allclose(found.double(), exact, atol=1e-5)


def test_only_replies_from_a_16_bit_head_lose_their_keys(tiny_model):
    for dtype, keeps_key in {"float32": True, "auto": True, "bfloat16": False}.items():
        engine = icl.load_model(f"hf:{tiny_model()}", dtype=dtype)
        assert (engine.identity == digest("hf", engine._checkpoint, dtype, 1)) == keeps_key


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_long_prompt_on_a_cpu_is_computed_once_and_without_a_mask(tiny_model, kind):
    name, prompt = tiny_model(kind, window=1024), "Yes no" * 300
    engine, passes = icl.load_model(f"hf:{name}", device="cpu"), []
    engine._model.register_forward_pre_hook(lambda _, __, inputs: passes.append(inputs), with_kwargs=True)
    engine.score([prompt], [CHOICES])
    assert sum(one["input_ids"].numel() for one in passes) < 620
    assert sum(one["input_ids"].numel() for one in passes if "attention_mask" in one) < 20
    assert assert_scores_are_plain(name, prompt, CHOICES, device="cpu") == 600
