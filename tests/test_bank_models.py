"""Trained models in a bank."""

import json
import shutil

import pytest
import torch
from bank_helpers import CLASSES, GOLD, label_pending, make_bank
from helpers import run_icl, spy
from safetensors.torch import load_file
from scripted_server import completion
from typer.testing import CliRunner

import icl
from icl.bank import rounds
from icl.cli.main import app
from icl.learners.network.training import NetworkTrainer

pytestmark = pytest.mark.usefixtures("fresh_replies")

QUICK = {"epochs": 2, "learning_rate": 0.003}
QUERY = ["I was charged twice"]


@pytest.fixture
def spec(tiny_masked):
    return f"promptal:{tiny_masked()}"


@pytest.fixture
def trainings(monkeypatch):
    return spy(monkeypatch, NetworkTrainer, "train")


def stored(bank):
    return list(bank.path.glob("models/*/*.safetensors"))


def select(bank, spec, n=8):
    return bank.select(n, "promptal", model=spec, model_settings=QUICK, initial=8, batch=8)


@pytest.mark.slow
def test_a_model_is_kept_until_the_labels_change(bank, spec, trainings, tmp_path):
    first = bank.predictor(spec, **QUICK).predict(QUERY)
    assert stored(bank)[0].stat().st_mode == (bank.path / "bank.json").stat().st_mode
    moved = icl.Bank.open(shutil.move(bank.path, tmp_path / "moved"))
    moved.select(10, holdout=True)
    label_pending(moved)
    assert moved.predictor(spec, **QUICK).predict(QUERY) == first
    assert moved.status(spec, **QUICK).estimate["n"] == 10
    select(moved, spec)
    assert [len(call[1]) for call in trainings] == [24]

    shown = moved.demonstrations[0]
    moved.label({shown.example.id: next(label for label in CLASSES if label != shown.output)})
    assert moved.predictor(spec, **QUICK).predict(QUERY) != first
    moved.predictor(spec, epochs=1)
    assert len(trainings) == 3


@pytest.mark.slow
def test_rounds_pass_their_model_on_whatever_is_predicted_between_them(tmp_path, spec, trainings):
    def build(name, predicting):
        bank = make_bank(tmp_path, name=name)
        assert select(bank, spec, 20).remaining == 12
        label_pending(bank)
        picked = select(bank, spec, 12).examples
        (selector,) = stored(bank)
        backbone = load_file(selector)["model.roberta.encoder.layer.0.output.dense.weight"].clone()
        for example in picked:
            bank.label({example.id: GOLD[example.text]})
            if predicting and example in picked[:2]:
                bank.predictor(spec, **QUICK)
        made = bank.predictor(spec, **QUICK).predict(QUERY)
        (newest,) = set(stored(bank)) - {selector}
        assert torch.equal(load_file(newest)["encoder.encoder.layer.0.output.dense.weight"], backbone)
        select(bank, spec)
        assert stored(bank) == [newest]
        return made

    assert build("quiet", False) == build("busy", True)
    assert [len(call[1]) for call in trainings] == [8, 16, 8, 9, 10, 16]


def test_a_damaged_model_is_named_and_a_linked_folder_is_left_alone(bank, spec, tmp_path):
    bank.predictor(spec, **QUICK)
    (path,) = stored(bank)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(icl.IclError, match=f"{path.name} cannot be read.*Delete it"):
        bank.predictor(spec, **QUICK)

    elsewhere = shutil.move(path.parent, tmp_path / "elsewhere")
    (elsewhere / path.name).rename(elsewhere / "precious.safetensors")
    path.parent.symlink_to(elsewhere)
    with pytest.warns(icl.Notice, match="leads out of the bank"):
        assert bank.predictor(spec, **QUICK).predict(QUERY)[0].status == "ok"
    assert [file.name for file in elsewhere.iterdir()] == ["precious.safetensors"]


def test_promptal_selects_with_its_own_model_by_default(tmp_path, spec, monkeypatch):
    asked, original = [], rounds.load_learner
    monkeypatch.setattr(rounds, "load_learner", lambda name: asked.append(name) or original(spec))
    with pytest.warns(icl.Notice, match="selects with promptal:FacebookAI/roberta-base"):
        assert len(make_bank(tmp_path).select(40, "promptal").examples) == 32
    assert asked == ["promptal:"]


@pytest.mark.slow
def test_the_command_line(bank, spec, trainings):
    common = "--model", spec, "--set", "epochs=2", "--json"
    picked = run_icl(
        "select", bank.path, "-n", 5, "--method", "promptal", "--method-setting", "initial=8", *common
    )
    assert len(json.loads(picked.stdout)["ids"]) == 5
    assert "Training" in picked.stderr
    made = CliRunner().invoke(app, ["predict", str(bank.path), "--query", *QUERY, *common])
    assert json.loads(made.stdout)["output"] in CLASSES
    assert not trainings


def test_status_and_select_keep_to_a_cost_limit_and_record_what_they_spend(bank, scripted):
    def reply(body):
        token = {"token": "billing", "logprob": -0.1}
        content = completion("billing")
        content["choices"][0]["logprobs"] = {"content": [token | {"top_logprobs": [token]}]}
        return content

    scripted.answer = scripted.probe = reply
    model = {
        "base_url": scripted.url,
        "price": {"input": 100, "output": 100},
        "max_context": 200,
        "concurrency": 1,
    }
    model |= {"calibrate": False, "blend": False}
    bank.select(30, holdout=True)
    label_pending(bank)
    calls = [
        lambda **cap: bank.status("openai:mock", **model, **cap),
        lambda **cap: bank.select(5, "votek", model="openai:mock", model_settings=model, **cap),
    ]
    for call in calls:
        asked = len(scripted.asked)
        with pytest.raises(icl.IclError, match="limit"):
            call(max_cost=0.06)
        assert 0 < len(scripted.asked) - asked < 30
        assert 0 < json.loads((bank.path / "spending.json").read_text())[-1]["cost"] <= 0.06
        call()
    spent = json.loads((bank.path / "spending.json").read_text())
    assert sum(entry["requests"] for entry in spent) == len(scripted.asked) + len(scripted.probes)
    with pytest.raises(icl.IclError, match="would lose paid replies"):
        bank.status("openai:mock", **model, cache=False, max_cost=1)
