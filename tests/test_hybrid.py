"""`hybrid`: each part against its formula written naively, and the whole on real embeddings."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import MINILM, demonstrations, support_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import cosine_similarity
from toy_parts import WordHash

import icl
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import VARIED_TEXTS
from icl.embedding.features import kernel
from icl.embedding.pool import TextPool
from icl.embedding.words import hash_terms, shared_vocabulary, term_matrix, terms_of, tokenize
from icl.learners.hybrid import teacher
from icl.learners.hybrid.calibration import Calibration, calibrate
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.model import stand_in_labels
from icl.learners.hybrid.names import class_directions, classes_have_meaning, remainder_class, texts_to_embed
from icl.learners.hybrid.prior import prior_for
from icl.learners.hybrid.ridge import KERNEL_WEIGHTS, PENALTY, ridge_kernel
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner

POOL, TEST = demonstrations(support_rows()), demonstrations(support_rows("test"))
QUERIES = [row.example for row in TEST]
CLASSES = sorted({row.output for row in POOL})
TASK = icl.Task(classes=CLASSES)


@pytest.fixture(scope="module")
def pool(embedder):
    return TextPool([row.example for row in POOL], embedder)


def fit(pool, labels, task=TASK, model="hybrid"):
    return load_learner(model).fit(LabelledSet(task, pool, labels))


def renamed(rows, names):
    return [replace(row, output=names[row.output]) for row in rows]


def accuracy(predictor, rows=TEST):
    predictions = predictor.predict([row.example for row in rows])
    return np.mean([one.output == row.output for one, row in zip(predictions, rows, strict=True)])


def matrix(predictions):
    return np.array([list(one.probabilities.values()) for one in predictions])


def teacher_inputs(pool, rows):
    prior = prior_for(TASK, pool)
    features = pool.sample.features_of([row.example for row in rows], pool.space)
    return prior, prior.inputs(features), np.array([CLASSES.index(row.output) for row in rows])


def naive_scores(hyperparameters, labelled, classes, texts):
    prior_weights, weights, noise, _ = hyperparameters

    def mean(inputs):
        weighted = zip(prior_weights, inputs.zero_shot.swapaxes(0, 1), strict=True)
        return 1 / 8 + sum(weight * (scores - 1 / 8) for weight, scores in weighted)

    gram = teacher.teacher_kernel(labelled, labelled, weights) + noise * np.eye(len(classes))
    solved = np.linalg.solve(gram, np.eye(8)[classes] - mean(labelled))
    return mean(texts) + teacher.teacher_kernel(texts, labelled, weights) @ solved


def test_a_text_has_its_shared_words_and_pairs_of_words_wherever_they_stand():
    texts = ["Where is it", "where IS she", "blah " * 2000 + "is it here", "unrelated"]
    terms = [hash_terms(terms_of(text)) for text in texts]
    words = term_matrix(terms, shared_vocabulary(terms))
    # The shared terms: where, ^where, is, "where is", it, "is it".
    naive = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0], [0, 0, 1, 0, 1, 1]])
    assert (words @ words.T).toarray() == pytest.approx(np.pad(naive @ naive.T, (0, 1)))


def test_a_script_without_spaces_has_a_token_for_each_character():
    assert tokenize("My iPhone坏了, STRASSE") == ["my", "iphone", "坏", "了", ",", "strasse"]


def test_the_vector_kernels_are_exponentials_of_the_cosine(pool):
    features = pool.sample.features[:20]
    naive = 0.3 * np.exp(2 * (features.vectors @ features.vectors.T - 1))
    states = pool.embedder.embed_with_layers([one.text for one in pool._sampled_examples])[:, 384:]
    variances = (len(states) * states.var(axis=0) + 10 * states.var(axis=0).mean()) / (len(states) + 10)
    standardised = ((states - states.mean(axis=0)) / np.sqrt(variances))[:20]
    for weight, layer in (0.5, standardised[:, :384]), (0.7, standardised[:, 384:]):
        naive += weight * np.exp(0.5 * (cosine_similarity(layer) - 1))
    weights = {"vectors": 0.3, "lower": 0.5, "upper": 0.7}
    assert kernel(features, features, weights) == pytest.approx(naive, abs=1e-5)


def test_ridge_predicts_a_sampled_text_without_its_own_target_and_a_new_one_with_all(pool):
    ridge, sample = prior_for(TASK, pool).ridge, pool.sample.features
    targets = np.random.default_rng(0).standard_normal((len(sample), 3)).astype("f4")
    targets -= targets.mean(axis=0)
    texts = pool.sample.features_of([POOL[5].example, QUERIES[0]], pool.space)
    expected = []
    for text, row in enumerate(texts.sample_rows):
        kept = np.flatnonzero(np.arange(len(sample)) != row)
        gram = kernel(sample[kept], sample[kept], KERNEL_WEIGHTS) + PENALTY * np.eye(len(kept))
        expected.append(
            kernel(texts, sample[kept], KERNEL_WEIGHTS)[text] @ np.linalg.solve(gram, targets[kept])
        )
    assert (texts.sample_rows >= 0).tolist() == [True, False]
    fitted, on_sample = ridge.fit(targets)
    new = fitted.predict(texts[1:], ridge_kernel(texts[1:], ridge.support))
    assert np.array([on_sample[texts.sample_rows[0]], *new]) == pytest.approx(np.array(expected), abs=1e-4)
    assert ridge.target_weights(texts) @ targets == pytest.approx(np.array(expected), abs=1e-4)


def test_the_teacher_and_its_folds_equal_a_naive_gaussian_process(pool):
    prior, labelled, classes = teacher_inputs(pool, POOL[:30])
    _, texts, _ = teacher_inputs(pool, TEST[:9])
    fitted = teacher.TeacherFit(prior, labelled, classes)
    tuned = teacher.tune(labelled, np.eye(8)[classes], prior.weights)
    scores = fitted.teacher.scores(texts)
    assert scores == pytest.approx(naive_scores(tuned, labelled, classes, texts), abs=1e-4)
    fold = np.array([2, 11, 29])
    kept = np.delete(np.arange(30), fold)
    without = naive_scores(tuned, labelled[kept], classes[kept], texts)
    assert scores + next(fitted.changes_without([fold], texts)) == pytest.approx(without, abs=1e-4)


def test_many_labels_are_fitted_in_shards_that_are_averaged(pool, monkeypatch):
    monkeypatch.setattr(teacher, "MAX_SHARD_LABELS", 20)
    prior, labelled, classes = teacher_inputs(pool, POOL[:40])
    _, texts, _ = teacher_inputs(pool, TEST[:9])
    fitted = teacher.TeacherFit(prior, labelled, classes)
    tuned = teacher.tune(labelled, np.eye(8)[classes], prior.weights)
    halves = [
        naive_scores(tuned, labelled[half], classes[half], texts) for half in (slice(20), slice(20, 40))
    ]
    assert fitted.teacher.scores(texts) == pytest.approx(np.mean(halves, axis=0), abs=1e-4)


def test_the_hyperparameters_maximise_the_marginal_likelihood_with_its_priors(pool):
    prior, labelled, classes = teacher_inputs(pool, POOL[:25])
    prior_weights, kernel_weights, noise, _ = teacher.tune(labelled, np.eye(8)[classes], prior.weights)
    names = list(kernel_weights)
    usual = np.log([*map(teacher.USUAL_KERNEL_WEIGHTS.get, names), teacher.NOISE])

    def log_posterior(values):
        logs, score_weights = values[:-2], values[-2:]
        weights = dict(zip(names, np.exp(logs[:-1]), strict=True))
        covariance = teacher.teacher_kernel(labelled, labelled, weights) + np.exp(logs[-1]) * np.eye(25)
        residuals = (
            np.eye(8)[classes] - 1 / 8 - np.einsum("g,igc->ic", score_weights, labelled.zero_shot - 1 / 8)
        )
        # The covariance is that of a whole row, which its 8 columns share.
        likelihood = multivariate_normal(cov=covariance / 8).logpdf(residuals.T).mean()
        distances = [
            *(logs - usual) / teacher.LOG_WEIGHT_STD,
            *(score_weights - prior.weights) / teacher.PRIOR_WEIGHT_STD,
        ]
        return 7**0.5 * likelihood - np.square(distances).sum() / 2

    best = np.array([*np.log([*kernel_weights.values(), noise]), *prior_weights])
    for step in np.vstack([np.eye(len(best)), -np.eye(len(best))]) * 0.1:
        if (best + step)[-2:].min() >= 0:
            assert log_posterior(best + step) < log_posterior(best)


def test_names_alone_beat_knn_with_18_labels_and_labels_add_to_them(pool):
    none, many = (accuracy(fit(pool, POOL[:count])) for count in (0, 200))
    assert accuracy(fit(pool, POOL[:18], model="knn")) + 0.1 < none < many


def test_hundreds_of_classes_cost_one_text_each_and_still_guide_the_answers(pool):
    task = icl.Task(classes=[*CLASSES, *(f"planet {number}" for number in range(500))])
    assert set(texts_to_embed(task, [])) - set(VARIED_TEXTS) == set(task.classes)
    assert accuracy(fit(pool, [], task)) > 3 / len(CLASSES)


def test_a_class_without_a_label_is_predicted(pool):
    predictor = fit(pool, [row for row in POOL[:40] if row.output != "login"])
    assert accuracy(predictor, [row for row in TEST if row.output == "login"]) > 0.5


@pytest.mark.parametrize("names", [CLASSES[1:] + CLASSES[:1], list("01234567")], ids=["shuffled", "numbers"])
def test_names_that_mislead_or_say_nothing_are_overruled_by_labels(pool, names):
    names = dict(zip(CLASSES, names, strict=True))
    task, labels, test = (
        icl.Task(classes=list(names.values())),
        renamed(POOL[:100], names),
        renamed(TEST, names),
    )
    assert accuracy(fit(pool, labels, task), test) >= accuracy(fit(pool, labels, task, "knn"), test) - 0.01


def test_numbers_for_names_give_no_guess_until_they_are_described(pool):
    names = dict(zip(CLASSES, "01234567", strict=True))
    task = icl.Task(classes=list(names.values()))
    with pytest.warns(icl.Notice, match="names say nothing"):
        assert matrix(fit(pool, [], task).predict(QUERIES)) == pytest.approx(1 / 8, abs=1e-3)
    described = task.updated(
        descriptions={int(number): f"A message about {name}." for name, number in names.items()}
    )
    assert accuracy(fit(pool, [], described), renamed(TEST, names)) > 0.5


@pytest.mark.parametrize(
    ("labels", "meaningful"),
    [
        (["0", "1"], False),
        (["A", "B", "C"], False),
        (["LABEL_0", "label 1"], False),
        ({"0": "bad", "1": "good"}, True),
        (["C", "C++", "C#"], True),
        (["好", "坏"], True),
        (["👍", "👎"], True),
        (["spam", "not spam"], True),
    ],
)
def test_which_names_have_a_meaning(labels, meaningful):
    assert classes_have_meaning(icl.Task(classes=labels)) == meaningful


def test_a_pool_of_mostly_one_class_is_not_cut_into_equal_parts(embedder):
    rows = [row for row in POOL + TEST if row.output == "login"]
    rows += [row for row in POOL if row.output != "login"][: len(rows) // 9]
    assert accuracy(fit(TextPool([row.example for row in rows], embedder), []), rows) > 0.8


def test_probabilities_are_about_as_high_as_the_accuracy(pool):
    predictor = fit(pool, POOL[:100])
    unseen = POOL[100:] + TEST
    probabilities = matrix(predictor.predict([row.example for row in unseen]))
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy(predictor, unseen), abs=0.06)


def test_labels_that_are_noise_give_low_probabilities(pool):
    noise = np.random.default_rng(0).choice(CLASSES, 100)
    predictor = fit(pool, [replace(row, output=str(label)) for row, label in zip(POOL, noise, strict=False)])
    assert matrix(predictor.predict(QUERIES)).max(axis=1).mean() < 0.25


def test_an_answer_depends_on_neither_the_batch_nor_the_order_of_labels_or_pool(pool, embedder):
    queries = [*QUERIES[:5], POOL[3].example, POOL[200].example]
    predictor = fit(pool, POOL[:30])
    together = matrix(predictor.predict(queries))
    assert matrix(predictor.predict([query])[0] for query in queries) == pytest.approx(together, abs=1e-5)
    backwards = fit(TextPool(pool.examples[::-1], embedder), POOL[:30][::-1])
    assert matrix(backwards.predict(queries)) == pytest.approx(together, abs=1e-3)


def test_a_labelled_text_gets_its_label_unless_that_is_left_out(pool):
    wrong = replace(POOL[0], output=next(name for name in CLASSES if name != POOL[0].output))
    predictor = fit(pool, [wrong, *POOL[1:30]])
    (copy,) = predictor.predict([wrong.example])
    assert (copy.output, copy.demonstration_ids[-1], len(copy.demonstration_ids)) == (wrong.output, "0", 5)
    (left_out,) = predictor.predict([wrong.example], leave_out_same=True)
    assert left_out == fit(pool, POOL[1:30]).predict([wrong.example])[0]


def test_labels_that_share_a_refit_do_not_leak_either(pool, monkeypatch):
    monkeypatch.setattr("icl.learners.embedding_predictor.MAX_SINGLY_LEFT_OUT", 4)
    answers = [
        fit(pool, [*POOL[:7], replace(POOL[7], output=label), *POOL[8:30]]).predict(
            [POOL[7].example], leave_out_same=True
        )
        for label in CLASSES[:2]
    ]
    assert answers[0] == answers[1]


def test_it_learns_how_the_texts_of_a_pair_relate():
    rng = np.random.default_rng(0)
    rows = []
    for number, (first, _) in enumerate(support_rows()[:300]):
        same = bool(number % 2)
        words = (first if same else POOL[rng.integers(300, 400)].example.text).split()
        second = " ".join(word for word in words if rng.random() < 0.8) or words[0]
        rows.append(icl.Demonstration(icl.Example(str(number), {"a": first, "b": second}), str(int(same))))
    task = icl.Task(inputs=["a", "b"], classes=["0", "1"])
    pairs = TextPool([row.example for row in rows[:200]], Embedder(WordHash()))
    assert accuracy(fit(pairs, rows[:40], task), rows[200:]) > 0.9
    assert accuracy(fit(pairs, rows[:40], task, "knn"), rows[200:]) < 0.7


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 6])
def test_a_tiny_pool_does_not_overrule_the_names_or_the_labels(rows):
    names = ["apples", "trains", "violins"]
    texts = demonstrations(
        (f"{names[number % 3]} {word}", names[number % 3]) for number, word in enumerate("abcdefghijklmno")
    )
    task, tiny = (
        icl.Task(classes=names),
        TextPool([row.example for row in texts[:rows]], Embedder(WordHash())),
    )
    assert accuracy(fit(tiny, texts[6:], task), texts[:6]) >= 4 / 6
    if rows >= 3:
        assert accuracy(fit(tiny, [], task), texts) > 0.9


def test_an_empty_half_of_a_pair_is_not_embedded():
    class Strict(WordHash):
        def encode(self, texts):
            assert all(texts)
            return super().encode(texts)

    examples = [icl.Example(str(n), {"a": f"first {n}", "b": "second" * bool(n)}) for n in range(5)]
    task = icl.Task(inputs=["a", "b"], classes=["yes", "no"])
    predictor = fit(TextPool(examples, Embedder(Strict())), [], task)
    assert predictor.predict([{"a": "", "b": "only this"}])[0].status == "ok"
    assert all(texts_to_embed(task, examples))


@pytest.mark.filterwarnings("ignore::icl.Notice", "error::RuntimeWarning")
@settings(max_examples=40)
@given(
    texts=st.lists(st.text("ab c.é中", min_size=1, max_size=8).filter(str.strip), min_size=1, max_size=60),
    names=st.sampled_from([["a", "b"], ["ab", "c", "?"], ["yes", "no", "maybe", "never"]]),
    label_count=st.integers(0, 60),
    is_pair=st.booleans(),
)
def test_any_small_pool_and_any_labels_give_probabilities(texts, names, label_count, is_pair):
    fields = [{"text": text} | ({"other": text[1:].strip()} if is_pair else {}) for text in texts]
    examples = [icl.Example(str(number), cells) for number, cells in enumerate(fields)]
    task = icl.Task(inputs=list(fields[0]), classes=names)
    labels = [icl.Demonstration(one, names[len(one.text) % len(names)]) for one in examples[:label_count]]
    predictor = Hybrid().fit(LabelledSet(task, TextPool(examples, Embedder(WordHash())), labels))
    probabilities = matrix(
        predictor.predict([fields[0], dict.fromkeys(fields[0], "new")], leave_out_same=True)
    )
    assert probabilities.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(1)


def test_descriptions_are_checked_and_language_models_see_them():
    from icl.prompts.render import Renderer

    labels = {"neg": "bad", "pos": "good", "mid": "okay"}
    task = icl.Task(
        classes=labels, descriptions={"GOOD": "Likes {{ it }}.\n", "neg": "Does not.", "mid": None}
    )
    assert task.descriptions == {"pos": "Likes {{ it }}.", "neg": "Does not."}
    prompt = Renderer(task).render([], task.example("Fine"))
    assert prompt == "bad: Does not.\ngood: Likes {{ it }}.\n\nText: Fine\nLabel:"
    for wrong, message in (
        ({"nge": "x"}, "'nge' is not one of the classes"),
        ({"neg": "x", "bad": "y"}, "twice"),
    ):
        with pytest.raises(icl.IclError, match=message):
            icl.Task(classes=labels, descriptions=wrong)
    with pytest.raises(icl.IclError, match="not one of the classes"):
        icl.Task(descriptions={"neg": "x"})


@pytest.mark.slow
def test_a_study_scores_it_at_the_budget_0_on_each_seeds_pool(run):
    results = run(
        models=["hybrid", "knn"], methods=["random"], budgets=[0, 12], seeds=[0, 1, 2], test_size=60
    )
    cells = [cell for cell in results.cells if cell["budget"] == 0]
    assert [(cell["model"], cell["method"], cell["seed"]) for cell in cells] == [
        ("hybrid", "zero-shot", seed) for seed in range(3)
    ]
    (score,) = (row for row in results.scores if (row["budget"], row["metric"]) == (0, "accuracy"))
    assert score["seeds"] == 3
    assert 1 / 8 < score["low"] < score["mean"] < score["high"]
    other_pool = run(models=["hybrid"], budgets=[0], pool_size=70, test_size=60)
    assert other_pool.cells[0]["key"] != cells[0]["key"]


def test_names_in_another_language_are_not_put_into_english_sentences():
    class Muddled(WordHash):
        """As real embedders do, it loses a foreign word that stands in an English sentence."""

        def encode(self, texts):
            is_muddled = [" " in text and "kunde" not in text for text in texts]
            return super().encode(
                [
                    text.replace(" ", "_") if lost else text
                    for text, lost in zip(texts, is_muddled, strict=True)
                ]
            )

    names = ["rechnung", "lieferung", "anmeldung"]
    rows = demonstrations((f"kunde {names[n % 3]} w{n % 7} v{n % 11}", names[n % 3]) for n in range(60))
    pool = TextPool([row.example for row in rows], Embedder(Muddled()))
    directions = class_directions(icl.Task(classes=names), pool.embedder, pool.vectors)
    words = pool.embedder.embed(names)
    words = words - words.mean(axis=0)
    assert (np.sum(directions * words, axis=1) / np.linalg.norm(words, axis=1)).min() > 0.95


@pytest.mark.parametrize("rows", [40, 100])
def test_a_small_pool_does_no_worse_than_the_names_alone(embedder, rows):
    task, test = icl.Task(classes=CLASSES), demonstrations(support_rows("test"))
    pool = TextPool([row.example for row in demonstrations(support_rows()[:rows])], embedder)
    cosines = (
        pool.space.embed([row.example for row in test]) @ class_directions(task, embedder, pool.vectors).T
    )
    alone = np.mean(
        [CLASSES[best] == row.output for best, row in zip(cosines.argmax(axis=1), test, strict=True)]
    )
    assert accuracy(fit(pool, [], task), test) >= alone - 0.03


@pytest.mark.parametrize("seed", range(5))
def test_rounding_in_the_scores_does_not_move_the_calibration(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(8, size=160)
    scores = (0.4 * np.eye(8)[classes] + rng.normal(0.08, 0.2, (2, 160, 8))).astype(np.float32)
    one, other = (
        calibrate(*values, classes, Calibration(0.3, 1.16)) for values in (scores, np.nextafter(scores, 1))
    )
    assert (one.scale, one.teacher_share) == pytest.approx((other.scale, other.teacher_share), rel=1e-4)


@pytest.mark.parametrize("others", [0, 1, 3])
@pytest.mark.parametrize("name", ["privacy", "billing"])
def test_labels_that_are_mostly_of_one_class_leave_the_others_predicted(pool, name, others):
    labels = [
        row
        for one in CLASSES
        for row in [r for r in POOL if r.output == one][: 25 if one == name else others]
    ]
    rest = [row for row in TEST if row.output != name]
    assert accuracy(fit(pool, labels), rest) > 0.85 * accuracy(fit(pool, []), rest)


def test_random_labels_get_next_to_no_stand_ins(pool):
    for count in 18, 100:
        assert len(stand_in_labels(*teacher_inputs(pool, POOL[:count]))[0]) <= count / 6


@pytest.mark.parametrize(
    ("names", "remainder"),
    [
        (["spam", "not spam"], 1),
        (["NOT_URGENT", "Urgent"], 0),
        (["toxic", "non-toxic"], 1),
        (["NotSpam", "Spam", "phishing"], 0),
        (["is a bug", "is not a bug"], 1),
        (["Werbung", "keine Werbung"], 1),
        (["card", "Other"], 1),
        (["not working", "billing"], None),
        (["yes", "no"], None),
        (["notspam", "spam"], 0),
        (["fiction", "nonfiction"], None),
        (["profit", "non-profit", "government"], None),
        (["work", "rest", "play"], None),
        (["a", "not a", "b", "not b"], None),
    ],
)
def test_which_class_is_the_remainder(names, remainder):
    assert remainder_class(icl.Task(classes=names)) == remainder


@pytest.mark.parametrize("pattern", ["not {}", "other"])
def test_a_negated_name_gives_useful_answers_with_no_labels(pool, pattern):
    balanced = []
    for name in CLASSES:
        predictions = fit(pool, [], icl.Task(classes=[name, pattern.format(name)])).predict(QUERIES)
        golds, outputs = [row.output == name for row in TEST], [one.output == name for one in predictions]
        balanced.append(balanced_accuracy_score(golds, outputs))
    # Chance is 0.5. The word `product` says little about its messages.
    assert np.mean(balanced) > 0.7
    assert sorted(balanced)[1] > 0.6


def test_names_that_have_nothing_to_do_with_the_texts_give_less_sure_answers(pool):
    unrelated = icl.Task(classes=["violin", "glacier", "tulip", "comet", "walrus", "marble", "poem", "chess"])
    guessing, knowing = (
        matrix(fit(pool, [], task).predict(QUERIES)).max(axis=1).mean() for task in (unrelated, TASK)
    )
    assert guessing < 0.5
    assert guessing < knowing < accuracy(fit(pool, [])) + 0.05


def test_status_says_when_tuning_is_likely_to_pay(tmp_path):
    def status(name, label_of):
        rows = [{"text": row.example.text, "label": label_of(row)} for row in POOL[:200]]
        classes = sorted({row["label"] for row in rows})
        bank = icl.Bank.create(
            tmp_path / name, [row["text"] for row in rows], classes=classes, embedder=MINILM
        )
        bank.label(rows[:80])
        return bank.status()

    by_form = status("form", lambda row: "question" if "?" in row.example.text else "statement")
    assert by_form.tuning_may_pay
    assert "--model tuned" in by_form.next_steps[-1]
    assert not status("topic", lambda row: "login" if row.output == "login" else "other").tuning_may_pay
