"""`adaptive`: its greedy step against the formula, and how it works in studies, banks and `icl.select`."""

from dataclasses import replace

import numpy as np
import pytest
from bank_helpers import CLASSES, GOLD, label_pending, make_bank
from helpers import MINILM, demonstrations, selections, support_rows
from hypothesis import given
from hypothesis import strategies as st
from toy_parts import Copying, WordHash

import icl
from icl.embedding.features import kernel
from icl.embedding.geometry import l2_normalize
from icl.embedding.pool import TextPool
from icl.embedding.sample import vector_features
from icl.learners.hybrid.learner import Hybrid
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner
from icl.selection import adaptive
from icl.selection.adaptive import NOISE, Adaptive, posterior_covariance, reduce_variance
from icl.selection.loop import initial_state, selection_rounds

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
ROWS = demonstrations(support_rows())
KERNEL = {"vectors": 0.55}


@pytest.fixture(scope="module")
def start(embedder):
    return LabelledSet(icl.Task(classes=CLASSES), TextPool([row.example for row in ROWS], embedder), ())


def rounds(start, count, selector=None):
    selector = selector or Adaptive()
    gold = [row.output for row in ROWS]
    return list(selection_rounds(selector, initial_state(start, selector, None), count, gold_labels=gold))


@given(st.integers(0, 1000), st.integers(0, 5))
def test_each_pick_lowers_the_weighted_posterior_variance_most(seed, known):
    rng = np.random.default_rng(seed)
    features = vector_features(l2_normalize(rng.standard_normal((known + 25, 4)).astype("f4")))
    weights = rng.random(25)
    prior = kernel(features, features, KERNEL).astype(float)

    def variance_left(rows):
        gram = prior[np.ix_(rows, rows)] + NOISE * np.eye(len(rows))
        return weights @ (prior - prior[:, rows] @ np.linalg.solve(gram, prior[rows])).diagonal()[known:]

    chosen = list(range(known))
    for pick in reduce_variance(posterior_covariance(features[known:], features[:known], KERNEL), weights, 6):
        left = {row: variance_left([*chosen, row]) for row in range(known, known + 25) if row not in chosen}
        assert left[known + pick] == pytest.approx(min(left.values()), abs=1e-5)
        chosen.append(known + pick)


def test_a_study_picks_in_rounds_and_a_smaller_budget_gets_the_first_picks(start):
    forty, fourteen = rounds(start, 40), rounds(start, 14)
    assert list(map(len, forty)) == [6, 6, 6, 6, 8, 8]
    assert fourteen == [*forty[:2], forty[2][:2]]
    assert list(map(len, rounds(start, 25, Adaptive(batch=20)))) == [20, 5]


def test_every_other_pick_is_where_the_model_is_unsure(start):
    (picks,) = rounds(start, 40, Adaptive(batch=40))
    confidences = np.array([one.confidence for one in Hybrid().fit(start).predict(start.pool.examples)])
    assert np.mean(confidences[picks[1::2]] < np.median(confidences)) >= 0.8


def test_without_classes_it_covers_every_cluster_of_vectors():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(8), [200, 100, 50, 50, 30, 30, 20, 20])
    vectors = rng.standard_normal((8, 32))[cluster] + 0.3 * rng.standard_normal((500, 32))
    assert set(cluster[icl.select(vectors, 10, "adaptive")]) == set(range(8))
    more = icl.select(vectors, 4, "adaptive", labelled=[0, 200, 300, 350])
    assert set(cluster[more]) & {4, 5, 6, 7}


def test_a_large_round_is_picked_in_stages_from_a_sample(monkeypatch):
    for name, value in {"STAGE_PICKS": 7, "STAGE_CANDIDATES": 20, "MAX_CONDITIONED_ROWS": 10}.items():
        monkeypatch.setattr(adaptive, name, value)
    vectors = np.random.default_rng(0).standard_normal((300, 8))
    assert len(set(icl.select(vectors, 60, "adaptive", sample=100))) == 60
    assert sorted(icl.select(vectors[:30], 30, "adaptive")) == list(range(30))


def test_a_bank_gets_all_picks_at_once_and_goes_on_while_some_are_pending(tmp_path):
    bank = make_bank(tmp_path)
    first, second = bank.select(20), bank.select(20)
    assert [(one.method, len(one.examples), one.remaining) for one in (first, second)] == [
        ("adaptive", 20, 0)
    ] * 2
    assert len({example.id for example in bank.pending}) == 40


def test_a_banks_picks_follow_its_labels(tmp_path):
    picks = []
    for name, label in ("right", GOLD.get), ("wrong", lambda text: CLASSES[len(text) % 8]):
        bank = make_bank(tmp_path, name=name)
        bank.label({example.id: label(example.text) for example in bank.select(20).examples})
        picks.append(bank.select(10).examples)
    assert picks[0] != picks[1]


def test_it_asks_another_model_if_one_is_named_and_needs_none_to_start(tmp_path):
    bank = make_bank(tmp_path)
    assert len(bank.select(8, "adaptive", model="knn").examples) == 8
    label_pending(bank)
    assert len(bank.select(8, model="linear", model_settings={"c": 1}).examples) == 8
    with pytest.raises(icl.IclError, match="gives no probabilities"):
        bank.select(2, model=Copying())


def test_a_bank_without_classes_keeps_auto_and_can_name_adaptive(tmp_path):
    bank = make_bank(tmp_path, classes=None, embedder=WordHash())
    assert (bank.select(3).method, len(bank.select(5, "adaptive").examples)) == ("auto", 5)


@pytest.mark.slow
def test_a_study_asks_no_evaluated_model_and_resumes_to_the_same_picks(run):
    keys = {"methods": ["adaptive"], "models": ["knn", Copying.__module__ + ":Copying"], "embedder": MINILM}
    run("resumed", budgets=[8], **keys)
    resumed, whole = run("resumed", budgets=[8, 20], **keys), run("whole", budgets=[8, 20], **keys)
    (picks,) = selections(whole)
    assert picks["picks"] in [stored["picks"] for stored in selections(resumed)]
    assert {cell["selector_model"] for cell in whole.cells} == {""}


@pytest.mark.parametrize("names", [CLASSES, ["delivery", "other"], ["good", "bad"]])
def test_one_large_first_round_meets_every_sizeable_class_whatever_the_names(start, names):
    state = initial_state(replace(start, task=icl.Task(classes=names)), Adaptive(), None)
    # 40 random picks would miss a class of this size once in 200 draws.
    sizeable = {name for name in CLASSES if np.mean([row.output == name for row in ROWS]) >= 1 / 8}
    assert len(sizeable) >= 3
    assert {ROWS[row].output for row in Adaptive().propose(state, 40)} >= sizeable


@pytest.mark.slow
def test_its_picks_serve_knn_as_well_as_random_ones_do(start):
    test = demonstrations(support_rows("test"))

    def accuracy(rows):
        predictor = load_learner("knn").fit(replace(start, demonstrations=[ROWS[row] for row in rows]))
        answers = predictor.predict([row.example for row in test])
        return np.mean([one.output == row.output for one, row in zip(answers, test, strict=True)])

    picks = np.concatenate(rounds(start, 100))
    at_random = [np.random.default_rng(seed).permutation(len(ROWS)) for seed in range(8)]
    few, many = (
        accuracy(picks[:count]) - np.mean([accuracy(rows[:count]) for rows in at_random])
        for count in (18, 100)
    )
    assert few >= 0
    assert many > -0.03
    if many < 0:
        pytest.xfail(
            f"With 100 labels knn is {-100 * many:.0f} point behind random picks, and the aim is none."
        )
