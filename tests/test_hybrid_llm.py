"""`hybrid` with `llm`: the labels decide the language model's weight, and its requests are counted."""

import re
from dataclasses import replace

import numpy as np
import pytest
from bank_helpers import CLASSES
from helpers import DISTILGPT2, demonstrations, support_rows
from toy_parts import WordHash

import icl
from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
POOL, TEST = demonstrations(support_rows()), demonstrations(support_rows("test"))
GOLD = {row.example.text: row.output for row in POOL + TEST}
QUERIES = [row.example for row in TEST]


class Simulated(icl.Engine):
    """Knows the label of the given share of texts, and guesses the rest. It copies a demonstration's twin."""

    max_context = 100_000
    gives_logprobs = False

    def __init__(self, known, seed=0):
        self.known, self.seed, self.asked = known, seed, []

    def count_tokens(self, prompt, choices=()):
        return len(prompt)

    def generate(self, prompts, max_new_tokens, stop=()):
        return [icl.Generation(self.label(prompt), 1) for prompt in prompts]

    def label(self, prompt):
        *shown, (text, _) = re.findall(r"Text: (.*)\nLabel: ?(.*)", prompt)
        self.asked.append(text)
        rng = np.random.default_rng([*text.encode(), self.seed])
        return dict(shown).get(text) or (
            GOLD[text] if rng.random() < self.known else str(rng.choice(CLASSES))
        )


@pytest.fixture(scope="module")
def pool():
    return TextPool([row.example for row in POOL], Embedder(WordHash()))


@pytest.fixture(scope="module")
def good_pool(embedder):
    return TextPool([row.example for row in POOL], embedder)


def fit(pool, labels, model="hybrid", **settings):
    settings |= {"cache": False} if settings or model != "hybrid" else {}
    return load_learner(model, **settings).fit(LabelledSet(icl.Task(classes=CLASSES), pool, labels))


def accuracy(predictor):
    return np.mean(
        [one.output == row.output for one, row in zip(predictor.predict(QUERIES), TEST, strict=True)]
    )


@pytest.mark.parametrize("labels", [18, 100])
def test_a_strong_model_is_not_dragged_down(pool, labels):
    alone = accuracy(fit(pool, POOL[:labels], Simulated(0.9)))
    assert accuracy(fit(pool, POOL[:labels])) < alone - 0.2
    assert accuracy(fit(pool, POOL[:labels], llm=Simulated(0.9))) >= alone - 0.01


@pytest.mark.slow
@pytest.mark.parametrize("labels", [0, 18, 100])
def test_a_model_that_guesses_does_not_hurt_though_it_would_copy_its_own_label(good_pool, labels):
    without = accuracy(fit(good_pool, POOL[:labels]))
    # On few labels, a single guesser can be lucky enough to earn a weight.
    guessers = [accuracy(fit(good_pool, POOL[:labels], llm=Simulated(0, seed))) for seed in range(6)]
    assert np.mean(guessers) >= without - 0.015


def test_with_no_labels_a_model_counts_as_far_as_it_agrees_with_the_embeddings(good_pool):
    assert accuracy(fit(good_pool, [], llm=Simulated(1))) > accuracy(fit(good_pool, [])) + 0.05


def test_llm_share_asks_only_about_the_least_sure_in_any_batch(good_pool):
    engine = Simulated(0.9)
    predictor = fit(good_pool, POOL[:40], llm=engine, llm_share=0.3)
    together = predictor.predict(QUERIES)
    asked = np.array([one.prompt is not None for one in together])
    assert 15 <= asked.sum() <= 45
    assert len(engine.asked) == 40 + asked.sum()
    top = np.sort([list(one.probabilities.values()) for one in fit(good_pool, POOL[:40]).predict(QUERIES)])
    ratios = top[:, -1] / top[:, -2]
    assert ratios[asked].max() < ratios[~asked].min()
    for query, expected in list(zip(QUERIES, together, strict=True))[:12]:
        (alone,) = predictor.predict([query])
        assert (alone.prompt, alone.probabilities) == (
            expected.prompt,
            pytest.approx(expected.probabilities, abs=1e-4),
        )


def test_a_label_that_is_left_out_reaches_neither_the_prompt_nor_the_weights(pool):
    answers = [
        fit(pool, [replace(POOL[0], output=label), *POOL[1:30]], llm=Simulated(0.8), max_shots=2).predict(
            [POOL[0].example], leave_out_same=True
        )
        for label in CLASSES[:2]
    ]
    assert answers[0] == answers[1]


def test_a_left_out_query_keeps_the_language_model_though_every_prompt_showed_its_label(pool):
    predictions = fit(pool, POOL[:24], llm=Simulated(1)).predict(
        [row.example for row in POOL[:8]], leave_out_same=True
    )
    assert [one.output for one in predictions] == [row.output for row in POOL[:8]]


def test_a_dry_run_counts_the_pass_that_adaptive_makes_before_any_label(write_study, tmp_path):
    method = {"name": "adaptive", "model": {"model": "hybrid", "llm": "toy_parts:Copying"}}
    (row,) = icl.forecast(write_study(methods=[method], budgets=[6]), tmp_path / "out", progress=False).models
    assert row["upper_bound"]
    assert row["requests"] >= 80 + 64


def test_a_reply_that_is_no_label_leaves_the_answer_to_the_embeddings(pool):
    engine = Simulated(1)
    engine.label = lambda prompt: "I cannot say"
    with pytest.warns(icl.Notice, match="gave no label for some texts .3 invalid"):
        predictions = fit(pool, POOL[:30], llm=engine).predict(QUERIES[:3])
    expected = fit(pool, POOL[:30]).predict(QUERIES[:3])
    assert [(one.probabilities, one.reply) for one in predictions] == [
        (one.probabilities, "I cannot say") for one in expected
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"llm_share": 0.5}, "no setting 'llm_share'"),
        ({"temperature": 0.1}, "no setting 'temperature'"),
        ({"llm": "knn"}, "takes a language model"),
        ({"llm": "hybrid"}, "takes a language model"),
        ({"llm": {"max_shots": 2}}, "mapping with `model`"),
        ({"llm": Simulated(1), "llm_share": 50}, "llm_share must be"),
        ({"llm": Simulated(1), "llm_share": True}, "llm_share must be"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(icl.IclError, match=message):
        load_learner("hybrid", **settings)


@pytest.mark.slow
def test_a_bank_asks_a_real_model_and_asks_about_no_more_than_its_labels_and_the_query(bank):
    rows = bank.predict_rows(
        ["I forgot my password"], llm=f"hf:{DISTILGPT2}", max_context=48, show_prompt=True
    )
    (row,) = rows
    assert row["output"] == "login"
    assert row["prompt"].endswith("Text: I forgot my password\nLabel:")
    engine = Simulated(1)
    bank.predictor(llm=engine, cache=False, smooth=False).predict(QUERIES[:1])
    assert len(engine.asked) == 1 + len(bank.demonstrations)
