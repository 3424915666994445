"""No acknowledged label is lost, and a stored bank keeps opening."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bank_helpers import CLASSES, contents, label_pending, make_bank
from helpers import MINILM

import icl

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

HERE = Path(__file__).parent


def writer(mode, *banks):
    command = [sys.executable, HERE / "bank_writer.py", mode, *(bank.path for bank in banks)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def texts(bank):
    return {text for _, text, _ in contents(bank)}


@pytest.mark.slow
def test_200_kills(bank, tmp_path):
    # Twenty for each of ten copies, since one log would grow, and be read again after every kill.
    copies = [icl.Bank.open(shutil.copytree(bank.path, tmp_path / f"copy{number}")) for number in range(10)]
    process = writer("kill", *copies)
    printed, errors = process.communicate()
    assert process.returncode == 0, errors
    acknowledged = set(printed.splitlines())
    assert len([text for text in acknowledged if re.search(r" w\d+ ", text)]) > 50
    for copy in copies:
        own = {text for text in acknowledged if text.startswith(copy.path.name)}
        assert texts(copy) >= texts(bank) | own


@pytest.mark.slow
def test_a_write_cut_at_any_byte_loses_nothing_earlier(tmp_path):
    bank = make_bank(tmp_path)
    bank.add("first", "login")
    log = bank.path / "labels.jsonl"
    start = log.stat().st_size
    bank.add("zweite Größe", "login")
    whole = log.read_bytes()
    for cut in range(start - 1, len(whole)):
        log.write_bytes(whole[:cut])
        icl.Bank.open(bank.path).add("third", "login")
        assert texts(bank) == {"first", "third"} | ({"zweite Größe"} if cut == len(whole) - 1 else set())


def test_what_is_acknowledged_would_outlast_a_power_cut(bank, monkeypatch):
    synced, sync = set(), os.fsync

    def state(status):
        return status.st_ino, status.st_size

    monkeypatch.setattr(os, "fsync", lambda file: (sync(file), synced.add(state(os.fstat(file)))))
    sheet = bank.select(3, "random").sheet
    label_pending(bank)
    for path in bank.path / "labels.jsonl", sheet, sheet.with_suffix(".json"), sheet.parent:
        assert state(path.stat()) in synced, path


@pytest.mark.slow
def test_a_full_disk(bank):
    before = texts(bank)
    printed, errors = writer("full", bank).communicate()
    assert "labels.jsonl: cannot be written" in errors
    assert texts(bank) == before | set(printed.splitlines()) != before
    assert bank.add("afterwards", "login").added == 1


@pytest.mark.slow
def test_two_writers(bank):
    before, processes = texts(bank), [writer("a", bank), writer("b", bank)]
    acknowledged = {line for process in processes for line in process.communicate()[0].splitlines()}
    assert len(acknowledged) == 600
    assert texts(bank) == before | acknowledged
    assert len(icl.Bank.open(bank.path).task.classes) == len(CLASSES) + 4


def test_a_format_1_bank_opens_and_predicts_after_a_move_and_without_its_pool(tmp_path, empty_cache):
    bank = icl.Bank.open(shutil.copytree(HERE / "fixtures" / "bank-format-1", tmp_path / "moved"))
    assert not list(bank.path.glob("pool-*"))
    status = bank.status()
    assert (status.labelled, status.pending, status.skipped, status.holdout) == (17, 2, 1, 6)
    (prediction,) = bank.predictor().predict(["I was charged twice"])
    assert (prediction.output, prediction.probabilities["billing"]) == (
        "billing",
        pytest.approx(0.6066, abs=1e-3),
    )
    with pytest.raises(icl.IclError, match="--pool FILE"):
        bank.select(1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format=4, more="x"), "bank format 4, and this icl-kit reads up to 3"),
        (lambda m: m["defaults"].update(model="os:system"), "defaults.model"),
        (lambda m: m["task"]["labels"].pop("billing"), "line .*'billing' is not in bank.json"),
        (lambda m: m["pool"].update(digest="../../x"), "pool.digest"),
        (lambda m: m["embedder"].update(name="os:system"), "cannot run code"),
        (lambda m: m["embedder"].update(name="/gone/model"), "Say where it is now"),
    ],
)
def test_an_edited_manifest_is_refused_with_its_cause(bank, edit, message):
    edit(manifest := json.loads((bank.path / "bank.json").read_text()))
    (bank.path / "bank.json").write_text(json.dumps(manifest))
    with pytest.raises(icl.IclError, match=message):
        icl.Bank.open(bank.path).predictor()


def test_a_damaged_line_is_named_and_never_passed_over(bank):
    log = bank.path / "labels.jsonl"
    log.write_text(log.read_text().replace('"label"', '"label', 1))
    with pytest.raises(icl.IclError, match=r"labels\.jsonl, line 1"):
        icl.Bank.open(bank.path)


class Lengths:
    def encode(self, texts):
        return [[len(text), text.count("e"), 1] for text in texts]


def test_two_banks_with_two_embedders_do_not_mix(bank, tmp_path):
    expected = bank.predictor().predict(["my parcel"])
    other = make_bank(tmp_path, name="other", embedder="test_bank_storage:Lengths")
    other.select(5, "mfl")
    label_pending(other)
    assert len(other.nearest(["my parcel"], 9)[0]) == 5
    assert icl.Bank.open(bank.path).predictor().predict(["my parcel"]) == expected
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        icl.Bank.open(other.path, embedder=MINILM).predictor()


def test_vectors_are_rebuilt_and_queries_fill_no_cache(bank, tmp_path, empty_cache):
    expected = bank.predictor().predict(["my parcel"])
    (vectors,) = bank.path.glob("vectors.safetensors")
    vectors.write_text("damaged")
    assert icl.Bank.open(bank.path).predictor().predict(["my parcel"]) == expected
    assert not (tmp_path / "cache" / "embeddings.sqlite").exists()
