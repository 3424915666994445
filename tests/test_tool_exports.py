"""Exports of Argilla, doccano, Label Studio and Prodigy, laid out as those tools write them."""

import json
import zipfile
from xml.etree import ElementTree

import pandas as pd
import pytest
from toy_parts import WordHash

import icl
from icl.bank.bank import store_of
from icl.bank.exchange.matching import ReadOptions
from icl.bank.exchange.pool_import import import_pool
from icl.bank.exchange.readers import read_file
from icl.bank.formats import PoolRecord

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

A, B, C, D = TEXTS = ["charged twice", "password gone", "refund my late parcel", "thanks"]
CLASSES = icl.Task(classes=["billing", "login", "delivery"])
TAGS = icl.Task(classes=["late", "refund"], multi_label=True)
POOL = PoolRecord(name="pool", digest="0" * 12, rows=4, id_column="id", label_column=None)


@pytest.fixture
def save(tmp_path):
    def write(name, rows):
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        if name.endswith(".json"):
            path.write_text(json.dumps(rows))
        elif name.endswith(".jsonl"):
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            getattr(pd.DataFrame(rows), f"to_{path.suffix[1:]}")(path, index=False)
        return path

    return write


def answers(path, task=CLASSES, column=None):
    """Each answer's text, label and annotator."""
    return [
        (*one.fields.values(), task.output_type.read_annotation(one.label, task.placeholder), one.annotator)
        for one in read_file(path, ReadOptions(task, POOL, column, False))
    ]


def pool_labels(path, task=CLASSES, column=None):
    return {one.key: one.label for one in import_pool(path, task, None, column).labels}


def flat_record(text, *responses, question="topic"):
    """Each response is a value, a user and a status."""
    values, users, statuses = map(list, zip(*responses, strict=True)) if responses else [None] * 3
    columns = {"responses": values, "responses.users": users, "responses.status": statuses}
    columns |= {"suggestion": "delivery", "suggestion.score": 0.75}
    # `label` is metadata here, which the flat export puts beside the fields.
    record = {"id": text[:2], "status": "pending", "_server_id": "s", "text": text, "label": "delivery"}
    return record | {f"{question}.{name}": cell for name, cell in columns.items()}


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl", "json"])
def test_only_argillas_submitted_answers_count(save, ending):
    records = [
        flat_record(D),
        flat_record(A, ("login", "u1", "draft"), ("billing", "u2", "submitted")),
        flat_record(B, ("login", "u1", "submitted"), ("billing", "u2", "submitted")),
        flat_record(C, ("login", "u1", "discarded")),
    ]
    path = save(f"records.{ending}", records)
    for column in None, "topic", "topic.responses":
        with pytest.warns(icl.Notice, match="2 records have answers that are left out"):
            found = answers(path, column=column)
        assert found == [(A, "billing", "u2"), (B, "login", "u1"), (B, "billing", "u2")]
    assert pool_labels(path, column="topic.responses") == {A: "billing"}
    assert (
        answers(save(f"upper.{ending}", [{key.upper(): one[key] for key in one} for one in records])) == found
    )
    suggested = read_file(path, ReadOptions(CLASSES, POOL, "topic.suggestion", False))
    assert {(one.is_prediction, one.confidence, one.annotator) for one in suggested} == {(True, 0.75, None)}


def test_argillas_tags_and_fields(save):
    records = [flat_record(C, (["refund", "late"], "u", "submitted")), flat_record(D, ([], "u", "submitted"))]
    path = save("r.parquet", [*records, flat_record(A), flat_record(B, ([], "u", "discarded"))])
    assert answers(path, TAGS) == [(C, ["late", "refund"], "u"), (D, [], "u")]
    task = icl.Task(schema={"properties": {"stars": {"type": "integer"}, "topic": {"type": "string"}}})
    record = flat_record(A, (4, "u", "submitted"), question="stars") | flat_record(A, ("x", "u", "submitted"))
    (one,) = read_file(save("r.json", [record]), ReadOptions(task, POOL, None, False))
    assert one.form == {"stars": "4", "topic": "x"}


def nested_record(text, status, *values):
    responses = [{"value": value, "user_id": f"u{number}"} for number, value in enumerate(values, 1)]
    return {
        "id": text[:2],
        "fields": {"text": text},
        "metadata": {},
        "suggestions": {"label": {"value": "delivery", "score": None, "agent": "a model"}},
        "responses": {"label": responses} if values else {},
        "vectors": {},
        "status": status,
        "_server_id": "s",
    }


def test_argillas_nested_records_count_only_as_far_as_their_completion_shows(save, tmp_path):
    records = [
        nested_record(A, "completed", "billing", "billing"),
        nested_record(B, "completed", "login", "billing"),
        nested_record(C, "pending", "login"),
        nested_record(D, "pending"),
    ]
    agreed = [(A, "billing", "u1"), (A, "billing", "u2")]
    assert answers(save("saved/records.json", records)) == agreed
    assert pool_labels(records) == {A: "billing"}
    assert answers(save("suggested.json", records[3:])) == []
    save("saved/.argilla/settings.json", {"distribution": {"strategy": "overlap", "min_submitted": 2}})
    assert answers(tmp_path / "saved") == [*agreed, (B, "login", "u1"), (B, "billing", "u2")]
    assert len(import_pool(tmp_path / "saved", CLASSES, None, None).examples) == 4


def doccano_rows(*labels):
    return [
        {"id": number, "text": text, "label": label, "Comments": []}
        for number, (text, label) in enumerate(zip(TEXTS, labels, strict=False))
    ]


def test_doccanos_zip_has_a_file_for_each_annotator(save, tmp_path):
    members = {"ann": [["billing"], ["login"]], "bob": [["login"], []], "admin": [[], []], "new": []}
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        for name, labels in members.items():
            archive.write(save("member.jsonl", doccano_rows(*labels)), f"{name}.jsonl")
    # Its ids are other texts' here, and it has one name for any text.
    pool = {"id": [1, 0], "body": [A, B]}
    bank = icl.Bank.create(tmp_path / "bank", pool, text="body", classes=CLASSES.classes, embedder=WordHash())
    bank.label(path)
    assert [(one.example.text, one.answers) for one in bank.conflicts] == [
        (A, {"ann": "billing", "bob": "login"})
    ]
    assert store_of(bank).state.labels[B] == "login"
    path.write_text("no zip")
    with pytest.raises(icl.IclError, match="not a zip file"):
        bank.label(path)


def test_doccanos_empty_list_is_no_answer(save):
    path = save("all.jsonl", doccano_rows([], ["late"]))
    assert answers(path, TAGS) == [(B, ["late"], None)]
    assert pool_labels(path, TAGS) == {B: ["late"]}
    assert answers(path, icl.Task()) == [(B, "late", None)]
    without_text = save("all.jsonl", [doccano_rows(["late"])[0] | {"text": None}])
    assert [one.id for one in read_file(without_text, ReadOptions(TAGS, POOL, None, False))] == [""]


@pytest.mark.parametrize("ending", ["json", "csv"])
def test_label_studios_flat_exports_tell_no_tags_from_no_answer(save, ending):
    ticked = {"choices": ["late", "refund"]}
    rows = [
        {"id": 1, "text": C, "annotation_id": 8, "label": ticked if ending == "json" else json.dumps(ticked)},
        {"id": 2, "text": D, "annotation_id": 9},
        {"id": 3, "text": A, "annotation_id": None},
        # The task's own data has a label.
        {"id": 4, "text": B, "annotation_id": None, "label": "late"},
    ]
    path = save(f"export.{ending}", rows)
    assert answers(path, TAGS) == [(C, ["late", "refund"], None), (D, [], None)]
    assert pool_labels(path, TAGS) == {C: ["late", "refund"], D: []}
    with pytest.raises(icl.IclError, match=r"under 'labels'|the column `labels`"):
        answers(path, TAGS, "labels")
    with pytest.raises(icl.IclError, match="tool's own ids"):
        answers(path, TAGS.updated(inputs=["subject", "body"]))


@pytest.mark.parametrize("ending", ["json", "csv"])
def test_two_branches_of_a_taxonomy_are_never_one_class(save, ending):
    values = [[{"taxonomy": [[top, "Other"]]}] for top in ("Billing", "Login")]
    rows = [
        {"text": text, "annotation_id": 1, "label": value if ending == "json" else json.dumps(value)}
        for text, value in zip(TEXTS, values, strict=False)
    ]
    path = save(f"export.{ending}", rows)
    assert pool_labels(path, icl.Task(open_classes=True), "label") == {A: "Billing/Other", B: "Login/Other"}
    names = ["billing > other", "login > other"]
    assert [label for _, label, _ in answers(path, icl.Task(classes=names))] == names
    with pytest.raises(icl.IclError, match="'Billing/Other' and 'Login/Other' would both be"):
        answers(path, icl.Task(classes=["other", "refund"]))


def test_a_dollar_sign_is_no_variable_in_label_studios_config(tmp_path):
    bank = icl.Bank.create(tmp_path / "bank", TEXTS, classes=["$10 off", "none"], embedder=WordHash())
    bank.export(tmp_path / "tasks.json", "label-studio")
    choices = [one.attrib for one in ElementTree.parse(tmp_path / "tasks.config.xml").iter("Choice")]
    assert choices == [{"value": "$\u206010 off", "alias": "$10 off"}, {"value": "none"}]


def test_prodigys_options_are_read_by_their_texts(save):
    options = [{"id": number, "text": text} for number, text in enumerate(["delivery", "billing", "login"])]
    # `label` came with the input, and no one chose it.
    rows = [
        {
            "text": text,
            "label": "delivery",
            "options": options,
            "accept": ids,
            "answer": answer,
            "_task_hash": 1,
        }
        for text, ids, answer in [
            (A, [1], "accept"),
            (B, [2], "accept"),
            (C, [0], "ignore"),
            (D, [], "accept"),
        ]
    ]
    path = save("db.jsonl", rows)
    assert answers(path) == [(A, "billing", None), (B, "login", None)]
    assert pool_labels(path) == {A: "billing", B: "login"}
    with pytest.raises(icl.IclError, match="'1' is not a label"):
        pool_labels([row | {"options": None} for row in rows])
    assert answers(save("unasked.jsonl", [{"text": A, "label": "login", "_task_hash": 1}])) == []


def test_prodigys_row_for_each_tag(save):
    verdicts = {
        A: ["reject", "accept"],
        B: ["accept", "ignore"],
        C: ["accept", "accept"],
        D: ["reject", "reject"],
    }
    rows = [
        {
            "text": text,
            "label": tag,
            "answer": given[at],
            "_task_hash": at,
            "_session_id": f"2024-01-0{at}_10-00-00",
        }
        for at, tag in enumerate(["LATE", "REFUND"])
        for text, given in verdicts.items()
    ]
    expected = {A: ["refund"], C: ["late", "refund"], D: []}
    with pytest.warns(icl.Notice, match="1 texts lack an answer .* line 2 has none for 'refund'"):
        assert answers(save("db.jsonl", rows), TAGS) == [(*pair, None) for pair in expected.items()]
    assert pool_labels(rows, TAGS) == expected
    # One pass says nothing about the other tag.
    assert answers(save("late.jsonl", rows[:4]), TAGS) == []
