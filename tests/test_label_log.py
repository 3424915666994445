"""Copies of a bank converge, and no import, old sheet or model changes a person's label."""

import itertools
import json
import random
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from bank_helpers import contents, make_bank, write_table
from helpers import read_csv, spy

import icl
from icl.bank.bank import store_of
from icl.bank.exchange.importer import withdraw_ruling

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
TOY = "toy_parts:WordHash"
FIRST_CLASSES = "a", "b", "c", "d"
#: Texts that people label without names, texts for a team, and one that gets every kind of answer.
UNNAMED, TEAM, MIXED = ("u0", "u1"), ("t0", "t1"), ("x",)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """The text whose id is a class's first name has that class, and so shows what has become of it."""
    rows = [(key, f"text {key}") for key in (*FIRST_CLASSES, *UNNAMED, *TEAM, *MIXED)]
    bank = make_bank(tmp_path_factory.mktemp("start"), rows, classes=FIRST_CLASSES, embedder=TOY)
    bank.label(dict(zip(FIRST_CLASSES, FIRST_CLASSES, strict=True)))
    return bank


@pytest.fixture
def bank(start, tmp_path):
    return copy_of(start, tmp_path / "bank")


def copy_of(bank, path):
    return icl.Bank.open(shutil.copytree(bank.path, path), embedder=TOY)


def labels(bank):
    return {key: label for key, _, label in contents(bank)}


def log_of(bank):
    return bank.path / "labels.jsonl"


def git_merge(ours, base, theirs):
    """What git does with a file that has `merge=union`."""
    subprocess.run(["git", "merge-file", "--union", ours, base, theirs], check=True)


class Said(NamedTuple):
    text: str
    kind: str
    name: str | None
    #: The class's first name.
    label: str | None
    #: The numbers of all that its copy knew.
    past: frozenset


class History:
    """Three copies, and beside them what each knows, with its whole past."""

    def __init__(self, start, folder, seed):
        self.rng, self.base = random.Random(seed), log_of(start)
        self.copies = [copy_of(start, folder / str(number)) for number in range(3)]
        self.knows, self.said, self.merged_classes = [set(), set(), set()], [], []

    def act(self):
        number, other = self.rng.sample(range(3), 2)
        log = log_of(self.copies[number])
        action = self.rng.choices([self.answer, self.change_classes, self.merge, self.pull], [12, 3, 2, 1])[0]
        # Any write first drops what a kill has left.
        size, knew = store_of(self.copies[number])._position.offset, set(self.knows[number])
        before, inode = log.read_bytes(), log.stat().st_ino
        action(number, other)
        after = log.read_bytes()
        if action != self.pull and after != before and self.rng.random() < 0.15:
            assert log.stat().st_ino == inode
            log.write_bytes(after[: self.rng.randrange(size, len(after) - 1)])
            self.knows[number] = knew

    def answer(self, number, _):
        bank, text = self.copies[number], self.rng.choice([*UNNAMED, *TEAM, *MIXED])
        kinds = {"u": ["label"] * 3, "t": ["vote"] * 4 + ["ruling"], "x": ["label", "vote", "ruling", "skip"]}
        kind = self.rng.choice([*kinds[text[0]], "reopen"])
        name = self.rng.choice(["ann", "bo"]) if kind == "vote" else None
        first_name = self.rng.choice(FIRST_CLASSES)
        now = {demo.example.id: demo.output for demo in bank.demonstrations}
        if kind == "skip":
            recorded = bank.skip(text, annotator=self.rng.choice(["ann", None]))
        elif kind == "reopen":
            recorded = bank.reopen(text) if text in now else icl.Recorded(unchanged=1)
        elif len(set(map(now.get, FIRST_CLASSES))) < len(FIRST_CLASSES) and text not in MIXED:
            # After a merge of classes, a name no longer says which of the first classes is meant.
            return
        else:
            recorded = bank.label({text: now[first_name]}, annotator=name, ruling=kind == "ruling")
        if not recorded.unchanged:
            label = None if kind in ("skip", "reopen") else first_name
            self.said.append(Said(text, kind, name, label, frozenset(self.knows[number])))
            self.knows[number].add(len(self.said) - 1)

    def change_classes(self, number, _):
        bank = self.copies[number]
        name, new = self.rng.choice(list(bank.task.classes)), self.rng.choice("abxyzvw")
        if (draw := self.rng.random()) < 0.2:
            bank.describe_class(name, f"About {new}")
        elif draw < 0.4:
            bank.add_class(new)
        elif new not in bank.task.classes:
            bank.rename_class(name, new)
        elif draw < 0.6 and len(bank.task.classes) > 2:
            self.merged_classes.append((name, new))
            bank.rename_class(name, new)

    def merge(self, number, other):
        self.copies[number].merge(self.copies[other].path)
        self.knows[number] |= self.knows[other]

    def pull(self, number, other):
        git_merge(log_of(self.copies[number]), self.base, log_of(self.copies[other]))
        self.knows[number] |= self.knows[other]

    def standing(self, text):
        """The first names of the labels that nothing later has ended."""
        known = {number: self.said[number] for number in self.knows[0] if self.said[number].text == text}

        def ends(later, earlier):
            return later.kind != "vote" or (earlier.kind == "vote" and later.name == earlier.name)

        return [
            one
            for number, one in known.items()
            if one.label and not any(number in later.past and ends(later, one) for later in known.values())
        ]


def everything(bank):
    bank = icl.Bank.open(bank.path)
    conflicts = [(one.example.id, dict(one.answers), one.label) for one in bank.conflicts]
    return contents(bank), conflicts, bank.pending, bank.task, store_of(bank).state.skipped


@pytest.mark.needs("git", "git")
@pytest.mark.parametrize("seed", range(12))
def test_copies_converge_and_only_real_disagreement_is_a_conflict(start, tmp_path, seed):
    history = History(start, tmp_path, seed)
    for _ in range(45):
        history.act()
    for number, other in history.rng.sample(list(itertools.permutations(range(3), 2)), 6):
        history.rng.choice([history.merge, history.pull])(number, other)
    first, *others = history.copies
    assert [everything(other) for other in others] == [everything(first)] * 2
    # The copy that has been open all along has read its log bit by bit.
    assert [(one.example.id, one.example.text, one.output) for one in first.demonstrations] == contents(first)

    now, conflicts = labels(first), {one.example.id for one in first.conflicts}
    assert len(set(map(now.get, FIRST_CLASSES))) >= len(FIRST_CLASSES) - len(history.merged_classes)
    for text in *UNNAMED, *TEAM:
        standing = history.standing(text)
        rulings = [one for one in standing if one.kind == "ruling"]
        assert now.get(text) in ({now[one.label] for one in rulings or standing} or {None})
        assert (text in conflicts) == (len({now[one.label] for one in standing}) > 1)


def test_the_same_renamings_in_two_copies_change_nothing(bank, tmp_path):
    copy = copy_of(bank, tmp_path / "copy")
    for one in bank, copy:
        one.rename_class("a", "x")
        one.rename_class("b", "a")
        one.add_class("b")
    copy.label({"x": "b"})
    bank.merge(copy)
    assert labels(bank) == {"a": "x", "b": "a", "c": "c", "d": "d", "x": "b"}


def test_copies_never_make_two_classes_one_unasked(bank, tmp_path):
    copy = copy_of(bank, tmp_path / "copy")
    bank.rename_class("a", "b")
    bank.rename_class("b", "other")
    copy.rename_class("a", "c")
    copy.rename_class("d", "other")
    with pytest.warns(icl.Notice) as notices:
        bank.merge(copy)
    assert any("stay apart: 'other (2)'" in str(notice.message) for notice in notices)
    now = labels(bank)
    assert (now["c"], {now["b"], now["d"]}) == ("c", {"other", "other (2)"})
    bank.rename_class("other (2)", "fourth")
    assert {labels(bank)["b"], labels(bank)["d"]} == {"other", "fourth"}


@pytest.mark.parametrize("year", ["1999", "2999"])
def test_no_result_depends_on_a_clock(bank, tmp_path, year):
    bank.label({"u0": "a"})
    copy = copy_of(bank, tmp_path / "copy")
    size = log_of(copy).stat().st_size
    bank.label({"u1": "a"})
    copy.label({"u0": "b", "u1": "b"})
    log = log_of(copy).read_bytes()
    log_of(copy).write_bytes(log[:size] + log[size:].replace(b'"time": "20', f'"time": "{year[:2]}'.encode()))
    with pytest.warns(icl.Notice) as notices:
        bank.merge(copy)
    assert [str(notice.message) for notice in notices] == [
        "1 examples are conflicts now: u1.",
        "1 examples have another label now: u0.",
    ]
    copy.merge(bank)
    assert (labels(bank)["u0"], labels(bank)) == ("b", labels(copy))
    bank.label({"u1": "c"})
    copy.merge(bank)
    assert (labels(copy)["u1"], copy.conflicts) == ("c", [])


def test_an_import_that_is_cut_after_any_line_records_nothing(bank):
    before, size = everything(bank), log_of(bank).stat().st_size
    bank.label({"a": "new", "u0": "a", "u1": "b"}, new_classes=["new"])
    lines = log_of(bank).read_bytes()[size:].splitlines(keepends=True)
    for count in reversed(range(1, len(lines))):
        with log_of(bank).open("r+b") as log:
            log.truncate(size + len(b"".join(lines[:count])))
        assert everything(bank) == before
    assert bank.label({"x": "a"}).added == 1
    assert labels(bank).keys() == {*FIRST_CLASSES, "x"}


def test_opening_checks_the_task_once_however_the_classes_came(bank, monkeypatch):
    for number in range(5):
        bank.label({"x": f"class {number}"}, new_classes=[f"class {number}"])
    checks = spy(monkeypatch, icl.Task, "updated")
    assert (len(icl.Bank.open(bank.path).task.classes), len(checks)) == (9, 1)


def test_a_ruling_can_be_taken_back(bank):
    bank.label({"t0": "a"}, annotator="ann")
    bank.label({"t0": "b"}, annotator="bo")
    for label in "cd":
        bank.label({"t0": label}, ruling=True)
    withdraw_ruling(store_of(bank), icl.Example("t0", {"text": "text t0"}))
    assert (labels(bank)["t0"], bank.conflicts) == ("c", [])
    withdraw_ruling(store_of(bank), icl.Example("t0", {"text": "text t0"}))
    assert [one.answers for one in bank.conflicts] == [{"ann": "a", "bo": "b"}]


def older_line(key, label, second):
    fields = {"text": f"text {key}"}
    line = {"id": key, "fields": fields, "label": label, "time": f"2027-02-01T00:00:{second:02}.000000+00:00"}
    return json.dumps(line) + "\n"


@pytest.mark.needs("git", "git")
@pytest.mark.parametrize("how", ["command", "git", "migrated first"])
def test_an_old_copy_is_merged_in_after_a_migration(tmp_path, how):
    released = icl.Bank.open(Path(__file__).parent / "fixtures" / "bank-format-3")
    bank, old = copy_of(released, tmp_path / "bank"), copy_of(released, tmp_path / "old")
    for copy, lines in (
        (bank, [older_line("both", "billing", 9)]),
        (old, [older_line("both", "delivery", 1), older_line("theirs", "login", 2)]),
    ):
        with log_of(copy).open("a") as log:
            log.writelines(lines)
    with log_of(old).open("a") as log:
        line = json.loads(older_line("m0", "delivery", 3)) | {"fields": {"text": contents(old)[0][1]}}
        log.write(json.dumps(line | {"id": (corrected := contents(old)[0][0])}) + "\n")
    bank.rename_class("account", "access")
    if how == "migrated first":
        old.add_class("spare")
    if how == "command":
        bank.merge(old)
    else:
        git_merge(log_of(bank), log_of(released), log_of(old))
    expected = {key: label.replace("account", "access") for key, label in labels(released).items()}
    expected |= {corrected: "delivery", "theirs": "access"}
    for _ in range(2):
        assert {key: label for key, label in labels(bank).items() if key != "both"} == expected
        assert {one.example.id for one in bank.conflicts} == {"m13", "both"}
        bank.add_class("later")
    assert all(
        line.keys() & {"event", "commit"} for line in map(json.loads, log_of(bank).read_text().splitlines())
    )


def sheet(folder, name, **by_id):
    return write_table(
        folder / name, ["id", "text", "label"], [(key, f"text {key}", by_id[key]) for key in by_id]
    )


@pytest.mark.parametrize("name", [None, "ann"])
def test_an_old_sheet_undoes_no_correction(bank, tmp_path, name):
    bank.select(5, "random")
    old = sheet(tmp_path, "old.csv", u0="a", u1="a", t0="a", t1="[skip]")
    bank.label(old, annotator=name)
    bank.label({"u0": "b"}, annotator=name)
    bank.reopen("u1")
    bank.reopen("t1")
    before = everything(bank)
    for again in old, shutil.copy(old, tmp_path / "copy of old.csv"), read_csv(old):
        with pytest.warns(icl.Notice, match="3 rows are left out, since their answers were corrected"):
            assert bank.label(again, annotator=name) == icl.Recorded(unchanged=4)
        assert everything(bank) == before
    # A new sheet may give a reopened text its label again, and a sheet may undo its own correction.
    assert bank.label(sheet(tmp_path, "new.csv", u1="a"), annotator=name).added == 1
    for label in "ca":
        assert bank.label(sheet(tmp_path, "old.csv", t0=label), annotator=name).corrected == 1
    assert bank.label(sheet(tmp_path, "checked.csv", u0="a"), annotator=name, checked=True).corrected == 1


def test_an_old_export_undoes_no_ruling_and_still_corrects(bank, tmp_path):
    bank.label({"t0": "a"}, annotator="ann")
    bank.export(out := tmp_path / "out.csv", "csv")
    bank.label({"t0": "b"}, ruling=True)
    out.write_text(out.read_text().replace("text c,c", "text c,d"))
    assert bank.label(out).corrected == 1
    assert (labels(bank)["t0"], labels(bank)["c"]) == ("b", "d")


@pytest.mark.parametrize("column", ["label", "gpt"])
def test_an_import_replaces_no_persons_label(bank, tmp_path, column):
    held_out, unanswered = (example.id for example in bank.select(2, holdout=True).examples)
    bank.label({held_out: "a"})
    rows = [(key, "d") for key in (*FIRST_CLASSES, *UNNAMED, *TEAM, *MIXED)]
    table = write_table(tmp_path / "all.csv", ["id", column], rows)
    for _ in range(2):
        with pytest.warns(icl.Notice, match="4 rows are left out, since an import replaces no person's"):
            bank.label(table, label_column=column)
        assert [labels(bank)[key] for key in FIRST_CLASSES] == list(FIRST_CLASSES)
    assert store_of(bank).state.labels[f"text {held_out}"] == "a"
    assert [example.id for example in bank.pending] == [unanswered] * (column == "gpt")
    assert bank.status().sources == {"person": 5, "import": 3 + (column == "label")}
    assert bank.label(table, label_column=column, checked=True).corrected == 4


def test_a_models_labels_stay_apart_and_follow_the_classes(bank, tmp_path):
    held_out = bank.select(1, holdout=True).examples[0].id
    before, everyone = everything(bank), dict.fromkeys([*FIRST_CLASSES, *UNNAMED, *TEAM, *MIXED], "d")
    assert bank.label(everyone, by_model="gpt") == icl.Recorded(added=9)
    assert bank.label({"a": "c", "b": "d"}, by_model="gpt") == icl.Recorded(corrected=1, unchanged=1)
    assert (everything(bank), bank.status().model_labels) == (before, {"gpt": 9})
    assert {example.id for example in bank.select(9, "random").examples} == {*UNNAMED, *TEAM, *MIXED} - {
        held_out
    }
    bank.rename_class("d", "last")
    theirs = {demo.example.id: demo.output for demo in icl.Bank.open(bank.path).model_labels["gpt"]}
    assert theirs == dict.fromkeys(everyone, "last") | {"a": "c"}
    with pytest.raises(icl.IclError, match="no annotator"):
        bank.label(everyone, by_model="gpt", annotator="ann")


def test_a_pools_column_can_be_a_models(tmp_path):
    rows = [("1", "one", "a"), ("2", "two", "b")]
    options = {"classes": ["a", "b"], "embedder": TOY, "by_model": "gpt"}
    bank = make_bank(tmp_path, rows, ["id", "text", "said"], label_column="said", **options)
    bank.extend([{"id": "3", "text": "three", "said": "a"}])
    assert ([demo.output for demo in bank.model_labels["gpt"]], bank.demonstrations) == (["a", "b", "a"], [])
    with pytest.raises(icl.IclError, match="--label-column"):
        make_bank(tmp_path, rows, ["id", "text", "said"], name="other", **options)


def test_a_models_column_stays_its_own_in_a_later_table(tmp_path):
    rows = [("1", "one", "a"), ("2", "two", "b")]
    options = {"classes": ["a", "b"], "embedder": TOY, "by_model": "gpt", "label_column": "said"}
    bank = make_bank(tmp_path, rows, ["id", "text", "said"], **options)
    assert bank.label(tmp_path / "bank-pool.csv", label_column="said") == icl.Recorded(unchanged=2)
    with pytest.raises(icl.IclError, match="needs the column `label`"):
        bank.label(tmp_path / "bank-pool.csv")
    assert bank.demonstrations == []


def test_an_old_table_settles_no_conflict_and_undoes_no_other_table(bank, tmp_path):
    bank.select(5, "random")
    for name, label in ("ann", "a"), ("bo", "b"), ("cy", "b"):
        bank.label({"t0": label}, annotator=name)
    old = read_csv(sheet(tmp_path, "old.csv", t0="a", u0="a"))
    for table in old, [{"id": "u0", "label": "b"}], old:
        bank.label(table)
    assert (labels(bank)["t0"], labels(bank)["u0"], len(bank.conflicts)) == ("b", "b", 1)


def test_a_pools_label_can_be_vouched_for_and_stays_reopened(tmp_path):
    rows = [("1", "one", "a"), ("2", "two", "b"), ("3", "three", "")]
    bank = make_bank(tmp_path, rows, header := ["id", "text", "label"], classes=["a", "b"], embedder=TOY)
    bank.label({"1": "a"})
    bank.label([{"id": "1", "gpt": "b"}], label_column="gpt")
    bank.reopen_class("b")
    bank.extend(write_table(tmp_path / "grown.csv", header, [*rows, ("4", "four", "")]))
    assert labels(bank) == {"1": "a"}


def test_a_sheet_from_before_a_name_was_reused_is_refused_also_from_a_copy(bank, tmp_path):
    copy = copy_of(bank, tmp_path / "copy")
    bank.rename_class("a", "z")
    bank.add_class("a")
    for label in "bcdbcd":
        copy.label({"a": label})
    (older,) = copy.select(1, "random").examples
    bank.merge(copy)
    with pytest.raises(icl.IclError, match="'a' was another class's name"):
        bank.label(sheet(tmp_path, "older.csv", **{older.id: "a"}))
    (newer,) = bank.select(1, "random").examples
    assert bank.label(sheet(tmp_path, "newer.csv", **{newer.id: "a"})).added == 1
