"""Pools, labels and queries as people and other programs really save them."""

import asyncio
import json
import warnings

import openpyxl
import pandas as pd
import pytest
from bank_helpers import contents, make_bank, write_table
from helpers import MINILM, support_rows
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import icl
from icl.bank.bank import store_of
from icl.bank.exchange.matching import ReadOptions
from icl.bank.exchange.pool_import import import_pool
from icl.bank.exchange.tables import read_table
from icl.bank.predicting import read_queries
from icl.cli.main import app
from icl.cli.options import column_names, names
from icl.data.tables import read_rows
from icl.data.writers import _as_spreadsheet_text, from_spreadsheet_text
from icl.embedding.encoders import find_encoder
from icl.embedding.model_files import ModelFiles
from icl.prompts.render import Renderer
from icl.tasks.loading import load_task

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

TEXTS = ["charged twice", "password gone", "Café: 007", "None"]
CLASSES = ["billing", "login"]


@pytest.fixture
def create(tmp_path):
    def make(pool, **settings):
        settings = {"text": "text", "classes": CLASSES, "embedder": "toy_parts:WordHash"} | settings
        return icl.Bank.create(tmp_path / f"bank{len(list(tmp_path.glob('bank*')))}", pool, **settings)

    return make


@pytest.fixture
def save(tmp_path):
    def write(name, content, encoding="utf-8"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        if name.endswith(".jsonl"):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
        return path

    return write


def texts_in(source, column="text"):
    return [row.cells[column] for row in read_rows(source, [column])]


def labels_of(bank):
    return {text: label for _, text, label in contents(bank)}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_every_layout_of_pandas(save, orient, rows, indent):
    frame = pd.DataFrame({"n": range(4), "Text": TEXTS}, index=[9, 3, 7, 1])[:rows]
    assert texts_in(save("t.json", frame.to_json(orient=orient, indent=indent))) == TEXTS[:rows]


@pytest.mark.parametrize(
    "content",
    [
        TEXTS,
        [[text] for text in TEXTS],
        {"text": TEXTS},
        dict(enumerate(TEXTS)),
        {"count": 4, "rows": [{"text": text} for text in TEXTS]},
        [["id", "text"], *enumerate(TEXTS)],
    ],
)
def test_other_json_layouts(save, content):
    assert texts_in(save("t.json", content)) == TEXTS


def test_json_columns_without_names_are_not_guessed(save):
    path = save("t.json", list(enumerate(TEXTS)))
    with pytest.raises(icl.IclError, match="positions: 0, 1"):
        texts_in(path)
    assert texts_in(path, "1") == TEXTS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"Never again\r\n\r\nlate, and; broken\r\n15"', ['"Never again', "late, and; broken", '15"']),
        ("Text\nlate, and broken\n", ["late, and broken"]),
        ("Export\nid\ttext\n1\tlate\n", ["late"]),
    ],
)
def test_a_txt_file_is_lines_unless_it_names_the_column(save, content, expected):
    assert texts_in(save("t.txt", content)) == expected


def test_a_later_line_that_is_only_the_name_is_a_text(save):
    with pytest.warns(icl.Notice, match="line 2 is read as a text"):
        assert texts_in(save("t.txt", "one\ntext\nthree")) == ["one", "text", "three"]


def test_a_folder_has_a_text_to_a_file(save, create, tmp_path):
    for name, text in {
        "login/a.TXT": 'gone,\n"again"',
        "b.md": "twice",
        ".hidden.txt": "x",
        "c.png": "x",
    }.items():
        save(f"mail/{name}", text)
    with pytest.warns(icl.Notice, match="1 files .* left out, such as c.png"):
        bank = create(tmp_path / "mail", label_column="folder")
    assert (bank.pool_size, contents(bank)) == (2, [("login/a.TXT", 'gone,\n"again"', "login")])


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "t.csv"), ("utf-16", "t.txt"), ("utf-16-le", "t.tsv")]
)
def test_another_encoding_is_named_and_never_guessed(save, create, encoding, name, run):
    path = save(name, "text\tlabel\r\nCafé\tlogin\r\nüber\tbilling\r\n", encoding)
    with pytest.raises(icl.IclError, match="--encoding"):
        create(path)
    bank = create(path, encoding=encoding)
    bank.label(path, encoding=encoding)
    assert labels_of(bank) == {"Café": "login", "über": "billing"}
    assert [row["text"] for row in bank.predict_rows(path, "knn", encoding=encoding)] == ["Café", "über"]
    study = {"task": {"classes": CLASSES}, "data": {"train": path, "test": path, "encoding": encoding}}
    assert icl.forecast(
        study | {"models": ["knn"], "budgets": [1], "embedder": "toy_parts:WordHash"}, path.parent / "o"
    ).labels
    with pytest.raises(icl.IclError, match="'rot13' is no encoding"):
        create(path, encoding="rot13")


@pytest.mark.parametrize("classes", [["yes", "no"], ["No", "Yes"], ["true", "false"], ["ja", "nein"]])
@pytest.mark.parametrize("cells", [("1", "0"), ("1.0", "0.0"), ("TRUE", "FALSE")])
def test_one_is_yes_in_whichever_order(create, classes, cells):
    bank = create({"text": TEXTS[:2], "label": cells}, classes=classes, label_column="label")
    assert [label.lower()[0] in "ytj" for label in labels_of(bank).values()] == [True, False]


@pytest.mark.parametrize("classes", [["spam", "not spam"], ["positive", "negative"], ["yes", "no", "maybe"]])
def test_numbers_that_go_against_their_usual_meaning_are_refused(create, classes):
    pool = {"text": TEXTS[:2], "label": [1, 0]}
    with pytest.raises(icl.IclError, match=f"usually means {classes[0]!r}"):
        create(pool, classes=classes, label_column="label")
    assert (
        labels_of(create(pool, classes=[classes[1], classes[0]], label_column="label"))[TEXTS[0]]
        == classes[0]
    )


def test_minus_one_is_no_label_unless_it_may_be_a_class(create, save, run):
    assert labels_of(create({"text": TEXTS, "label": [0, 1, -1, "-1.0"]})) == dict(
        zip(TEXTS, CLASSES, strict=False)
    )
    assert (
        len(
            create(
                {"text": TEXTS[:2], "label": [-1, 1]}, classes=[-1, 1], label_column="label"
            ).demonstrations
        )
        == 2
    )
    with pytest.raises(icl.IclError, match="-1 may be a class"):
        create({"text": TEXTS[:2], "label": [-1, 1]}, classes=["yes", "no"])
    rows = [
        {"text": text, "label": -1 if number % 2 else label}
        for number, (text, label) in enumerate(support_rows()[:40])
    ]
    path = str(save("t.jsonl", rows))
    assert (
        run(
            data={"train": path, "test": path},
            test_size=40,
            methods=["random"],
            embedder="toy_parts:WordHash",
        ).cells[0]["n"]
        == 20
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"classes": ["negative", "neutral", "positive"]},
        {"classes": ["against", "unsure", "for", "other"]},
        {"classes": ["negative", "positive"]},
        {"open_classes": True},
    ],
)
def test_a_scale_from_minus_one_is_never_read_as_positions(keys):
    with pytest.raises(icl.IclError, match="-1 may be a class"):
        import_pool({"text": TEXTS, "label": [-1, 0, 1, None]}, icl.Task(**keys), None, None)


def workbook(path, rows, merged=(), hidden_rows=()):
    book = openpyxl.Workbook()
    hidden = book.create_sheet("old", 0)
    hidden.sheet_state = "hidden"
    for sheet, lines in (book["Sheet"], rows), (hidden, hidden_rows):
        for line in lines:
            sheet.append(line)
    book.active = 1
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def test_classes_that_are_one_number_need_their_zeros(create, save, tmp_path):
    bank, (one, other) = (
        create({"id": ["a", "b", "c", "d"], "text": TEXTS}, classes=["1.1", "1.2", "1.10"]),
        TEXTS[:2],
    )
    for source in (
        workbook(tmp_path / "s.xlsx", [["text", "label"], [one, 1.10], [other, "1.10"]]),
        save("s.csv", f"text,label\n{one},1.1\n{other},1.2\n"),
        pd.DataFrame({"text": [one], "label": [1.10]}),
        {"a": 1.10},
    ):
        with pytest.raises(icl.IclError, match=r"1\.1 may be '1\.1' or '1\.10'"):
            bank.label(source)
    with pytest.raises(icl.IclError, match=r"1\.1 may be"):
        import_pool(tmp_path / "s.csv", bank.task, None, "label")
    bank.label(save("s.csv", f"text,label\n{one},1.1\n{other},1.10\n"))
    assert labels_of(bank) == {one: "1.1", other: "1.10"}
    assert bank.label(workbook(tmp_path / "s.xlsx", [["text", "label"], [one, "1.1"]])).unchanged == 1


def test_every_row_of_a_merged_cell_gets_it_from_the_visible_sheet(tmp_path):
    rows = [["Title"], ["text", "label"], ["a", "x"], ["b"], ["c"], ["d"], ["e", "y"], [], ["f"]]
    path = workbook(tmp_path / "s.xlsx", rows, ["A1:B1", "B3:B5", "B7:C9"], [["text", "label"], ["old", "z"]])
    found = ["".join(row.cells.values()) for row in read_rows(path, ["text", "label"])]
    assert found == ["ax", "bx", "cx", "d", "ey", "fy"]


def test_a_folder_of_parquet_parts_is_one_table(save, tmp_path):
    folder = save("parts/README.md", "About the data").parent
    for number, text in zip([1, 2, 10, 11], TEXTS, strict=True):
        pd.DataFrame({"text": [text]}).to_parquet(folder / f"part.{number}.parquet")
    assert [(row.number, row.cells["text"]) for row in read_rows(folder, ["text"])] == list(
        enumerate(TEXTS, 1)
    )
    frame = pd.DataFrame({"text": TEXTS[:2], "label": ["a b", "c"]})
    frame.to_parquet(tmp_path / "by.parquet", partition_cols=["label"])
    assert texts_in(tmp_path / "by.parquet", "label") == ["a b", "c"]
    for split in "train", "test":
        frame.to_parquet(folder / f"{split}-0.parquet")
    with pytest.raises(icl.IclError, match="several splits"):
        texts_in(folder)


def test_each_query_has_the_id_or_the_number_of_its_row(save, tmp_path):
    def ids(source, column=""):
        return [query.id for query in read_queries(source, icl.Task(), column, ())]

    for source in (
        save("pandas.csv", 'text\na\n""\nb\n'),
        save("excel.csv", 'Title\nn,text\n1,"a\nb"\n,\n3,c\n'),
        save("lines.txt", "a\n\nb\n"),
        workbook(tmp_path / "q.xlsx", [["text"], ["a"], [], ["b"]]),
    ):
        assert ids(source) == ["1", "3"]
    assert ids(save("ids.csv", "id,text\n2,a\n,b\n"), "ticket") == ["2", "row-2"]


@pytest.mark.parametrize(
    "content",
    [
        'id,text\nT1,"Best yet\nT2,weak\nT3,only 5"\nT4,"fine, really"\n',
        'text,label\n"Best yet,good\nweak,bad\nonly 5",bad\nfine,good\n',
    ],
)
def test_two_stray_quotes_swallow_no_rows(save, content):
    with pytest.raises(icl.IclError, match="line 2: a quotation mark opens"):
        texts_in(path := save("t.csv", content))
    queries = [(one.id[-1], one.text[:4]) for one in read_queries(path, icl.Task(), "", ())]
    assert queries == [("1", ""), ("2", "weak"), ("3", "only"), ("4", "fine")]
    assert texts_in(save("t.csv", 'id,text\n1,"Hi\nyou, there"\n2,b\n')) == ["Hi\nyou, there", "b"]
    assert texts_in(save("t.csv", 'id,text\n1,"To\n12, High St"\n2,b\n')) == ["To\n12, High St", "b"]


def test_a_name_with_a_comma(save):
    path = str(save("t.csv", 'n,"If not, why not?",If not\n1,a,b\n'))
    assert column_names("n, If not, why not?,If not", path, None) == ["n", "If not, why not?", "If not"]
    assert names('late, "pin, code",5" screen') == ["late", "pin, code", '5" screen']


def test_the_guard_comes_off_ids_and_headers(create, save, tmp_path):
    bank = create({"id": ["-1", "@2"], "@msg": TEXTS[:2]}, text="@msg")
    bank.label(save("new.csv", "id,'@msg,label\n'-9,'=new,login\n"), add_rows=True)
    bank.label(save("new.jsonl", [{"id": "'-8", "@msg": "'=newer", "label": "login"}]), add_rows=True)
    assert contents(bank) == [("-9", "=new", "login"), ("'-8", "'=newer", "login")]
    bank.export(tmp_path / "out.csv", "csv")
    assert [(one.id, one.text) for one in read_queries(tmp_path / "out.csv", bank.task, "id", ())] == [
        row[:2] for row in contents(bank)
    ]


def test_a_new_bank_and_a_json_label_are_refused_by_their_own_limits(create):
    for classes, message in (range(5001), "5,001 classes"), (["a", "b" * 501], "500 characters"):
        with pytest.raises(icl.IclError, match=message):
            create(TEXTS, classes=classes)
    task = icl.Task(schema={"properties": {"a": {}}})
    cell = '{"a":' * 48 + "1" + "}" * 48
    assert task.output_type.read_cell(cell, task.placeholder) == json.loads(cell)
    with pytest.raises(icl.IclError, match="limit of 48 levels"):
        task.output_type.read_cell(f'{{"a": {cell}}}', task.placeholder)


@pytest.mark.parametrize("template_format", ["f-string", "jinja2"])
def test_braces_stay_text_in_either_format_of_langchains(create, template_format):
    prompts = pytest.importorskip("langchain_core.prompts")
    from icl.integrations.langchain import BankExampleSelector

    text = "{a} {{ 7 * 7 }} {% if x %} {# b #}"
    template = prompts.FewShotPromptTemplate(
        example_selector=BankExampleSelector(
            create([{"text": text, "label": "login"}], label_column="label"), used_in="text"
        ),
        example_prompt=prompts.PromptTemplate.from_template("{{ text }}", template_format="jinja2"),
        suffix="{{ text }}" if template_format == "jinja2" else "{text}",
        input_variables=["text"],
        template_format=template_format,
    )
    assert template.format(text="q") == asyncio.run(template.aformat(text="q")) == f"{text}\n\nq"


def test_a_local_data_set_keeps_na_and_leading_zeros(save, create, tmp_path):
    save("set/train.csv", "text,label\nNone,NA\n007,None\n")
    bank = create(f"hf:{tmp_path / 'set'}", classes=["NA", "None"], label_column="label")
    assert labels_of(bank) == {"None": "NA", "007": "None"}


def result(name, kind, value):
    return {"from_name": name, "type": kind, "value": {"text" if kind == "textarea" else kind: value}}


def full_export(*results):
    return [
        {"id": 0, "data": {"Text": TEXTS[1]}, "annotations": [{"result": list(results), "completed_by": 3}]}
    ]


#: In each, the id is the tool's own, and is another text's in the bank.
FLAT = {"id": 0, "annotation_id": 7, "text": TEXTS[1]}
EXPORTS = {
    "doccano.jsonl": [
        {"id": 0, "text": TEXTS[1], "label": ["login"]},
        {"id": 1, "text": TEXTS[0], "label": []},
    ],
    "doccano.csv": f"id,text,label,Comments\n0,{TEXTS[1]},login,\n",
    "binary.jsonl": [
        {"text": text, "label": "LOGIN", "answer": answer, "_task_hash": 1}
        for text, answer in zip(TEXTS, ["reject", "accept", "ignore"], strict=False)
    ],
    "choice.jsonl": [
        {"text": TEXTS[1], "accept": ["login"], "answer": "accept"},
        {"text": TEXTS[0], "accept": [], "answer": "accept"},
    ],
    "min.json": [FLAT | {"topic": "login", "note": "hard"}],
    "studio.csv": f"annotation_id,id,text,topic\n7,0,{TEXTS[1]},login\n",
    "comment.json": full_export(
        result("topic", "choices", ["login"]), result("why", "textarea", ["billing"])
    ),
    "rated.json": full_export(result("topic", "choices", ["login"]), result("sure", "choices", ["yes"])),
    "taxonomy.json": full_export(result("label", "taxonomy", [["account", "login"]])),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_other_tools_exports_give_their_labels(save, create, name):
    bank = create({"id": range(4), "text": TEXTS})
    bank.label(save(name, EXPORTS[name]))
    assert contents(bank) == [("1", TEXTS[1], "login")]
    if name.endswith(".jsonl"):
        assert labels_of(create(save(name, EXPORTS[name]))) == {TEXTS[1]: "login"}


def test_two_controls_with_classes_must_be_told_apart(save, create):
    bank, path = create(TEXTS), save("t.json", [FLAT | {"first": "login", "second": "billing"}])
    with pytest.raises(icl.IclError, match=r"'first', 'second'.*--label-column"):
        bank.label(path)
    bank.label(path, label_column="second")
    assert labels_of(bank) == {TEXTS[1]: "billing"}


@pytest.mark.parametrize(
    "headers",
    [
        [["ResponseId", "Q4"], ["Response ID", "Why?"], ['{"ImportId":"_recordId"}', '{"ImportId":"QID4"}']],
        [["ResponseId", "Q4"], ["Response ID", "Why?"]],
        [["Respondent ID", "Q4", "Collector ID"], ["", "Open-Ended Response"]],
        [["RespondentID", "Q4"], ["", "Response"]],
        [["Start Date", "Q4"], ["", "Open-Ended Response"]],
        [["V1", "Q4"], ["ResponseID", "Why?"]],
    ],
)
def test_a_surveys_extra_header_rows_are_not_texts(tmp_path, headers):
    path = write_table(tmp_path / "t.csv", headers[0], [*headers[1:], *enumerate(TEXTS)])
    with pytest.warns(icl.Notice, match="survey"):
        assert texts_in(path, "Q4") == TEXTS


@given(st.text("'=+-@a ", max_size=4))
def test_the_guard_against_formulas_comes_off_exactly(text):
    assert from_spreadsheet_text(_as_spreadsheet_text(text)) == text


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_our_exports_come_back_as_they_were_and_held_out(create, tmp_path, kind):
    texts = ["=1+1", "'-quoted", "@home", "plain"]
    bank = create(texts)
    bank.select(4, holdout=True)
    bank.label(["login"] * 4)
    bank.export(path := tmp_path / f"out.{kind}", kind, holdout=True)
    other = create(texts)
    other.label(path)
    for copy in other, create(path, label_column="label"):
        assert (copy.demonstrations, sorted(copy.to_dataset(holdout=True)["text"])) == ([], sorted(texts))


def test_our_predictions_are_known_under_any_name(create):
    bank = create({"text": TEXTS[:2], "label": CLASSES}, label_column="label")
    frame = pd.DataFrame(bank.predict_rows(TEXTS, "knn"))
    renamed = frame.rename(columns={"output": "label"})
    for table, column, expected in [
        (frame, "output", True),
        (renamed, "label", True),
        (renamed[["text", "label", "status", "probability"]], "label", True),
        (frame.assign(label="login"), "label", False),
        (renamed[["text", "label", "probability"]].assign(status="open"), "label", False),
    ]:
        answers = read_table(table, ReadOptions(bank.task, store_of(bank).manifest.pool, column, False))
        assert {one.is_prediction for one in answers} == {expected}
        assert [one.confidence for one in answers] == (list(frame["probability"]) if expected else [None] * 4)
        assert import_pool(table, bank.task, None, column).are_predictions == expected


def test_the_command_takes_predictions_as_peoples_only_if_checked(create, save):
    bank = create(TEXTS)
    path = save("p.csv", "id,text,output,status,probability\n'-9,new,login,ok,0.5\n")
    for words, expected in [([], []), (["--by-model", "gpt"], []), (["--checked"], [("-9", "new", "login")])]:
        done = CliRunner().invoke(app, ["label", str(bank.path), "--from", str(path), "--add-rows", *words])
        assert (done.exit_code, contents(bank)) == (0, expected)


def test_a_sheet_may_use_the_tasks_column_and_errors_count_rows_as_a_spreadsheet_does(create, tmp_path):
    bank = create(
        ["two\nlines", *TEXTS], task={"classes": CLASSES, "output": "queue"}, text=None, classes=None
    )
    rows = [["two\nlines", "login"], [], [TEXTS[0], "biling"]]
    with pytest.raises(icl.IclError, match="row 4: 'biling'"):
        bank.label(write_table(tmp_path / "s.csv", ["Text", "Queue"], rows))
    assert bank.label(write_table(tmp_path / "s.csv", ["Text", "Queue"], rows[:2])).added == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", "id,text\na,charged\nb,one,too many\nc,password\n"),
        ("q.csv", 'id,text\na,charged\nb,"never closed\nc,password\n'),
        ("q.json", '{"id": "a", "text": "charged"}\n{"id": "b", "text": \n{"id": "c", "text": "password"}\n'),
        ("q.json", '{"id": "a", "text": "charged"}\n{"text": "\\ud800"}\n{"id": "c", "text": "password"}\n'),
    ],
)
def test_one_bad_row_of_queries_is_marked_and_named(create, save, name, content):
    bank = create({"text": TEXTS[:2], "label": CLASSES}, label_column="label")
    with pytest.warns(icl.Notice, match=r"line [23]: .* status is invalid"):
        rows = [(row["id"], row["output"]) for row in bank.predict_rows(save(name, content), "knn")]
    assert rows == [("a", "billing"), ("2", None), ("c", "login")]
    with pytest.raises(icl.IclError, match="no column 'text'"):
        list(bank.predict_rows(save("other.jsonl", [{"body": "a"}] * 3), "knn"))


@pytest.mark.parametrize("name", ["t.csv", "t.txt", "t.json", "t.xlsx", "t.parquet"])
def test_a_file_of_no_bytes(save, create, name):
    with pytest.raises(icl.IclError, match=r"is empty|not a"):
        create(save(name, ""))


def test_texts_that_an_older_bank_cuts_are_counted_also_from_the_cache(tmp_path):
    older = find_encoder(MINILM, settings={})
    rows = [(1, "word " * 255), (2, "word " * 254), (3, "short")]
    for name in "first", "cached":
        with pytest.warns(icl.Notice, match="1 of 3 texts are longer than the 256 tokens"):
            bank = make_bank(tmp_path, rows, name=name, embedder=older)
    with pytest.warns(icl.Notice, match="1 of 2 queries are longer"):
        bank.predictor().predict(["a " * 300, "b"])


@pytest.mark.parametrize(
    "sentence",
    [
        "Meine Bestellung ist leider immer noch nicht angekommen",
        "Todavía no he recibido el paquete que pedí la semana pasada",
        "Мой заказ до сих пор не пришёл",
        "我的包裹还没有到 请帮我查一下 非常感谢",
    ],
)
def test_a_pool_in_a_language_that_the_embedder_lacks(sentence):
    with pytest.warns(icl.Notice, match="knows few of the words.*multilingual"):
        icl.select([f"{sentence} {number}" for number in range(20)], 1, "random", embedder=MINILM)
    with warnings.catch_warnings(action="error", category=icl.Notice):
        icl.select([text for text, _ in support_rows()], 1, "random", embedder=MINILM)


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("e5-small-v2", {}, "query: "),
        ("multilingual-e5-large-instruct", {}, ""),
        ("own", {"prompts": {"query": "q: ", "document": "d: "}}, "q: "),
        ("own", {"prompts": {"query": "Search for: ", "document": ""}}, ""),
        ("own", {"prompts": {"query": "q: ", "document": "d: ", "Classification": "c: "}}, "c: "),
        ("own", {"prompts": {"sts": "s: "}, "default_prompt_name": "sts"}, ""),
    ],
)
def test_which_prompt_an_embedder_gets(save, name, config, expected):
    assert (
        ModelFiles(str(save(f"{name}/config_sentence_transformers.json", config).parent), "").prompt()
        == expected
    )


@pytest.mark.slow
def test_a_new_bank_gives_the_prompt_and_a_stored_one_keeps_its_vectors(create, tmp_path):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, prompts={"query": "query: ", "document": "passage: "})
    model.save(folder := str(tmp_path / "model"))
    bank = create(TEXTS, embedder=folder)
    assert bank.labelled_set().pool.embedder.embed(["hi"]) == pytest.approx(
        model.encode(["query: hi"]), abs=1e-5
    )
    manifest = json.loads((bank.path / "bank.json").read_text())
    del manifest["embedder"]["prompt"]
    (bank.path / "bank.json").write_text(json.dumps(manifest))
    assert icl.Bank.open(bank.path).labelled_set().pool.embedder.embed(["hi"]) == pytest.approx(
        model.encode(["hi"]), abs=1e-5
    )


def test_a_model_that_generates_is_told_the_classes_that_an_instruction_omits():
    def opening(task, generating=True):
        return Renderer(task, generating=generating).render([], task.placeholder).partition("\n\n")[0]

    task = icl.Task(classes=["bill", "login"], instruction="Sort billing and login mail.")
    assert opening(task) == f"{task.instruction}\nAnswer with one of these labels: bill, login."
    assert opening(task, generating=False) == task.instruction
    assert opening(task.updated(instruction="Bill or login?")) == "Bill or login?"
    assert opening(load_task("mrpc")) == load_task("mrpc").instruction
