"""Classes that change, annotators, merged copies, and the loop from production."""

import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from bank_helpers import CLASSES, GOLD, contents, make_bank, write_table
from helpers import read_csv, spy
from hypothesis import given
from hypothesis import strategies as st
from nltk.metrics.agreement import AnnotationTask
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.bank import pool_files, store
from icl.cli.main import app
from icl.embedding.encoder_source import PROBE
from icl.metrics.agreement import krippendorff_alpha

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
TOY = "toy_parts:WordHash"
TEXTS = list(GOLD)


@pytest.fixture
def bank(tmp_path):
    return make_bank(tmp_path, embedder=TOY)


def command(*words, typed=None):
    done = CliRunner().invoke(app, list(map(str, words)), input=typed, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def labels(bank):
    return {key: label for key, _, label in contents(bank)}


def test_a_bank_starts_without_classes_and_says_what_a_new_one_resembles(tmp_path):
    bank = make_bank(tmp_path, classes=None, open_classes=True, embedder=TOY)
    first, second, third, fourth = (example.id for example in bank.select(4).examples)
    with pytest.warns(icl.Notice, match="New classes: 'billing'"):
        bank.label({first: "billing", second: "Billing "})
    assert bank.status().classes == {"billing": 2}
    assert len(bank.select(2).examples) == 2
    with pytest.raises(icl.IclError, match="too few classes"):
        bank.predictor()
    with pytest.raises(icl.IclError, match="Nothing was recorded"):
        bank.label({third: "login", fourth: "#N/A"})
    with pytest.warns(icl.Notice, match="'biling' resembles 'billing'"):
        bank.label({third: "login", fourth: "biling"})
    bank.rename_class("biling", "billing")
    assert Counter(labels(bank).values()) == {"billing": 3, "login": 1}
    assert list(bank.predictor().predict(["hello"])[0].probabilities) == ["billing", "login"]


def test_open_classes_come_from_the_pool_too_and_may_be_tags(tmp_path):
    rows = [(1, "a", "late; lost"), (2, "b", "late"), (3, "c", "")]
    bank = make_bank(
        tmp_path,
        rows,
        ["id", "text", "label"],
        classes=None,
        open_classes=True,
        multi_label=True,
        embedder=TOY,
    )
    bank.label({"3": ["broken", "late"]})
    bank.rename_class("lost", "late")
    assert labels(bank) == {"1": ["late"], "2": ["late"], "3": ["late", "broken"]}


def test_the_holdout_descriptions_and_old_sheets_follow_a_renaming(bank, tmp_path):
    held = bank.select(1, holdout=True).examples[0]
    bank.label({held.id: "login", "m0": "login", "m1": "cancel"})
    sheet = write_table(tmp_path / "old.csv", ["id", "label"], [["m0", "Login"], ["m2", "login"]])
    command("classes", bank.path, "--describe", "login", "Passwords", "--add", "legal")
    assert "1 account: Passwords" in command("classes", bank.path, "--rename", "LOGIN", "account")
    bank.rename_class("account", "privacy")
    assert (bank.task.descriptions, bank.to_dataset(holdout=True)["label"][0]) == (
        {"privacy": "Passwords"},
        list(bank.task.classes).index("privacy"),
    )
    assert bank.label(sheet) == icl.Recorded(added=1, unchanged=1)
    # The name is free for a new class, which takes nothing back.
    bank.label({"m3": "login"}, new_classes=["login"])
    assert labels(bank) == {"m0": "privacy", "m1": "cancel", "m2": "privacy", "m3": "login"}
    assert "3 examples are pending again" in command("classes", bank.path, "--reopen", "privacy")
    bank.label(["legal"] * 3)
    assert held.id not in labels(bank)


def test_two_classes_can_swap_names_and_the_last_two_cannot_merge(tmp_path):
    bank = make_bank(tmp_path, classes=["a1", "b2"], embedder=TOY)
    bank.label({"m0": "a1", "m1": "b2"})
    for old, new in ("a1", "spare"), ("b2", "a1"), ("spare", "b2"):
        bank.rename_class(old, new)
    assert labels(bank) == {"m0": "b2", "m1": "a1"}
    with pytest.raises(icl.IclError, match="single class"):
        bank.rename_class("a1", "b2")
    # Positions no longer say which class is meant.
    with pytest.raises(icl.IclError, match="'0' is not a label"):
        bank.extend({"text": ["new", "other"], "label": [0, None]})


def test_which_label_counts_and_what_is_a_conflict(bank):
    def after(label, annotator, **options):
        bank.label({"m0": label}, annotator=annotator, **options)
        return labels(bank)["m0"], [conflict.answers for conflict in icl.Bank.open(bank.path).conflicts]

    assert after("cancel", None) == ("cancel", [])
    assert after("login", "Ann") == ("login", [])
    assert after("billing", "ann ") == ("billing", [])
    assert after("login", "Bo") == ("login", [{"Ann": "billing", "Bo": "login"}])
    assert after("billing", "Cy")[0] == "billing"
    assert after("billing", None) == ("billing", [])
    assert after("damage", "Di", ruling=True) == ("damage", [])
    assert after("login", "Bo") == ("damage", [])
    assert after("cancel", "Bo") == ("damage", [{"Ann": "billing", "Cy": "billing", "Bo": "cancel"}])
    bank.rename_class("cancel", "billing")
    assert bank.conflicts[0].answers["Bo"] == "billing"


def test_only_a_deliberate_skip_withdraws_a_label(bank, tmp_path):
    bank.label({"m0": "login", "m1": "login"}, annotator="a")
    sheet = write_table(tmp_path / "s.csv", ["id", "label"], [["m0", "skip"]])
    for annotator in None, "a", "b":
        bank.label(sheet, annotator=annotator)
    bank.skip("m1", annotator="b")
    assert labels(bank) == {"m0": "login", "m1": "login"}
    bank.skip("m0")
    bank.skip("m1", annotator="a")
    assert (labels(bank), bank.status().skipped) == ({}, 2)
    assert bank.reopen("m0") == icl.Recorded(corrected=1)


def test_a_round_is_split_with_an_overlap_and_its_conflicts_are_settled(bank, tmp_path):
    people = ["Ann", "=Bo/b", "Cy"]
    picked = bank.select(20, "random", annotators=people, overlap=np.float32(0.25))
    sheets = {name: read_csv(path) for name, path in picked.sheets.items()}
    assert sorted(map(len, sheets.values())) == [8, 8, 9]
    assert Counter(Counter(row["id"] for rows in sheets.values() for row in rows).values()) == {1: 15, 2: 5}
    for name, label in zip(people, CLASSES, strict=False):
        assert [example.id for example in bank.pending_for(name)] == [row["id"] for row in sheets[name]]
        rows = [list((row | {"label": label}).values()) for row in sheets[name]]
        bank.label(write_table(tmp_path / "s.csv", list(sheets[name][0]), rows))
        assert bank.pending_for(name) == []
    status = bank.status()
    assert (status.conflicts, status.agreement["examples"], set(status.agreement["annotators"])) == (
        5,
        5,
        set(people),
    )
    assert "5 conflicts" in command("conflicts", bank.path, "-o", tmp_path / "rule.csv")
    rows = [list((row | {"label": "privacy"}).values()) for row in read_csv(tmp_path / "rule.csv")]
    write_table(tmp_path / "rule.csv", ["id", "text", "answers", "label"], rows[:3])
    command("label", bank.path, "--ruling", "--from", tmp_path / "rule.csv")
    command("label", bank.path, "--ruling", typed="/skip\nprivacy\n")
    assert (len(bank.conflicts), Counter(labels(bank).values())["privacy"]) == (1, 4)


def test_label_studios_annotators_keep_their_names(bank, tmp_path):
    def annotation(person, label):
        return {"completed_by": person, "result": [{"from_name": "label", "value": {"choices": [label]}}]}

    tasks = [
        {
            "data": {"text": TEXTS[0]},
            "annotations": [annotation(1, "login"), annotation({"email": "b@x"}, "cancel")],
        }
    ]
    (tmp_path / "t.json").write_text(json.dumps(tasks))
    bank.label(tmp_path / "t.json")
    assert bank.conflicts[0].answers == {"1": "login", "b@x": "cancel"}


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), max_size=12))
def test_alpha_is_nltks(units):
    units = [["a", "b"], ["a", "a"], *units]
    votes = [
        (coder, unit, label) for unit, answers in enumerate(units) for coder, label in enumerate(answers)
    ]
    assert krippendorff_alpha(units) == pytest.approx(AnnotationTask(votes).alpha())


def git(folder, *words):
    settings = ["-c", "user.name=t", "-c", "user.email=t@localhost", "-c", "pull.rebase=false"]
    return subprocess.run(
        ["git", *settings, *words], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def diverge(one, other):
    one.select(5, "random")
    other.select(5, "random")
    one.label({"m0": "login", "m1": "billing", "m4": "login"})
    one.rename_class("login", "account")
    one.label({"m2": "legal"}, annotator="a", new_classes=["legal"])
    other.label({"m2": "other", "m3": "login"}, annotator="b", new_classes=["other"])
    other.label({"m4": "cancel"})
    other.skip("m1")
    other.select(3, holdout=True)
    other.predictor("knn")


def assert_merged(bank):
    conflicts = {one.example.id: one for one in bank.conflicts}
    settled = {key: label for key, label in labels(bank).items() if key not in conflicts}
    assert (settled, bank.status().rounds) == ({"m0": "account", "m1": "billing", "m3": "account"}, 3)
    assert conflicts.keys() == {"m2", "m4"}
    assert conflicts["m2"].answers == {"a": "legal", "b": "other"}
    assert conflicts["m4"].answers.keys() == {"unnamed", "unnamed (2)"}
    assert set(conflicts["m4"].answers.values()) == {"account", "cancel"}


@pytest.mark.needs("git", "git")
def test_git_merges_two_copies_the_same_in_both_directions(bank, tmp_path):
    git(bank.path, "init", "-b", "main")
    git(bank.path, "add", ".")
    git(bank.path, "commit", "-m", "Start")
    git(tmp_path, "clone", bank.path, "clone")
    other = icl.Bank.open(tmp_path / "clone", embedder=TOY)
    diverge(bank, other)
    for copy in bank, other:
        git(copy.path, "add", ".")
        git(copy.path, "commit", "-m", "Label")
    before = shutil.copytree(bank.path, tmp_path / "before")
    git(bank.path, "pull", "--no-edit", other.path, "main")
    git(other.path, "pull", "--no-edit", before, "main")
    for copy in bank, other:
        assert_merged(copy)
        assert git(copy.path, "status", "--porcelain") == ""
    assert labels(bank) == labels(other)
    assert "vectors" not in git(other.path, "ls-files")
    assert bank.merge(other) == {"answers": 0, "rounds": 0}


def test_the_command_merges_two_copies_and_refuses_a_stranger(bank, tmp_path):
    other = icl.Bank.open(shutil.copytree(bank.path, tmp_path / "copy"), embedder=TOY)
    diverge(bank, other)
    assert command("merge", bank.path, other.path).startswith("4 answers and 2 rounds were new")
    other.merge(bank)
    assert_merged(bank)
    assert_merged(other)
    assert labels(bank) == labels(other)
    stranger = make_bank(tmp_path, [("m0", "another text")], name="stranger", embedder=TOY)
    stranger.label({"m0": "login"})
    with pytest.raises(icl.IclError, match="stands for another text"):
        bank.merge(stranger)


def test_a_correction_counts_although_the_clock_is_behind(bank):
    bank.label({"m0": "login"})
    log = bank.path / "labels.jsonl"
    log.write_text(log.read_text().replace('"time": "20', '"time": "29'))
    bank.label({"m0": "cancel"})
    assert labels(bank) == {"m0": "cancel"}


def test_kept_columns_are_shown_to_people_and_to_no_model(tmp_path, monkeypatch):
    embedded = spy(monkeypatch, WordHash, "encode")
    rows = [(n, text, f"=SECRET{n}") for n, text in enumerate(TEXTS[:30])]
    bank = make_bank(tmp_path, rows, ["id", "text", "When"], keep=["when"], embedder=WordHash())
    picked = bank.select(2)
    assert [row["when"] for row in read_csv(picked.sheet)] == [f"'=SECRET{one.id}" for one in picked.examples]
    bank.label(["login", "billing"])
    bank.add(TEXTS[29], "login")
    for file in bank.path.glob("pool-*"):
        file.unlink()
    bank.export(tmp_path / "out.jsonl", "jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1]) == {
        "id": "29",
        "text": TEXTS[29],
        "when": "=SECRET29",
        "label": "login",
    }
    assert next(bank.predict_rows([{"text": "hi", "when": "SECRET"}]))["when"] == "SECRET"
    assert (
        "SECRET"
        not in bank.prompter().text("hi") + str(embedded) + next(bank.path.glob("inputs-*")).read_text()
    )
    with pytest.raises(icl.IclError, match="'Label' cannot be kept"):
        make_bank(tmp_path, name="other", keep=["Label"])


def test_corrected_predictions_come_back_although_their_ids_are_row_numbers(tmp_path):
    bank = make_bank(tmp_path, [(1, "I lost card 1"), (2, "charged twice")], embedder=TOY)
    queries = write_table(tmp_path / "q.csv", ["text"], [["I lost card 2"], ["=new"], ["charged twice"]])
    command("predict", bank.path, queries, "-o", out := tmp_path / "p.csv", "--embedder", TOY)
    rows = read_csv(out)
    write_table(out, [*rows[0], "label"], [[*row.values(), "damage"] for row in rows])
    with pytest.raises(icl.IclError, match="Nothing was recorded"):
        bank.label(out)
    assert bank.label(out, add_rows=True).added == 3
    assert sorted(text for _, text, _ in contents(bank)) == ["=new", "I lost card 2", "charged twice"]
    assert len({key for key, *_ in contents(bank)} - {"1", "2"}) == 2
    assert bank.label(out, add_rows=True).unchanged == 3


def test_a_pool_grows_by_embedding_only_what_is_new(tmp_path, monkeypatch):
    bank = make_bank(tmp_path, embedder=WordHash())
    bank.select(3)
    embedded = spy(monkeypatch, WordHash, "encode")
    assert bank.extend({"id": ["m0", "m1", "n"], "text": [TEXTS[0], "first new", "second new"]}) == 2
    assert {text for _, texts in embedded for text in texts} == {"first new", "second new", PROBE}
    assert (
        bank.pool_size,
        len(bank.pending),
        len({one.id for one in bank.select(119, "random").examples}),
    ) == (122, 3, 119)


def test_an_open_bank_sees_other_writers_and_an_edited_embedder(bank, monkeypatch):
    other = icl.Bank.open(bank.path)
    other.label({"m0": "login"})
    assert [demo.output for demo in bank.nearest(["a"])[0]] == ["login"]
    other.rename_class("login", "account")
    assert bank.predictor("knn").predict(["a"])[0].output == bank.nearest(["a"])[0][0].output == "account"
    monkeypatch.setattr(WordHash, "encode", lambda self, texts: [[len(text), 1.0] for text in texts])
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        bank.predictor("knn")


@pytest.mark.parametrize("has_index", [True, False])
def test_one_label_reads_neither_the_pool_nor_the_log_whole(tmp_path, monkeypatch, has_index):
    bank = make_bank(tmp_path, [(f"r{n}", f"text {n}") for n in range(600)], embedder=TOY)
    if not has_index:
        next(bank.path.glob("index-*")).unlink()
    bank.add("text 5", "login")
    calls = spy(monkeypatch, pool_files.PoolFiles, "read_examples"), spy(monkeypatch, store, "_whole_log")
    bank.add("text  599", "login")
    bank.label({"r256": "login"})
    bank.add("not in the pool", "login")
    assert calls == ([], [])
    assert list(labels(bank))[:3] == ["r5", "r599", "r256"]


def copies_after_each_kill(path, operation, monkeypatch):
    """Yields the folder as a kill would leave it, before and after each of the operation's writes."""
    copies = []

    def recording(original):
        def call(*arguments, **options):
            for step in range(2):
                if path.exists():
                    copies.append(shutil.copytree(path, path.with_name(f"killed{len(copies)}")))
                result = None if step else original(*arguments, **options)
                assert result is None

        return call

    with monkeypatch.context() as patch:
        for name in "fsync", "replace", "unlink":
            patch.setattr(os, name, recording(getattr(os, name)))
        operation()
    assert len(copies) > 1
    return copies


OPERATIONS = {
    "vote": lambda bank, other: bank.add("new", "login", annotator="a"),
    "rename": lambda bank, other: bank.rename_class("billing", "money"),
    "describe": lambda bank, other: bank.describe_class("login", "Passwords"),
    "merge": lambda bank, other: bank.merge(other),
}


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_kill_at_any_write_of_a_migration_loses_nothing(tmp_path, monkeypatch, version, name):
    source = Path(__file__).parent / "fixtures" / f"bank-format-{version}"
    bank, other = (icl.Bank.open(shutil.copytree(source, tmp_path / folder)) for folder in ("bank", "other"))
    other.add("theirs", "login", annotator="b")
    before, pipeline = contents(bank), bank.pipeline
    for copy in copies_after_each_kill(bank.path, lambda: OPERATIONS[name](bank, other), monkeypatch):
        survivor = icl.Bank.open(copy)
        assert contents(survivor) in (before, contents(bank))
        OPERATIONS[name](survivor, other)
        assert (contents(survivor), survivor.task, survivor.pipeline) == (contents(bank), bank.task, pipeline)
    manifest = json.loads((bank.path / "bank.json").read_text())
    assert (manifest["format"], "defaults" in manifest) == (4, False)


@pytest.mark.parametrize("name", ["extend", "split", "reopen", "rounds"])
def test_a_kill_at_any_write_of_another_operation_loses_nothing(bank, tmp_path, monkeypatch, name):
    bank.label({"m0": "login", "m1": "billing"})
    other = icl.Bank.open(shutil.copytree(bank.path, tmp_path / "other"), embedder=TOY)
    other.select(2, holdout=True)
    operation = {
        "extend": lambda bank: bank.extend(["new"]),
        "split": lambda bank: bank.select(2, "random", annotators=["a", "b"]),
        "reopen": lambda bank: bank.reopen_class("billing"),
        "rounds": lambda bank: bank.merge(other),
    }[name]
    for copy in copies_after_each_kill(bank.path, lambda: operation(bank), monkeypatch):
        operation(survivor := icl.Bank.open(copy, embedder=TOY))
        survivor.label({"m119": "cancel"})
        assert (labels(survivor), survivor.pool_size) == (labels(bank) | {"m119": "cancel"}, bank.pool_size)


def test_an_interrupted_init_can_be_run_again(tmp_path, monkeypatch):
    def create(path):
        return icl.Bank.create(
            path, {"text": TEXTS[:3], "label": ["login", None, None]}, classes=CLASSES, embedder=TOY
        )

    for copy in copies_after_each_kill(tmp_path / "bank", lambda: create(tmp_path / "bank"), monkeypatch):
        assert len(contents(icl.Bank.open(copy) if (copy / "bank.json").exists() else create(copy))) == 1
    (tmp_path / "bank" / "bank.json").unlink()
    with pytest.raises(icl.IclError, match="left as it is"):
        create(tmp_path / "bank")


def test_a_log_that_was_cut_short_says_what_is_dropped(bank):
    bank.label({"m0": "login"})
    bank.label({"m1": "login"})
    log = bank.path / "labels.jsonl"
    log.write_bytes(log.read_bytes()[:-20])
    with pytest.warns(icl.Notice, match="unfinished write, which is dropped: .*m1"):
        assert labels(bank) == {"m0": "login"}


def test_predictions_replace_no_label_and_never_enter_the_holdout(tmp_path):
    bank = make_bank(tmp_path, embedder=TOY)
    held_out = [example.id for example in bank.select(20, holdout=True).examples]
    bank.label(dict.fromkeys(held_out[:10], "privacy"))
    command("predict", bank.path, tmp_path / "bank-pool.csv", "-o", tmp_path / "p.csv", "--embedder", TOY)
    with pytest.warns(icl.Notice, match="a model's predictions"):
        assert bank.label(tmp_path / "p.csv", add_rows=True) == icl.Recorded(added=110)
    assert [example.id for example in bank.pending] == held_out[10:]
    assert (bank.demonstrations, bank.to_dataset(holdout=True)["label"][:]) == (
        [],
        [CLASSES.index("privacy")] * 10,
    )
    assert len(bank.model_labels["predictions"]) == 110


def test_rows_that_predict_numbered_get_ids_of_their_own(tmp_path):
    bank = make_bank(tmp_path, embedder=TOY)
    copy = icl.Bank.open(shutil.copytree(bank.path, tmp_path / "copy"))
    for one, text in (bank, "A new text"), (copy, "Another new text"):
        one.add("A first label", "login")
        command("predict", one.path, "--query", text, "-o", tmp_path / "p.csv", "--embedder", TOY)
        one.label(tmp_path / "p.csv", add_rows=True, checked=True)
    bank.merge(copy)
    assert len(labels(bank)) == 3


def test_a_merge_says_what_it_changed(tmp_path):
    bank = make_bank(tmp_path, embedder=TOY)
    bank.label({"m0": "login", "m1": "damage", "m2": "privacy"})
    copy = icl.Bank.open(shutil.copytree(bank.path, tmp_path / "copy"))
    bank.rename_class("billing", "other")
    copy.rename_class("privacy", "product")
    copy.label({"m0": "cancel"})
    copy.reopen_class("damage")
    with pytest.warns(icl.Notice) as notices:
        bank.merge(copy)
    assert [str(notice.message) for notice in notices] == [
        "The copy changed classes: 'privacy' is merged into 'product'.",
        "1 examples have another label now: m0.",
        "1 examples were reopened or skipped later in the copy, and lost their label: m1.",
    ]
    with pytest.raises(icl.IclError, match="other classes"):
        bank.merge(make_bank(tmp_path, name="moods", classes=["good", "bad"], embedder=TOY))


def test_slips_with_sheets_lose_nothing_unseen(tmp_path):
    bank = make_bank(tmp_path, embedder=TOY)
    sheet = bank.select(4, annotators=["ann", "bo"], overlap=1.0).sheets["bo"]
    rows = [list((row | {"label": "login"}).values()) for row in read_csv(sheet)]
    write_table(sheet, header := list(read_csv(sheet)[0]), [*rows[:2], header, *rows[2:]])
    with pytest.raises(icl.IclError, match="has the annotator bo, not ann"):
        bank.label(sheet, annotator="ann")
    assert bank.label(sheet).added == 4
    assert "Annotators have examples of their rounds left: ann 4." in bank.status().next_steps
    for words in (
        ["conflicts", "-o", sheet.rename(tmp_path / "c.csv")],
        ["classes", *["--reopen", "login"] * 2],
    ):
        assert CliRunner().invoke(app, list(map(str, [words[0], bank.path, *words[1:]]))).exit_code == 2
    command("classes", bank.path, "--reopen", "login")
    assert len(read_csv(bank.path / "rounds" / "002.csv")) == 4
    with pytest.warns(icl.Notice, match="4 examples that were reopened got the same label"):
        bank.label(tmp_path / "c.csv")
    bank.rename_class("login", "account")
    bank.add_class("login")
    with pytest.raises(icl.IclError, match="'login' was another class's name"):
        bank.label(tmp_path / "c.csv")


@pytest.mark.parametrize(
    ("price", "day"),
    [
        ("1,200.50", "2024/03/01"),
        ("1.200,50", "1 Mar 2024"),
        ("1\u202f200,5", "March 1, 2024"),
        ("1200,5", "01.03.2024"),
    ],
)
def test_a_fields_number_or_date_is_read_unless_it_is_unclear(tmp_path, price, day):
    fields = {"price": {"type": "number"}, "day": {"type": "string", "format": "date"}}
    bank = make_bank(tmp_path, classes=None, schema={"type": "object", "properties": fields}, embedder=TOY)

    def label(*rows):
        bank.label(write_table(tmp_path / "s.csv", ["id", *fields], rows, delimiter=";"))

    label(["m0", price, day])
    assert labels(bank) == {"m0": {"price": 1200.5, "day": "2024-03-01"}}
    with pytest.raises(icl.IclError, match=r"1\.200 is unclear"):
        label(["m1", "12,50", ""], ["m2", "1.200", ""])
    with pytest.raises(icl.IclError, match="YYYY-MM-DD"):
        label(["m1", "", "01/03/2024"])
