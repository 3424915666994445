import csv
import gzip
import io
import json

import datasets
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icl
from icl.data.tables import read_rows

ROWS = [['Café, "open"; now', "007"], ["NA", "None"], ["null", "1.0"], ["two\nlines", "=1+1"]]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def table(rows=ROWS, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return buffer.getvalue()


def read(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [list(row.cells.values()) for row in read_rows(str(path), ["text", "label"])]


JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SAME = {
    "clean.csv": table(),
    "tabs.tsv": table(delimiter="\t"),
    "semicolons.CSV": "\ufeff" + table(delimiter=";").replace("\n", "\r\n"),
    "mac.csv": table().replace("\n", "\r"),
    "titled.csv": "Export of May, all queues\n\n" + table(),
    "excel.csv": "sep=;\n" + table(delimiter=";"),
    "header.csv": table(header=[" Text", "LABEL "]),
    "gaps.csv": table([ROWS[0], [], ["", ""], ["  "], *ROWS[1:]]) + ",,\n\n",
    "wider.csv": table([[label, "x", text, ""] for text, label in ROWS], ["label", "id", "text", ""]),
    "decomposed.csv": table().replace("é", "e\u0301"),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "clean.jsonl": JSON_LINES + "\n",
    "numbers.jsonl": JSON_LINES.replace('"1.0"', "1.0"),
    "zipped.jsonl.gz": gzip.compress(JSON_LINES.encode()),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(tmp_path, name):
    assert read(tmp_path, name, SAME[name]) == ROWS


@pytest.mark.filterwarnings("ignore:.*is read as one text")
@given(
    st.lists(st.tuples(*[st.text('ab,;\t|"\n ', min_size=1).map(lambda s: f"x{s}x")] * 2), min_size=1),
    st.sampled_from(",;|"),
)
def test_any_text_survives_any_separator(tmp_path, rows, separator):
    assert read(tmp_path, "t.csv", table(rows, delimiter=separator)) == list(map(list, rows))


def test_a_tsv_without_quoting(tmp_path):
    content = 'text\tlabel\n"Hi" he said\ta\n"open\tb\nlast\tc\n'
    assert read(tmp_path, "raw.tsv", content) == [['"Hi" he said', "a"], ['"open', "b"], ["last", "c"]]


def test_a_long_text(tmp_path):
    assert read(tmp_path, "long.csv", table([["x" * 500_000, "a"]])) == [["x" * 500_000, "a"]]


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "t.parquet")
    assert [
        list(row.cells.values()) for row in read_rows(str(tmp_path / "t.parquet"), ["text", "label"])
    ] == ROWS


def test_a_hugging_face_data_set_gives_classes_by_name(tmp_path):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["b", "a"]))
    for split, labels in {"train": [0, 1], "validation": [1, 1]}.items():
        data = datasets.Dataset.from_dict({"text": ["NA", split], "label": labels}, features=features)
        data.to_parquet(tmp_path / f"{split}.parquet")

    def cells(source):
        return [list(row.cells.values()) for row in read_rows(source, ["text", "label"])]

    assert cells(f"hf:{tmp_path}") == [["NA", "b"], ["train", "a"]]
    assert cells(f"hf:{tmp_path}:default:validation") == [["NA", "a"], ["validation", "a"]]
    assert cells(str(tmp_path / "train.parquet")) == cells(f"hf:{tmp_path}")
    with pytest.raises(icl.IclError, match="split 'test'"):
        cells(f"hf:{tmp_path}:test")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", table().encode("cp1252"), "encoding is not UTF-8"),
        ("t.csv", table().encode("utf-16"), "encoding is not UTF-8"),
        ("t.csv", "text,label\na,b".encode("utf-16-le"), "encoding is not UTF-8"),
        ("t.csv", "", "empty"),
        ("t.tsv", 'text\tlabel\n"open\ta\nmore\tb\n15"\tc\n', "line 2: a quotation mark"),
        ("t.csv", "body;label\na;b", "no column 'text'. The columns are: 'body', 'label'"),
        ("t.csv", "text,label,label\na,b,c", "'label' appears 2 times"),
        ("t.csv", 'text,label\n"a\nb",c\nhello, you,b', "row 3: more cells"),
        ("t.csv", 'text,label\na,b\n"open,b\nc,d', "line 3: .*quotation marks"),
        ("t.csv.gz", gzip.compress(table().encode(), mtime=0)[:-12], "cannot be read"),
        ("t.jsonl", '{"text": "a", "label": 1}\n{"text": ', "line 2: not JSON"),
        ("t.jsonl", '{"text": "a"}', "no column 'label'. The columns are: 'text'"),
        ("t.jsonl", '{"text": "\\ud83d", "label": 1}', "half of a character"),
        ("t.parquet", "text,label", "not a Parquet file"),
        ("t.docx", "x", "unknown format"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, content, message):
    with pytest.raises(icl.IclError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_missing_column_is_told_with_the_header_and_not_the_title(ending, tmp_path):
    lines, path = [["Repairs", ""], ["Ref", "Message"], ["1", "A leak"]], tmp_path / f"table.{ending}"
    table = pandas.DataFrame(lines)
    (table.to_csv if ending == "csv" else table.to_excel)(path, header=False, index=False)
    with pytest.raises(icl.IclError, match="The columns are: 'Ref', 'Message'"):
        list(read_rows(str(path), ["text"]))
