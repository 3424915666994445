"""Tags, from the task's file to the report."""

import json

import numpy as np
import pandas as pd
import pytest
from bank_helpers import write_table
from helpers import all_rows, read_csv
from sklearn.metrics import f1_score, precision_recall_fscore_support
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.learners.embedding_predictor import best_threshold
from icl.prompts.render import parse_reply

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
WORDS = {"refund": "repay", "card": "visa", "late": "overdue", "pin, code": "digits"}
TAGS = list(WORDS)
TASK = icl.Task(classes=TAGS, multi_label=True)


def make_rows(count, seed):
    """A text has a word for each of its tags, which is not the tag's name."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        tags = [tag for tag in TAGS if rng.random() < 0.3]
        rows.append({"text": " ".join([*map(WORDS.get, tags), "please", f"n{seed}x{number}"]), "label": tags})
    return rows


POOL, TEST = make_rows(120, 0), make_rows(60, 1)
GOLD = {row["text"]: row["label"] for row in POOL}


def one_hot(lists):
    return np.array([[tag in (tags or []) for tag in TAGS] for tags in lists])


@pytest.fixture
def bank(tmp_path):
    return icl.Bank.create(
        tmp_path / "bank", list(GOLD), classes=TAGS, multi_label=True, embedder="toy_parts:WordHash"
    )


def label(bank, count, **options):
    return bank.label([GOLD[example.text] for example in bank.select(count, **options).examples])


def stored(bank):
    return [demo.output for demo in icl.Bank.open(bank.path).demonstrations]


@pytest.mark.parametrize(
    "cell",
    [
        "refund; card",
        "Card;REFUND;",
        "card, refund",
        "card|refund",
        "card\nrefund",
        '["card", "refund", "card"]',
        "['card', 'refund']",
        "['card' 'refund']",
        '{"choices": ["card", "refund"]}',
    ],
)
def test_every_spelling_of_a_list_is_the_same_label(cell):
    assert TASK.output_type.read_cell(cell, TASK.placeholder) == ["refund", "card"]


def test_a_sheet_tells_no_tags_from_no_answer_and_names_a_wrong_row(bank):
    picked = bank.select(5)
    answers = ["pin, code; late", "none", "", "skip", "[]"]

    def fill_in():
        rows = [
            [row["id"], row["text"], answer]
            for row, answer in zip(read_csv(picked.sheet), answers, strict=True)
        ]
        return write_table(bank.path.parent / "filled.csv", ["id", "text", "label"], rows, delimiter=";")

    for wrong, message in (
        ("card; refnd", "line 4: 'refnd' is not a tag. Did you mean 'refund'"),
        (";", "line 4"),
        ("[0, 1]", "'0' is not a tag"),
    ):
        answers[2] = wrong
        with pytest.raises(icl.IclError, match=message):
            bank.label(fill_in())
    assert stored(bank) == []
    answers[2] = ""
    assert bank.label(fill_in()) == icl.Recorded(added=3, skipped=1)
    assert (stored(bank), bank.pending) == ([["late", "pin, code"], [], []], [picked.examples[2]])
    assert bank.label({picked.examples[0].id: {"pin, code", "late"}}).unchanged == 1


def test_the_terminal_takes_parts_of_names_numbers_and_new_tags(bank):
    bank.select(4)
    typed = "ref; lat\nnonsense; card\nnone\n2,1\n/new urgent\nurgent\n"
    assert CliRunner().invoke(app, ["label", str(bank.path)], input=typed).exit_code == 0
    assert stored(bank) == [["refund", "late"], [], ["refund", "card"], ["urgent"]]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "label-studio", "dataset"])
def test_an_export_gives_the_same_labels_back(bank, tmp_path, kind):
    label(bank, 20, method="random")
    assert [] in stored(bank)
    source = bank.to_dataset() if kind == "dataset" else tmp_path / f"out.{'json' if '-' in kind else kind}"
    if kind != "dataset":
        bank.export(source, kind)
    assert bank.label(source) == icl.Recorded(unchanged=20)


def test_label_studios_flat_export_and_its_config(bank, tmp_path):
    ids = [example.id for example in bank.select(4).examples]
    answers = [{"label": {"choices": ["card", "refund"]}}, {"label": "late"}, {}]
    flat = [{"icl_id": one, "annotation_id": 1, **answer} for one, answer in zip(ids, answers, strict=False)]
    (tmp_path / "min.json").write_text(json.dumps([*flat, {"icl_id": ids[3]}]))
    bank.label(tmp_path / "min.json")
    assert stored(bank) == [["refund", "card"], ["late"], []]

    def label_last(export):
        (tmp_path / "other.json").write_text(json.dumps([export | {"icl_id": ids[3]}]))
        bank.label(tmp_path / "other.json")
        return stored(bank)[-1]

    def answered(value):
        return {"data": {"icl_id": ids[3]}, "annotations": [{"result": [{"value": value}]}]}

    assert label_last({"annotation_id": 2, "topics": "late"}) == ["late"]
    assert label_last(answered({"taxonomy": [["card"]]})) == ["card"]
    with pytest.raises(icl.IclError, match="The export has"):
        label_last(answered({"rating": 3}))
    bank.export(tmp_path / "tasks.json", "label-studio")
    config = (tmp_path / "tasks.config.xml").read_text()
    assert 'choice="multiple"' in config
    assert "required" not in config


@pytest.mark.parametrize(
    ("reply", "tags"),
    [
        ('["late", "card"]', ["card", "late"]),
        ("[]", []),
        ("None.", []),
        ("Labels: card, late", ["card", "late"]),
        ("- card\n- pin, code", ["card", "pin, code"]),
        ('<think>["refund"]</think>```json\n{"tags": ["card"]}\n```', ["card"]),
        ('It is no refund. The answer is:\n["card"]', ["card"]),
        ('["card", "fraud"]', None),
        ("card, but not refund", None),
        ('It would be wrong to say ["card"] here.', None),
        ('These do not apply: ["refund"]', None),
        ('Available labels: ["refund", "card"]\nApplicable: card', None),
        ("[ ] refund\n[x] card", None),
        ("[refund, card]", ["refund", "card"]),
        ('["card"] or ["late"]', None),
        ('{"absent": ["card"]}', None),
        ('["card", "la', None),
        ("", None),
    ],
)
def test_a_reply_gives_its_tags_or_nothing(reply, tags):
    assert parse_reply(TASK, reply) == tags


def test_a_list_without_brackets_that_was_cut_off_may_lack_tags():
    assert parse_reply(TASK, "card, late", cut_off=True) is None


# Giving every text every tag would score 0.46.
@pytest.mark.parametrize(("model", "least"), [("hybrid", 0.9), ("knn", 0.7), ("linear", 0.85)])
def test_each_learner_learns_tags_and_answers_alike_in_any_batch(bank, model, least):
    label(bank, 40)
    predictor = bank.predictor(model)
    predictions = predictor.predict(TEST)
    outputs = [one.output for one in predictions]
    assert f1_score(one_hot(row["label"] for row in TEST), one_hot(outputs), average="micro") > least
    assert [] in outputs
    assert predictor.predict(TEST[7:8])[0].probabilities == pytest.approx(
        predictions[7].probabilities, abs=1e-5
    )
    assert 0 < predictions.to_frame()["probability"].min() < 1


@pytest.mark.parametrize("model", ["hybrid", "knn", "linear"])
def test_a_label_that_is_left_out_has_no_effect(bank, model):
    label(bank, 12)
    first = bank.demonstrations[0].example
    seen = []
    for tags in [], TAGS:
        bank.label({first.id: tags})
        seen.append(bank.predictor(model).predict([first], leave_out_same=True)[0].probabilities)
    assert seen[0] == pytest.approx(seen[1])


def test_hybrid_predicts_a_tag_from_its_name_alone_also_without_the_pool(tmp_path):
    named = [row["text"].replace("repay", "refund").replace("visa", "card") for row in POOL]
    bank = icl.Bank.create(
        tmp_path / "b", named, classes=TAGS, multi_label=True, embedder="toy_parts:WordHash"
    )
    for file in bank.path.glob("pool-*"):
        file.unlink()
    predictor = icl.Bank.open(bank.path, embedder="toy_parts:WordHash").predictor()
    assert [one.output for one in predictor.predict(["refund card please", "please n0x1"])] == [
        ["refund", "card"],
        [],
    ]


def test_shards_of_labels_do_about_as_well_as_one_fit(bank, monkeypatch):
    label(bank, 90, method="random")
    monkeypatch.setattr("icl.learners.hybrid.tags.MAX_SHARD_LABELS", 40)
    outputs = [one.output for one in bank.predictor().predict(TEST)]
    assert f1_score(one_hot(row["label"] for row in TEST), one_hot(outputs), average="micro") > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_is_the_best_there_is(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random((20, 3)).round(1) + 0.01
    targets = rng.random((20, 3)) < probabilities
    best = max(
        f1_score(targets, probabilities >= value, average="micro") for value in np.unique(probabilities)
    )
    chosen = probabilities >= best_threshold(probabilities, targets.astype(float))
    assert f1_score(targets, chosen, average="micro") == pytest.approx(best)


def test_status_and_predictions_on_the_command_line(bank, tmp_path):
    label(bank, 6)
    held = bank.select(30, holdout=True).examples
    bank.label([GOLD[example.text] for example in held])
    status = bank.status()
    outputs = [one.output for one in bank.predictor().predict(held)]
    expected = f1_score(one_hot(GOLD[example.text] for example in held), one_hot(outputs), average="micro")
    assert (status.estimate["metric"], status.estimate["value"]) == ("micro_f1", pytest.approx(expected))
    assert status.estimate["low"] < expected <= status.estimate["high"]
    assert list(status.classes.values()) == one_hot(stored(bank)).sum(axis=0).tolist()

    queries = write_table(tmp_path / "q.csv", ["text"], [[example.text] for example in held])
    arguments = ["predict", str(bank.path), "--embedder", "toy_parts:WordHash"]
    CliRunner().invoke(app, [*arguments, str(queries), "-o", str(tmp_path / "out.parquet")])
    written = pd.read_parquet(tmp_path / "out.parquet")["output"]
    assert list(map(set, written)) == [set(GOLD[example.text]) for example in held]
    # No longer the labelled text itself, which would get its label.
    empty = held[outputs.index([])].text + "."
    assert CliRunner().invoke(app, [*arguments, "--query", empty]).stdout.startswith("[]\nStatus: ok")


def tag_count(outputs, golds):
    return sum(len(set(output or []) & set(gold)) for output, gold in zip(outputs, golds, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("design", [{"seeds": [0]}, {"replicates": 2}])
def test_a_studys_scores_are_those_of_scikit_learn(tmp_path, tiny_model, design):
    train = write_table(
        tmp_path / "train.csv", ["text", "label"], [(text, "; ".join(tags)) for text, tags in GOLD.items()]
    )
    study = {
        "task": {"classes": TAGS, "multi_label": "true", "max_new_tokens": 24},
        "data": {"train": str(train), "test": TEST[:16]},
        "embedder": WordHash(),
        "methods": ["adaptive"],
        "budgets": [6],
        "models": ["hybrid", {"model": f"hf:{tiny_model()}", "max_shots": 1, "as": "tiny"}],
        "metrics": ["micro_f1", tag_count],
    }
    with pytest.warns(icl.Notice, match="nothing applies"):
        results = icl.run(study | design, tmp_path / "run", progress=False)
    assert {row["status"] for row in all_rows(results)} == {"ok"}
    for model in "hybrid", "tiny":
        cells = [cell for cell in results.cells if cell["model"] == model]
        rows = [
            json.loads(line)
            for cell in cells
            for line in list((results.folder / "cells" / f"{cell['key']}.jsonl").open())[1:]
        ]
        golds, outputs = one_hot(row["gold"] for row in rows), one_hot(row["output"] for row in rows)
        scores = {row["metric"]: row["mean"] for row in results.scores if row["model"] == model}
        assert scores == pytest.approx(
            {
                "micro_f1": f1_score(golds, outputs, average="micro"),
                "macro_f1": f1_score(golds, outputs, average="macro"),
                "exact_match": (golds == outputs).all(axis=1).mean(),
                "tag_count": (golds & outputs).sum(),
            }
        )
        by_tag = {
            row["name"]: [row["precision"] or 0, row["recall"], row["f1"], row["support"]]
            for row in results.breakdown
            if row["model"] == model
        }
        expected = np.transpose(precision_recall_fscore_support(golds, outputs, zero_division=0))
        assert np.allclose([by_tag[tag] for tag in TAGS], expected)
    assert "F1 of each tag or field" in (results.folder / "report" / "index.html").read_text()
    assert icl.report(results.folder).breakdown == results.breakdown


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bank: bank.predictor("hybrid", llm="knn"), "llm takes a language model"),
        (lambda bank: bank.select(2, "entropy", model="hybrid"), "use adaptive, votek or least-confidence"),
        (lambda bank: icl.Task(multi_label=True), "needs `classes`"),
        (lambda bank: icl.Task(classes=TAGS, multi_label=True, schema={}), "do not go together"),
    ],
)
def test_what_cannot_work_with_tags_says_so(bank, call, message):
    with pytest.raises(icl.IclError, match=message):
        call(bank)


def test_a_users_learner_that_gives_one_tag_and_no_list_is_refused(bank):
    class OneTag(icl.Learner, icl.Predictor):
        def __init__(self):
            pass

        def fit(self, labelled):
            icl.Predictor.__init__(self, labelled)
            return self

        def answer(self, queries, left_out):
            return [icl.Prediction("card") for _ in queries]

    with pytest.raises(icl.IclError, match="The learner gave 'card'"):
        bank.predictor(OneTag()).predict(["a"])
