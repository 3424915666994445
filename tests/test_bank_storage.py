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


def released(version, folder):
    return icl.Bank.open(shutil.copytree(HERE / "fixtures" / f"bank-format-{version}", folder / "moved"))


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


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
    bank = released(1, tmp_path)
    assert not list(bank.path.glob("pool-*"))
    status = bank.status()
    assert (status.labelled, status.pending, status.skipped, status.holdout) == (17, 2, 1, 6)
    assert bank.predictor().predict(["I was charged twice"])[0].output == "billing"
    with pytest.raises(icl.IclError, match="--pool FILE"):
        bank.select(1)


def test_plain_knn_gives_the_answers_that_a_format_1_bank_was_released_with(tmp_path):
    (prediction,) = released(1, tmp_path).predictor("knn", smooth=False).predict(["I was charged twice"])
    assert prediction.output == "billing"
    assert prediction.probabilities["billing"] == pytest.approx(0.6066, abs=1e-3)


#: As each release read its own folder: the demonstrations by class, what is pending, the hold-out's size.
RELEASED = {
    1: (
        {
            "billing": "m36 m49 m74 m86",
            "damage": "m14 m53",
            "delivery": "m73",
            "login": "m10 m52 m60 m107",
            "privacy": "m99",
            "product": "m55",
            "return": "m33 m89 m95 m101",
        },
        ["m9", "m92"],
        6,
    ),
    2: (
        {
            "billing": "m3 m12 m49",
            "damage": "m54",
            "delivery": "m29 m44",
            "login": "m52",
            "privacy": "m9",
            "product": "m16",
            "return": "m33 m46 m50",
        },
        [],
        0,
    ),
    3: (
        {"account": "m13 m18", "billing": "m0 m2 m4 m16 m22 m29", "delivery": "m7 m14 m30 m31"},
        ["m28", "m11"],
        6,
    ),
    4: ({"account": "m6 m10", "billing": "m0 m1 m2"}, ["m3"], 2),
}


@pytest.mark.parametrize("version", RELEASED)
def test_each_released_format_opens_whole_and_reading_writes_nothing(tmp_path, version):
    by_class, pending, holdout = RELEASED[version]
    bank = released(version, tmp_path)
    labels = {demo.example.id: demo.output for demo in bank.demonstrations}
    assert labels == {key: label for label, keys in by_class.items() for key in keys.split()}
    assert [example.id for example in bank.pending] == pending
    assert bank.export(tmp_path / "holdout.csv", "csv", holdout=True) == holdout
    assert files(bank.path) == files(HERE / "fixtures" / f"bank-format-{version}")


def test_a_format_3_bank_has_its_team_its_classes_and_its_kept_columns(tmp_path):
    bank = released(3, tmp_path)
    assert list(bank.task.classes) == ["billing", "delivery", "account"]
    assert bank.task.descriptions == {"account": "Passwords and signing in"}
    assert [example.kept for example in bank.pending] == [{"channel": "mail"}, {"channel": "chat"}]
    # They differed on m30 too, which has a ruling.
    (conflict,) = bank.conflicts
    assert (conflict.example.id, conflict.answers) == ("m13", {"model-a": "delivery", "model-b": "account"})
    bank.label({"m30": "billing"}, annotator="model-a")
    assert {key: label for key, _, label in contents(bank)}["m30"] == "delivery"


def test_a_format_4_bank_has_its_class_ids_its_conflict_and_its_sources(tmp_path):
    bank = released(4, tmp_path)
    assert list(bank.task.classes) == ["billing", "delivery", "account", "login"]
    assert [one.answers for one in bank.conflicts] == [{"unnamed": "account", "unnamed (2)": "billing"}]
    assert [(one.example.id, one.output) for one in bank.model_labels["teacher"]] == [("m4", "account")]


@pytest.mark.parametrize("version", [1, 2])
def test_the_first_write_raises_the_format_and_an_old_copy_still_merges(tmp_path, version):
    bank, old = released(version, tmp_path / "ours"), released(version, tmp_path / "theirs")
    before, log = contents(bank), (bank.path / "labels.jsonl").read_bytes()
    bank.add("ours", "login")
    assert json.loads((bank.path / "bank.json").read_text())["format"] == 4
    assert contents(bank)[:-1] == before

    # So those releases added a class, and a label.
    manifest = json.loads((old.path / "bank.json").read_text())
    manifest["task"]["labels"]["gift"] = "gift"
    (old.path / "bank.json").write_text(json.dumps(manifest))
    line = {"id": "g", "fields": {"text": "theirs"}, "label": "gift", "time": "2026-12-27T09:00:00+00:00"}
    (old.path / "labels.jsonl").write_bytes(log + json.dumps(line).encode() + b"\n")
    untouched = files(old.path)
    assert [bank.merge(old)["answers"] for _ in range(2)] == [1, 0]
    assert contents(bank)[:-2] == before
    assert {row[1:] for row in contents(bank)[-2:]} == {("ours", "login"), ("theirs", "gift")}
    assert files(old.path) == untouched


def test_a_format_1_bank_has_the_pipeline_of_a_new_bank(bank, tmp_path):
    assert released(1, tmp_path).pipeline == bank.pipeline


def test_a_stored_default_model_is_dropped_whatever_it_names(bank):
    manifest = json.loads((bank.path / "bank.json").read_text())
    expected = bank.predictor().predict(["my parcel"])
    (bank.path / "bank.json").write_text(json.dumps(manifest | {"defaults": {"model": "os:system"}}))
    assert icl.Bank.open(bank.path).predictor().predict(["my parcel"]) == expected


def test_an_export_cannot_land_among_the_fitted_models(bank):
    with pytest.raises(icl.IclError, match="models alone"):
        bank.export(bank.path / "models" / "hybrid" / "labels.csv", "csv")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format=5, more="x"), "bank format 5, and this icl-kit reads up to 4"),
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
