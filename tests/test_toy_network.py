"""A new learner that trains a network is one file, toy_network.py, and a line in the registry."""

import json
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from helpers import accuracies, support_rows
from safetensors.numpy import load_file
from served_bank import served
from toy_network import LETTERS, Bag, BagOfLetters
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.core.registry import RegistryEntry
from icl.learners.network.inputs import InputFormat
from icl.learners.registry import LEARNERS

pytestmark = [pytest.mark.filterwarnings("ignore::icl.Notice"), pytest.mark.usefixtures("empty_cache")]

CUES = {"billing": "QQQ", "delivery": "ZZZ", "login": "XXX"}
ROWS = [
    {"text": f"{text[:25]} {cue} {number}", "label": label}
    for number, ((text, _), (label, cue)) in enumerate(
        zip(support_rows(), [*CUES.items()] * 30, strict=False)
    )
]
QUERIES = ["Is it ZZZ?", "My XXX is gone", "QQQ " * 200, "日本"]
EMBEDDER = "toy_parts:WordHash"


@pytest.fixture(autouse=True)
def _registry_line(monkeypatch):
    monkeypatch.setitem(LEARNERS, "bag", RegistryEntry("toy_network:BagOfLetters", "A bag of letters"))


@pytest.fixture
def bank(tmp_path):
    rows = ROWS[:30] + [row | {"label": ""} for row in ROWS[30:]]
    return icl.Bank.create(tmp_path / "bank", rows, classes=[*CUES], label_column="label", embedder=EMBEDDER)


@pytest.fixture
def saved(bank, tmp_path):
    bank.predictor("bag").save(tmp_path / "model")
    return tmp_path / "model"


def label_pending(bank):
    gold = {row["text"]: row["label"] for row in ROWS}
    bank.label({example.id: gold[example.text] for example in bank.pending})


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def probabilities(predictions):
    return np.array([list(one.probabilities.values()) for one in predictions])


def test_a_bank_trains_it_once_and_predicts_selects_and_measures_with_it(bank):
    predictions = bank.predictor("bag").predict(QUERIES)
    assert [one.output for one in predictions[:3]] == ["delivery", "login", "billing"]
    assert [one.shortened for one in predictions] == [False, False, True, False]
    (path,) = bank.path.glob("models/*/*.safetensors")
    weights, written = load_file(path), path.stat().st_mtime_ns
    mean = weights["letters.weight"][[LETTERS[letter] for letter in "IsitZZZ"]].mean(axis=0)
    odds = np.exp(weights["head.weight"] @ mean + weights["head.bias"])
    assert probabilities(predictions)[0] == pytest.approx(odds / odds.sum(), abs=1e-5)

    bank.select(12, holdout=True)
    label_pending(bank)
    assert bank.status("bag").estimate["value"] == 1
    assert len(bank.select(4, "least-confidence", model="bag").examples) == 4
    assert path.stat().st_mtime_ns == written
    # Its own loss is least where a label's probability is 1 - 0.5 + 0.5 / 3.
    smoothed = bank.predictor("bag", smoothing=0.5).predict([row["text"] for row in ROWS[:30]])
    assert np.mean([one.probability for one in smoothed]) == pytest.approx(2 / 3, abs=0.03)


def test_a_study_selects_with_it_and_scores_it(tmp_path):
    study = {
        "task": {"classes": [*CUES]},
        "data": {"train": ROWS[:60], "test": ROWS[60:]},
        "embedder": WordHash(),
        "methods": ["random", "entropy"],
        "active_learning": {"initial": 18, "batch": 6, "rounds": 1},
        "seeds": [0],
        "models": [{"model": "bag", "min_steps": 60}],
    }
    (training,) = icl.forecast(study, tmp_path / "run", progress=False).training
    assert training["steps"] == 60 * training["trainings"]
    scores = [row["value"] for row in accuracies(icl.run(study, tmp_path / "run", progress=False))]
    assert len(scores) == 4
    assert min(scores) >= 0.9


@pytest.mark.slow
def test_the_service_answers_with_it_from_a_bank_and_from_an_export(bank, saved):
    wanted = bank.predictor("bag").predict(QUERIES)
    own_class = "--model", "toy_network:BagOfLetters", "--embedder", EMBEDDER
    for source, options in (bank, own_class), (SimpleNamespace(path=saved), ()):
        with served(source, *options) as server:
            answers = server.predict(QUERIES)["predictions"]
        assert [one["output"] for one in answers] == [one.output for one in wanted]
        assert [one["probability"] for one in answers] == pytest.approx(
            [one.probability for one in wanted], abs=1e-4
        )


def test_an_export_needs_neither_the_bank_nor_the_class_and_keeps_a_precision(bank, tmp_path, monkeypatch):
    bank.select(40, holdout=True)
    label_pending(bank)
    folder, queries = tmp_path / "model", QUERIES + [row["text"] for row in ROWS[-10:]]
    command("export", bank.path, "--format", "model", "--model", "bag", "--embedder", EMBEDDER, "-o", folder)
    wanted = {level: bank.predictor("bag", precision=level).predict(queries) for level in (None, 0.8, 0.99)}
    # 40 rows can show the first precision, and not the second.
    assert [wanted[level][0].status for level in (0.8, 0.99)] == ["ok", "abstained"]
    shutil.rmtree(bank.path)
    monkeypatch.delitem(LEARNERS, "bag")

    for level, predictions in wanted.items():
        found = icl.Predictor.load(folder, embedder=EMBEDDER, precision=level).predict(queries)
        assert [one.output for one in found] == [one.output for one in predictions]
        assert probabilities(found) == pytest.approx(probabilities(predictions), abs=1e-5)
    printed = command("predict", folder, "--query", QUERIES[0], "--embedder", EMBEDDER, "--json")
    assert json.loads(printed)["output"] == "delivery"


def test_a_loaded_model_can_be_pickled_and_saved_again(saved, tmp_path):
    loaded = icl.Predictor.load(saved)
    wanted = loaded.predict(QUERIES)
    assert pickle.loads(pickle.dumps(loaded)).predict(QUERIES) == wanted
    for folder in saved, tmp_path / "again":
        loaded.save(folder)
        assert icl.Predictor.load(folder).predict(QUERIES) == wanted


def test_a_model_is_kept_for_its_class_and_attributes_and_not_for_its_device(bank):
    class Prefixed(BagOfLetters):
        def __init__(self, prefix):
            super().__init__(min_steps=0)
            self.prefix = prefix

        def input_format(self, labelled):
            return InputFormat(prefix=self.prefix)

    learners = (
        BagOfLetters(min_steps=0),
        BagOfLetters(min_steps=0, device="cpu"),
        Prefixed("a"),
        Prefixed("b"),
    )
    assert len({bank.predictor(one).predict(QUERIES)[0].probability for one in learners}) == 3
    assert len(list(bank.path.glob("models/*/*.safetensors"))) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        # Tracing follows only the branch that its own texts take, and turns `len` into a constant.
        (lambda logits, ids: logits * 2 if ids.shape[1] > 100 else logits, "gives other answers"),
        (lambda logits, ids: logits.view(len(ids), 3), "in ONNX form it fails"),
    ],
)
def test_an_export_that_differs_from_the_network_is_refused(bank, tmp_path, monkeypatch, change, message):
    def forward(self, input_ids, attention_mask, original=Bag.forward):
        return change(original(self, input_ids, attention_mask), input_ids)

    monkeypatch.setattr(Bag, "forward", forward)
    with pytest.raises(icl.IclError, match=f"cannot be saved.*{message}"):
        bank.predictor("bag", min_steps=0).save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
    assert torch.backends.mha.get_fastpath_enabled()


def test_too_few_logits_are_named(bank, monkeypatch):
    monkeypatch.setattr(BagOfLetters, "network", lambda *_: Bag(4, 2))
    with pytest.raises(icl.IclError, match=r"must give 8 by 3 logits. Got \(8, 2\)"):
        bank.predictor("bag")


def test_other_weights_or_a_damaged_file_are_refused(bank, saved, tmp_path):
    bank.predictor("bag", seed=1).save(tmp_path / "other")
    shutil.copy(tmp_path / "other/network/model.onnx", saved / "network")
    with pytest.raises(icl.IclError, match="no longer gives the answers"):
        icl.Predictor.load(saved)
    for name in "model.onnx", "tokenizer.json":
        (saved / "network" / name).write_bytes(b"\xff")
        with pytest.raises(icl.IclError, match="cannot be used"):
            icl.Predictor.load(saved)


@pytest.mark.parametrize("name", ["network", "network/model.onnx", "network/tokenizer.json"])
def test_a_folder_cannot_link_to_a_file_outside_it(saved, tmp_path, name):
    (saved / name).symlink_to((saved / name).rename(tmp_path / "outside"))
    with pytest.raises(icl.IclError, match="leads out"):
        icl.Predictor.load(saved)


@pytest.mark.parametrize("location", ["../../weights", "{outside}", "link"])
def test_a_network_cannot_name_weights_outside_its_folder(saved, tmp_path, location):
    path, outside = saved / "network/model.onnx", tmp_path / "weights"
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    assert icl.Predictor.load(saved).predict(QUERIES)[0].output == "delivery"
    path.with_name("link").symlink_to(path.with_name("weights").rename(outside))
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for weights in model.graph.initializer for entry in weights.external_data):
        if entry.key == "location":
            entry.value = location.format(outside=outside)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(icl.IclError, match="cannot be used as an ONNX model"):
        icl.Predictor.load(saved)
