"""A bank's advice and scores do not mislead: with few labels, rare classes, picks, or later texts."""

import json
import random

import numpy as np
import pytest
from bank_helpers import write_table
from helpers import read_csv
from scipy.stats import binom
from sklearn.metrics import f1_score, recall_score
from typer.testing import CliRunner

import icl
from icl.bank.bank import store_of
from icl.bank.quality.label_checks import recognised_classes
from icl.cli.main import app
from icl.learners.hybrid.model import HybridFit
from icl.metrics.estimates import macro_f1_estimate, share_estimate

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
TOY = "toy_parts:WordHash"
WORDS = {"fruit": "apple pear plum fig lime", "tool": "saw drill axe file vice"}


def rows_of(count, start=0, *, hard=lambda number: False, rare=lambda number: False):
    """The words tell the class, unless the row is `hard`. Nothing tells the `rare` class."""
    rng, rows = random.Random(start), []
    for number in range(start, start + count):
        name = rng.choice(list(WORDS))
        words = rng.sample(WORDS[rng.choice(list(WORDS)) if hard(number) else name].split(), 4)
        label = "other" if rare(number) else name
        rows.append({"id": str(number), "text": f"{' '.join(words)} n{number}", "gold": label})
    return rows


class Simulation:
    def __init__(self, path, rows, classes=tuple(WORDS)):
        self.bank = icl.Bank.create(path / "bank", rows, classes=classes, embedder=TOY)
        self.gold = {row["id"]: row["gold"] for row in rows}

    def label(self, count, method=None, **options):
        ids = [example.id for example in self.bank.select(count, method, **options).examples]
        self.bank.label({key: self.gold[key] for key in ids})
        return ids

    def extend(self, rows):
        self.gold |= {row["id"]: row["gold"] for row in rows}
        self.bank.extend(rows)


def command(*words):
    done = CliRunner().invoke(app, [*map(str, words), "--embedder", TOY], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return " ".join(done.stdout.split())


@pytest.fixture(scope="module")
def easy(tmp_path_factory):
    simulation = Simulation(tmp_path_factory.mktemp("easy"), rows_of(300))
    simulation.label(5, holdout=True)
    simulation.label(60, "random")
    early = simulation.bank.status()
    simulation.label(35, holdout=True)
    return simulation.bank, early


def test_five_held_out_labels_are_too_early_and_a_settled_model_can_stop(easy):
    bank, early = easy
    assert (early.advice["verdict"], early.should_stop) == ("too early", False)
    assert "--holdout" in early.next_steps[0]
    assert early.estimate["value"] < 1
    status = bank.status()
    assert (status.advice["verdict"], status.should_stop, len(status.next_steps)) == ("stop", True, 1)
    assert status.estimate["low"] > share_estimate(1, 40)["low"]
    assert "What next: Stop." in command("status", bank.path)


def test_a_rare_class_that_is_never_predicted_is_shown_and_not_accused(tmp_path):
    simulation = Simulation(tmp_path, rows_of(400, rare=lambda number: number % 25 == 0), [*WORDS, "other"])
    simulation.label(120, holdout=True)
    simulation.label(120, "random")
    status = simulation.bank.status()
    assert (status.estimate["metric"], status.advice["verdict"]) == ("macro_f1", "go on")
    assert status.estimate["value"] < 0.7 < 0.9 < status.scores["accuracy"]["value"]
    weakest = status.class_scores[0]
    assert (weakest["name"], weakest["recall"], weakest["recall_high"] > 0.2) == ("other", 0, True)
    assert status.classes["other"] > 1
    assert [row for row in status.suspects + status.disagreements if row["label"] == "other"] == []
    assert "--find other" in status.next_steps[0]
    assert "--find other" in command("status", simulation.bank.path)


def test_a_flipped_label_is_suspected_until_it_is_confirmed(tmp_path):
    simulation = Simulation(tmp_path, rows_of(80))
    bank, key = simulation.bank, simulation.label(50, "random")[0]
    flipped = {key: next(name for name in WORDS if name != simulation.gold[key])}
    for _ in range(2):
        bank.label(flipped)
    assert [row["id"] for row in bank.status().suspects] == [key]
    assert bank.label(flipped, checked=True) == icl.Recorded(unchanged=1)
    status = bank.status()
    assert status.suspects + status.disagreements == []


class Hardest(icl.Selector):
    def propose(self, state, count):
        return sorted(state.available.nonzero()[0], key=lambda row: int(state.pool.examples[row].id) % 3)[
            :count
        ]


@pytest.mark.parametrize("keeps_off_the_reserve", [True, False])
def test_a_holdout_after_picks_is_as_hard_as_the_pool(tmp_path, monkeypatch, keeps_off_the_reserve):
    simulation = Simulation(tmp_path, rows_of(900))
    if not keeps_off_the_reserve:
        # As a hunt does, and as older banks did.
        monkeypatch.setattr("icl.bank.rounds.rows_to_spare", lambda *_: [])
    simulation.label(300, Hardest())
    simulation.label(130, holdout=True)
    held_out = store_of(simulation.bank).state.labelled(holdout=True)
    assert 0.24 < np.mean([int(demo.example.id) % 3 == 0 for demo in held_out]) < 0.43
    assert (len(simulation.bank.demonstrations) == 300) == keeps_off_the_reserve
    assert store_of(simulation.bank).share_picked_before_holdout == 0


def test_the_reserve_is_picked_when_nothing_else_is_left(tmp_path):
    assert len(Simulation(tmp_path, rows_of(40)).label(40, "mfl")) == 40


def test_each_batch_counts_by_its_size_and_is_scored_apart(tmp_path):
    simulation = Simulation(tmp_path, rows_of(120))
    simulation.label(60, holdout=True)
    simulation.label(30, "random")
    simulation.extend(rows_of(360, 1000, hard=lambda number: True))
    status = simulation.bank.status()
    assert (status.advice["verdict"], "75% of the pool" in status.estimate["caveat"]) == ("too early", True)
    assert all(int(key) >= 1000 for key in simulation.label(50, holdout=True))
    status = simulation.bank.status()
    old, new = status.batches
    assert [(one["share"], one["n"]) for one in status.batches] == [(0.25, 60), (0.75, 50)]
    assert new["value"] < 0.75 < 0.95 < old["value"]
    assert status.estimate["value"] == pytest.approx(0.25 * old["value"] + 0.75 * new["value"])


def test_evaluate_scores_as_scikit_learn_does_without_the_texts_that_were_learnt(easy, tmp_path):
    bank, rows = easy[0], rows_of(60, 500, hard=lambda number: number % 2)
    learnt = bank.demonstrations[0]
    table = [(row["id"], row["text"], row["gold"].upper()) for row in rows]
    table += [("x", learnt.example.text, learnt.output), ("y", "apple", "")]
    path = write_table(tmp_path / "gold.csv", ["id", "text", "Label"], table, delimiter=";")
    golds = [row["gold"] for row in rows]
    outputs = [one.output for one in bank.predictor().predict([row["text"] for row in rows])]
    wrong = {row["id"] for row, output in zip(rows, outputs, strict=True) if output != row["gold"]}

    found = bank.evaluate(path)
    assert (found.estimate["n"], found.left_out, {row["id"] for row in found.errors}) == (60, 1, wrong)
    assert found.scores["macro_f1"]["value"] == pytest.approx(f1_score(golds, outputs, average="macro"))
    assert found.estimate["majority"] == pytest.approx(max(map(golds.count, WORDS)) / 60)
    names = [row["name"] for row in found.class_scores]
    assert [row["recall"] for row in found.class_scores] == pytest.approx(
        recall_score(golds, outputs, labels=names, average=None)
    )
    bank.predictor().save(tmp_path / "model")
    assert json.loads(command("evaluate", tmp_path / "model", path, "--json"))["scores"] == found.scores
    assert f"{len(wrong)} errors" in command("evaluate", bank.path, path, "--errors", tmp_path / "errors.csv")
    assert {row["id"] for row in read_csv(tmp_path / "errors.csv")} == wrong
    with pytest.raises(icl.IclError, match="learnt from every text"):
        bank.evaluate([learnt.as_row()])


@pytest.mark.parametrize("rows", [25, 100])
def test_a_shares_interval_covers_also_near_0_and_1(rows):
    estimates = [share_estimate(hits / rows, rows) for hits in range(rows + 1)]
    for share in np.linspace(0.001, 0.999, 200):
        covers = [one["low"] <= share <= one["high"] for one in estimates]
        assert binom.pmf(np.arange(rows + 1), rows, share) @ covers > 0.92


@pytest.mark.parametrize("recall", [0, 0.5, 0.95])
def test_macro_f1s_interval_covers_with_a_class_of_4_percent(recall):
    rng, covered = np.random.default_rng(0), []
    cells = np.array([0.96 * 0.99, 0.96 * 0.01, 0.04 * (1 - recall), 0.04 * recall])
    truth = f1_score([0, 0, 1, 1], [0, 1, 0, 1], sample_weight=cells, average="macro")
    for _ in range(100):
        golds, outputs = np.divmod(rng.choice(4, 100, p=cells), 2)
        estimate = macro_f1_estimate(golds, outputs, np.ones(100), 2)
        covered.append(estimate["low"] <= truth <= estimate["high"])
    assert np.mean(covered) >= 0.93


def test_a_recall_after_extend_holds_in_each_batch_or_says_that_it_may_not(tmp_path):
    simulation, later = Simulation(tmp_path, rows_of(200)), rows_of(600, 1000, hard=lambda number: True)
    simulation.label(100, holdout=True)
    simulation.label(40, "random")
    simulation.extend(later)
    for promise in {"recall": {"fruit": 0.9}}, {"precision": 0.9}:
        with pytest.warns(icl.Notice, match="too few rows of 75% of the pool"):
            simulation.bank.predictor(**promise)
    simulation.label(30, holdout=True)
    with pytest.warns(icl.Notice, match=r"One batch of the pool has \d+ hold-out rows of 'fruit'"):
        predictor = simulation.bank.predictor(recall={"fruit": 0.9})
    answers = predictor.predict([row["text"] for row in later if row["gold"] == "fruit"])
    assert np.mean([one.output == "fruit" for one in answers]) >= 0.9


def test_the_advice_counts_the_texts_that_can_still_be_picked(tmp_path):
    rows = rows_of(40)
    copies = [row | {"id": f"{row['id']}-{copy}"} for copy in range(3) for row in rows]
    simulation = Simulation(tmp_path, copies)
    for row in rows_of(130, 100):
        simulation.bank.add(row["text"], row["gold"])
    assert "-n 20 --holdout" in simulation.bank.status().advice["action"]
    simulation.label(20, holdout=True)
    simulation.label(20, "random")
    advice = simulation.bank.status().advice
    assert (advice["left"], "used up" in advice["action"]) == (0, True)


@pytest.mark.slow
def test_the_rows_that_the_advice_asks_for_measure_a_later_batch(tmp_path):
    simulation = Simulation(tmp_path, rows_of(400))
    simulation.label(300, holdout=True)
    simulation.label(30, "random")
    simulation.extend(rows_of(400, 1000))
    assert "-n 50 --holdout" in simulation.bank.status().advice["action"]
    simulation.label(50, holdout=True)
    assert simulation.bank.status().advice["verdict"] == "stop"


@pytest.mark.parametrize(("right", "is_recognised"), [(20, True), (2, False)])
def test_a_hunted_class_is_judged_though_it_has_far_more_than_its_share_of_labels(right, is_recognised):
    classes = np.repeat([1, 0], [22, 18])
    validation, others = np.eye(2)[np.repeat([1, 0], [right, 40 - right])], np.eye(2)[[0] * 880]
    fit = HybridFit(None, classes, validation, np.vstack([others, validation]), 0)
    assert recognised_classes(fit).tolist() == [True, is_recognised]


@pytest.mark.parametrize("is_learnable", [False, True])
def test_a_rare_tag_that_is_never_given_is_missed_though_the_holdout_lacks_it(tmp_path, is_learnable):
    rows = rows_of(400)
    bank = icl.Bank.create(
        tmp_path / "bank", rows, classes=[*WORDS, "urgent"], multi_label=True, embedder=TOY
    )
    gold = {row["id"]: [row["gold"]] for row in rows}
    for count, how in (40, {"holdout": True}), (150, {"method": "random"}):
        bank.label({one.id: gold[one.id] for one in bank.select(count, **how).examples})
    for row in rows_of(8, 1000):
        bank.add(row["text"] + " now asap hurry quick" * is_learnable, [row["gold"], "urgent"])
    advice = bank.status("linear").advice
    assert advice["find"] == (None if is_learnable else "urgent")


def test_evaluate_scores_the_classes_that_the_table_has(tmp_path):
    simulation = Simulation(tmp_path, rows_of(100), [*WORDS, "other", "spare"])
    simulation.label(40, "random")
    rows = [
        {"text": row["text"], "label": row["gold"]} for row in rows_of(300, 500, hard=lambda n: n % 9 == 0)
    ]
    with pytest.warns(icl.Notice, match="no row of other, spare"):
        found = simulation.bank.evaluate(rows)
    assert found.estimate["metric"] == "accuracy"
    macro = found.scores["macro_f1"]
    assert 0.85 < macro["low"] < macro["value"] < macro["high"] < 1
    fruit = simulation.bank.evaluate([row for row in rows if row["label"] == "fruit"])
    assert (fruit.estimate["metric"], fruit.estimate["value"] > 0.85) == ("accuracy", True)


def test_copies_of_a_text_do_not_narrow_the_intervals_of_evaluate(easy):
    rows = [{"text": row["text"], "label": row["gold"]} for row in rows_of(30, 500, hard=lambda n: n % 2)]
    once, often = (easy[0].evaluate(rows * copies).scores for copies in (1, 20))
    for metric, score in once.items():
        assert (often[metric]["low"], often[metric]["high"]) == pytest.approx((score["low"], score["high"]))


def test_evaluate_says_what_flatters_a_score(easy, tmp_path):
    held_out = [demo.as_row() for demo in store_of(easy[0]).state.labelled(holdout=True)]
    with pytest.warns(icl.Notice, match="40 rows are in the hold-out"):
        easy[0].evaluate(held_out, precision=0.8)
    bank = icl.Bank.create(
        tmp_path / "tags", rows_of(20), classes=list(WORDS), multi_label=True, embedder=TOY
    )
    table = [("apple pear", "fruit"), ("saw", ""), ("axe", "[]")]
    with pytest.warns(icl.Notice, match=r"1 rows have no label.*write \[\]"):
        assert bank.evaluate(write_table(tmp_path / "tags.csv", ["text", "label"], table)).estimate["n"] == 2


def test_free_text_without_a_model_is_told_to_name_one(tmp_path):
    task = {"name": "free", "inputs": ["text"], "output": "label"}
    bank = icl.Bank.create(tmp_path / "bank", rows_of(60), task=task, embedder=TOY)
    for count, how in (30, {"holdout": True}), (5, {"method": "random"}):
        bank.label({one.id: one.text[:3] for one in bank.select(count, **how).examples})
    assert "--model" in bank.status().advice["action"]
