"""A bank picks with `adaptive` and predicts with `hybrid`. So does an older one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from bank_helpers import CLASSES, GOLD, contents, label_pending, make_bank, write_table
from helpers import spy, support_rows
from safetensors.numpy import load_file, save_file
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.embedding.embedder import Embedder
from icl.learners.hybrid import model_labels, prior
from icl.learners.hybrid.teacher import TeacherFit

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

FIXTURES = Path(__file__).parent / "fixtures"
QUERIES = ["I was charged twice", "I forgot my password"]


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def probabilities(predictor):
    return np.array([list(one.probabilities.values()) for one in predictor.predict(QUERIES)])


def test_a_new_bank_predicts_and_is_estimated_before_it_has_a_label(tmp_path):
    bank = make_bank(tmp_path)
    assert command("predict", bank.path, "--query", QUERIES[1]).startswith("login\nStatus: ok")
    bank.select(30, holdout=True)
    label_pending(bank)
    status = bank.status()
    assert (status.labelled, status.estimate["model"]) == (0, "hybrid")
    assert status.estimate["value"] > 0.3


def test_the_default_is_hybrid_and_no_setting_switches_the_model(bank):
    assert bank.predictor().predict(QUERIES) == bank.predictor("hybrid").predict(QUERIES)
    for settings in {"temperature": 0.2}, {"smooth": False}:
        with pytest.raises(icl.IclError, match=f"hybrid: it has no setting '{min(settings)}'"):
            bank.predictor(**settings)


def test_a_bank_without_classes_asks_for_a_language_model(tmp_path):
    with pytest.raises(icl.IclError, match="Name one with --model"):
        make_bank(tmp_path, classes=None, embedder=WordHash()).predictor()


def test_a_bank_ships_with_no_text_of_its_pool_and_needs_no_cache(bank, tmp_path, monkeypatch):
    expected = probabilities(bank.predictor())
    shipped = shutil.copytree(
        bank.path,
        tmp_path / "shipped",
        ignore=shutil.ignore_patterns("pool-*", "inputs-*", "anchors-*", "rounds"),
    )
    stored = b"".join(file.read_bytes() for file in shipped.rglob("*") if file.is_file())
    unlabelled = set(list(GOLD)[:120]) - {demo.example.text for demo in bank.demonstrations}
    assert not [text for text in unlabelled if text.encode() in stored]
    monkeypatch.setenv("ICL_CACHE", str(shipped / "bank.json" / "cannot be made"))
    assert probabilities(icl.Bank.open(shipped).predictor()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("damage", ["word_columns", "vectors", "text_hashes", "layers", None])
def test_a_damaged_sample_is_made_again_from_the_pool_or_named(bank, damage):
    expected, (file,), (pool,) = (
        probabilities(bank.predictor()),
        bank.path.glob("sample-*"),
        bank.path.glob("pool-*"),
    )
    arrays = load_file(file)
    wrong = {"word_columns": arrays["word_columns"] + 10**6, "vectors": arrays["vectors"] * np.nan}

    def spoil():
        if damage:
            save_file(arrays | {damage: wrong.get(damage, arrays[damage][:-1])}, file)
        else:
            file.write_text("damaged")

    spoil()
    assert probabilities(icl.Bank.open(bank.path).predictor()) == pytest.approx(expected, abs=1e-4)
    spoil()
    pool.unlink()
    with pytest.raises(icl.IclError, match=r"hybrid needs .*sample-.*--pool FILE"):
        icl.Bank.open(bank.path).predictor()


def test_a_new_class_and_a_new_pool_reach_the_model(bank, tmp_path):
    bank.label({}, new_classes=["weather"])
    texts = [
        *list(GOLD)[200:260],
        *(f"Will it {what} tomorrow?" for what in ("rain", "snow", "be sunny", "be cold")),
    ]
    bank.select(1, pool=write_table(tmp_path / "new.csv", ["text"], zip(texts)))
    assert len(list(bank.path.glob("sample-*"))) == 1
    assert bank.predictor().predict(["What is the weather forecast?"])[0].output == "weather"


def test_descriptions_are_stored_with_the_bank(tmp_path):
    task = {"classes": CLASSES, "descriptions": {"login": "Trouble with signing in."}}
    bank = make_bank(tmp_path, task=task, text=None, classes=None, embedder=WordHash())
    reopened = icl.Bank.open(bank.path, embedder=WordHash())
    assert reopened.prompter().text("Hello").count("login: Trouble with signing in.") == 1


@pytest.mark.slow
@pytest.mark.parametrize("old_format", [1, 2])
def test_an_older_bank_has_the_same_defaults_also_without_its_pool(tmp_path, old_format):
    bank = icl.Bank.open(shutil.copytree(FIXTURES / f"bank-format-{old_format}", tmp_path / "old"))
    labels = contents(bank)
    with pytest.warns(icl.Notice, match="no copy of its pool, so hybrid learns from only"):
        assert [one.output for one in bank.predictor().predict(QUERIES)] == ["billing", "login"]
    assert contents(bank) == labels
    pool = write_table(tmp_path / "pool.csv", ["text"], zip(list(GOLD)[:60]))
    assert bank.select(2, pool=pool).method == "adaptive"
    assert bank.predictor().predict(QUERIES) == bank.predictor("hybrid").predict(QUERIES)
    assert "No such command" in CliRunner().invoke(app, ["upgrade", str(bank.path)]).output


def test_a_teachers_labels_are_fitted_once_until_they_or_the_task_change(tmp_path, monkeypatch):
    bank, rows = make_bank(tmp_path), support_rows()[:120]
    bank.label([{"text": text, "label": label} for text, label in rows], by_model="teacher")
    fits = spy(monkeypatch, model_labels, "_fit")

    def in_new_process():
        prior._recent.clear()
        return probabilities(icl.Bank.open(bank.path).predictor())

    in_new_process()
    bank.add(*rows[0])
    from_stored = in_new_process()
    assert len(fits) == 1
    shutil.rmtree(bank.path / "models")
    assert in_new_process() == pytest.approx(from_stored, abs=1e-5)
    bank.label([{"text": rows[0][0], "label": "privacy"}], by_model="teacher")
    in_new_process()
    bank.describe_class("login", "Trouble with signing in")
    in_new_process()
    assert len(fits) == 4


def test_a_labelled_text_of_the_pool_is_not_embedded_again(tmp_path, monkeypatch):
    bank = make_bank(tmp_path)
    bank.predictor()
    bank.select(10)
    label_pending(bank)
    embedded = spy(monkeypatch, Embedder, "_encode")
    icl.Bank.open(bank.path).predictor()
    assert not embedded


@pytest.mark.slow
def test_a_stored_fit_answers_as_a_new_one_until_anything_changes(tmp_path, monkeypatch):
    bank = make_bank(tmp_path)
    bank.select(20)
    bank.select(40, holdout=True)
    label_pending(bank)
    fits, file = spy(monkeypatch, TeacherFit, "__init__"), bank.path / "models/hybrid/model.safetensors"

    def in_new_process(**options):
        prior._recent.clear()
        fits.clear()
        return icl.Bank.open(bank.path).predictor(**options)

    fitted = probabilities(in_new_process())
    assert probabilities(in_new_process()) == pytest.approx(fitted, abs=1e-5)
    assert not fits
    texts = [demo.example.text for demo in bank.demonstrations[:2]] + list(QUERIES)
    stored = in_new_process(precision=0.6).predict(texts, leave_out_same=True)
    file.unlink()
    for one, other in zip(
        stored, in_new_process(precision=0.6).predict(texts, leave_out_same=True), strict=True
    ):
        assert (one.status, one.probability) == (other.status, pytest.approx(other.probability, abs=1e-4))
    first = bank.demonstrations[0]
    for change in (
        lambda: bank.label({first.example.id: "login" if first.output != "login" else "billing"}),
        lambda: bank.describe_class("login", "Trouble with signing in"),
        lambda: file.write_bytes(file.read_bytes()[:-8] + b"damaged!"),
        lambda: file.write_bytes(b""),
    ):
        change()
        in_new_process()
        assert len(fits) == 1
