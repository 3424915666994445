"""Predicting with a bank, exporting it, and using it from other frameworks."""

import json
import re

import networkx
import pyarrow.parquet
import pytest
from bank_helpers import CLASSES, GOLD, contents, label_pending, make_bank, write_table
from helpers import (
    GPT2,
    MINILM,
    POOL_CSV,
    SMOL_CHAT,
    SUPPORT_TASK,
    read_csv,
    run_icl,
    stored_rows,
    support_rows,
)
from transformers import AutoTokenizer
from typer.testing import CliRunner

import icl
from icl.bank import predicting
from icl.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

QUERIES = [text for text, _ in support_rows("test")[:16]]
BRACES = 'My payment {"a": 1} of {q} failed: {{ 7*7 }} <|endoftext|>'


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.slow
def test_the_commands_from_pool_to_export(tmp_path):
    pool, bank = write_table(tmp_path / "p.csv", ["Body"], zip(GOLD)), tmp_path / "b"
    command(
        "init", bank, "--pool", pool, "--text", "body", "--classes", ", ".join(CLASSES), "--embedder", MINILM
    )
    assert (
        json.loads(
            command("select", bank, "-n", 20, "--method", "fast-votek", "--method-setting", "k=20", "--json")
        )["round"]
        == 1
    )
    rows = [[row["id"], row["body"], GOLD[row["body"]]] for row in read_csv(bank / "rounds/001.csv")]
    assert "20 added" in command(
        "label", bank, "--from", write_table(tmp_path / "s.csv", ["id", "body", "label"], rows)
    )
    status = json.loads(command("status", bank, "--json"))
    assert (status["labelled"], sum(status["classes"].values()), status["estimate"]) == (20, 20, None)
    assert "not a random sample" in " ".join(command("status", bank).split())
    assert command("predict", bank, "--query", rows[3][1], "--model", "knn").startswith(rows[3][2])
    command("export", bank, "--format", "jsonl", "-o", tmp_path / "o.jsonl")
    assert [list(json.loads(line).values()) for line in (tmp_path / "o.jsonl").open()] == rows
    refused = run_icl("export", bank, "--format", "jsonl", "-o", bank / "labels.jsonl")
    assert (refused.returncode, "would be lost" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_a_bank_predicts_what_the_study_measured(tmp_path, run, tiny):
    study = run(
        methods=["mfl"],
        pool_size=400,
        test_size=100,
        models=[tiny(smooth=True, calibrate=True, blend=True), {"model": "knn", "smooth": True}],
    )
    picks = json.loads(next((study.folder / "selections").iterdir()).read_text())["picks"]
    bank = icl.Bank.create(tmp_path / "b", POOL_CSV, task=SUPPORT_TASK, embedder=MINILM)
    for pick in picks:
        bank.add(pick["fields"], pick["output"])
    predictors = (
        icl.FewShot(tiny()["model"], max_context=96, retrieval="similar").fit(bank),
        bank.predictor("knn"),
    )
    for cell, predictor in zip(study.cells, predictors, strict=True):
        expected = {int(row["id"]): row["probabilities"] for row in stored_rows(study, cell)}
        for number, found in enumerate(predictor.predict(QUERIES), 1):
            assert found.probabilities == pytest.approx(expected[number], abs=1e-4)
            assert predictor.predict([QUERIES[number - 1]])[0].demonstration_ids == found.demonstration_ids


def test_a_file_is_predicted_row_for_row_in_every_format(bank, tmp_path, monkeypatch):
    monkeypatch.setattr(predicting, "ROWS_AT_ONCE", 3)
    queries = [*QUERIES[:4], "", "=1+1", QUERIES[0]]
    source = write_table(
        tmp_path / "q.csv", ["id", "text"], [(f"00{n}", text) for n, text in enumerate(queries)]
    )
    rows = json.loads(command("predict", bank.path, source, "--model", "knn", "--json"))
    assert [(row["id"], row["text"]) for row in rows] == [(f"00{n}", text) for n, text in enumerate(queries)]
    expected = [bank.predictor("knn").predict([text])[0].output if text else None for text in queries]
    assert [row["output"] for row in rows] == expected
    assert rows[4]["status"] == "invalid"
    assert rows[0]["demonstration_ids"] == [shown.example.id for shown in bank.nearest(queries[:1], 5)[0]]
    for ending in "jsonl", "parquet", "csv":
        command("predict", bank.path, source, "--model", "knn", "-o", tmp_path / f"o.{ending}")
    assert list(map(json.loads, (tmp_path / "o.jsonl").open())) == rows
    assert pyarrow.parquet.read_table(tmp_path / "o.parquet").to_pylist() == rows
    assert read_csv(tmp_path / "o.csv")[5]["text"] == "'=1+1"
    with pytest.raises(icl.IclError, match="would be lost"):
        command("predict", bank.path, source, "--model", "knn", "-o", source)


@pytest.mark.slow
def test_the_prompt_shown_holds_the_demonstrations_named(bank, tiny):
    bank.add(BRACES, "billing")
    options = ["--model", tiny()["model"], "--max-shots", 2, "--show-prompt", "--json"]
    row = json.loads(command("predict", bank.path, "--query", BRACES, *options))
    by_id = {key: f"Text: {text}\nLabel: {label}\n\n" for key, text, label in contents(bank)}
    assert row["prompt"] == "".join(map(by_id.get, row["demonstration_ids"])) + f"Text: {BRACES}\nLabel:"
    assert row["prompt"].count(BRACES) == 2


@pytest.mark.slow
def test_prompts_for_another_client(bank):
    text = bank.prompter(200, tokenizer=GPT2, max_new_tokens=10).text(QUERIES[0])
    assert 140 < len(AutoTokenizer.from_pretrained(GPT2)(text)["input_ids"]) <= 190
    assert text.startswith(f"Answer with one of these labels: {', '.join(CLASSES)}.")
    messages = bank.prompter(300, tokenizer=SMOL_CHAT).messages(QUERIES[0])
    rendered = AutoTokenizer.from_pretrained(SMOL_CHAT).apply_chat_template(
        messages, add_generation_prompt=True
    )
    assert 200 < len(rendered["input_ids"]) <= 300 - 32
    prompter = bank.prompter(max_shots=2)
    assert [message["role"] for message in prompter.messages("hi")] == ["user", "assistant"] * 2 + ["user"]
    assert prompter.parse("**Billing**.") == "billing"


@pytest.mark.slow
def test_exports(bank, tmp_path):
    bank.add("bell\x07 <script>", "login")
    held = bank.select(2, holdout=True).examples
    bank.label({example.id: "login" for example in held})
    expected = [dict(zip(["id", "text", "label"], row, strict=True)) for row in contents(bank)]
    bank.export(tmp_path / "o.parquet", "parquet")
    assert pyarrow.parquet.read_table(tmp_path / "o.parquet").to_pylist() == expected
    dataset = bank.to_dataset()
    assert [row | {"label": dataset.features["label"].int2str(row["label"])} for row in dataset] == expected
    assert list(bank.to_dataset(holdout=True)["id"]) == [example.id for example in held]

    bank.export(tmp_path / "o.graphml", "graphml", k=3)
    graph = networkx.read_graphml(tmp_path / "o.graphml")
    assert (
        sorted(state for _, state in graph.nodes(data="state") if state != "unlabelled")
        == ["holdout"] * 2 + ["labelled"] * 25
    )
    vectors = bank.labelled_set().space.embed([bank.task.example(text) for text in list(GOLD)[:120]])
    assert set(graph["m5"]) == {f"m{row}" for row in (vectors @ vectors[5]).argsort()[-4:-1]}


def test_langchain_passes_text_through_both_templates(bank):
    prompts = pytest.importorskip("langchain_core.prompts")
    from icl.integrations.langchain import BankExampleSelector

    selector = BankExampleSelector(bank, used_in="text", k=2)
    selector.add_example({"text": BRACES, "label": "billing"})
    other = bank.nearest([BRACES], 2)[0][0]
    example = prompts.PromptTemplate.from_template("{text} -> {label}")
    template = prompts.FewShotPromptTemplate(
        example_selector=selector, example_prompt=example, suffix="{text} ->", input_variables=["text"]
    )
    assert (
        template.format(text=BRACES)
        == f"{other.example.text} -> {other.output}\n\n{BRACES} -> billing\n\n{BRACES} ->"
    )
    chat = prompts.FewShotChatMessagePromptTemplate(
        example_selector=BankExampleSelector(bank, used_in="chat", k=1),
        example_prompt=prompts.ChatPromptTemplate([("human", "{text}"), ("ai", "{label}")]),
        input_variables=["text"],
    )
    assert [message.content for message in chat.invoke({"text": BRACES}).messages] == [BRACES, "billing"]


@pytest.mark.parametrize("kind", ["Predict", "ChainOfThought"])
def test_dspy_sends_each_query_its_own_demonstrations(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))
    dspy = pytest.importorskip("dspy")
    from dspy.utils.dummies import DummyLM

    from icl.integrations.dspy import BankFewShot, trainset

    bank = make_bank(tmp_path)
    bank.add(BRACES, "billing")
    bank.add("Where is my parcel?", "delivery")
    options = {"rationale_field_type": str} if kind == "ChainOfThought" else {}
    program = BankFewShot(bank, getattr(dspy, kind)("text -> label", **options), k=1).deepcopy()
    model = DummyLM([dict.fromkeys(program.predictors()[0].signature.output_fields, "billing")] * 2)
    with dspy.context(lm=model):
        assert [program(text=text).label for text in ("My payment failed", "A late parcel")] == [
            "billing"
        ] * 2
    sent = [" ".join(message["content"] for message in call["messages"]) for call in model.history]
    assert [(BRACES in text, "Where is my parcel?" in text) for text in sent] == [
        (True, False),
        (False, True),
    ]
    assert trainset(bank)[1].inputs().toDict() == {"text": "Where is my parcel?"}
    with pytest.raises(icl.IclError, match="text -> label"):
        BankFewShot(bank, dspy.Predict("question -> answer"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bank/rounds/005.json", "rounds alone"),
        ("o.xlsx", "another ending"),
        ("bank-pool.csv", "has the name of the bank's pool"),
        (".", "is a folder. Name a file"),
    ],
)
def test_an_export_that_would_do_harm_is_refused(bank, tmp_path, name, message):
    with pytest.raises(icl.IclError, match=message):
        bank.export(tmp_path / name, "csv")


def test_an_output_that_is_cut_off_is_reported(tmp_path, tiny):
    bank = make_bank(tmp_path, classes=None)
    with pytest.warns(icl.Notice, match="cut off, the first at id 1"):
        command(
            "predict", bank.path, "--query", "hi", "--model", tiny()["model"], "--set", "max_new_tokens=2"
        )


def test_a_query_that_is_cut_or_stands_alone_is_reported(bank, tiny, tmp_path):
    prompter = bank.prompter(96, tokenizer=GPT2, max_new_tokens=4)
    with pytest.warns(icl.Notice, match="end was cut off"):
        cut = prompter.text("word " * 200)
    with pytest.warns(icl.Notice, match="No demonstration fits"):
        assert prompter.text("word " * cut.count("word ")).count(bank.task.separator) <= 1
    source = write_table(tmp_path / "q.csv", ["id", "text"], [("a", "word"), ("b", "word " * 200)])
    with pytest.warns(icl.Notice, match="shortened to fit the context, the first at id b"):
        list(bank.predict_rows(source, tiny()["model"], max_context=96, calibrate=False))


def test_empty_and_mistaken_calls(bank):
    made = bank.predictor().predict(["", QUERIES[0], " "])
    assert [one.status for one in made] == ["invalid", "ok", "invalid"]
    assert bank.prompter().parse(None) is None
    for call in bank.skip, bank.reopen, lambda label: bank.add("a text", label):
        with pytest.raises(icl.IclError, match=r"are text or numbers. Got None"):
            call(None)
        with pytest.raises(icl.IclError, match=r"no id '7'|no answer for the id 7|'7' is not a class"):
            call(7)
    with pytest.raises(icl.IclError, match=r"bank\.predictor\('knn'\)"):
        icl.FewShot("knn")


def test_classes_that_may_be_counted_from_1_are_refused(tmp_path):
    rows = [(text, code) for text, code in zip(QUERIES, ["1", "2", ""], strict=False)]
    with pytest.raises(icl.IclError, match="from 0 or from 1"):
        make_bank(tmp_path, rows, ("text", "label"))


def test_predictions_for_the_holdout_are_said_not_to_be_its_labels(bank):
    held_out = [example.text for example in bank.select(3, holdout=True).examples]
    label_pending(bank)
    with pytest.warns(icl.Notice, match="2 of the rows are in the hold-out"):
        assert len(list(bank.predict_rows([*held_out[:2], "Another text"], "knn"))) == 3


def test_status_asks_for_no_more_texts_than_the_pool_has_left(bank):
    assert re.findall(r"-n (\d+)", " ".join(bank.status("knn").next_steps)) == ["48"]
    bank.select(96, "random")
    label_pending(bank)
    assert "icl select" not in " ".join(bank.status("knn").next_steps)


def test_an_open_bank_retrieves_a_label_that_another_process_has_added(bank):
    text = "My parrot has eaten the voucher"
    assert bank.nearest([text], 1)[0][0].example.text != text
    icl.Bank.open(bank.path).add(text, "billing")
    assert bank.nearest([text], 1)[0][0].example.text == text
