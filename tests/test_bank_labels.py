"""Labels from sheets, from Label Studio and from the terminal."""

import json
import random
import subprocess
from xml.etree import ElementTree

import pytest
from bank_helpers import CLASSES, GOLD, contents, label_pending, make_bank, write_table
from helpers import read_csv
from typer.testing import CliRunner

import icl
from icl.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

HEADER = ["id", "text", "label"]
AWKWARD = {
    "007": "=1+1",
    "7": "seven, the plain one",
    "1e5": "-5 points",
    "123456789012345678": '@home "now"; <script>',
    "2024-03-01": "0042",
    "true": "+49 30 123",
    "=A1": "two\nlines",
    "1.50": "'quoted",
}


@pytest.fixture
def sheet(tmp_path):
    """A bank with 12 pending, and its rows filled in."""
    bank = make_bank(tmp_path)
    return bank, [[e.id, e.text, GOLD[e.text]] for e in bank.select(12, "mfl").examples]


def test_a_sheet_as_people_save_it_gives_the_bank_of_the_clean_one(sheet, tmp_path):
    bank, rows = sheet
    messy = [
        [f"{label.title()} " if n < 6 else "", text, f" {key}", "x"]
        for n, (key, text, label) in enumerate(rows)
    ]
    random.Random(0).shuffle(messy)
    lines = [[], ["Label", "Text", "ID", "notes"], *messy, ["", "", "", ""]]
    recorded = bank.label(write_table(tmp_path / "s.csv", ["Round 1"], lines, "utf-8-sig", delimiter=";"))
    assert contents(bank) == list(map(tuple, rows[:6]))
    assert (recorded.added, len(bank.pending)) == (6, 6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rows: [[*rows[0][:2], "biling"]], r"line 5: 'biling' is not a class. Did you mean 'billing'"),
        (lambda rows: [[*rows[0][:2], "1"]], "'1' is not a class"),
        (lambda rows: [["nope", *rows[0][1:]]], "no id 'nope'"),
        (lambda rows: [[rows[0][0], *rows[1][1:]]], "Was one column sorted alone"),
        (lambda rows: [[rows[0][0], "A text from elsewhere", "login"]], "another bank's"),
        (lambda rows: [[*rows[0][:2], label] for label in ("login", "cancel")], "same text has the label"),
        (lambda rows: [["", "", "login"]], "no id and no text"),
    ],
)
def test_one_wrong_row_records_nothing(sheet, tmp_path, damage, message):
    bank, rows = sheet
    with pytest.raises(icl.IclError, match=message):
        bank.label(write_table(tmp_path / "s.csv", HEADER, rows[-3:] + damage(rows)), new_classes=["extra"])
    assert contents(bank) == []
    assert list(icl.Bank.open(bank.path).task.classes) == CLASSES


def test_a_sheet_that_is_not_utf8_is_refused_by_its_cause(sheet, tmp_path):
    bank, rows = sheet
    with pytest.raises(icl.IclError, match="not UTF-8"):
        bank.label(write_table(tmp_path / "s.csv", HEADER, [[rows[0][0], "Café", "login"]], "cp1252"))


def test_a_correction_is_a_new_line_and_a_repeat_is_none(sheet, tmp_path):
    bank, rows = sheet
    bank.label(write_table(tmp_path / "s.csv", HEADER, rows))
    before = (bank.path / "labels.jsonl").read_text()
    rows[0][2], rows[2][1] = "refund", rows[2][1] + "!"
    with pytest.warns(icl.Notice, match="1 texts were changed"):
        recorded = bank.label(write_table(tmp_path / "s.csv", HEADER, rows), new_classes=["refund"])
    assert (recorded.added, recorded.corrected, recorded.skipped, recorded.unchanged) == (0, 1, 0, 11)
    after = (bank.path / "labels.jsonl").read_text()
    assert after.startswith(before)
    added, corrected, commit = map(json.loads, after[len(before) :].splitlines())
    assert (added["to"], corrected["label"], commit) == ("refund", "refund", {"commit": added["unit"]})
    assert contents(bank)[:3] == [tuple(rows[0]), tuple(rows[1]), (rows[2][0], rows[2][1][:-1], rows[2][2])]


@pytest.fixture
def awkward(tmp_path):
    bank = make_bank(tmp_path, list(AWKWARD.items()))
    labels = dict(zip(AWKWARD.values(), CLASSES, strict=True))
    picked = bank.select(8, "random")
    pairs = zip(read_csv(picked.sheet), picked.examples, strict=True)
    write_table(
        picked.sheet, HEADER, [[row["id"], row["text"], labels[e.text]] for row, e in pairs], "utf-8-sig"
    )
    return bank, picked.sheet, {(key, text, labels[text]) for key, text in AWKWARD.items()}


@pytest.mark.needs("soffice", "LibreOffice")
@pytest.mark.parametrize("target", ["csv:Text - txt - csv (StarCalc):59,34,76", "xlsx"])
@pytest.mark.slow
def test_ids_and_texts_survive_libreoffice(awkward, tmp_path, target):
    bank, path, expected = awkward
    options = [f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"]
    # Comma, quotation mark, UTF-8, and every kind of number detected.
    options += [
        "--infilter=CSV:44,34,76,1,,0,false,true",
        "--convert-to",
        target,
        "--outdir",
        tmp_path / "calc",
    ]
    subprocess.run(["soffice", *options, path], check=True, capture_output=True, timeout=120)
    with pytest.warns(icl.Notice, match="rewritten by a spreadsheet"):
        bank.label(next((tmp_path / "calc").iterdir()))
    assert set(contents(bank)) == expected


def test_a_rewritten_id_without_its_text_is_never_guessed(awkward, tmp_path):
    bank, path, _ = awkward
    assert not any(cell.startswith(tuple("=+-@")) for row in read_csv(path) for cell in row.values())
    for seen, original in ("7", "007"), ("100000", "1e5"):
        with pytest.raises(icl.IclError, match=f"made the id '{seen}' of '{original}'"):
            bank.label(write_table(tmp_path / "s.csv", ["id", "label"], [[seen, "login"]]))
    bank.label(write_table(tmp_path / "s.csv", ["id", "label"], [["007", "login"]]))
    bank.label({"7": "cancel"})
    assert contents(bank) == [("007", "=1+1", "login"), ("7", AWKWARD["7"], "cancel")]


def test_labels_that_look_like_other_things_stay_text(tmp_path):
    classes = ["NA", "007", "1.0", "no", "-1", "skip"]
    bank = make_bank(tmp_path, classes=classes)
    rows = [[e.id, e.text, label] for e, label in zip(bank.select(6, "mfl").examples, classes, strict=True)]
    bank.label(write_table(tmp_path / "s.csv", HEADER, rows))
    bank.export(tmp_path / "out.csv", "csv")
    assert bank.label(tmp_path / "out.csv").unchanged == 6
    assert [label for *_, label in contents(bank)] == classes
    with pytest.raises(icl.IclError, match="may have made '7' of '007'"):
        bank.label({rows[0][0]: "7"})


def annotation(label, **extra):
    return {"result": [{"from_name": "label", "type": "choices", "value": {"choices": [label]}}], **extra}


def test_label_studio_both_ways(sheet, tmp_path):
    bank, rows = sheet
    bank.label({rows[-1][0]: rows[-1][2]})
    path = tmp_path / "tasks.json"
    assert bank.export(path, "label-studio") == 12
    config = ElementTree.parse(tmp_path / "tasks.config.xml")
    assert [choice.get("value") for choice in config.iter("Choice")] == CLASSES
    tasks = json.loads(path.read_text())
    assert tasks[0]["data"][config.find("Text").get("value")[1:]] == rows[0][1]
    tasks[0]["annotations"] = [annotation(rows[0][2])] * 2
    tasks[1]["annotations"] = [{"result": [], "was_cancelled": True}]
    tasks[2]["annotations"] = [annotation("login"), annotation("cancel")]
    tasks[3]["predictions"] = [annotation("login")]
    path.write_text(json.dumps(tasks))
    with pytest.raises(icl.IclError, match="task 3: it has several labels"):
        bank.label(path)
    tasks[2]["annotations"].append(annotation(rows[2][2], ground_truth=True))
    flat = tasks[4]["data"] | {"id": 5, "label": rows[4][2]}
    path.write_text(json.dumps([*tasks, flat]))
    recorded = bank.label(path)
    assert (recorded.added, recorded.skipped, recorded.unchanged) == (3, 1, 1)
    assert contents(bank) == [tuple(rows[n]) for n in (-1, 0, 2, 4)]


def test_free_text_with_two_inputs(tmp_path):
    rows = [("Hi", "my parcel"), ("Hi", "my bill"), ("", "my login")]
    bank = make_bank(tmp_path, rows, ["Mail subject", "body"], text=["Mail subject", "body"], classes=None)
    picked = bank.select(3, "random")
    filled = [
        [*list(row.values())[:3], label]
        for row, label in zip(read_csv(picked.sheet), ["skip", "[skip]", "'=2"], strict=True)
    ]
    bank.label(write_table(picked.sheet, ["id", "Mail subject", "body", "label"], filled))
    assert [label for *_, label in contents(bank)] == ["skip", "=2"]
    bank.export(tmp_path / "tasks.json", "label-studio")
    assert bank.label(tmp_path / "tasks.json").unchanged == 2
    assert bank.status().classes == {}


def type_in(bank, *lines):
    done = CliRunner().invoke(app, ["label", str(bank.path), "--json"], input="\n".join(lines) + "\n")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout), done.stderr


def test_the_terminal_skips_undoes_quits_and_resumes(sheet):
    bank, rows = sheet
    counts, shown = type_in(
        bank, "/undo", "1", "biling", "LOGIN", "/u", "priv", "/skip", "/new refund", "/q", "1"
    )
    assert [label for *_, label in contents(bank)] == ["billing", "privacy", "refund"]
    assert (counts["added"], counts["skipped"], counts["pending"]) == (3, 1, 8)
    assert "Did you mean 'billing'" in shown
    type_in(bank, "skip", "undo", "cancel")
    assert contents(bank)[-1] == (*rows[4][:2], "cancel")


def test_the_terminal_finds_one_of_77_classes_and_shows_text_as_text(tmp_path):
    classes = ["card_arrival", "card_fee", "card", *(f"topic_{n}" for n in range(74))]
    bank = make_bank(tmp_path, [(n, f"\x1b[2J[bold]{n}") for n in range(3)], classes=classes)
    bank.select(3, "random")
    _, shown = type_in(bank, "arr card", "car", "2", "card")
    assert [label for *_, label in contents(bank)] == classes[:3]
    assert "topic_5" not in shown
    assert "\ufffd[2J[bold]0" in shown


def test_a_pool_row_can_be_labelled_without_being_offered(bank):
    bank.label({"m119": "login"})
    assert ("m119", list(GOLD)[119], "login") in contents(bank)
    assert label_pending(bank).added == 0


@pytest.mark.parametrize(
    "rows",
    [
        [("T-1001", "my parcel"), ("T-1002", "a refund")],
        [("2024-0001", "my parcel"), ("2024-0002", "a refund")],
        [("a", "@help my parcel"), ("b", "@help a refund for this")],
    ],
)
def test_swapped_texts_are_not_taken_for_a_spreadsheets_doing(tmp_path, rows):
    bank = make_bank(tmp_path, rows)
    bank.select(2, "random")
    with pytest.raises(icl.IclError, match="sorted alone"):
        bank.label(write_table(tmp_path / "s.csv", HEADER, [[rows[0][0], rows[1][1], "login"]]))


def test_an_old_sheet_says_which_corrections_it_takes_back(sheet, tmp_path):
    bank, rows = sheet
    bank.label({rows[0][0]: "login", rows[1][0]: "login"})
    old = write_table(tmp_path / "s.csv", HEADER, [[*rows[0][:2], "cancel"], [*rows[1][:2], "[skip]"]])
    with pytest.warns(icl.Notice) as notices:
        bank.label(old)
    assert [str(notice.message) for notice in notices] == [
        f"1 earlier labels were replaced: {rows[0][0]} from 'login' to 'cancel'.",
        f"1 skipped examples have a label, which stays: {rows[1][0]}.",
    ]


def test_free_text_takes_no_formula_error_or_mistyped_command(tmp_path):
    bank = make_bank(tmp_path, classes=None)
    first = bank.select(2, "random").examples[0]
    with pytest.raises(icl.IclError, match="a formula's error"):
        bank.label(write_table(tmp_path / "s.csv", HEADER, [[first.id, first.text, "#N/A"]]))
    type_in(bank, "/exit", "/s is a path", "//tmp", "/usr/bin")
    assert [label for *_, label in contents(bank)] == ["/tmp", "/usr/bin"]


@pytest.mark.needs("soffice", "LibreOffice")
@pytest.mark.slow
def test_a_formula_that_gives_nothing_is_no_label(sheet, tmp_path):
    bank, rows = sheet
    filled = [[*rows[0][:2], '=IF(1=2;"x";"")'], [*rows[1][:2], '=LOWER("LOGIN")']]
    options = [
        f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}",
        "--headless",
        "--convert-to",
        "xlsx",
    ]
    source = write_table(tmp_path / "s.csv", HEADER, filled)
    subprocess.run(["soffice", *options, source], cwd=tmp_path, check=True, capture_output=True, timeout=120)
    bank.label(tmp_path / "s.xlsx")
    assert contents(bank) == [(*rows[1][:2], "login")]


def test_a_row_is_not_taken_for_the_header(tmp_path):
    with pytest.raises(icl.IclError, match=r"line 3: the columns .* are named only here"):
        make_bank(tmp_path, [("my parcel", "mail"), ("my bill", "text"), ("hi", "chat")], ["body", "channel"])
