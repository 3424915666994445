"""A reply gives the label that it states, or none. It never gives another."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import icl
from icl.core.reasoning import MARKS
from icl.prompts.render import parse_reply

#: Model-written replies in 13 languages, each with the label that its writer meant.
TABLE = list(map(json.loads, (Path(__file__).parent / "fixtures" / "replies.jsonl").open(encoding="utf-8")))
TASK = icl.Task(classes=["billing", "login", "lost_card", "lost", "垃圾"])
QUIZ = icl.Task(inputs=["question", "options"], choices="options")
QUESTION = QUIZ.example({"question": "How many legs has a cat?", "options": ["three", "four", "five"]})


def test_no_reply_of_the_table_gives_a_wrong_label_and_most_are_read():
    read = [(row, parse_reply(icl.Task(classes=row["labels"]), row["reply"])) for row in TABLE]
    assert [row for row, label in read if label not in (None, row["label"])] == []
    assert sum(label is not None for _, label in read) > 0.55 * sum(row["label"] is not None for row in TABLE)


@pytest.mark.parametrize(
    "reply",
    [
        "Billing, because the login worked.",
        "billing (not login)",
        "Billing, not login.",
        "Billing: the customer was charged two times.",
        "The login page is named, but money is the point.\n\n**Final answer:** billing",
        "Answer: login\nWait, no.\nFinal answer: billing",
        "The login works.\nbilling",
        "### Category\nBilling\n\nAnything else?",
        '{"reason": "no login problem", "label": "billing"}',
        '```json\n{\n "category": "billing"\n}\n```',
        "<label>billing</label>",
        "So we get \\boxed{\\text{billing}}",
        "I would classify this as billing.",
        "Kein Login-Problem. Antwort: billing",
        "Text: my login shows a wrong sum\nLabel: billing",
        "billing\n\nText: my password\nLabel: login",
        "Based on the text, the label is billing.",
        "Label: billing\nReason: it might look like login, yet it is about money.",
        'Here you go: {"scores": {"a": 1}, "label": "billing"}',
        "Label: login\nLet me re-read the text: 'refund'.\nFinal answer: billing",
        "Here is my thought process: login? Here is my response: billing",
        "billing <think>or is it login?</think>",
    ],
)
def test_a_stated_label_is_read(reply):
    assert parse_reply(TASK, reply) == "billing"


@pytest.mark.parametrize(
    "reply",
    [
        "This is about billing.",
        "Billing? No.",
        "Billing: no",
        "billing: 0.2\nlogin: 0.8",
        "Billing. No.",
        "billing, login",
        "billing\nlogin",
        "Label: billing or login",
        "Label: billing\nLabel: login",
        "Label: billing, if the charge is real.",
        "Wrong label: billing",
        "Not the answer: billing",
        "I don't think the answer is billing.",
        "If money is meant, the label is billing.",
        "It is not:\nbilling",
        "Billing. Actually it is about the login.",
        "Billing. Well, this is not billing at all.",
        '{"billing": false}',
        '{"rejected_label": "billing"}',
        '{"label": null, "second": {"label": "billing"}}',
        "Possible labels: billing",
        '[{"label": "billing", "score": 0.1}, {"label": "login", "score": 0.9}]',
        "Billing (10%), login (90%)",
        "Billing - does not fit",
        "Billing. Just kidding, it's login.",
        "Label: billing (50%), login (50%)",
        "I can't classify this. Example format:\nLabel: billing",
        "billing \u274c",
        "Billing, but overall it is about login.",
        "Login, password and codes are absent. The issue is billing.",
        "The answer is billing. However, given the rest, it should be login.",
        "Det är inte:\nbilling",
        "It is definitely not\n\n**billing**",
        "`" * 60 + ' x {"label": "billing"}',
        "I cannot say.\n\nText: refund me\nLabel: billing",
        "Text: a\nLabel: billing\n\nText: b\nLabel:",
    ],
)
def test_a_label_that_is_not_stated_is_not_read(reply):
    assert parse_reply(TASK, reply) is None


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("标签\uff1a垃圾。", "垃圾"),
        ("答案是垃圾", "垃圾"),
        ("这不是垃圾", None),
        ("Label: lost\\_card", "lost_card"),
    ],
)
def test_scripts_without_spaces_and_escapes(reply, label):
    assert parse_reply(TASK, reply) == label


@pytest.mark.parametrize(("opening", "closing"), [*MARKS.items(), ("analysis", "assistantfinal")])
def test_only_what_follows_the_reasoning_counts(opening, closing):
    reasoning = "Let me see.\nLabel: login\n"
    for start in opening, "":
        assert parse_reply(TASK, f"{start}{reasoning}{closing}billing") == "billing"
        assert parse_reply(TASK, start + reasoning, cut_off=True) is None
    assert parse_reply(TASK, opening + reasoning) is None


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Billing. The customer says that", "billing"),
        ("billing", "billing"),
        ("lost", None),
        ("Login. Hmm, but the", None),
        ("Login, I guess at first. The user", None),
    ],
)
def test_a_reply_that_was_cut_off_counts_only_by_a_whole_and_sure_opening(reply, label):
    assert parse_reply(TASK, reply, cut_off=True) == label


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("B", "four"),
        ("(B) four", "four"),
        ("**B. Four.**", "four"),
        ("B. A cat walks on two pairs.", "four"),
        ("A: Two in front and two behind. The answer is (B).", "four"),
        ("A. three is too few.\nB. four fits.\nAnswer: B", "four"),
        ("A. That is too few.", None),
        ("A. three\nB. four\nC. five", None),
        ("A cat has legs.", None),
        ("A. Four", None),
        ("D", None),
    ],
)
def test_a_choice_is_its_stated_letter(reply, choice):
    assert parse_reply(QUIZ, reply, QUESTION) == choice


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text(min_size=1, max_size=8), min_size=2, max_size=4))
def test_any_label_is_read_when_it_is_the_whole_reply(names):
    try:
        task = icl.Task(classes=[name.strip() for name in names])
    except icl.IclError:
        return
    assert [parse_reply(task, label) for label in task.classes] == list(task.classes)


@pytest.mark.parametrize(
    "text", ["Dear Sir. Here is my response: no.", "Use the <think> tag.", "a <|end|> b"]
)
def test_free_text_that_only_speaks_of_marks_stays_whole(text):
    assert parse_reply(icl.Task(), text) == text
