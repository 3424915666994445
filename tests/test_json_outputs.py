"""Outputs that follow a JSON Schema, from the task's file to the report."""

import json
from typing import Literal

import pandas as pd
import pydantic
import pytest
from bank_helpers import write_table
from helpers import all_rows, read_csv
from scripted_server import query_of
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.prompts.render import parse_reply
from icl.tasks.loading import load_task

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
FIELDS = {
    "people": {"type": "integer", "minimum": 1},
    "price": {"type": "number"},
    "outside": {"type": "boolean"},
    "meal": {"enum": ["lunch", "dinner"]},
    "text": {"type": "string"},
}
SCHEMA = {"type": "object", "properties": FIELDS}
TASK = icl.Task(schema=SCHEMA)
COLUMNS = ["people", "price", "outside", "meal", "label.text", "label"]
FULL = {"people": 3, "price": 9.5, "outside": False, "meal": "lunch", "text": "=007"}
LABELS = [FULL, {}, {"people": 2}]
NESTED = {
    "properties": {
        "items": {
            "type": "array",
            "items": {"properties": {"n": {"type": "integer"}, "what": {"type": "string"}}},
        },
        "to": {"properties": {"city": {}}},
    }
}


def make(tmp_path, schema=SCHEMA):
    bank = icl.Bank.create(
        tmp_path / "bank", [f"booking {n}" for n in range(9)], schema=schema, embedder="toy_parts:WordHash"
    )
    return bank, bank.select(3)


def stored(bank):
    """As JSON, in which 1, 1.0 and true differ."""
    return json.dumps([demo.output for demo in icl.Bank.open(bank.path).demonstrations])


def filled(picked, answers, columns=COLUMNS):
    rows = [[one.id, one.text, *answer] for one, answer in zip(picked.examples, answers, strict=False)]
    return write_table(picked.sheet.parents[2] / "filled.csv", ["id", "text", *columns], rows)


def test_a_sheet_has_a_column_for_each_field_and_cells_get_their_types(tmp_path):
    bank, picked = make(tmp_path)
    assert list(read_csv(picked.sheet)[0]) == list(picked.to_frame()) == ["id", "text", *COLUMNS]
    answers = [["3.0", "9,5", "FALSCH", "Lunch", "'=007", ""], ["", "", "", "", "", "None"], [""] * 6]
    assert bank.label(filled(picked, answers)).added == 2
    assert (stored(bank), len(bank.pending)) == (json.dumps([FULL, {}]), 1)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (["three", "", "", "", "", ""], "'people': 'three' is not of type 'integer'"),
        (["2.5", "", "", "", "", ""], "'people'"),
        (["1.000", "", "", "", "", ""], "'people'"),
        (["0", "", "", "", "", ""], "'people': 0 is less than"),
        (["", "1,200", "", "", "", ""], "'price'"),
        (["", "nan", "", "", "", ""], "'price'"),
        (["", "", "maybe", "", "", ""], "'outside'"),
        (["", "", "", "diner", "", ""], "'meal'.*Did you mean 'dinner'"),
        (["", "", "", "", "#NAME?", ""], "'text' is a formula's error"),
        (["2", "", "", "", "", '{"people": 3}'], "differ"),
        (["", "", "", "", "", '{"people": 3'], "not a JSON object"),
        (["", "", "", "", "", '{"people": 3, "people": 4}'], "given twice"),
        (["", "", "", "", "", '{"price": 1e999}'], "range"),
        (["", "", "", "", "", "[1]"], "not of type 'object'"),
        (["", "", "", "", "", '{"a":' * 100 + "1" + "}" * 100], "nested over the limit"),
    ],
)
def test_a_label_that_breaks_the_schema_is_refused_with_its_row_and_field(tmp_path, answer, message):
    bank, picked = make(tmp_path)
    with pytest.raises(icl.IclError, match=f"line 3: .*{message}"):
        bank.label(filled(picked, [["2", "", "", "", "", ""], answer]))
    assert stored(bank) == "[]"


def test_a_sheet_that_lost_a_fields_column_is_refused(tmp_path):
    bank, picked = make(tmp_path)
    with pytest.raises(icl.IclError, match="no column 'meal'"):
        bank.label(
            filled(
                picked, [["2", "", "", "lunch", "", ""]], [name.replace("meal", "food") for name in COLUMNS]
            )
        )


def test_labels_from_python_and_the_terminal(tmp_path):
    bank, picked = make(tmp_path)
    frame = picked.to_frame().assign(people=[3, None, 2], outside=[True, None, None])
    with pytest.raises(icl.IclError, match="dtype=str"):
        bank.label(frame.assign(**{"label.text": [1234, None, None]}))
    bank.label(frame)
    assert stored(bank) == json.dumps([{"people": 3, "outside": True}, {"people": 2}])
    bank.label([{"meal": "dinner", "price": None}])
    bank.select(3)
    typed = ["many", "", "", "", "", "4", "", "y", "", "", '{"price": 1.5}', "", "", "", "", ""]
    result = CliRunner().invoke(app, ["label", str(bank.path)], input="\n".join(typed) + "\n")
    assert "meal (lunch, dinner)>" in result.stderr
    assert "Not saved" in result.stderr
    assert json.loads(stored(bank))[2:] == [
        {"meal": "dinner"},
        {"people": 4, "outside": True},
        {"price": 1.5},
        {},
    ]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "label-studio", "dataset"])
@pytest.mark.parametrize(
    ("schema", "labels"),
    [(SCHEMA, LABELS), (NESTED, [{"items": [{"n": 2, "what": "7"}]}, {}, {"to": {"city": 7}}])],
)
def test_an_export_gives_the_same_labels_back(tmp_path, kind, schema, labels):
    bank, _ = make(tmp_path, schema)
    bank.label(labels)
    source = bank.to_dataset() if kind == "dataset" else tmp_path / f"out.{'json' if '-' in kind else kind}"
    if kind != "dataset":
        bank.export(source, kind)
    assert bank.label(source) == icl.Recorded(unchanged=3)
    assert stored(bank) == json.dumps(labels)


def test_a_task_files_schema_keeps_its_types_inline_or_in_a_file(tmp_path):
    text = """
        schema:
          additionalProperties: false
          properties:
            n: {type: [integer, null], maximum: 5}
            ok: {enum: [yes, no]}
    """
    schema = {
        "additionalProperties": False,
        "properties": {"n": {"type": ["integer", "null"], "maximum": 5}, "ok": {"enum": ["yes", "no"]}},
    }
    (tmp_path / "inline.yaml").write_text(text)
    (tmp_path / "named.yaml").write_text("schema: s.json")
    (tmp_path / "s.json").write_text(json.dumps(schema, indent="\t"), encoding="utf-8-sig")
    assert [load_task(tmp_path / f"{name}.yaml").schema for name in ("inline", "named")] == [schema, schema]


class Address(pydantic.BaseModel):
    city: str


class Order(pydantic.BaseModel):
    size: Literal["S", "L"]
    to: Address | None = None


def test_pydantics_schemas_work_with_their_references():
    task = icl.Task(schema=Order.model_json_schema())
    assert parse_reply(task, '{"to": {"city": "Oslo"}, "size": "S"}') == {"size": "S", "to": {"city": "Oslo"}}
    with pytest.raises(icl.IclError, match=r"the field 'to\.city'"):
        task.output_type.read_cell('{"size": "S", "to": {"city": 1}}', task.placeholder)


def doubling(levels):
    definitions = {
        f"d{n}": {"properties": {name: {"$ref": f"#/$defs/d{n + 1}"} for name in "abcdefgh"}}
        for n in range(levels)
    }
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{levels}": {}}}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"$ref": "#"}}}, "refers to itself"),
        ({"properties": {"a": {"$ref": "#/$defs/b"}}}, "names nothing"),
        ({"properties": {"a": {"$ref": "other.json"}}}, "is not followed"),
        (doubling(10), "over the limit of 100,000 characters"),
        ({"properties": {"a": {"description": "x" * 100_001}}}, "over the limit of 100,000 characters"),
        ({"properties": {"a": {"type": "text"}}}, r"not a JSON Schema. At properties\.a\.type"),
        ({"properties": {"a": {"pattern": "(a)\\1"}}}, "back-reference"),
        ({"patternProperties": {"a": {}}}, "not supported"),
        ({"type": "array"}, "type: object"),
        ({"name": "string"}, "no `properties`"),
    ],
)
def test_a_schema_that_cannot_be_used_is_refused(schema, message):
    with pytest.raises(icl.IclError, match=f"schema.*{message}"):
        icl.Task(schema=schema)


def test_a_reference_to_a_server_is_not_fetched(scripted, monkeypatch):
    monkeypatch.setattr(scripted, "process_request", lambda *_: scripted.asked.append("fetched"))
    with pytest.raises(icl.IclError, match="is not followed"):
        icl.Task(schema={"properties": {"a": {"$ref": f"{scripted.url}/models"}}})
    assert scripted.asked == []


def test_a_pattern_that_would_backtrack_for_years_gives_its_answer():
    task = icl.Task(schema={"properties": {"a": {"pattern": "^(a+)+$"}}})
    assert parse_reply(task, json.dumps({"a": "a" * 200 + "!"})) is None
    assert parse_reply(task, '{"a": "aa"}') == {"a": "aa"}


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        ("{}", {}),
        (
            'Sure:\n```json\n{"meal": "lunch", "people": 2.0, "price": null}\n```',
            {"people": 2, "meal": "lunch"},
        ),
        ('<think>{"people": 9}</think>{"text": "a } b"} Anything else?', {"text": "a } b"}),
        ('{"people": "2"}', None),
        ('{"people": true}', None),
        ("Sorry, I can't help with that:\n{}", None),
        ('{"people": 2}\nCorrection: they are three.', None),
        ('{"price": NaN}', None),
        ('{"error": "I cannot"}', None),
        ('{"people": 2} or {"people": 3}', None),
        ('{"booking": {"people": 2}, "more', None),
        ("I cannot say, not even {} would do.", None),
    ],
)
def test_a_reply_gives_a_valid_object_or_nothing(reply, output):
    assert json.dumps(parse_reply(TASK, reply)) == json.dumps(output)


def test_values_are_compared_by_field_without_case_or_the_order_of_a_list():
    score = icl.Task(schema=NESTED).output_type.score
    tea, cake = {"n": 1, "what": "tea"}, {"n": 2, "what": "cake"}
    assert score({"items": [cake, tea | {"what": " Tea"}], "to": {}}, {"items": [tea, cake]}) == 1
    assert score({"items": [tea | {"n": 2}, cake | {"n": 1}]}, {"items": [tea, cake]}) == 0
    assert score({"to": {"city": True}}, {"to": {"city": 1}}) == 0


@pytest.mark.slow
def test_a_study_scores_each_field(tmp_path, scripted, tiny_model):
    cases = [
        ({"people": 2, "meal": "lunch"}, '{"people": 2, "meal": "dinner"}'),
        ({"people": 3}, '{"people": 3, "outside": true}'),
        ({"people": 4}, "No idea."),
        ({}, "{}"),
    ]
    scripted.answer = lambda body: cases[int(query_of(body))][1]
    test = tmp_path / "test.jsonl"
    test.write_text(
        "".join(json.dumps({"text": str(n), "label": gold}) + "\n" for n, (gold, _) in enumerate(cases))
    )
    study = {
        "task": {"schema": SCHEMA, "instruction": "Extract.", "max_new_tokens": 30},
        "data": {
            "train": [{"text": f"row {n}", "label": LABELS[n % 3]} for n in range(9)],
            "test": str(test),
        },
        "embedder": WordHash(),
        "methods": ["adaptive"],
        "budgets": [3],
        "seeds": [0],
        "models": [
            {"model": "openai:mock", "base_url": scripted.url, "as": "api"},
            {"model": f"hf:{tiny_model()}", "as": "tiny", "max_shots": 1},
        ],
    }
    results = icl.run(study, tmp_path / "run", progress=False)
    scores = {row["metric"]: row["value"] for row in results.rows if row["model"] == "api"}
    # Two of four predicted values are right, and two of four gold ones are found.
    assert scores == {"field_f1": 0.5, "exact_match": 0.25}
    by_field = {
        row["name"]: (row["precision"], row["recall"], row["support"])
        for row in results.breakdown
        if row["model"] == "api"
    }
    assert by_field == {"people": (1, 2 / 3, 3), "meal": (0, 0, 1), "outside": (0, None, 0)}
    assert sum(isinstance(row["output"], dict) for row in all_rows(results)) == 3 + 4
    page = (results.folder / "report" / "index.html").read_text()
    assert "{&#34;people&#34;: 3, &#34;outside&#34;: true}" in page


def test_init_and_predict_on_the_command_line(tmp_path, scripted):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    pool = write_table(tmp_path / "pool.csv", ["text", "label"], [("a", json.dumps(FULL)), ("b", "")])

    def command(*words):
        result = CliRunner().invoke(
            app, [*map(str, words), "--embedder", "toy_parts:WordHash"], catch_exceptions=False
        )
        return result.stdout

    command("init", tmp_path / "b", "--pool", pool, "--text", "text", "--schema", tmp_path / "schema.json")
    scripted.answer = lambda body: body["messages"][1]["content"]
    predict = ["predict", tmp_path / "b", pool, "--model", "openai:mock", "--base-url", scripted.url]
    assert [row["output"] for row in json.loads(command(*predict, "--json"))] == [FULL, FULL]
    assert (
        '- meal ("lunch" or "dinner", leave out if not given)' in scripted.asked[0]["messages"][0]["content"]
    )
    command(*predict, "-o", tmp_path / "out.parquet")
    assert list(map(json.loads, pd.read_parquet(tmp_path / "out.parquet")["output"])) == [FULL, FULL]


def test_decimal_multiples_repeated_items_and_unlisted_fields():
    task = icl.Task(schema={"properties": {"price": {"multipleOf": 0.01}, "parts": {"uniqueItems": True}}})
    replies = {
        '{"price": 19.99}': True,
        '{"price": 19.999}': False,
        '{"parts": [{"a": 1}, {"a": 2}]}': True,
        '{"parts": [{"a": 1}, {"a": 1}]}': False,
    }
    assert {reply: parse_reply(task, reply) is not None for reply in replies} == replies
    with pytest.warns(icl.Notice, match="'prise', which the schema does not list. Did you mean 'price'"):
        task.output_type.read_cell('{"prise": 1}', task.placeholder)
