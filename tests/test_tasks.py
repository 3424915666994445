import pytest
from helpers import demonstrations, read_label

import icl
from icl.prompts.render import Renderer, parse_reply
from icl.tasks.loading import load_task
from icl.tasks.task import Task


def task_from(tmp_path, text):
    path = tmp_path / "mine.yaml"
    path.write_text(text, encoding="utf-8")
    return load_task(path)


@pytest.mark.parametrize(
    ("name", "cell", "label"),
    [
        ("trec", "2", "DESC"),
        ("trec", "hum", "HUM"),
        ("ag_news", "3", "Sci/Tech"),
        ("ag_news", "3.0", "Sci/Tech"),
        ("ag_news", "technology", "Sci/Tech"),
        ("sst5", "0", "very negative"),
        ("dbpedia", "10", "Plant"),
    ],
)
def test_a_cell_names_a_label_by_position_name_or_word(name, cell, label):
    assert read_label(load_task(name), cell, "here") == label


def test_yaml_labels_stay_the_strings_they_are(tmp_path):
    task = task_from(tmp_path, "classes: [yes, no, NA, None, null, 007, 1.0, 1]")
    labels = ["yes", "no", "NA", "None", "null", "007", "1.0", "1"]
    assert list(task.classes) == labels
    assert [read_label(task, label, "here") for label in labels] == labels


def test_numbers_are_not_positions_when_labels_are_numbers():
    task = Task(name="stars", classes=["1", "2", "3"])
    assert read_label(task, "1", "here") == "1"
    with pytest.raises(icl.IclError, match="line 4: '0' is not a label"):
        read_label(task, "0", "line 4")


def test_a_misspelt_label_gets_a_suggestion(support):
    with pytest.raises(icl.IclError, match=r"line 9: 'biling' .* Did you mean 'billing'"):
        read_label(support, "biling", "line 9")


@pytest.mark.parametrize("text", ['{"a": 1}', "{q}", "{{ 7*7 }}", "{% raw %}", "<script>&", "%s"])
@pytest.mark.parametrize("template", ["", "Say {{ text }}\nSo:"])
def test_text_stays_text(text, template):
    task = Task(name="t", instruction=text, template=template)
    assert Renderer(task).render(demonstrations([(text, text)]), task.example(text)).count(text) == 4


def test_chat_prompts_alternate_turns():
    task = Task(name="t", classes={"P": "good", "N": "bad"}, instruction="Judge.")
    assert Renderer(task, chat=True).render(demonstrations([("fine", "P")]), task.example("dull")) == [
        {"role": "user", "content": "Judge.\n\nText: fine\nLabel:"},
        {"role": "assistant", "content": "good"},
        {"role": "user", "content": "Text: dull\nLabel:"},
    ]


def test_a_column_whose_name_is_not_a_word(tmp_path):
    task = task_from(tmp_path, "inputs: Ticket text\ntemplate: |\n  T: {{ row['Ticket text'] }}\n  A: \n")
    assert Renderer(task).render([], task.example("hi")) == "T: hi\nA:"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lables: [a, b]", "lables: unknown key"),
        ("classes: [a, A]", "letter case"),
        ("classes: [a, b, a]", "each class once"),
        ("classes: [a]", "at least two"),
        ("classes: [a, b]\nclasses: [c, d]", "line 2.*duplicate key"),
        ("template: '{{ label }}'", "'label' is not among the inputs"),
        ("template: 'Text: {text}'", "shows no input"),
        ("template: '{{ text '", "unexpected end of template"),
        ("inputs: [text, label]", "gives the answer away"),
        ("inputs: [a, b]\ntemplate: '{{ a }}'", "never shows the input 'b'"),
        ("classes: [a, b]\nchoices: text", "do not go together"),
        ("state: text", "needs `unit`"),
        ("threshold: 0.5", "needs two classes"),
        ("shorten: body", "not among the inputs"),
        ("- a list", "key: value"),
    ],
)
def test_a_wrong_task_file_is_named(tmp_path, text, message):
    with pytest.raises(icl.IclError, match=f"mine.yaml.*{message}"):
        task_from(tmp_path, text)


def test_a_template_cannot_reach_python():
    with pytest.raises(ValueError, match="unsafe"):
        Task(name="t", template="{{ text.__class__.__mro__ }}")


@pytest.mark.parametrize(
    ("labels", "replies"),
    [
        ("A+,A,A-,B", {"A": "A", "**A-**": "A-", "The label is A.": "A", "That is a hard one": None}),
        ("toxic,safe", {"non-toxic": None, "Toxic? No.": None, "- toxic": "toxic"}),
        ("a.b,a b", {"a.b": "a.b", "a b": "a b", "a, b": None}),
    ],
)
def test_a_near_miss_is_never_read_as_a_label(labels, replies):
    task = Task(name="t", classes=labels.split(","))
    assert {reply: parse_reply(task, reply) for reply in replies} == replies


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("**Billing**.", "billing"),
        ("Label: billing", "billing"),
        ("<think>card or not?</think>billing", "billing"),
        ("billing\nIt is not about a card.", "billing"),
        ("This is about billing, I think.", None),
        ("card", "card"),
        ("The answer is Card Fee.", "card fee"),
        ("card_fee", "card fee"),
        ("very bad", "very bad"),
        ("C++", "C++"),
        ("C", "C"),
        ("-1", "-1"),
        ("1", "1"),
        ("", None),
        ("very", None),
        ("billing or card", None),
        ("This isn't billing.", None),
        ("discard", None),
        ("<think>surely billing", None),
    ],
)
def test_replies_are_parsed(reply, label):
    labels = ["billing", "card", "card fee", "very good", "very bad", "C", "C++", "1", "-1"]
    assert parse_reply(Task(name="t", classes=labels), reply) == label
