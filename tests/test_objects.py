"""Tables, embedders, learners and studies that are Python objects give what files and names give."""

import json
import subprocess
import sys
import threading
from html.parser import HTMLParser
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from faulty_server import FaultyServer
from helpers import all_rows, support_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_parts import Constant, Copying, WordHash

import icl
from icl.data.tables import read_rows
from icl.embedding.encoder_source import VARIED_TEXTS

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

GOLD = dict(support_rows()[:60])
TEXTS, CLASSES = list(GOLD), sorted(set(dict(support_rows()).values()))
ROWS = [{"id": f"m{n}", "text": text, "label": GOLD[text] if n % 3 else None} for n, text in enumerate(TEXTS)]
FORMS = {
    "frame": pd.DataFrame,
    "frame with other types": lambda rows: pd.DataFrame(rows).convert_dtypes().astype({"label": "category"}),
    "frame by id, in capitals": lambda rows: pd.DataFrame(rows).set_index("id").rename(columns=str.upper),
    "dataset": datasets.Dataset.from_list,
    "formatted dataset": lambda rows: datasets.Dataset.from_list(rows).with_format("numpy"),
    "arrow": pa.Table.from_pylist,
    "dicts": list,
    "dicts without empty cells": lambda rows: [{k: v for k, v in row.items() if v} for row in rows],
    "generator": iter,
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture
def create(tmp_path):
    names = iter(range(99))

    def make(pool=ROWS, **options):
        options = {"classes": CLASSES, "embedder": WordHash()} | options
        return icl.Bank.create(tmp_path / f"bank{next(names)}", pool, **options)

    return make


def labels_of(bank):
    return {demo.example.text: demo.output for demo in bank.demonstrations}


@each_form
def test_a_table_in_memory_makes_the_bank_that_its_file_makes(create, form, tmp_path):
    pd.DataFrame(ROWS).to_csv(tmp_path / "pool.csv", index=False)
    from_file, from_object = create(tmp_path / "pool.csv", text="text"), create(form(ROWS))
    assert len(from_file.demonstrations) == 40
    assert from_object.demonstrations == from_file.demonstrations
    assert from_object.select(5).examples == from_file.select(5).examples


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, lambda texts: {"text": texts}])
def test_texts_alone_are_a_pool(create, form):
    bank = create(form(TEXTS))
    picks = icl.select(TEXTS, 4, "mfl", embedder=WordHash())
    assert [example.text for example in bank.select(4, "mfl").examples] == [TEXTS[row] for row in picks]


@each_form
def test_a_table_of_queries_gets_a_prediction_for_each_row(create, form):
    bank = create()
    rows = [*ROWS[:3], {"id": "empty", "text": None, "label": None}, ROWS[4]]
    expected = bank.predictor().predict([*TEXTS[:3], "", TEXTS[4]])
    assert [prediction.status for prediction in expected] == ["ok", "ok", "ok", "invalid", "ok"]
    table = rows if form is FORMS["dicts without empty cells"] else form(rows)
    assert bank.predictor().predict(table) == expected
    found = [(row["id"], row["output"]) for row in bank.predict_rows(form(rows))]
    assert found == [(row["id"], one.output) for row, one in zip(rows, expected, strict=True)]
    assert bank.nearest(form(ROWS[:3])) == bank.nearest(TEXTS[:3])


def test_one_row_of_a_frame_is_one_query_and_never_a_list_of_them(create):
    bank, row = create(), pd.DataFrame(ROWS).iloc[1]
    assert bank.prompter().text(row) == bank.prompter().text(TEXTS[1])
    with pytest.raises(icl.IclError, match="not a single one"):
        bank.predictor().predict(row)


@each_form
def test_a_table_of_labels_is_recorded(create, form):
    bank = create(label_column="")
    assert bank.label(form(ROWS)).added == 40
    assert labels_of(bank) == {row["text"]: row["label"] for row in ROWS if row["label"]}


@pytest.mark.parametrize(
    "hand_in",
    [
        lambda sheet: sheet.sample(frac=1, random_state=0),
        lambda sheet: sheet.drop(columns="id"),
        lambda sheet: sheet.drop(columns="text"),
        lambda sheet: sheet.set_index("id")["label"],
        lambda sheet: list(sheet["label"]),
        lambda sheet: sheet["label"].to_numpy(),
    ],
)
def test_a_rounds_frame_comes_back_in_any_shape(create, hand_in):
    bank = create(TEXTS)
    sheet = bank.select(6).to_frame()
    sheet["label"] = [None, "skip", *map(GOLD.get, sheet["text"][2:])]
    assert bank.label(hand_in(sheet)) == icl.Recorded(added=4, skipped=1)
    assert labels_of(bank) == {text: GOLD[text] for text in sheet["text"][2:]}
    assert [example.text for example in bank.pending] == [sheet["text"][0]]


@pytest.mark.parametrize(
    ("hand_in", "message"),
    [
        (lambda sheet: sheet["label"], "does not say which example"),
        (lambda sheet: list(sheet["label"])[1:], "one for each pending example, in order: 4, and not 3"),
        (lambda sheet: sheet.assign(text=sheet["text"][::-1].to_numpy()), "Was one column sorted alone"),
        (lambda sheet: sheet.rename(columns={"label": "answer"}), "needs the column `label`"),
        (lambda sheet: sheet[["label"]], "`id` or the inputs"),
        (lambda sheet: sheet.assign(label=[0, 1, 1, 0]), r"DataFrame.iloc\[0\]: '0' is not a class"),
    ],
)
def test_labels_that_could_land_on_the_wrong_text_are_refused(create, hand_in, message):
    # With ids that are row numbers too, as a frame's default index is.
    bank = create([{"id": n, "text": text} for n, text in enumerate(TEXTS)])
    sheet = bank.select(4).to_frame().assign(label="login")
    with pytest.raises(icl.IclError, match=message):
        bank.label(hand_in(sheet))
    assert bank.demonstrations == []


def test_a_data_sets_classes_are_read_by_name_and_minus_one_is_no_label(create):
    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["login", "billing"])}
    pool = datasets.Dataset.from_dict({"text": TEXTS[:3], "label": [0, -1, 1]}, datasets.Features(features))
    bank = create(pool)
    assert labels_of(bank) == {TEXTS[0]: "login", TEXTS[2]: "billing"}
    assert labels_of(create(bank.to_dataset(), label_column="label")) == labels_of(bank)


@pytest.mark.parametrize(
    ("pool", "options", "message"),
    [
        ([], {}, "The list is empty"),
        (42, {}, "Pass a file's path, a DataFrame"),
        ({"a", "b"}, {}, "Pass a file's path, a DataFrame"),
        (["a", 3], {}, r"list\[1\] is 3, and not text"),
        ([{"text": "a"}, "b"], {}, r"list\[1\] is 'b', and not a dict"),
        ([b"\xff"], {}, "not UTF-8"),
        (["a", "b"], {"text": ["x", "y"]}, "one column, and these are needed: x, y"),
        (pd.DataFrame({"body": ["a"]}), {}, "no column 'text'. The columns are: 'body'"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), {}, "appears 2 times"),
        (pd.DataFrame({"text": [None, " "]}), {}, "no row has any text"),
        ({"text": "one text"}, {}, "each column must be a list"),
        (datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), {}, r"several splits \(train\)"),
        (TEXTS, {"embedder": WordHash}, r"Pass an instance: WordHash\(\)"),
        (TEXTS, {"embedder": len}, "an object with a method encode"),
    ],
)
def test_a_wrong_object_gets_a_clear_error_and_leaves_no_folder(create, tmp_path, pool, options, message):
    with pytest.raises(icl.IclError, match=message):
        create(pool, **options)
    assert list(tmp_path.iterdir()) == []


CELLS = st.one_of(st.none(), st.text(st.characters(codec="utf-8"), max_size=8), st.booleans())


@settings(max_examples=60)
@given(st.lists(st.fixed_dictionaries({"a": CELLS, "b": CELLS}), min_size=1, max_size=4))
def test_cells_in_memory_are_read_as_those_of_json_lines(tmp_path, rows):
    (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    expected = [row.cells for row in read_rows(path, ["a", "b"])]
    for table in rows, pd.DataFrame(rows):
        assert [row.cells for row in read_rows(table, ["a", "b"])] == expected


def test_lists_in_cells_are_choices(create):
    frame = pd.DataFrame({"text": ["Two?"], "options": [np.array(["1", "2"])], "label": ["2"]})
    task = {"inputs": ["text", "options"], "choices": "options"}
    bank = create(frame, task=task, classes=None, label_column="label")
    assert "A. 1\nB. 2\nThe letter of the best choice: B" in bank.prompter().text(frame.iloc[0])


def test_select_takes_a_table_and_never_picks_an_empty_row():
    frame = pd.DataFrame({"body": [None, *TEXTS[:4]], "n": range(5)}, index=list("abcde"))
    assert sorted(icl.select(frame, 5, "random", text="body", embedder=WordHash())) == [1, 2, 3, 4]
    expected = icl.select(TEXTS, 3, embedder=WordHash())
    assert all(icl.select(form(ROWS), 3, embedder=WordHash()) == expected for form in FORMS.values())
    vectors = WordHash().encode(TEXTS)
    assert icl.select(pd.DataFrame(vectors), 3) == icl.select(pd.Series(list(vectors)), 3) == expected


REOPEN = """
import sys, icl, toy_parts
encoder = toy_parts.WordHash(7)
bank = icl.Bank.open(sys.argv[1], embedder=encoder)
print(bank.predictor().predict(["Where is my parcel?"])[0].probabilities, len(bank.select(3).examples))
print(encoder.encoded)
try:
    icl.Bank.open(sys.argv[1]).predictor()
except icl.IclError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_bank_with_an_embedder_object_reopens_in_a_new_process(create):
    bank = create(pd.DataFrame(ROWS), embedder=WordHash(7))
    expected = bank.predictor().predict(["Where is my parcel?"])[0].probabilities
    command = [sys.executable, "-c", REOPEN, bank.path]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=True)
    answer, encoded, error = done.stdout.splitlines()
    assert answer == f"{expected} 3"
    # The texts by which it is recognised, the query, the fixed texts and nine phrases for each class, but
    # not the pool again.
    assert int(encoded) == 10 + len(VARIED_TEXTS) + 9 * len(CLASSES)
    assert "object, of the class WordHash" in error
    assert "icl.Bank.open(path, embedder=...)" in error


class Vocabulary:
    """Like TF-IDF, it gives zeros for a text with none of its words."""

    def __init__(self, words):
        self.words = words

    def encode(self, texts):
        return [[text.lower().split().count(word) for word in self.words] for text in texts]


@pytest.mark.parametrize(
    ("first", "second"), [(WordHash(0), WordHash(1)), (Vocabulary(["my", "i"]), Vocabulary(["i", "my"]))]
)
def test_two_embedder_objects_of_one_class_are_never_confused(create, first, second):
    banks = create(embedder=first), create(embedder=second)
    for bank, encoder in zip(banks, (first, second), strict=True):
        assert bank.labelled_set().pool.mean == pytest.approx(np.mean(encoder.encode(TEXTS), axis=0))
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        icl.Bank.open(banks[0].path, embedder=second).predictor()
    assert icl.Bank.open(banks[0].path).add("Labelling needs no embedder", "login").added == 1


def test_a_learner_object_goes_wherever_a_spec_does(create):
    bank, learner = create(), Constant("login")
    assert bank.predictor(learner).predict(["a"])[0].output == "login"
    assert next(bank.predict_rows(["a"], learner))["output"] == "login"
    assert bank.predictor(Copying(), max_shots=0).predict(["a"])[0].reply == "nothing"
    unlabelled = sorted((row["text"] for row in ROWS if not row["label"]), key=len)
    (picked,) = bank.select(1, "least-confidence", model=learner).examples
    assert len(picked.text) == len(unlabelled[-1])
    bank.skip(picked.id)
    held = [example.text for example in bank.select(8, holdout=True).examples]
    bank.label(list(map(GOLD.get, held)))
    estimate = bank.status(Constant(GOLD[held[0]])).estimate
    assert (estimate["model"], estimate["value"]) == (
        "Constant",
        [*map(GOLD.get, held)].count(GOLD[held[0]]) / 8,
    )
    with pytest.raises(icl.IclError, match="Pass label to its constructor"):
        bank.predictor(learner, label="billing")
    with pytest.raises(icl.IclError, match=r"an instance of icl\.Learner"):
        bank.predictor(Constant)


def test_a_banks_selecting_learner_gets_the_rounds_seed(create):
    seeds = []

    class Recording(Constant):
        def fit(self, labelled):
            seeds.append(labelled.seed)
            return super().fit(labelled)

    create().select(2, "least-confidence", model=Recording("login"), seed=5)
    assert seeds == [5]


def test_numpy_numbers_count_as_numbers(create):
    frame = pd.DataFrame({"id": range(60), "text": TEXTS, "label": [1, 2, None] * 20})
    banks = create(frame, classes=frame["label"].unique()), create(frame, classes=["1", "2"])
    for bank, (whole, real) in zip(banks, [(np.int64, np.float32), (int, float)], strict=True):
        bank.select(whole(3), "fast-votek", k=whole(5), rho=real(2.5), seed=whole(1))
        bank.label({whole(bank.pending[0].id): whole(2)})
        bank.skip(whole(bank.pending[0].id))
        bank.add("A new text", real(1))
        assert len(bank.nearest(["a"], whole(2))[0]) == 2
        assert bank.prompter(whole(500), max_shots=whole(1)).text("a").count("Label:") == 2
    assert banks[0].demonstrations == banks[1].demonstrations
    assert len(banks[0].demonstrations) == 42
    rounds = [json.loads((bank.path / "rounds" / "001.json").read_text()) | {"time": ""} for bank in banks]
    assert rounds[0] == rounds[1]
    predictors = (
        banks[0].predictor("knn", temperature=np.float32(0.1)),
        banks[1].predictor("knn", temperature=0.1),
    )
    assert predictors[0].predict(["my parcel"]) == predictors[1].predict(["my parcel"])


@pytest.fixture
def study(tmp_path):
    rows = [{"text": text, "label": label} for text, label in support_rows()[:100]]
    data = {"train": pd.DataFrame(rows[:80]), "test": datasets.Dataset.from_list(rows[80:])}
    keys = {"task": icl.Task(classes=CLASSES), "data": data, "embedder": WordHash(), "models": ["knn"]}
    keys |= {"methods": ["random"], "budgets": [6], "seeds": [0]}
    return lambda **changes: icl.run(keys | changes, tmp_path / "run", progress=False)


def cell_keys(results):
    return [cell["key"] for cell in results.cells]


def test_a_dict_with_tables_gives_what_its_file_gives(study, tmp_path):
    rows = pd.DataFrame(support_rows()[:100], columns=["text", "label"])
    rows[:80].to_csv(tmp_path / "train.csv")
    rows[80:].to_csv(tmp_path / "test.csv")
    (tmp_path / "task.yaml").write_text(json.dumps({"classes": CLASSES}))
    keys = {"task": "task.yaml", "data": {"train": "train.csv", "test": "test.csv"}, "seeds": [0, 1]}
    keys |= {"embedder": "toy_parts:WordHash", "methods": ["random", {"name": "fast-votek", "k": 5}]}
    (tmp_path / "study.yaml").write_text(json.dumps(keys | {"budgets": [6, 12], "models": ["knn"]}))
    from_file = icl.run(tmp_path / "study.yaml", tmp_path / "other", progress=False)
    methods = "random", {"name": "fast-votek", "k": np.int64(5)}
    from_dict = study(methods=methods, budgets=np.array([6, 12]), seeds=range(2))
    assert isinstance(from_dict, icl.Results)
    assert (len(from_dict.cells), from_dict.rows) == (8, from_file.rows)
    assert all_rows(from_dict) == all_rows(from_file) == all_rows(icl.report(tmp_path / "run"))
    assert cell_keys(study(methods=methods, budgets=[6, 12], seeds=[0, 1])) == cell_keys(from_dict)


class First(icl.Selector):
    def __init__(self, skip):
        self.skip = skip

    def propose(self, state, count):
        return np.flatnonzero(state.available)[self.skip :][:count]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"embedder": WordHash(n)},
        lambda n: {"models": [Constant(CLASSES[n])]},
        lambda n: {"models": [Constant("login", {"weights": np.arange(2000) == 1000 + n})]},
        lambda n: {"models": [icl.FewShot(Copying(CLASSES[n]))]},
        lambda n: {"models": [icl.FewShot(Copying(), max_shots=1 + n)]},
        lambda n: {"models": [{"model": Copying(CLASSES[n]), "max_shots": 0}]},
        lambda n: {"methods": [First(n)]},
    ],
)
def test_an_objects_results_are_kept_until_the_object_differs(study, make):
    first, again, other = (cell_keys(study(**make(n))) for n in (0, 0, 1))
    assert len(first) == 1
    assert first == again != other


def test_an_object_that_cannot_be_recognised_is_run_again_unless_it_has_a_fingerprint(study):
    learner = Constant("login", threading.Lock())
    with pytest.warns(icl.Notice, match="set its `fingerprint`"):
        assert cell_keys(study(models=[learner])) != cell_keys(study(models=[learner]))
    learner.fingerprint = "one"
    assert cell_keys(study(models=[learner])) == cell_keys(study(models=[learner]))


def test_a_function_is_a_metric(study):
    def share_right(outputs, golds):
        return np.mean(np.array(outputs) == golds)

    values = {row["metric"]: row["value"] for row in study(metrics=[share_right]).rows}
    assert values["share_right"] == pytest.approx(values["accuracy"])


@pytest.mark.usefixtures("empty_cache")
def test_a_model_object_on_a_server_is_forecast_and_capped_like_a_spec(tmp_path):
    with FaultyServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        learner = icl.FewShot("openai:mock", base_url=server.url, price={"input": 100, "output": 100})
        keys = {"task": {"classes": CLASSES}, "data": {"train": [row for row in ROWS if row["label"]]}}
        keys |= {"test_share": 0.25, "budgets": [0], "embedder": WordHash(), "models": [learner]}
        (row,) = icl.forecast(keys, tmp_path / "run", progress=False).models
        assert (row["model"], row["requests"]) == ("openai:mock", 10)
        probes = len(server.requests)
        assert len(icl.run(keys, tmp_path / "run", max_cost=0.001, progress=False).missing) == 1
        assert len(server.requests) == probes
        # The limit ends with the run.
        assert learner.engine.generate(["Hello"], 1)[0].text == "billing"
        assert icl.run(keys, tmp_path / "run", progress=False).spending["requests"] == 10
        server.shutdown()


def test_a_model_object_cannot_bring_a_retriever_that_the_study_would_replace(study):
    with pytest.raises(icl.IclError, match="retrieval is set for the whole study"):
        study(models=[icl.FewShot(Copying(), retrieval="random")])


def test_diagnostics_can_be_turned_off_and_added_later(study):
    assert study(diagnostics=False).cells[0]["diversity"] is None
    measured = study().cells[0]
    assert measured["diversity"] > 0
    assert study(diagnostics=False).cells[0] == measured


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_results_show_as_tables_in_which_text_stays_text(create):
    hostile = "<script>alert(1)</script> & <b>"
    bank = create([hostile, *TEXTS[:2]], classes=[hostile, "other"])
    picked = bank.select(3)
    pending = bank.pending
    bank.label({example.id: hostile for example in pending})
    shown = [bank, picked, pending, bank.demonstrations, bank.status(), bank.predictor().predict([hostile])]
    for result in shown:
        page = Page(result._repr_html_())
        assert "table" in page.tags
        assert not page.tags & {"script", "b"}
        assert hostile in page.text
    assert bank.demonstrations.to_frame()["label"].tolist() == [hostile] * 3
    assert "The first 30 of 40 rows." in create().demonstrations._repr_html_()


def test_a_task_object_reports_mistakes_like_a_file():
    with pytest.raises(icl.IclError, match=r"lables: unknown key\. Did you mean 'classes'"):
        icl.Task(lables=["a", "b"])
    assert icl.Task(classes=np.array([0, 1])).classes == {"0": "0", "1": "1"}
