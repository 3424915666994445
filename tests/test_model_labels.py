"""`hybrid` learns from a model's labels as far as people's bear them out, and `adaptive` checks them."""

from dataclasses import replace
from string import ascii_lowercase

import numpy as np
import pytest
from helpers import demonstrations
from toy_parts import WordHash

import icl
from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.embedding.sample import text_hashes
from icl.learners.hybrid.model import fit_classes
from icl.learners.hybrid.model_labels import JITTER, distil
from icl.learners.hybrid.prior import prior_for
from icl.learners.hybrid.teacher import prior_mean, teacher_kernel, tune
from icl.learners.labelled_set import LabelledSet, ModelLabel, hash_order
from icl.learners.model_loading import load_learner
from icl.learners.tuned.learner import corrected_model_labels
from icl.selection.adaptive import Adaptive
from icl.selection.loop import initial_state, propose

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
CLASSES = list("01234")
TASK = icl.Task(classes=CLASSES)


WORDS = ["".join(letters) for letters in np.random.default_rng(0).choice(list(ascii_lowercase), (60, 6))]


def rows_of(count, seed):
    """Each class has 12 words of its own, so a few labels cannot teach them all. The names mean nothing."""
    rng = np.random.default_rng(seed)
    return demonstrations(
        (
            f"{' '.join(WORDS[12 * int(name) + word] for word in rng.integers(12, size=2))} n{seed}x{number}",
            name,
        )
        for number, name in enumerate(rng.choice(CLASSES, count).tolist())
    )


ROWS, TEST = rows_of(300, 0), rows_of(200, 1)
START = LabelledSet(TASK, TextPool([row.example for row in ROWS], Embedder(WordHash())), ())
RANDOM = np.random.default_rng(2).choice(CLASSES, len(ROWS)).tolist()
TEACHERS = {
    "noisy": [
        other if at % 5 == 0 else row.output for at, (row, other) in enumerate(zip(ROWS, RANDOM, strict=True))
    ],
    "confused": ["1" if row.output == "0" and at % 4 else row.output for at, row in enumerate(ROWS)],
    "reversed": [str(4 - int(row.output)) for row in ROWS],
    "useless": RANDOM,
    "constant": ["0"] * len(ROWS),
}


def taught(*names, people=0, start=START):
    labels = {
        name: [ModelLabel(row.example, one) for row, one in zip(ROWS, TEACHERS[name], strict=True)]
        for name in names
    }
    return replace(start, demonstrations=ROWS[:people], model_labels=labels)


def predictions(labelled, rows=TEST):
    return load_learner("hybrid").fit(labelled).predict([row.example for row in rows])


def accuracy(labelled):
    return np.mean([one.output == row.output for one, row in zip(predictions(labelled), TEST, strict=True)])


def test_a_labelled_text_is_scored_as_by_a_regression_without_its_label():
    labelled, prior = taught("noisy"), prior_for(TASK, START.pool)
    labels = labelled.model_labels["noisy"]
    labels = [labels[row] for row in hash_order(labels)]
    examples, basis = [one.example for one in labels], prior.sample_inputs
    texts = prior.inputs(START.pool.sample.features_of(examples, START.space))
    targets = np.eye(5)[[int(one.output) for one in labels]]
    weights, kernels, noise, _ = tune(texts, targets, prior.weights)
    design, means = teacher_kernel(texts, basis, kernels).astype(float), prior_mean(texts, weights)
    penalty = noise * (teacher_kernel(basis, basis, kernels) + JITTER * np.eye(len(basis)))
    scores = distil(prior, labelled)["noisy"].scores(texts, text_hashes(examples))
    for row in 0, 17, 299:
        others, residuals = np.delete(design, row, 0), np.delete(targets - means, row, 0)
        unseen = means[row] + design[row] @ np.linalg.solve(others.T @ others + penalty, others.T @ residuals)
        assert scores[row, :2] == pytest.approx(np.array([unseen - 1 / 5, targets[row] - unseen]), abs=1e-3)


@pytest.mark.parametrize("names", [["noisy"], ["confused"], ["reversed"], ["useless", "noisy"]])
def test_both_sources_beat_people_alone_and_match_the_model_alone(names):
    both = accuracy(taught(*names, people=30))
    assert both > accuracy(taught(people=30)) + 0.05
    assert both >= accuracy(taught(*names)) - 0.01


@pytest.mark.parametrize("people", [0, 30])
@pytest.mark.parametrize("name", ["useless", "constant"])
def test_a_useless_teacher_changes_nothing(name, people):
    assert predictions(taught(name, people=people)) == predictions(taught(people=people))


def test_people_outweigh_a_teacher_that_answers_another_question():
    by_word = [str(WORDS.index(row.example.text.split()[0]) % 5) for row in ROWS]
    labels = [ModelLabel(row.example, one) for row, one in zip(ROWS, by_word, strict=True)]
    assert (
        accuracy(replace(taught(people=60), model_labels={"m": labels})) >= accuracy(taught(people=60)) - 0.01
    )


def test_a_confidence_counts_if_people_show_that_it_should():
    labels = [
        replace(one, confidence=float(one.output == row.output))
        for one, row in zip(taught("noisy").model_labels["noisy"], ROWS, strict=True)
    ]
    with_it, without = (
        fit_classes(labelled, ROWS[:100]).model.teacher.prior_weights[-1]
        for labelled in (replace(START, model_labels={"m": labels}), taught("noisy"))
    )
    assert with_it > 0.1
    assert without == 0


def test_checks_find_the_errors_and_stop_for_a_teacher_that_people_refute():
    def picks(name, people=0):
        labels = {row: ROWS[row].output for row in range(people)}
        state = initial_state(taught(name) if name else START, Adaptive(), None)
        return propose(Adaptive(), replace(state, labelled=list(labels), labels=labels), 30)

    is_wrong = np.array([one != row.output for one, row in zip(TEACHERS["noisy"], ROWS, strict=True)])
    assert is_wrong[picks("noisy")].mean() > 3 * is_wrong.mean()
    assert picks("useless", 20) == picks(None, 20)


def test_fine_tuning_gets_corrected_labels_of_texts_that_no_person_labelled():
    labelled = taught("reversed", "useless", people=60)
    given = corrected_model_labels(labelled, fit_classes(labelled, ROWS[:60]).model)
    gold = {row.example.key: row.output for row in ROWS[60:]}
    assert len(given) == 240
    assert np.mean([demo.output == gold[demo.example.key] for demo in given]) > 0.9


def test_each_tag_trusts_the_teacher_as_far_as_people_bear_it_out():
    def tags(row, wrong=None):
        return [name for name in CLASSES if name == (wrong if wrong and name == "4" else row.output)]

    def fit_and_score(labels):
        people = [replace(row, output=tags(row)) for row in ROWS[:40]]
        labelled = LabelledSet(TASK.updated(multi_label=True), START.pool, people, model_labels=labels)
        predictor = load_learner("hybrid").fit(labelled)
        found = predictor.predict([row.example for row in TEST])
        return predictor.model, np.mean(
            [one.output == tags(row) for one, row in zip(found, TEST, strict=True)]
        )

    labels = [ModelLabel(row.example, tags(row, other)) for row, other in zip(ROWS, RANDOM, strict=True)]
    model, both = fit_and_score({"m": labels})
    assert 1 - both < (1 - fit_and_score({})[1]) / 2
    assert model.model_weights[4, 1] < 0.5 * model.model_weights[:4, 1].min()


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_bank_and_its_saved_model_learn_from_them_but_not_from_the_holdouts(tmp_path, multi_label):
    table = [{"text": row.example.text, "gpt": row.output} for row in ROWS]
    options = {"classes": CLASSES, "multi_label": multi_label, "embedder": "toy_parts:WordHash"}
    bank = icl.Bank.create(tmp_path / "bank", table, label_column="gpt", by_model="gpt", **options)
    queries = [row.example.text for row in TEST]
    made = bank.predictor().predict(queries)
    right = [one.output in (row.output, [row.output]) for one, row in zip(made, TEST, strict=True)]
    assert np.mean(right) > 0.8
    bank.predictor().save(tmp_path / "model")
    again = icl.Predictor.load(tmp_path / "model", embedder="toy_parts:WordHash").predict(queries)
    assert [one.probabilities for one in again] == [pytest.approx(one.probabilities) for one in made]
    held_out = {example.key for example in bank.select(20, holdout=True).examples}
    learnt = {one.example.key for one in bank.labelled_set().model_labels["gpt"]}
    assert (len(learnt), learnt & held_out) == (280, set())
