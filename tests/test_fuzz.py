"""Whatever comes in, the readers give a clear error or a right result, and never a traceback."""

import csv
import io
import json
import math
import os
import shutil
import zipfile
from collections import Counter
from difflib import get_close_matches
from functools import partial

import openpyxl
import pytest
from bank_helpers import GOLD, make_bank
from helpers import SUPPORT_TASK
from hypothesis import example, given, settings
from hypothesis import strategies as st

import icl
from icl.core.records import Generation
from icl.demo import STUDY
from icl.eval.planning import make_plan
from icl.eval.study import Study
from icl.eval.suite import read_suite
from icl.learners.fewshot.answers import from_first_token, from_reply
from icl.prompts.render import Renderer, parse_reply
from icl.tasks.loading import load_task
from icl.tasks.task import Task

# ICL_FUZZ=20 makes a long search of it.
TIMES = int(os.environ.get("ICL_FUZZ", "1"))
pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


def texts(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=12).map("".join)


def assert_often(outcomes, *expected):
    """A search in which nearly all examples take one branch says nothing about the others."""
    assert all(outcomes[name] >= outcomes.total() / 30 > 0 for name in expected), outcomes


@st.composite
def damaged(draw, content, *pieces):
    """The bytes, with a few stretches replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        new = draw(st.sampled_from([piece.encode() for piece in pieces]) | st.binary(max_size=2))
        content = content[:start] + new + content[start + draw(st.integers(0, 6)) :]
    return content


MARKUP = " ", "\n", "**", ".", ":", "<think>", "</think>", "Label: ", "not ", "`", "```", "(", "?"
REPLIES = texts(
    *MARKUP,
    "card",
    "fee",
    "C++",
    "A",
    "B.",
    "{",
    "}",
    "[",
    '"a"',
    "null",
    "1",
    "sql",
    "\ud83d",
    '{"a": "\\ud83d"}',
)
LABELS = Task(name="t", classes=["card", "card fee", "C++", "A", "-1"])


@pytest.mark.slow
def test_a_parsed_label_is_one_that_the_reply_spells():
    outcomes = Counter()

    @settings(max_examples=300 * TIMES)
    @given(
        REPLIES | st.tuples(texts(*MARKUP), st.sampled_from([*LABELS.classes]), texts(*MARKUP)).map(" ".join)
    )
    def check(reply):
        label = parse_reply(LABELS, reply)
        assert label in (None, *LABELS.classes)
        spelt = label is not None and reply.isascii()
        if spelt:
            assert all(word in reply.lower() for word in label.lower().split())
        outcomes["spelt" if spelt else "other"] += 1

    check()
    assert_often(outcomes, "spelt", "other")


@settings(max_examples=100 * TIMES)
@given(st.sampled_from([*LABELS.classes]), st.sampled_from(["{}", "**{}**.", "Label: {}", '"{}"']), REPLIES)
def test_reasoning_never_changes_a_plain_answer(label, form, reasoning):
    assert parse_reply(LABELS, f"<think>{reasoning}</think>{form.format(label)}") == label


@pytest.mark.parametrize("name", ["hellaswag", "multiwoz", "geoquery", "nq", "xsum"])
@pytest.mark.slow
def test_any_reply_to_any_kind_of_task_can_be_stored(name):
    task, outcomes = load_task(name), Counter()
    answers = st.sampled_from(["A", "B.", '{"a": "b"}', '{"a": 1}', '{"a": null}', '{"a": "\\ud83d"}'])

    @settings(max_examples=150 * TIMES)
    @given(REPLIES | st.tuples(texts(*MARKUP), answers, REPLIES).map("\n".join))
    def check(reply):
        made = from_reply(task, task.placeholder, Generation(reply, 1))
        output, reply = made.output, made.reply
        outcomes["invalid" if output is None else "read"] += 1
        f"{output}{reply}".encode()
        if task.choices:
            assert output in (None, *task.output_type.choices(task.placeholder))
        elif task.state:
            assert output is None or all(isinstance(value, str) for value in json.loads(output).values())
        else:
            assert output is None or (output.strip() and output in reply)

    check()
    assert_often(outcomes, "read")


def test_first_tokens_give_a_label_and_probabilities_that_agree():
    outcomes, starts = Counter(), ["card", " card", "C", "A", "-", " "]
    tokens = st.sampled_from(starts) | texts(*starts)

    @settings(max_examples=150 * TIMES)
    @given(
        REPLIES | st.sampled_from([*LABELS.classes]),
        st.dictionaries(tokens, st.floats(-9000, 0), max_size=5)
        # These begin one label each, so they can decide.
        | st.dictionaries(st.sampled_from(["A", " A", "C++", "-1"]), st.floats(-3, 0), min_size=1),
    )
    def check(reply, first):
        made = from_first_token(LABELS, LABELS.placeholder, Generation(reply, 1, first_tokens=first))
        assert (made.output is None) == (made.status == "invalid")
        outcomes["probabilities" if made.probabilities else made.status] += 1
        if made.probabilities:
            assert math.isclose(sum(made.probabilities.values()), 1)
            assert made.probabilities[made.output] == max(made.probabilities.values())

    check()
    assert_often(outcomes, "probabilities", "invalid")


def sheet_bytes(ending, rows):
    records = [dict(zip(["id", "text", "label"], row, strict=True)) for row in rows]
    if ending == "csv":
        csv.writer(buffer := io.StringIO()).writerows([records[0], *rows])
        return buffer.getvalue().encode()
    if ending == "jsonl":
        return "\n".join(map(json.dumps, records)).encode()
    if ending == "json":
        answers = [[{"result": [{"value": {"choices": [record.pop("label")]}}]}] for record in records]
        return json.dumps(
            [
                {"data": r | {"icl_id": r["id"]}, "annotations": a}
                for r, a in zip(records, answers, strict=True)
            ]
        ).encode()
    book = openpyxl.Workbook()
    for row in [list(records[0]), *rows]:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def with_damaged_sheet(workbook, *pieces):
    """A whole zip file, in which one part is damaged."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as file:
        parts = {name: file.read(name) for name in file.namelist()}

    def pack(name, content):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
            for part in (parts | {name: content}).items():
                file.writestr(*part)
        return buffer.getvalue()

    names = st.sampled_from([name for name in parts if "theme" not in name])
    return names.flatmap(lambda name: damaged(parts[name], *pieces).map(partial(pack, name)))


@pytest.mark.parametrize("ending", ["csv", "jsonl", "json", "xlsx"])
@pytest.mark.slow
def test_a_damaged_sheet_is_refused_whole_or_gives_no_wrong_label(tmp_path, ending):
    clean = make_bank(tmp_path, rows=[(f"m{n}", text) for n, text in enumerate(list(GOLD)[:6])])
    rows = [[one.id, one.text, GOLD[one.text]] for one in clean.select(4, "random").examples]
    pieces = (
        '"',
        ",",
        ";",
        "\t",
        "\n",
        "\r",
        "\0",
        "\ufeff",
        "{",
        "]",
        "null",
        "1",
        "m1",
        "label",
        "\\",
        "\\ud83d",
    )
    whole, outcomes = sheet_bytes(ending, rows), Counter()
    labels = {text: label for _, text, label in rows}
    # Damage at any place seldom leaves a file that can be read at all.
    if ending == "xlsx":
        inside = with_damaged_sheet(whole, *pieces)
    else:
        first = rows[0][1].encode()
        inside = damaged(first, *pieces).map(partial(whole.replace, first))

    @settings(max_examples=100 * TIMES)
    @given(damaged(whole, *pieces) | inside)
    def check(content):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        bank = icl.Bank.open(shutil.copytree(clean.path, tmp_path / "copy"))
        (path := tmp_path / f"sheet.{ending}").write_bytes(content)
        try:
            bank.label(path)
            outcomes["read" if bank.demonstrations else "empty"] += 1
        except icl.IclError:
            assert not icl.Bank.open(bank.path).demonstrations
            outcomes["refused"] += 1
        for shown in icl.Bank.open(bank.path).demonstrations:
            # A damaged text without its id is a new example, and must have the label of its own row.
            (text,) = get_close_matches(shown.example.text, labels, 1, 0)
            assert shown.output == labels[text]

    check()
    assert_often(outcomes, "read", "refused")


WORDS = ["knn", "linear", "random", "auto", "votek", "entropy", "all", "text", "label", "", ":", "a:b", "\0"]
WORDS += ["~x", "."]
KEYS = [
    "name",
    "model",
    "as",
    "k",
    "by",
    "held_out",
    "train",
    "test",
    "columns",
    "initial",
    "smooth",
    "self",
    1,
]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 7, -1, 10**30, 0.5, math.nan, *WORDS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=5,
)
YAML_PIECES = ": ", "- ", "\n", "\t", "[", "}", "&a ", "*a", "? ", "<<", "'", "|", "2024-01-01", "%YAML 9.9\n"
YAML_PIECES += "!!bool ", "!!timestamp ", "!!binary ", "!!set ", "!!int ", "{{", "{%", ".inf"


def unless_refused(outcomes, read):
    """Gives None if the input is refused. An error in what the test does afterwards is not excused."""
    try:
        result = read()
    except icl.IclError:
        result = None
    outcomes["refused" if result is None else "read"] += 1
    return result


@pytest.mark.slow
def test_a_damaged_study_file_is_refused_or_can_be_stored(tmp_path):
    outcomes = Counter()

    @settings(max_examples=200 * TIMES)
    @given(damaged(STUDY.read_bytes(), *YAML_PIECES))
    def check(content):
        (path := tmp_path / "study.yaml").write_bytes(content)
        if suite := unless_refused(outcomes, lambda: read_suite(path)):
            options = {"mode": "json", "by_alias": True, "exclude_unset": True}
            stored = suite.studies[""].model_dump(**options)
            assert Study.model_validate(stored).model_dump(**options) == stored

    check()
    assert_often(outcomes, "read", "refused")


@pytest.mark.slow
def test_a_damaged_task_file_is_refused_or_shows_its_query(tmp_path):
    outcomes = Counter()

    @settings(max_examples=200 * TIMES)
    @given(damaged((SUPPORT_TASK).read_bytes(), *YAML_PIECES))
    def check(content):
        (path := tmp_path / "task.yaml").write_bytes(content)
        if task := unless_refused(outcomes, lambda: load_task(path)):
            assert "the query" in Renderer(task).render([], task.example("the query"))

    check()
    assert_often(outcomes, "read", "refused")


@pytest.mark.slow
def test_any_values_in_a_study_give_an_error_or_a_plan(write_study, tmp_path, embedder, monkeypatch):
    # Other names would be looked up on the hub.
    keys = sorted(Study.model_fields.keys() - {"embedder", "metrics", "models", "methods"})
    entries = st.fixed_dictionaries(
        {}, optional=dict.fromkeys(["as", "k", "c", "smooth", "self", "cls"], VALUES)
    )
    changes = st.one_of(
        st.dictionaries(st.sampled_from(keys), VALUES, min_size=1, max_size=2),
        # Nearly all of those are refused by their type alone.
        st.fixed_dictionaries(
            {
                "budgets": st.lists(st.sampled_from([0, 1, 7, 10**30, "all"]), min_size=1, unique=True),
                "models": st.lists(st.sampled_from(["knn", "linear"]), min_size=1, unique=True),
                "methods": st.lists(st.sampled_from(["random", "auto", "votek"]), min_size=1, unique=True),
            },
            optional=dict.fromkeys(["pool_size", "test_size"], st.sampled_from([1, 7, 10**30])),
        ),
        st.builds(lambda more: {"models": [{"model": "knn", **more}]}, entries),
        st.builds(lambda name, more: {"methods": [{"name": name, **more}]}, st.sampled_from(WORDS), entries),
    )
    monkeypatch.setattr("icl.eval.planning.Embedder", lambda name, folder: embedder)
    outcomes = Counter()

    @settings(max_examples=300 * TIMES)
    @given(changes)
    @example({"task": "~$nobody.yaml"})
    @example({"data": {"train": "\0.csv", "test": "a.csv"}})
    @example({"models": [{"model": "knn", "c": {1: 0, "a": 0}, "self": 1}]})
    def check(keys):
        if plan := unless_refused(outcomes, lambda: make_plan(read_suite(write_study(**keys)))):
            for task in plan.tasks.values():
                assert {cell.model.label for cell in task.cells} == {
                    entry.label for entry in task.study.models
                }

    check()
    assert_often(outcomes, "read", "refused")
