"""Every built-in task, from its rows to its metric."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from bank_helpers import write_table
from helpers import MINILM, all_rows, plain_logprob, read_label
from task_rows import ROWS, write_rows
from transformers import AutoModelForCausalLM, AutoTokenizer

import icl
from icl.core.records import Demonstration
from icl.prompts.render import Renderer, parse_reply
from icl.tasks.loading import built_in_tasks, load_task
from icl.tasks.task import Task

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

METRICS = {
    "nq": ["exact_match"],
    "xsum": ["rouge_l"],
    "geoquery": ["test_suite_accuracy"],
    "multiwoz": ["joint_goal_accuracy"],
    "hellaswag": ["accuracy"],
    "civilcomments": ["accuracy", "macro_f1", "worst_group_accuracy"],
    "amazon": ["accuracy", "macro_f1", "p10_accuracy"],
}


def knowing(task, **settings):
    return {"model": "task_rows:Knowing", "task": task, **settings}


def prompts(results, cell):
    return json.loads(gzip.decompress((results.folder / "prompts" / f"{cell['key']}.json.gz").read_bytes()))


@pytest.mark.parametrize("name", built_in_tasks())
@pytest.mark.slow
def test_right_replies_score_in_full_and_a_language_model_runs(run, tiny_model, tmp_path, name):
    # It has GPT-2's tokenizer and window, so the same prompts fit.
    tiny = {"model": f"hf:{tiny_model(window=1024)}", "as": "tiny", "max_shots": 1, "max_new_tokens": 3}
    models = [knowing(name), knowing(name, scoring="generate", **{"as": "writing"}), tiny]
    results = run(**write_rows(tmp_path, name), models=models, smallest_group=2, test_size=6)
    expected = dict.fromkeys(METRICS.get(name, ["accuracy", "macro_f1"]), 1)
    for model in "task_rows:Knowing", "writing":
        assert {row["metric"]: row["value"] for row in results.rows if row["model"] == model} == expected
    assert (results.cells[-1]["mean_shots"], results.cells[-1]["too_long"]) == (1, 0)


@pytest.mark.slow
def test_each_question_is_scored_on_its_own_choices(run, tiny, tmp_path):
    results = run(**write_rows(tmp_path, "hellaswag"), models=[tiny()], test_size=3)
    folder = tiny()["model"].removeprefix("hf:")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    assert len(all_rows(results)) == 3
    for row, prompt in zip(all_rows(results), prompts(results, results.cells[0]), strict=True):
        start, means = len(tokenizer(prompt)["input_ids"]), {}
        for choice in row["probabilities"]:
            ids = tokenizer(f"{prompt} {choice}")["input_ids"]
            means[choice] = plain_logprob(model, ids, start) / (len(ids) - start)
            assert choice.endswith(f"{prompt.split()[-1]}.")
        assert row["output"] == max(means, key=means.get)
        assert row["confidence"] == pytest.approx(max(means.values()), abs=1e-3)


@pytest.mark.parametrize(
    ("state", "instead", "wrong"), [("predicted", '{"x": "y"}', 3), ("predicted", "Hm", 2), ("gold", "Hm", 1)]
)
@pytest.mark.slow
def test_a_mistake_stays_in_the_dialogue_unless_the_gold_state_is_fed(run, tmp_path, state, instead, wrong):
    keys = write_rows(tmp_path, "multiwoz") | {"models": [knowing("multiwoz", slip=3, instead=instead)]}
    results = run(**keys, state=state)
    assert results.rows[0]["value"] == pytest.approx(1 - wrong / ROWS)
    assert any('State: {"x": "y"}' in text for text in prompts(results, results.cells[0])) == (wrong == 3)


def test_a_turn_is_never_its_own_demonstration_whatever_its_state(run, tmp_path):
    keys = write_rows(tmp_path, "multiwoz") | {"data": {"train": "test.jsonl", "test": "test.jsonl"}}
    results = run(**keys | {"budgets": ["all"]}, models=[knowing("multiwoz", slip=3, instead='{"x": "y"}')])
    shown = {row["id"]: set(row["demonstration_ids"]) for row in all_rows(results)}
    assert len(shown) == ROWS
    assert shown == {turn: shown.keys() - {turn} for turn in shown}


def test_an_edited_database_is_not_answered_from_old_verdicts(run, tmp_path):
    keys = write_rows(tmp_path, "geoquery") | {
        "models": [knowing("geoquery", slip=0, instead="DROP TABLE t")]
    }
    assert run(**keys).rows[0]["value"] == pytest.approx(1 - 1 / ROWS)
    with closing(sqlite3.connect(tmp_path / "db/one.sqlite")) as database:
        database.executescript("INSERT INTO t VALUES (9, 'y')")
    assert run(**keys).rows[0]["value"] == 0


def test_a_dialogues_demonstration_shows_only_the_change():
    task = load_task("multiwoz")
    turn = task.example(
        {"previous_state": '{"b": "1", "a": "X"}', "system_utterance": "", "user_utterance": "u"}
    )
    prompt = Renderer(task).render([Demonstration(turn, '{"a": "x", "c": "2"}')], turn)
    assert 'State: {"a": "x", "b": "1"}\nSystem: \nUser: u\nChange: {"b": null, "c": "2"}\n\n' in prompt


def test_markup_is_taken_out_of_scenes_and_their_endings():
    cells = {
        "activity_label": "a",
        "ctx": "[header] How to sit [title] Bend. [step] Then",
        "endings": '["[step] sit", "go"]',
    }
    assert list(load_task("hellaswag").normalize_inputs(cells, "here").values())[1:] == [
        "How to sit. Bend. Then",
        '["sit", "go"]',
    ]


QUIZ = {"name": "quiz", "inputs": ["q", "a", "b", "c"], "choices": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("given_as", "cell", "output"), [("text", "1", "1"), ("position", "1", "0"), ("letter", "b", "0")]
)
def test_the_right_choice_is_read_only_as_the_task_says(given_as, cell, output):
    task = Task(**QUIZ, output_as=given_as)
    question = task.example({"q": "?", "a": "1", "b": "0", "c": ""})
    assert read_label(task, cell, "here", question) == output
    with pytest.raises(icl.IclError, match=f"here: '2' is not the {given_as} of a choice"):
        read_label(task, "2", "here", question)
    assert [parse_reply(task, reply, question) for reply in ("(B)", "Answer: A", "C", "A or B")] == [
        "0",
        "1",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("nq", "['a' 'b']", "not a JSON list"),
        ("nq", '{"text": ["a"]}', "not a JSON list"),
        ("multiwoz", "[1]", "not a JSON object"),
        ("civilcomments", "7", "not a label"),
    ],
)
def test_an_output_of_the_wrong_form_is_named(name, cell, message):
    with pytest.raises(icl.IclError, match=f"line 3: .*{message}"):
        read_label(load_task(name), cell, "line 3")


def test_a_bank_of_multiple_choice_questions(tmp_path, tiny):
    (tmp_path / "quiz.yaml").write_text(json.dumps(QUIZ))
    pool = write_table(
        tmp_path / "p.csv", "qabc", [("Sky?", "blue", "red", ""), ("Grass?", "red", "green", "grey")]
    )
    bank = icl.Bank.create(tmp_path / "b", pool, task=tmp_path / "quiz.yaml", embedder=MINILM)
    ids = {example.fields["q"]: example.id for example in bank.select(2, "random").examples}
    bank.label({ids["Sky?"]: "Blue", ids["Grass?"]: "b"})
    assert {shown.output for shown in bank.demonstrations} == {"blue", "green"}
    first = next(bank.predict_rows(pool, tiny()["model"], show_prompt=True))
    assert first["output"] in ("blue", "red")
    assert "Q: Grass?\nAnswer: green" in first["prompt"]


@pytest.mark.parametrize(
    ("name", "reply", "output"),
    [
        ("hellaswag", "The answer is A. The man runs.", "w"),
        ("hellaswag", "I think it is a B", None),
        ("hellaswag", "C. It is not A or B.", "y"),
        ("hellaswag", "A. It is not A or B.", None),
        ("hellaswag", "The best choice is A. Option B makes little sense.", "w"),
        ("geoquery", "Here:\n```SQL \r\nSELECT 1\r\n```\nDone.", "SELECT 1"),
        ("geoquery", "SQL: `SELECT 1`", "SELECT 1"),
        ("geoquery", "SELECT `a` FROM t", "SELECT `a` FROM t"),
        ("nq", "Answer: Paris", "Paris"),
    ],
)
def test_a_reply_is_read_without_its_wrapping(name, reply, output):
    query = load_task("hellaswag").example({"activity_label": "a", "ctx": "b", "endings": '["w", "x", "y"]'})
    assert parse_reply(load_task(name), reply, query) == output


def test_a_gold_output_keeps_its_meaning():
    assert read_label(Task(name="t", classes=["yes", "no"], threshold=0.5), "yes", "here") == "yes"
    question = Task(**QUIZ).example({"q": "?", "a": "CO", "b": "Co", "c": ""})
    assert read_label(Task(**QUIZ), "CO", "here", question) == "CO"
    cells = {"[1969]": '["1969"]', "[sic] it": '["[sic] it"]'}
    assert {cell: read_label(load_task("nq"), cell, "here") for cell in cells} == cells
