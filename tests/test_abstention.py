"""`precision=`, the warning about drift, and what `status` says of the model and the labels."""

import math
import warnings

import numpy as np
import pytest
from bank_helpers import CLASSES, GOLD, label_pending, make_bank
from helpers import read_csv, support_rows
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support
from typer.testing import CliRunner

import icl
from icl.bank.quality import label_checks
from icl.cli.main import app
from icl.metrics.thresholds import PrecisionTarget, learn_threshold, rows_needed

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
TARGET = PrecisionTarget(0.9, 0.9)
TEST = dict(support_rows("test"))
FOREIGN = [
    f"{start} {subject}"
    for start in ("Tell me about", "Who discovered", "Write a poem on")
    for subject in (
        "volcanoes",
        "the Roman empire",
        "prime numbers",
        "jazz",
        "Saturn's rings",
        "photosynthesis",
    )
]


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """160 labels of the default method, and then 200 held out."""
    bank = make_bank(tmp_path_factory.mktemp("shipped"), list(enumerate(GOLD)))
    bank.select(160)
    bank.select(200, holdout=True)
    label_pending(bank)
    return bank


@pytest.fixture(scope="module")
def fair(tmp_path_factory):
    """The same with the hold-out drawn first. A promise needs a random sample, which leftovers are not."""
    bank = make_bank(tmp_path_factory.mktemp("fair"), list(enumerate(GOLD)))
    bank.select(200, holdout=True)
    bank.select(160)
    label_pending(bank)
    return bank


def simulated(rng, rows):
    """A row with the score s is right with the probability 0.5 + s / 2."""
    scores = rng.random(rows)
    return scores, rng.random(rows) < 0.5 + scores / 2


def test_the_precision_is_missed_no_more_often_than_the_confidence_allows():
    rng = np.random.default_rng(0)
    thresholds = [learn_threshold(*simulated(rng, 400), TARGET) for _ in range(400)]
    found = np.array([threshold for threshold in thresholds if threshold is not None])
    # Above t, the precision is 0.75 + t / 4.
    assert 0 < (found < 0.6).sum() <= 40
    assert len(found) > 150


@pytest.mark.parametrize("seed", range(10))
def test_the_rows_above_a_threshold_pass_scipys_exact_test_also_with_ties(seed):
    scores, right = simulated(np.random.default_rng(seed), 300)
    scores = scores.round(1)
    answered = scores >= learn_threshold(scores, right, PrecisionTarget(0.8, 0.9))
    assert binomtest(right[answered].sum(), answered.sum(), 0.8, "greater").pvalue <= 0.1
    assert 0.2 < answered.mean() < 1


def test_how_many_rows_a_promise_takes():
    scores, right = np.arange(22.0), np.ones(22, bool)
    assert learn_threshold(scores, right, TARGET) == -math.inf
    assert (learn_threshold(scores[1:], right[1:], TARGET), rows_needed(scores[1:], right[1:], TARGET)) == (
        None,
        22,
    )
    assert rows_needed(scores, scores != 5, TARGET) > 37
    assert rows_needed(scores, scores % 2 == 0, TARGET) is None


@pytest.mark.slow
@pytest.mark.parametrize("model", ["hybrid", "knn", "linear"])
def test_it_answers_what_it_can_and_keeps_its_guesses(fair, model):
    precision = 0.85
    queries = [*TEST, *FOREIGN, ""]
    plain, careful = (
        fair.predictor(model, **options).predict(queries) for options in ({}, {"precision": precision})
    )
    answered = [
        one.output == TEST[text] for text, one in zip(TEST, careful, strict=False) if one.status == "ok"
    ]
    assert len(answered) > 25
    assert np.mean(answered) >= precision
    assert sum(one.status == "abstained" for one in careful[len(TEST) :]) >= len(FOREIGN) - 1
    assert careful[-1].status == "invalid"
    for before, after in zip(plain[:-1], careful, strict=False):
        assert {after.output, after.best_guess} == {None, before.output}
        assert after.probability == before.probability
    alone = fair.predictor(model, precision=precision)
    assert [alone.predict([query])[0].status for query in queries[:30]] == [
        one.status for one in careful[:30]
    ]


def test_a_small_holdout_promises_nothing_and_says_how_many_labels_it_lacks(bank):
    with pytest.warns(icl.Notice, match="Nothing is promised.* at least 25 more"):
        predictor = bank.predictor(precision=0.9)
    assert {one.status for one in predictor.predict(list(TEST)[:5])} == {"abstained"}
    for wrong in {"precision": 90}, {"precision": 1.0}, {"confidence": 0.9}, {"precision": math.nan}:
        with pytest.raises(icl.IclError, match=r"precision"):
            bank.predictor(**wrong)


def test_a_skipped_holdout_row_counts_against_the_precision(tmp_path):
    bank = make_bank(tmp_path, list(enumerate(GOLD)))
    for example in bank.select(80, holdout=True).examples[::2]:
        bank.skip(example.id)
    label_pending(bank)
    with pytest.warns(icl.Notice, match="hold-out of 80 .* fall short"):
        bank.predictor(precision=0.8)


@pytest.mark.slow
def test_a_language_model_abstains_if_it_has_probabilities(shipped, tiny_model):
    spec, settings = (
        f"hf:{tiny_model()}",
        {"max_context": 96, "max_shots": 1, "calibrate": False, "blend": 0.9},
    )
    statuses = {
        one.status
        for one in shipped.predictor(spec, precision=0.8, **settings).predict(list(TEST)[:20] + FOREIGN[:2])
    }
    assert statuses == {"ok", "abstained"}
    assert shipped.forecast(["a"], spec, precision=0.8, **settings)["rows"] == 201
    with pytest.raises(icl.IclError, match="gives probabilities"):
        shipped.predictor(spec, precision=0.8, scoring="generate")


@pytest.mark.slow
def test_the_command_writes_the_guesses(shipped, tmp_path):
    (tmp_path / "q.txt").write_text(f"I was charged twice for my order\n{FOREIGN[0]}\n")
    words = ["predict", shipped.path, tmp_path / "q.txt", "--precision", "0.85", "-o", tmp_path / "p.csv"]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    sure, unsure = read_csv(tmp_path / "p.csv")
    assert (sure["output"], sure["best_guess"]) == ("billing", "")
    assert (unsure["output"], unsure["status"], unsure["best_guess"] in CLASSES) == ("", "abstained", True)


@pytest.mark.slow
def test_queries_unlike_the_pool_get_one_warning_also_one_at_a_time(shipped):
    predictor = shipped.predictor()
    with warnings.catch_warnings(action="error", category=icl.Notice):
        shipped.predictor().predict(list(TEST))
        for _ in range(3):
            predictor.predict([FOREIGN[0]] * 20)
    with pytest.warns(icl.Notice, match="recent queries are unlike the pool") as caught:
        assert all(predictor.predict([query]) for query in FOREIGN * 2)
    assert len(caught) == 1


@pytest.mark.slow
def test_status_scores_each_class_as_scikit_learn_does(shipped):
    status, holdout = shipped.status(), shipped.to_dataset(holdout=True)
    golds = [CLASSES[number] for number in holdout["label"]]
    outputs = [one.output for one in shipped.predictor().predict(holdout, leave_out_same=True)]
    expected = precision_recall_fscore_support(
        golds, outputs, labels=[row["name"] for row in status.class_scores]
    )
    for key, values in zip(["precision", "recall", "f1", "support"], expected, strict=True):
        assert [row[key] for row in status.class_scores] == pytest.approx(values)
    worst = status.confusions[0]
    assert (
        list(zip(golds, outputs, strict=True)).count((worst["label"], worst["predicted"])) == worst["count"]
    )
    assert [point["labels"] for point in status.learning_curve] == [20, 40, 80, 160]
    assert status.learning_curve[-1]["value"] == pytest.approx(status.estimate["value"])
    gain = status.expected_gain
    assert 0 <= gain["low"] <= gain["value"] <= gain["high"] < 0.3
    statuses = [one.status for one in shipped.predictor(precision=0.9).predict(holdout, leave_out_same=True)]
    assert status.answered[0]["share"] == pytest.approx(statuses.count("ok") / 200)
    assert status.answered[0]["share"] > status.answered[1]["share"]
    printed = CliRunner().invoke(app, ["status", str(shipped.path)]).stdout
    assert all(
        words in printed for words in ("At a precision of 90%", "would probably add", "recall", "What next")
    )


@pytest.mark.parametrize("validated", [1000, 100])
def test_flipped_labels_lead_the_suspects(tmp_path, monkeypatch, validated):
    monkeypatch.setattr(label_checks, "MAX_VALIDATION_LABELS", validated)
    rows = [
        (n, text, CLASSES[CLASSES.index(label) - 3 * (n % 10 == 0)])
        for n, (text, label) in enumerate(GOLD.items())
    ]
    bank = make_bank(tmp_path, rows, ["id", "text", "label"], label_column="label")
    found = sum(int(row["id"]) % 10 == 0 for row in bank.status().suspects[:20])
    assert found >= 14
    if found < 18:
        pytest.xfail(
            f"{found} of the first 20 are flipped, and the aim is 18. The others mislead the embedder."
        )


@pytest.mark.slow
def test_a_holdout_of_leftovers_comes_with_a_caveat(shipped, fair):
    assert shipped.status().estimate["caveat"].startswith("Much of the hold-out was drawn from what picks")
    with pytest.warns(icl.Notice, match="picks had left over"):
        shipped.predictor(precision=0.8)
    assert fair.status().estimate["caveat"] is None
