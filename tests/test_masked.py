"""The learners on masked language models: their equations, inputs and training."""

import json
import math
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import hypothesis
import numpy as np
import pytest
import torch
from helpers import DISTILROBERTA, GPT2, MINILM, demonstrations, spy, support_rows
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import gelu
from toy_parts import WordHash
from transformers import AutoTokenizer, EsmTokenizer

import icl
from icl.core.checkpoints import checkpoint_revision
from icl.core.hashing import digest
from icl.core.records import Demonstration, Example
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.labelled_set import LabelledSet
from icl.learners.masked import networks
from icl.learners.masked.networks import Cloze, SoftPrompt, Verbaliser
from icl.learners.masked.settings import SoftPrompting
from icl.learners.model_loading import load_learner
from icl.learners.network.inputs import Inputs
from icl.learners.network.training import ModelRunner
from icl.tasks.loading import load_task
from icl.tasks.task import Task

pytestmark = pytest.mark.usefixtures("empty_cache")

TASK = Task(name="t", classes={"billing": "card", "login": "password", "delivery": "parcel"})
TEXTS = ["I was charged twice", "Where is my parcel? It has been two weeks since the order.", "Help"]
QUICK = {"learning_rate": 0.005, "min_steps": 60}


def inputs_of(learner, task=TASK):
    labelled = LabelledSet(task, None, ())
    return Inputs(task, learner.tokenizer(labelled), learner.input_format(labelled))


def untrained(spec, task=TASK, **settings):
    learner = load_learner(spec, **settings)
    return learner.network(LabelledSet(task, None, ())), inputs_of(learner, task)


def encode(inputs, texts=TEXTS):
    return [inputs.encode(TASK.example(text)) for text in texts]


def tensors(batch):
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def contexts_of(network, inputs):
    return network.contexts(**tensors(inputs.plain_batch(encode(inputs))))


def logits_of(network, inputs, texts=TEXTS):
    contexts = {"contexts": contexts_of(network, inputs)} if isinstance(network, Cloze) else {}
    return network(**tensors(inputs.batch(encode(inputs, texts))), **contexts)[0]


def fit(spec, shown, task=TASK, seed=0, **settings):
    return load_learner(spec, **settings).fit(LabelledSet(task, None, shown, seed))


def keywords(rows=18):
    labels, fillers = list(TASK.classes), [text[:25] for text, _ in support_rows()]
    cues = ["money money", "account account", "late late"]
    return demonstrations([(f"{cues[n % 3]} {fillers[n]}", labels[n % 3]) for n in range(rows)])


def accuracy(predictor, shown):
    made = predictor.predict([one.example for one in shown])
    return np.mean([own.output == one.output for own, one in zip(made, shown, strict=True)])


def naive_prompt(prompt, context, settings):
    down, _, up, _ = prompt.generator
    sample = (up.weight @ gelu(down.weight @ context + down.bias) + up.bias).view(settings.sample_tokens, -1)
    if settings.fusion != "attention":
        gate = 1 / (1 + torch.exp(-sample))
        return prompt.task * gate if settings.fusion == "product" else prompt.task + gate
    joined, attention, heads = torch.cat([prompt.task, sample]), prompt.attention, []
    weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
    for head in range(settings.heads):
        q, k, v = (
            joined @ w.chunk(settings.heads)[head].T + b.chunk(settings.heads)[head]
            for w, b in zip(weights, biases, strict=True)
        )
        heads.append(torch.softmax(q @ k.T / math.sqrt(q.shape[1]), dim=1) @ v)
    return torch.cat(heads, dim=1) @ attention.out_proj.weight.T + attention.out_proj.bias


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({}, 5),
        ({"heads": 1, "task_tokens": 2, "sample_tokens": 4}, 6),
        ({"task_tokens": 0}, 1),
        ({"fusion": "product"}, 4),
        ({"fusion": "sum"}, 4),
    ],
    ids=str,
)
def test_the_soft_prompt_is_equations_1_and_2(settings, length):
    torch.manual_seed(0)
    settings = SoftPrompting(**settings)
    prompt, contexts = SoftPrompt(settings, 12, 16).eval(), torch.randn(3, 12)
    for weights in prompt.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    expected = torch.stack([naive_prompt(prompt, context, settings) for context in contexts])
    assert expected.shape == (3, length, 16) == (3, settings.soft_tokens, 16)
    torch.testing.assert_close(prompt(contexts), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "overrides"),
    [
        ("roberta", {}),
        ("bert", {}),
        ("distilbert", {"hidden_dim": 64}),
        ("albert", {"embedding_size": 16}),
        ("electra", {"embedding_size": 16}),
        ("deberta-v2", {}),
        ("modernbert", {}),
        ("mpnet", {}),
        ("real", {}),
    ],
)
@torch.no_grad()
@pytest.mark.slow
def test_a_padded_batch_gives_equations_3_and_4_of_each_input_alone(tiny_masked, kind, overrides):
    name = DISTILROBERTA if kind == "real" else tiny_masked(kind, **overrides)
    tokenizer, settings = AutoTokenizer.from_pretrained(name), SoftPrompting(template=False)
    network, inputs = untrained(f"promptal:{name}", template=False)
    reading = ModelRunner(network, inputs, torch.device("cpu")).read(encode(inputs))
    words = [tokenizer.encode(f" {word}", add_special_tokens=False) for word in TASK.classes.values()]
    for row, text in enumerate(TEXTS):
        context = network.encoder(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0, 0]
        embedded = network.model.get_input_embeddings()(
            torch.tensor(tokenizer.encode(text + tokenizer.mask_token))
        )
        joined = torch.cat([embedded[:1], naive_prompt(network.prompt, context, settings), embedded[1:]])[
            None
        ]
        logprobs = network.model(inputs_embeds=joined).logits[0, -2].log_softmax(0)
        states = network.model.base_model(inputs_embeds=joined).last_hidden_state[0]
        expected = torch.stack([logprobs[word].mean() for word in words]).softmax(0)
        assert reading.probabilities[row] == pytest.approx(expected.numpy(), abs=1e-4)
        assert reading.features[row] == pytest.approx(states[-2].numpy(), abs=1e-3)
        assert reading.first_token[row] == pytest.approx(states[0].numpy(), abs=1e-3)


def test_the_loss_is_over_the_whole_vocabulary_whose_head_sees_the_mask_alone(tiny_masked):
    network, inputs = untrained(f"finetune:{tiny_masked()}", template=True)
    item, words = encode(inputs)[0], [inputs.token_ids(f" {word}") for word in TASK.classes.values()]
    assert list(map(len, words)) == [1, 1, 1]
    plain = network.eval().model(torch.tensor([item.cloze.ids])).logits[0, item.cloze.mask_at].log_softmax(0)
    shapes = []
    network.model.lm_head.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    ours = logits_of(network, inputs, TEXTS[:1])[0].log_softmax(0)
    torch.testing.assert_close(ours[:3], plain[[word[0] for word in words]])
    assert shapes == [(1, 1, 32)]


@pytest.mark.parametrize(("scheme", "soft_tokens"), [("finetune", 0), ("promptal", 5)])
def test_skipping_the_padding_changes_no_gradient(tiny_masked, monkeypatch, scheme, soft_tokens):
    network, inputs = untrained(f"{scheme}:{tiny_masked()}")
    network, items, shapes = network.train(), encode(inputs), []
    original = torch.nn.functional.linear
    monkeypatch.setattr(
        torch.nn.functional, "linear", lambda x, *rest: shapes.append(x.shape) or original(x, *rest)
    )

    def gradients():
        torch.manual_seed(0)
        network.zero_grad()
        torch.nn.functional.cross_entropy(logits_of(network, inputs), torch.arange(3)).backward()
        return [weights.grad for weights in network.parameters()]

    skipping = gradients()
    real = sum(item.length + soft_tokens for item in items)
    assert shapes.count((real, 64)) == 2
    monkeypatch.setattr(networks, "LEAST_PADDING", 1)
    torch.testing.assert_close(skipping, gradients())
    assert shapes.count((real, 64)) == 2


@pytest.mark.parametrize("scheme", ["finetune", "promptal"])
def test_mixed_precision_leaves_large_logits_apart(tiny_masked, scheme):
    network, inputs = untrained(f"{scheme}:{tiny_masked()}", Task(name="t", classes=["card", "parcel"]))
    items = encode(inputs, [text for text, _ in support_rows()[:40]])
    (network.model.lm_head if scheme == "promptal" else network.head[-1]).bias.data += 20
    exact, mixed = (
        ModelRunner(network, inputs, torch.device("cpu"), mixed_precision=on).read(items).probabilities[:, 0]
        for on in (False, True)
    )
    assert len(set(mixed)) > 35
    assert 0 < np.abs(exact - mixed).max() < 0.01


def test_all_but_the_encoder_gets_gradients_and_two_inputs_get_different_prompts(tiny_masked):
    network, inputs = untrained(f"promptal:{tiny_masked()}")
    contexts = contexts_of(network.train(), inputs)
    assert torch.equal(contexts, contexts_of(network, inputs))
    torch.nn.functional.cross_entropy(logits_of(network, inputs), torch.arange(3)).backward()
    assert len(list(network.prompt.parameters())) == 9
    assert all(weights.grad.abs().sum() > 0 for weights in network.prompt.parameters())
    assert network.model.roberta.encoder.layer[0].output.dense.weight.grad.abs().sum() > 0
    assert all(weights.grad is None for weights in network.encoder.parameters())
    first, second, _ = network.eval().prompt(contexts)
    assert (first - second).abs().max() > 1e-4

    fixed = untrained(f"promptal:{tiny_masked()}", sample_tokens=0)[0].eval()
    first, second, _ = fixed.prompt(contexts_of(fixed, inputs))
    assert fixed.encoder is None
    torch.testing.assert_close(first, second)


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("finetune", {}),
        ("finetune", {"template": True}),
        ("promptal", {}),
        ("promptal", {"mixed_precision": True}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_learner_learns_and_answers_alike_alone_and_in_a_batch(tiny_masked, scheme, settings):
    shown = keywords(rows=45)
    predictor = fit(f"{scheme}:{tiny_masked()}", shown[:30], **QUICK, **settings)
    assert accuracy(predictor, shown[30:]) >= 0.9
    together = predictor.predict(TEXTS)
    for text, made in zip(TEXTS, together, strict=True):
        tolerance = 0.05 if "mixed_precision" in settings else 1e-5
        assert predictor.predict([text])[0].probabilities == pytest.approx(made.probabilities, abs=tolerance)


def test_a_word_of_two_tokens_can_beat_each_token_and_their_other_order():
    torch.manual_seed(0)
    verbaliser, head = Verbaliser([[3], [3, 4], [4, 3], [4]], 8), torch.nn.Linear(8, 20)
    states, optimiser = (
        torch.randn(4, 8),
        torch.optim.Adam([*verbaliser.parameters(), *head.parameters()], 0.1),
    )
    for _ in range(50):
        optimiser.zero_grad()
        logits = verbaliser(head(states), states)
        torch.nn.functional.cross_entropy(logits, torch.arange(4)).backward()
        optimiser.step()
    assert logits.softmax(dim=1).diagonal().min() > 0.9


@pytest.mark.parametrize("kind", ["roberta", "bert"])
@pytest.mark.slow
def test_the_head_takes_pairs_and_any_number_of_choices(tiny_masked, kind):
    fillers = [text[:20] for text, _ in support_rows()]
    pairs = Task(name="t", inputs=["first", "second"], classes=TASK.classes)
    shown = [
        Demonstration(Example("", {"first": fillers[-n], "second": one.example.text}), one.output)
        for n, one in enumerate(keywords(rows=45))
    ]
    assert accuracy(fit(f"finetune:{tiny_masked(kind)}", shown[:30], pairs, **QUICK), shown[30:]) >= 0.9

    choices, shown = Task(name="t", inputs=["q", "a", "b", "c"], choices=["a", "b", "c"]), []
    for n in range(40):
        options = np.roll(["money money", "late late", "account account"][: 2 + n % 2], n // 2).tolist()
        fields = dict(zip("qabc", [fillers[n], *options, ""], strict=False))
        shown.append(Demonstration(Example("", fields), "money money"))
    predictor = fit(f"finetune:{tiny_masked(kind)}", shown[:30], choices, **QUICK)
    assert accuracy(predictor, shown[30:]) == 1
    probabilities = predictor.model_outputs([one.example for one in shown[:2]]).probabilities
    assert (probabilities > 0).sum(axis=1).tolist() == [2, 3]
    assert probabilities.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(("settings", "steps"), [({"min_steps": 0}, 30), ({}, 100), ({"epochs": 40}, 120)])
@pytest.mark.slow
def test_the_number_of_steps_and_their_rates(tiny_masked, monkeypatch, settings, steps):
    rates, original = [], torch.optim.AdamW.step

    def step(self):
        rates.append(self.param_groups[0]["lr"])
        original(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", step)
    fit(f"finetune:{tiny_masked()}", keywords(), **settings)
    warm = round(0.06 * steps)
    assert rates == pytest.approx([2e-5 * min(n / warm, (steps - n) / (steps - warm)) for n in range(steps)])


def test_a_model_depends_on_its_labels_and_seed_alone(tiny_masked, monkeypatch, tmp_path):
    def probabilities(shown, seed=0, cache="first"):
        monkeypatch.setenv("ICL_CACHE", str(tmp_path / cache))
        predictor = fit(f"promptal:{tiny_masked()}", shown, seed=seed, epochs=2, learning_rate=0.01)
        return predictor.predict(TEXTS)[0].probabilities

    shown, before = keywords(), torch.get_rng_state()
    first = probabilities(shown)
    assert torch.equal(before, torch.get_rng_state())
    torch.manual_seed(5)
    assert probabilities(shown[::-1], cache="second") == first
    assert probabilities(shown, seed=1) != first
    assert probabilities([replace(shown[0], output="login"), *shown[1:]]) != first


@pytest.mark.slow
def test_a_scored_row_is_never_answered_by_a_model_that_trained_on_it(tiny_masked):
    shown, spec = keywords(), f"finetune:{tiny_masked()}"
    predictor, own = fit(spec, shown, **QUICK), shown[0].example
    with pytest.warns(icl.Notice, match="among the labels"):
        seen, unseen = predictor.predict([own, TEXTS[0]], leave_out_same=True)
    assert seen == fit(spec, shown[1:], **QUICK).predict([own])[0] != predictor.predict([own])[0]
    assert unseen == predictor.predict(TEXTS[:1])[0]


def test_dropout_passes_differ_and_leave_the_model_as_it_was(tiny_masked, monkeypatch):
    predictor = fit(f"promptal:{tiny_masked()}", keywords(), epochs=1)
    queries = list(map(TASK.example, TEXTS))
    before = predictor.model_outputs(queries).probabilities

    def passes():
        return np.array(
            [one.probabilities for one in predictor.dropout_outputs(queries, 3, np.random.default_rng(0))]
        )

    encoded = spy(monkeypatch, Cloze, "contexts")
    sampled = passes()
    assert len(encoded) == 1
    assert sampled.std(axis=0).min() > 0
    assert (sampled == passes()).all()
    assert (predictor.model_outputs(queries).probabilities == before).all()


@pytest.fixture(scope="module", params=[DISTILROBERTA, MINILM])
def real(request):
    return load_learner(f"promptal:{request.param}"), AutoTokenizer.from_pretrained(request.param)


WORDS = st.lists(
    st.sampled_from(["a", "word", "<mask>", "[MASK]", "</s>", "[SEP]", "{{ mask }}", "日本", "😀", "\n"])
)


@hypothesis.settings(max_examples=40)
@given(first=WORDS, second=WORDS, repeats=st.integers(1, 40), limit=st.integers(40, 80))
@pytest.mark.slow
def test_text_stays_text_and_is_shortened_before_the_cue(real, first, second, repeats, limit):
    task, (learner, tokenizer) = load_task("rte"), real
    learner.settings = SoftPrompting(max_context=limit)
    example = Example("", {"sentence1": " ".join(first * repeats), "sentence2": " ".join(second)})
    item = inputs_of(learner, task).encode(example)
    ids = item.cloze.ids
    assert [at for at, token in enumerate(ids) if token == tokenizer.mask_token_id] == [item.cloze.mask_at]
    assert ids.count(tokenizer.sep_token_id) == 1
    assert tokenizer.decode(ids[: item.cloze.mask_at]).lower().replace(" ", "").endswith("follows:")
    assert max(len(ids), len(item.plain[0].ids)) + 5 <= limit
    assert tokenizer.mask_token_id not in item.plain[0].ids
    whole = f"Text: {example.fields['sentence1']}\nClaim: {example.fields['sentence2']}\nFollows:"
    assert item.shortened == (
        len(tokenizer.encode(whole, split_special_tokens=True, verbose=False)) + 7 > limit
    )
    assert not item.shortened or len(ids) + 5 > limit - 10


@pytest.mark.slow
def test_a_template_may_put_the_mask_first_and_a_short_input_stays_whole():
    template = "{{ mask }} News: {{ sentence2 }} | {{ sentence1 }}"
    learner = load_learner(f"finetune:{DISTILROBERTA}", template=template, max_context=16)
    example = Example("", {"sentence1": "one two " * 50, "sentence2": "Short claim"})
    ids = inputs_of(learner, load_task("rte")).encode(example).cloze.ids
    decoded = AutoTokenizer.from_pretrained(DISTILROBERTA).decode(ids)
    assert decoded == "<s><mask> News: Short claim |" + " one two" * 4 + "</s>"


def test_a_long_text_is_cut_where_a_token_starts():
    tokenizer, text = (
        AutoTokenizer.from_pretrained(DISTILROBERTA),
        "One\n\nunbelievable 日本\n\n\ntwo  end. " * 3,
    )
    inputs = inputs_of(load_learner(f"finetune:{DISTILROBERTA}"))
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    for kept in range(1, 30):
        shorter = Inputs(TASK, inputs.tokenizer, replace(inputs.format, max_tokens=kept + 2))
        (item,) = encode(shorter, [text])
        assert item.plain[0].ids == tokenizer.encode(text[: offsets[kept][0]].rstrip(" "))


@pytest.mark.parametrize(
    ("spec", "task", "settings", "message"),
    [
        (f"finetune:{GPT2}", "trec", {}, "not a masked language model.*hf:"),
        ("finetune:", "nq", {}, "free text"),
        ("promptal:", "hellaswag", {}, "Use finetune:"),
        ("finetune:", "trec", {"min_step": 3}, "Did you mean 'min_steps'"),
        ("finetune:", "trec", {"heads": 2}, "heads: unknown key"),
        ("finetune:", "trec", {"label_words": {"HUM": "human"}}, "template: true"),
        ("promptal:", "trec", {"label_words": {"HUMM": "human"}}, "Did you mean 'HUM'"),
        ("promptal:", "trec", {"label_words": {"HUM": "number"}}, "'HUM' and 'NUM' have the same word"),
        ("promptal:", "trec", {"label_words": {"HUM": " "}}, "cannot spell"),
        ("promptal:", "trec", {"template": "{{ text }} It is <mask>"}, "exactly once"),
        ("promptal:", "trec", {"template": "{{ txt }} {{ mask }}"}, "'txt' is not among the inputs"),
        ("promptal:", "trec", {"template": "It is {{ mask }}"}, "never shows the input"),
        ("promptal:", "trec", {"heads": 5}, "must divide"),
        ("promptal:", "trec", {"task_tokens": 0, "sample_tokens": 0}, "neither"),
        ("promptal:", "trec", {"fusion": "sum", "sample_tokens": 2}, "one or as many"),
        ("promptal:", "trec", {"max_context": 9}, "over max_context even without any text"),
        ("promptal:", "trec", {"max_context": 600}, "takes 128 tokens"),
        ("promptal:", "trec", {"device": "tpu"}, "not available"),
    ],
)
def test_mistakes_are_named_before_any_training(tiny_masked, spec, task, settings, message):
    with pytest.raises(icl.IclError, match=message):
        load_learner(spec + str(tiny_masked()) * spec.endswith(":"), **settings).check(load_task(task))


@pytest.mark.slow
def test_a_model_without_a_vocabulary_head_takes_a_new_head_and_no_prompt():
    assert fit(f"finetune:{MINILM}", keywords(rows=3), epochs=1, min_steps=0).predict(TEXTS)[0].status == "ok"
    with pytest.raises(icl.IclError, match="lacks weights"):
        fit(f"promptal:{MINILM}", keywords(rows=3))


@pytest.mark.slow
def test_a_tokenizer_that_only_transformers_runs_can_train_but_not_be_saved(tiny_masked, tmp_path):
    folder = shutil.copytree(tiny_masked("bert"), tmp_path / "esm", ignore=shutil.ignore_patterns("token*"))
    words = ["<pad>", "<cls>", "<eos>", "<unk>", "<mask>", "money", "account", "late"]
    (folder / "vocab.txt").write_text("\n".join(words))
    EsmTokenizer(str(folder / "vocab.txt"), model_max_length=128).save_pretrained(folder)
    predictor = fit(f"finetune:{folder}", keywords(), epochs=1, min_steps=0)
    assert [one.input_tokens for one in predictor.predict(["late money", "late " * 200])] == [4, 128]
    with pytest.raises(icl.IclError, match="no form that runs without transformers"):
        predictor.save(tmp_path / "model")


def test_a_model_is_stored_under_the_key_that_the_first_release_gave_it(tiny_masked, tmp_path):
    settings = {
        "epochs": 1,
        "min_steps": 0,
        "batch_size": 8,
        "learning_rate": 2e-5,
        "warmup": 0.06,
        "seed": 3,
    }
    settings |= {"max_context": None, "template": False, "label_words": {}, "mixed_precision": None}
    wording = TASK.inputs, TASK.choices, list(TASK.classes.items()), TASK.template
    recipe = digest("0.1.0", digest(checkpoint_revision(str(tiny_masked())), settings), wording, 3)
    learner = load_learner(f"finetune:{tiny_masked()}", epochs=1, min_steps=0, seed=1, device="cpu")
    learner.fit(LabelledSet(TASK, None, keywords(), 2, CheckpointStore(tmp_path)))
    assert [path.name for path in (tmp_path / "models").iterdir()] == [recipe]


WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "huggingface_hub", "onnx"]))
import icl
import icl.learners.network.learner
jobs = json.load(sys.stdin)
answers = [icl.Predictor.load(folder).predict(queries) for folder, queries in jobs]
print(json.dumps([[[one.probabilities, one.input_tokens, one.shortened] for one in job] for job in answers]))
"""


@pytest.mark.slow
def test_a_saved_model_gives_the_same_answers_without_torch_and_holds_no_text(tiny_masked, tmp_path):
    texts = [*TEXTS, "Is a <mask> or a [MASK] text?", "\n\n".join(text for text, _ in support_rows()[:30])]
    singles = [{"text": text} for text in texts]
    pairs = [{"a": a, "b": b} for a, b in zip(texts, ["", *texts[:0:-1]], strict=True)]
    questions = [pair | {"b": "late", "c": "money", "d": pair["b"]} for pair in pairs]
    of_pairs = Task(name="t", inputs=["a", "b"], classes=TASK.classes)
    of_choices = Task(name="t", inputs=list("abcd"), choices=list("bcd"))
    cases = [
        ("finetune", "roberta", TASK, singles, {}),
        ("finetune", "bert", of_pairs, pairs, {}),
        ("finetune", "bert", of_choices, questions, {}),
        ("finetune", "roberta", of_pairs, pairs, {"template": "{{ a }}? {{ mask }}, {{ b }}"}),
        ("promptal", "bert", of_pairs, pairs, {}),
        ("promptal", "roberta", TASK, singles, {"sample_tokens": 0}),
    ]
    jobs, wanted = [], []
    for number, (scheme, kind, task, queries, settings) in enumerate(cases):
        examples = [task.example(query) for query in queries[:3]]
        shown = [Demonstration(one, task.output_type.candidates(one)[n]) for n, one in enumerate(examples)]
        predictor = fit(f"{scheme}:{tiny_masked(kind)}", shown, task, **QUICK | {"min_steps": 10}, **settings)
        predictor.save(tmp_path / f"model{number}")
        jobs.append([str(tmp_path / f"model{number}"), queries])
        wanted.append(predictor.predict(queries))
        assert wanted[-1][-1].shortened
    printed = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_TORCH], input=json.dumps(jobs), text=True
    )
    for answers, predictions in zip(json.loads(printed), wanted, strict=True):
        assert answers == [
            [pytest.approx(one.probabilities, abs=1e-5), one.input_tokens, one.shortened]
            for one in predictions
        ]
    files = [path for path in tmp_path.glob("model*/**/*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".md", ".onnx", ".safetensors"}
    for private in *TEXTS[:2], tiny_masked().parent, sys.prefix, icl.__path__[0]:
        assert not [path for path in files if str(private).encode() in path.read_bytes()]


def test_the_estimator_can_be_pickled_with_its_network(tiny_masked):
    model = {"model": f"promptal:{tiny_masked()}", "epochs": 1}
    texts, labels = zip(*[(one.example.text, one.output) for one in keywords()], strict=True)
    classifier = icl.Classifier(WordHash(), model=model).fit(texts, labels)
    assert (
        pickle.loads(pickle.dumps(classifier)).predict_proba(TEXTS) == classifier.predict_proba(TEXTS)
    ).all()
