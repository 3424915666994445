import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import GPT2, SMOL_CHAT, labelled_set, support_rows
from sklearn.linear_model import LogisticRegression

import icl
from icl.learners.embedding import LinearProbe, NearestNeighbours
from icl.learners.inference_options import ALL_OFF
from icl.tasks.task import Task

PAIRS = support_rows()[:60]
QUERIES = [text for text, _ in support_rows("test")[:16]]


@pytest.fixture(scope="module")
def labelled(support, embedder):
    return labelled_set(support, PAIRS, embedder)


@pytest.fixture
def few_shot(tiny_model):
    return lambda **settings: icl.FewShot(f"hf:{tiny_model()}", cache=False, **settings)


@pytest.fixture(params=["knn", "linear", "similar", "random", "fixed"])
def learner(request, few_shot):
    plain = {"knn": NearestNeighbours, "linear": LinearProbe}
    return plain[request.param]() if request.param in plain else few_shot(retrieval=request.param)


def naive_vectors(embedder, texts):
    centred = embedder.embed(texts) - embedder.embed([text for text, _ in PAIRS]).mean(axis=0)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def naive_cosines(embedder):
    return naive_vectors(embedder, QUERIES) @ naive_vectors(embedder, [text for text, _ in PAIRS]).T


def test_knn_follows_the_formula(labelled, embedder, support):
    predictions = NearestNeighbours().fit(labelled).predict(QUERIES)
    for prediction, cosines in zip(predictions, naive_cosines(embedder), strict=True):
        votes = dict.fromkeys(support.classes, 0.0)
        for cosine, (_, label) in zip(cosines, PAIRS, strict=True):
            votes[label] += math.exp(cosine / 0.07)
        expected = {label: vote / sum(votes.values()) for label, vote in votes.items()}
        assert prediction.probabilities == pytest.approx(expected, abs=1e-4)
        assert prediction.output == max(votes, key=votes.get)
        assert prediction.confidence == pytest.approx(math.log(max(expected.values())), abs=1e-4)


def test_linear_is_logistic_regression(labelled, embedder):
    texts, labels = zip(*PAIRS, strict=True)
    # A tenth of the usual penalty, by way of longer vectors.
    model = LogisticRegression(tol=1e-8).fit(10**0.5 * naive_vectors(embedder, texts), labels)
    rows = model.predict_proba(10**0.5 * naive_vectors(embedder, QUERIES))
    for prediction, row in zip(LinearProbe().fit(labelled).predict(QUERIES), rows, strict=True):
        assert [prediction.probabilities[label] for label in model.classes_] == pytest.approx(row, abs=1e-2)


def test_the_most_similar_demonstration_goes_last(labelled, embedder, few_shot):
    predictions = few_shot(max_shots=5).fit(labelled).predict(QUERIES)
    for prediction, cosines in zip(predictions, naive_cosines(embedder), strict=True):
        assert prediction.demonstration_ids == tuple(map(str, cosines.argsort()[-5:]))


def test_the_best_mean_log_probability_wins(embedder, few_shot):
    task = Task(name="t", classes=["x", "an extraordinarily long label"])
    learner = few_shot()
    prediction = learner.fit(labelled_set(task, [("hi", "x")], embedder)).predict(["yo"])[0]
    prompt = "Text: hi\nLabel: x\n\nText: yo\nLabel:"
    scores = learner.engine.score([prompt], [[f" {label}" for label in task.classes]])[0]
    means = [score.logprob / score.tokens for score in scores]
    assert prediction.confidence == max(means)
    assert prediction.output == list(task.classes)[np.argmax(means)]
    assert list(prediction.probabilities.values()) == pytest.approx(np.exp(means) / np.exp(means).sum())


@pytest.mark.slow
def test_fixed_is_the_same_for_all_and_random_is_not(labelled, few_shot):
    def shown(**settings):
        return {p.demonstration_ids for p in few_shot(**settings).fit(labelled).predict(QUERIES)}

    (fixed,) = shown(retrieval="fixed")
    assert len(fixed) > 3
    assert shown(retrieval="fixed", seed=1) != {fixed}
    assert len(shown(retrieval="random")) == len(QUERIES)


def assert_same_but_for_rounding(one, other):
    """A prefix that prompts share is computed apart from the rest, which changes the last digits."""
    assert one.probabilities == pytest.approx(other.probabilities, abs=1e-6)
    assert (one.output, one.status, one.prompt) == (other.output, other.status, other.prompt)
    assert one.demonstration_ids == other.demonstration_ids


@pytest.mark.slow
def test_a_query_alone_and_in_a_batch(labelled, learner):
    predictor = learner.fit(labelled)
    for query, in_batch in zip(QUERIES, predictor.predict(QUERIES), strict=True):
        assert_same_but_for_rounding(predictor.predict([query])[0], in_batch)


@pytest.mark.slow
@pytest.mark.parametrize("pipeline", [ALL_OFF, None], ids=["plain", "by default"])
def test_a_rows_own_label_never_reaches_it(labelled, learner, pipeline):
    first, *others = labelled.demonstrations[:6]

    def predict(label, **options):
        relabelled = replace(
            labelled, demonstrations=[replace(first, output=label), *others], pipeline=pipeline
        )
        return learner.fit(relabelled).predict([f"  {first.example.text}"], **options)[0]

    assert_same_but_for_rounding(
        predict("login", leave_out_same=True), predict("privacy", leave_out_same=True)
    )
    assert predict("login").probabilities != pytest.approx(predict("privacy").probabilities, abs=1e-5)


def test_copies_are_not_retrieved_twice(support, embedder, few_shot):
    labelled = labelled_set(support, [PAIRS[0]] * 30 + PAIRS[1:3], embedder)
    prediction = few_shot(max_shots=99).fit(labelled).predict([PAIRS[0][0]])[0]
    assert sorted(prediction.demonstration_ids) == ["0", "30", "31"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_single_demonstration(support, embedder, learner):
    predictor = learner.fit(labelled_set(support, PAIRS[:1], embedder))
    other, itself = predictor.predict([QUERIES[0], PAIRS[0][0]], leave_out_same=True)
    assert sum(other.probabilities.values()) == pytest.approx(1)
    assert itself.status == ("ok" if isinstance(learner, icl.FewShot) else "invalid")
    assert itself.demonstration_ids == ()


def test_two_predictors_of_one_learner_do_not_mix(labelled, support, embedder, learner):
    first = learner.fit(labelled)
    before = first.predict(QUERIES[:3])
    second = learner.fit(labelled_set(support, support_rows()[100:130], embedder))
    assert second.predict(QUERIES[:3]) != before
    assert first.predict(QUERIES[:3]) == before


def test_a_too_long_query_does_not_shift_the_others(labelled, few_shot):
    strict = replace(labelled, task=labelled.task.model_copy(update={"shorten": None}))
    predictor = few_shot().fit(strict)
    too_long, fine = predictor.predict(["word " * 500, QUERIES[0]])
    assert (too_long.status, too_long.output) == ("too_long", None)
    assert_same_but_for_rounding(fine, predictor.predict(QUERIES[:1])[0])


@pytest.mark.parametrize("scoring", ["auto", "generate"])
@pytest.mark.slow
def test_labels_that_share_a_beginning_are_told_apart(embedder, scoring):
    texts = {
        "card": "my new card",
        "card fee": "the card fee",
        "very good": "loved it",
        "very bad": "hated it",
    }
    task = Task(name="t", classes=list(texts), max_new_tokens=4)
    pairs = [(f"{text} {number}", label) for number in range(5) for label, text in texts.items()]
    predictor = icl.FewShot(f"hf:{GPT2}", scoring=scoring).fit(labelled_set(task, pairs, embedder))
    predictions = predictor.predict([f"{text} 5" for text in texts.values()])
    assert [prediction.output for prediction in predictions] == list(texts)


@pytest.mark.parametrize("template", ["{{ text }}\nLabel:", "# Text: {{ text }}\nLabel:"])
@pytest.mark.slow
def test_a_short_label_can_win_whatever_the_template_starts_with(embedder, template):
    task = Task(name="t", classes=["card", "card fee"], template=template)
    texts = {"card": "my new card", "card fee": "the card fee"}
    pairs = [(f"{text} {number}", label) for number in range(3) for label, text in texts.items()]
    predictor = icl.FewShot(f"hf:{GPT2}").fit(labelled_set(task, pairs, embedder))
    assert [p.output for p in predictor.predict([f"{text} 3" for text in texts.values()])] == list(texts)


def test_a_prefix_label_does_not_win_on_the_longer_ones_probability(embedder):
    class MeansCardFee(icl.Engine):
        max_context = 999

        def count_tokens(self, prompt, choices=()):
            return len(prompt)

        def score(self, prompts, choices):
            def score(words):
                following = {"card": 0.99, "card fee": 0.9, "card Text": 0.1, "card fee Text": 0.99}
                steps = [following[" ".join(words[: end + 1])] for end in range(len(words))]
                return icl.ChoiceScore(sum(map(math.log, steps)), len(steps))

            return [[score(choice.split()) for choice in row] for row in choices]

    labelled = labelled_set(Task(name="t", classes=["card", "card fee"]), [("a", "card")], embedder)
    assert icl.FewShot(MeansCardFee()).fit(labelled).predict(["b"])[0].output == "card fee"


@pytest.mark.parametrize("scoring", ["auto", "generate"])
@pytest.mark.slow
def test_a_chat_model(embedder, scoring):
    task = Task(name="t", classes=["fruit", "animal"], instruction="Answer with fruit or animal.")
    pairs = [("apple", "fruit"), ("dog", "animal"), ("pear", "fruit"), ("horse", "animal")]
    learner = icl.FewShot(f"hf:{SMOL_CHAT}", chat=True, scoring=scoring, max_new_tokens=4)
    predictions = learner.fit(labelled_set(task, pairs, embedder)).predict(["peach", "cat"])
    assert [prediction.output for prediction in predictions] == ["fruit", "animal"]


def test_an_unparsed_reply_is_invalid_not_a_default_class(labelled, few_shot):
    prediction = (
        few_shot(scoring="generate", max_new_tokens=3, constrain=False, reasoning_tokens=0)
        .fit(labelled)
        .predict(QUERIES[:1])[0]
    )
    assert (prediction.status, prediction.output, prediction.output_tokens) == ("invalid", None, 6)


@pytest.mark.slow
def test_free_text_outputs(embedder):
    labelled = labelled_set(
        Task(name="echo"),
        [(word, word) for word in ("cat", "tree", "blue", "river", "table", "seven")],
        embedder,
    )
    assert icl.FewShot(f"hf:{GPT2}").fit(labelled).predict(["house"])[0].output == "house"
    with pytest.raises(icl.IclError, match="needs classes, and the task echo has none"):
        NearestNeighbours().fit(labelled)


def test_an_engine_of_your_own_must_state_its_context():
    with pytest.raises(icl.IclError, match="must set max_context"):
        icl.load_model("icl:Engine")
