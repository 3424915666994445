"""`unusual` and the reasons to abstain, `recall=`, and people's own labels in files of predictions."""

import json
import shutil

import numpy as np
import pytest
from bank_helpers import contents, write_table
from helpers import read_csv
from scipy.stats import beta
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.learners.abstention import Evidence, learn_rule
from icl.learners.novelty import SHRINKAGE, Mahalanobis
from icl.metrics.thresholds import PrecisionTarget, recall_threshold

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
TOY = "toy_parts:WordHash"
CLASSES = ["ham", "spam"]
#: No two have the same vector.
WORDS = list({WordHash().encode([f"w{n}"]).argmax(): f"w{n}" for n in range(300)}.values())


def texts(topic, count, seed):
    """Four words of the topic's own twelve, and three that all topics share."""
    rng, start = np.random.default_rng(seed), 12 * ["ham", "spam", "news"].index(topic)
    own, shared = WORDS[start : start + 12], WORDS[36:45]
    return [" ".join([*rng.choice(own, 4), *rng.choice(shared, 3)]) for _ in range(count)]


GOLD = dict.fromkeys(texts("ham", 160, 0), "ham") | dict.fromkeys(texts("spam", 80, 1), "spam")
# The model cannot get these right.
GOLD |= dict.fromkeys(texts("ham", 6, 2), "spam")
OWN = texts("ham", 100, 3) + texts("spam", 50, 4)
ADDED, FOREIGN = texts("news", 80, 5), texts("news", 40, 6)


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def label_pending(bank):
    labels = {one.id: GOLD.get(one.text, "ham") for one in bank.pending}
    bank.label({key: [label] for key, label in labels.items()} if bank.task.multi_label else labels)


def new_bank(folder, **options):
    bank = icl.Bank.create(folder, list(GOLD), classes=CLASSES, embedder=TOY, **options)
    bank.select(120, holdout=True)
    bank.select(30, "random")
    label_pending(bank)
    return bank


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return new_bank(tmp_path_factory.mktemp("drift") / "bank")


@pytest.fixture
def copy(bank, tmp_path):
    return icl.Bank.open(shutil.copytree(bank.path, tmp_path / "copy"), embedder=TOY)


def share_unusual(predictor, queries):
    return np.mean([one.unusual for one in predictor.predict(queries)])


@pytest.mark.parametrize("rows", [12, 60])
def test_a_texts_own_distance_is_that_from_the_others(rows):
    points = np.random.default_rng(0).normal(size=(rows, 20)).astype(np.float32)
    ridge = SHRINKAGE * points.var(axis=0).mean() * np.eye(20)
    expected = []
    for row, point in enumerate(points):
        others = np.delete(points, row, axis=0)
        covariance = np.cov(others.T, ddof=0) * (rows - 1) / rows + ridge
        expected.append((point - others.mean(0)) @ np.linalg.solve(covariance, point - others.mean(0)))
    assert Mahalanobis.of(points, points[:, :0])[1] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("model", ["hybrid", "knn"])
def test_foreign_queries_are_unusual_alone_in_a_batch_and_in_a_saved_model(bank, model, tmp_path):
    predictor, queries = bank.predictor(model), [*OWN, *FOREIGN, *list(GOLD)[:20], ""]
    flags = [one.unusual for one in predictor.predict(queries)]
    assert sum(flags[:150]) <= 15
    assert (flags[150:190], flags[-1]) == ([True] * 40, None)
    assert [predictor.predict([query])[0].unusual for query in queries[::7]] == flags[::7]
    predictor.save(tmp_path / "model")
    assert [
        one.unusual for one in icl.Predictor.load(tmp_path / "model", embedder=TOY).predict(queries)
    ] == flags


def test_a_small_pool_cannot_tell_and_one_without_a_holdout_can(tmp_path):
    for count, expected in (10, None), (60, True):
        rows = [{"text": text, "label": GOLD[text]} for text in list(GOLD)[-count:]]
        bank = icl.Bank.create(
            tmp_path / str(count), rows, classes=CLASSES, label_column="label", embedder=TOY
        )
        assert bank.predictor("knn").predict(FOREIGN[:1])[0].unusual is expected


def test_added_texts_stay_unusual_until_the_holdout_covers_them(copy):
    copy.extend(ADDED)
    predictor = copy.predictor(precision=0.85)
    made = predictor.predict(FOREIGN + ADDED)
    assert {(one.status, one.reason, one.unusual) for one in made} == {("abstained", "unusual", True)}
    assert np.mean([one.status == "ok" for one in predictor.predict(OWN)]) > 0.7
    copy.select(40, holdout=True)
    label_pending(copy)
    assert share_unusual(copy.predictor(), FOREIGN) <= 0.15


def test_after_the_pool_is_replaced_the_holdout_is_still_the_reference(copy):
    copy.select(1, "random", pool=ADDED)
    made = copy.predictor("knn", precision=0.85).predict(FOREIGN)
    assert {one.reason for one in made} == {"unusual"}
    assert share_unusual(copy.predictor("knn"), OWN) <= 0.15


def test_one_batch_does_not_pay_for_anothers_errors():
    scores, batches = np.arange(1000.0), (np.arange(1000) % 10 == 0).astype(np.intp)
    is_right = (batches == 0) | (scores >= 400)
    evidence, target = Evidence(np.ones(1000, bool), np.ones(1000), scores), PrecisionTarget(0.9, 0.9)
    assert evidence.is_answered(learn_rule(evidence, is_right, target)).all()
    answered = evidence.is_answered(learn_rule(evidence, is_right, target, batches))
    assert 0.9 <= is_right[answered & (batches == 1)].mean() < 0.95


def test_each_abstention_has_its_reason_and_no_message_names_a_placeholder(bank):
    for one in bank.predictor(precision=0.85).predict([*OWN, *FOREIGN, ""]):
        assert (one.reason is not None) == (one.status == "abstained")
        assert (one.reason == "unusual") == bool(one.unusual)
    with pytest.warns(icl.Notice, match="Nothing is promised") as caught:
        assert bank.predictor(precision=0.999).predict(OWN[:1])[0].reason == "unproven"
    assert "BANK" not in str(caught[0].message)


@pytest.mark.parametrize("rows", [21, 22, 60, 300])
def test_a_recalls_threshold_is_the_highest_order_statistic_that_keeps_it(rows):
    """The share of a class above its k-th lowest score follows a beta distribution."""
    safe = [k for k in range(1, rows + 1) if beta.sf(0.9, rows + 1 - k, k) >= 0.9]
    scores = np.random.default_rng(0).permutation(rows) + 1.0
    assert recall_threshold(scores, 0.9, 0.9) == max(safe, default=None)


@pytest.mark.parametrize("recall", [0.4, 0.94])
def test_a_recall_moves_the_threshold_and_says_what_that_costs(bank, recall, tmp_path):
    holdout = bank.to_dataset(holdout=True)
    with pytest.warns(icl.Notice, match="precision on the hold-out") as caught:
        predictor = bank.predictor(recall={"Spam": recall}, confidence=0.8)
    (cutoff,), made = predictor.cutoffs, predictor.predict(holdout)
    is_given, is_spam = np.array([one.output == "spam" for one in made]), np.array(holdout["label"]) == 1
    assert list(is_given) == [one.probabilities["spam"] >= cutoff.threshold for one in made]
    assert recall <= is_given[is_spam].mean() <= recall + 0.15
    assert f"is then {is_spam[is_given].mean():.0%}" in str(caught[0].message)
    predictor.save(tmp_path / "model")
    assert f"recall {recall}," in (tmp_path / "model" / "README.md").read_text()
    loaded = icl.Predictor.load(tmp_path / "model", embedder=TOY)
    assert [one.output for one in loaded.predict(OWN)] == [one.output for one in predictor.predict(OWN)]
    assert icl.Predictor.load(tmp_path / "model", embedder=TOY, precision=0.85).cutoffs == []


def test_each_tag_may_have_a_recall(tmp_path):
    predictor = new_bank(tmp_path / "bank", multi_label=True).predictor(recall={"ham": 0.3, "spam": 0.9})
    for one in predictor.predict(OWN):
        assert one.output == [
            cut.name for cut in predictor.cutoffs if one.probabilities[cut.name] >= cut.threshold
        ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": {"spam": 0.99}}, r"takes 230 hold-out labels of 'spam'.* about \d{3} more"),
        ({"recall": {"spam": 0.8}, "precision": 0.8}, "not both"),
        ({"recall": {"spam": 0.8, "ham": 0.8}}, "only one"),
        ({"recall": {"eggs": 0.8}}, "not among ham, spam"),
        ({"recall": {"spam": 90}}, "is a share"),
        ({"recall": 0.9}, "a class and its share"),
    ],
)
def test_a_recall_that_cannot_be_had_is_refused(bank, options, message):
    with pytest.raises(icl.IclError, match=message):
        bank.predictor("knn", **options)


def test_the_commands_take_a_recall_and_give_the_flags(bank, tmp_path):
    toy, model = ["--embedder", TOY], tmp_path / "model"
    command("export", bank.path, "--format", "model", "-o", model, "--recall", "spam=0.8", *toy)
    assert [one["name"] for one in json.loads((model / "model.json").read_text())["recall"]] == ["spam"]
    assert command("predict", model, "--query", "a", "--recall", "spam", *toy).exit_code == 2
    careful = [*toy, "--precision", "0.85"]
    assert "unlike those" in command("predict", model, "--query", FOREIGN[0], *careful).stdout
    queries = write_table(tmp_path / "q.csv", ["text"], zip(FOREIGN[:3]))
    summary = json.loads(
        command("predict", model, queries, "-o", tmp_path / "p.csv", "--json", *careful).stdout
    )
    assert (summary["unusual"], summary["reasons"]) == (3, {"unusual": 3})
    assert {(row["unusual"].lower(), row["reason"]) for row in read_csv(tmp_path / "p.csv")} == {
        ("true", "unusual")
    }


def test_labelled_rows_get_peoples_label_which_no_score_sees(copy, tmp_path):
    held_out = copy.to_dataset(holdout=True)["text"]
    labelled = {*held_out, *(demo.example.text for demo in copy.demonstrations)}
    for row in copy.predict_rows(list(GOLD), precision=0.999):
        expected = (
            (GOLD[row["text"]], "ok", None) if row["text"] in labelled else (None, "abstained", "unproven")
        )
        assert (row["output"], row["status"], row["reason"]) == expected
        assert row["labelled"] == (row["text"] in labelled)
    made = copy.predictor().predict(list(held_out))
    right = np.mean([one.output == GOLD[text] for one, text in zip(made, held_out, strict=True)])
    assert right < 1
    assert copy.predictor().validation.score["value"] == pytest.approx(right)
    queries, before = write_table(tmp_path / "q.csv", ["text"], zip(sorted(labelled))), contents(copy)
    command("predict", copy.path, queries, "-o", tmp_path / "p.csv", "--embedder", TOY)
    assert copy.label(tmp_path / "p.csv", checked=True).unchanged == len(labelled)
    copy.label(tmp_path / "p.csv")
    assert (contents(copy), copy.to_dataset(holdout=True)["text"]) == (before, held_out)
    assert copy.model_labels == {}
