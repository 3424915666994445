"""Status, shares, saved models and the page in a bank that has a model's labels."""

import json

import numpy as np
import pytest
from helpers import read_csv
from made_up_texts import GOLD, texts
from scipy.stats import binomtest
from served_bank import eventually, served
from test_shares import covers, create, label
from test_status import TOY, command
from typer.testing import CliRunner

import icl
from icl.bank.bank import store_of
from icl.bank.log.events import Answer
from icl.cli.main import app
from icl.core.spending import CostTracker
from icl.learners.hybrid import model_labels
from icl.learners.scoring import Scoring
from icl.server.picking import Picker

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
OTHER = {"spam": "ham", "ham": "spam"}


def teach(bank, pool, name="gpt", answer=GOLD.get):
    bank.label([{"text": text, "label": answer(text)} for text in pool], by_model=name)


def held_out(bank):
    return [demo.example.text for demo in store_of(bank).state.labelled(holdout=True)]


def width(share):
    return share["high"] - share["low"]


def test_without_disagreements_the_interval_is_clopper_and_pearsons():
    golds = ["a", "b"] * 25
    same = Scoring(icl.Task(classes=["a", "b"]), golds, golds)
    bound = binomtest(0, 50).proportion_ci().high
    assert same.difference(same, "accuracy") == pytest.approx((-bound, bound), abs=0.005)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_the_paired_interval_covers_with_few_disagreements(metric):
    rng, task = np.random.default_rng(0), icl.Task(classes=["spam", "ham"])
    golds = rng.choice(["spam", "ham"], 5000, p=[0.1, 0.9])
    first = np.where(rng.random(5000) < 0.1, "ham", golds)
    second = np.where(rng.random(5000) < 0.2, "ham", first)

    def scorings(rows):
        return [Scoring(task, one[rows].tolist(), golds[rows].tolist()) for one in (first, second)]

    truth = np.subtract(*(one.score(metric)["value"] for one in scorings(slice(None))))
    ends = np.array([Scoring.difference(*scorings(rng.choice(5000, 60)), metric) for _ in range(60)])
    assert np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) >= 0.93


@pytest.mark.slow
def test_the_student_stands_beside_each_teacher(tmp_path):
    pool, rng = texts(120, 120), np.random.default_rng(0)
    bank = create(tmp_path, pool)
    label(bank, 40, holdout=True)
    held, store = held_out(bank), store_of(bank)
    given = {text: OTHER[GOLD[text]] if text in held[:6] else GOLD[text] for text in pool}
    store.record(
        [
            Answer.about(one, given[one.text], source="model", annotator="gpt", cost=0.002)
            for one in store.pool_files().read_examples(bank.task)
        ]
    )
    teach(bank, held[:10], "partial")
    teach(bank, [text for text in pool if text not in held], "dice", lambda _: str(rng.choice(list(OTHER))))
    label(bank, 20)

    status = bank.status()
    gpt, partial, dice = status.teachers
    right = [one.output == GOLD[text] for one, text in zip(bank.predictor().predict(held), held, strict=True)]
    assert (gpt["trusted"], gpt["labels"], gpt["left"]) == (True, 200, 0)
    assert (gpt["cost_per_1000"], status.estimate["cost_per_1000"]) == (pytest.approx(2), 0)
    assert gpt["holdout"]["teacher"]["value"] == pytest.approx(34 / 40)
    assert gpt["holdout"]["difference"]["value"] == pytest.approx(np.mean(right) - 34 / 40)
    assert (status.estimate["value"], status.estimate["demonstrations"]) == (pytest.approx(np.mean(right)), 0)
    assert (partial["holdout"]["n"], partial["holdout"]["missing"]) == (10, 30)
    assert partial["holdout"]["student"]["value"] == pytest.approx(np.mean(right[:10]))
    assert partial["holdout"]["difference"]["high"] > np.mean(right) - 10 / 40
    assert (dice["trusted"], dice["holdout"], dice["cost_per_1000"]) == (False, None, None)
    assert (status.advice["next"], status.should_stop) == ("people", False)
    assert "1,000 queries cost $2.00 with it, and nothing with the student" in command("status", bank.path)
    assert json.loads(command("status", bank.path, "--json"))["teachers"] == status.teachers
    assert "on the same 40 hold-out rows" in status._repr_html_().lower()
    assert not any(one["trusted"] for one in bank.status("linear").teachers)


def test_a_bank_with_only_a_models_labels_works_and_asks_for_more_of_them(tmp_path):
    pool = texts(150, 150)
    bank = create(tmp_path, pool)
    teach(bank, pool[:8], "hf:teacher")
    status = bank.status()
    assert (status.missing_classes, status.advice["next"]) == ([], "people")
    with pytest.warns(icl.Notice, match="only labels by models"):
        predictor = bank.predictor()
    predictor.save(tmp_path / "model")
    assert json.loads((tmp_path / "model/model.json").read_text())["model_labels"] == {"hf:teacher": 8}
    card = (tmp_path / "model/README.md").read_text()
    assert ('8 by the model "hf:teacher"' in card, "a hash of the text, and that label" in card) == (
        True,
        True,
    )
    assert icl.Predictor.load(tmp_path / "model", embedder=TOY).predict(pool) == predictor.predict(pool)

    label(bank, 40, holdout=True)
    advice = bank.status().advice
    assert advice["next"] == "model"
    # -n is a total, with its earlier labels and the hold-out.
    assert f"`icl teach --model hf:teacher -n {len(pool)}`" in advice["action"]
    teach(bank, pool, "hf:teacher")
    assert bank.status().advice["next"] == "people"


def test_a_teachers_invalid_replies_are_wrong_and_leave_nothing_to_ask(tmp_path):
    pool = texts(40, 40)
    bank = create(tmp_path, pool)
    label(bank, 30, holdout=True)
    held, store = held_out(bank), store_of(bank)
    teach(bank, others := [text for text in pool if text not in held][5:])
    assert f"`icl teach --model SPEC --name gpt -n {len(others) + 30}`" in bank.status().next_steps[1]

    teach(bank, held[6:])
    unlabelled = set(pool) - {*others, *held[6:]}
    examples = [one for one in store.pool_files().read_examples(bank.task) if one.text in unlabelled]
    store.record([Answer.about(one, skipped=True, source="model", annotator="gpt") for one in examples])
    status = bank.status()
    (teacher,) = status.teachers
    assert (teacher["left"], teacher["holdout"]["missing"]) == (0, 0)
    assert teacher["holdout"]["teacher"]["value"] == pytest.approx(24 / 30)
    assert "icl teach" not in " ".join(status.next_steps)


def test_a_teacher_changes_no_suspect(tmp_path):
    pool = texts(100, 100)
    bank = create(tmp_path, pool)
    bank.label([{"text": text, "label": GOLD[text]} for text in pool[:60]])
    before = bank.status().suspects
    # People are right where the words mislead, and the teacher too, but for two texts.
    teach(bank, pool, answer=lambda text: OTHER[GOLD[text]] if text in pool[:2] else GOLD[text])
    assert bank.status().suspects == before


@pytest.mark.parametrize("tags", [False, True])
def test_own_labels_narrow_shares_only_if_the_whole_pool_has_them(tmp_path, tags):
    """Nothing in a text tells its class, so only the teacher's own label can help."""
    pool = texts(0, 400)
    gold = {text: "spam" if row % 10 < 3 else "ham" for row, text in enumerate(pool)}
    answer = (lambda text: [gold[text]]) if tags else gold.get
    bank = create(tmp_path, pool, multi_label=tags)
    label(bank, 80, answer, holdout=True)
    label(bank, 10, answer, method="random")
    alone = bank.shares()["spam"]
    teach(bank, {*held_out(bank), *(text for text in pool if gold[text] == "ham")}, answer=answer)
    partly = bank.shares()["spam"]
    assert covers(partly, 0.3)
    assert width(partly) > 0.8 * width(alone)
    teach(bank, pool, answer=answer)
    assert covers(bank.shares()["spam"], 0.3, 0.6 * width(alone))


def test_tags_have_a_teacher_too(tmp_path):
    pool = texts(60, 60)
    bank = create(tmp_path, pool, multi_label=True)
    label(bank, 30, lambda text: [GOLD[text]], holdout=True)
    teach(bank, pool, answer=lambda text: list(OTHER) if GOLD[text] == "spam" else ["ham"])
    (teacher,), spam = bank.status().teachers, sum(GOLD[text] == "spam" for text in held_out(bank))
    assert teacher["trusted"]
    assert teacher["holdout"]["teacher"]["value"] == pytest.approx(60 / (60 + spam))
    bank.predictor().save(tmp_path / "model")
    assert icl.Predictor.load(tmp_path / "model", embedder=TOY).provenance.model_labels == {"gpt": 90}


def bank_that_keeps_the_teachers_column(folder):
    rows = [
        {"text": text, "guess": f"**{GOLD[text]}**", "guess_confidence": 0.9, "month": "May"}
        for text in texts(40, 40)
    ]
    bank = create(folder, rows, keep=["guess", "guess_confidence", "month"])
    bank.label(rows, label_column="guess", by_model="gpt")
    return bank


def test_a_kept_column_of_a_models_labels_is_shown_to_no_one_who_labels(tmp_path):
    bank = bank_that_keeps_the_teachers_column(tmp_path)
    for is_holdout in True, False:
        picked = bank.select(3, holdout=is_holdout)
        assert list(read_csv(picked.sheet)[0]) == list(picked.to_frame()) == ["id", "text", "month", "label"]
    assert list(bank.pending.to_frame()) == ["id", "text", "month"]
    asked = CliRunner().invoke(app, ["label", str(bank.path)], input="spam\n").output
    assert ("month: May" in asked, "guess" in asked) == (True, False)
    bank.label([row | {"label": "ham"} for row in read_csv(picked.sheet)])
    assert all(demo.example.kept["guess"] == f"**{GOLD[demo.example.text]}**" for demo in bank.demonstrations)


@pytest.mark.slow
def test_nothing_on_the_page_marks_a_holdout_row(tmp_path):
    bank, unsuggested = bank_that_keeps_the_teachers_column(tmp_path), set()
    with served(bank) as server:
        for _ in range(28):
            example = server.next_text("Ann")
            text = example["fields"][0][1]
            assert example["kept"] == [["month", "May"]]
            if server.api("suggestion", annotator="Ann", id=example["id"])["output"] is None:
                unsuggested.add(text)
            reply = server.api("answer", annotator="Ann", id=example["id"], label=GOLD[text])
        earlier = server.client.get("/api/answers").text
    assert set() < set(held_out(bank)) < unsuggested
    assert not any(word in earlier + json.dumps(reply) for word in ("holdout", "guess"))


def test_the_page_picks_checks_of_new_model_labels_and_fits_them_once(tmp_path, monkeypatch):
    pool, fits, fit = texts(150, 150), [], model_labels._fit
    monkeypatch.setattr(model_labels, "_fit", lambda *given: fits.append(1) or fit(*given))
    bank, wrong = create(tmp_path, pool), set(pool[:30])
    picker = Picker(bank, None, 0.25, CostTracker())

    def picks_after(change):
        before = picker.picks
        change()
        picker.wake()
        eventually(lambda: picker.picks is not before)
        return picker.picks

    try:
        picks_after(picker.start)
        picks = picks_after(
            lambda: teach(bank, pool, answer=lambda text: OTHER[GOLD[text]] if text in wrong else GOLD[text])
        )
        # With two classes every third pick is a check. A tenth of random texts would be wrong.
        assert np.mean([one.text in wrong for one in picks.chosen[2:60:3]]) >= 2.5 * 0.1
        held = picks.holdout[0]
        picks_after(lambda: store_of(bank).record([Answer.about(held, GOLD[held.text], holdout=True)]))
    finally:
        picker.close(10)
    assert len(fits) == 1
