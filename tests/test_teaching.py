"""`icl teach`, and reading a model's column."""

import json
import math
import shutil
import signal
import threading
import time
from collections import Counter

import pandas as pd
import pytest
from bank_helpers import CLASSES, GOLD, label_pending, make_bank, write_table
from scripted_server import completion, query_of, rejection
from toy_parts import Constant, Copying, Echo, WordHash
from typer.testing import CliRunner

import icl
from icl.bank.bank import store_of
from icl.bank.store import BankStore
from icl.bank.teaching import Turns, _public_name
from icl.cli.main import app
from icl.selection import teaching
from icl.selection.teaching import rows_to_teach

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
TOY = WordHash()
PAID = "openai:mock"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    bank = make_bank(tmp_path_factory.mktemp("teaching"), embedder=TOY)
    bank.select(6, holdout=True)
    bank.select(10, "random")
    label_pending(bank)
    return bank.path


@pytest.fixture
def bank(original, tmp_path):
    """120 texts, of which 10 are demonstrations and 6 held out."""
    return icl.Bank.open(shutil.copytree(original, tmp_path / "bank"), embedder=TOY)


@pytest.fixture
def paid(scripted):
    scripted.answer = lambda body: GOLD[query_of(body)]
    return {
        "base_url": scripted.url,
        "price": {"input": 1, "output": 10},
        "max_context": 4000,
        "max_shots": 3,
    }


def answers(bank, name):
    return {one.fields["text"]: one for one in store_of(bank).state.model_answers().get(name, ())}


def peoples(bank):
    return {example.text for example in store_of(bank).state.known()}


def times_asked(server):
    return Counter(map(query_of, server.asked))


def test_n_is_a_total_of_which_peoples_texts_take_half(bank, scripted, paid):
    demonstrations = bank.demonstrations
    first = bank.teach(PAID, 10, **paid)
    assert (first.added, first.uncompared, len(peoples(bank) & answers(bank, PAID).keys())) == (10, 11, 5)
    assert bank.teach(PAID, 10, **paid).added == 0
    assert bank.teach(PAID, first.n_to_catch_up, **paid).uncompared == 0
    assert bank.teach(PAID, 50, **paid).labels == len(scripted.asked) == 50
    assert all(one.label == GOLD[text] for text, one in answers(bank, PAID).items())
    assert bank.demonstrations == demonstrations

    bank.add("A text that no model has seen", "billing")
    scripted.answer = lambda body: "login"
    assert bank.teach(PAID, 50, **paid).n_to_catch_up == 51
    bank.teach(PAID, 51, **paid)
    assert query_of(scripted.asked[-1]) == "A text that no model has seen"
    assert bank.teach(PAID, **paid).labels == len(scripted.asked) == 121


def test_prompts_owe_nothing_to_own_labels_the_holdout_or_other_models(bank, scripted, paid, original):
    bank.label([{"text": text, "label": "privacy"} for text in list(GOLD)[:120]], by_model="other")
    bank.teach(PAID, 40, **paid)
    demonstrations = {demo.example.text for demo in bank.demonstrations}
    assert len(scripted.asked) == 40
    assert peoples(bank) <= set(times_asked(scripted))
    for body in scripted.asked:
        shown = [query_of({"messages": [one]}) for one in body["messages"][:-1] if one["role"] == "user"]
        assert len(shown) == 3
        assert set(shown) <= demonstrations - {query_of(body)}
    # The same texts and prompts as without the other model, so all replies are cached.
    plain = icl.Bank.open(original, embedder=TOY).teach(PAID, 40, dry_run=True, retrieval="similar", **paid)
    assert (plain.remaining, plain.forecast["requests"]) == (40, 0)


def test_a_dry_run_counts_and_neither_asks_nor_records(bank, scripted, paid):
    forecast = bank.teach(PAID, 30, dry_run=True, **paid).forecast
    assert (scripted.asked, scripted.probes, bank.model_labels) == ([], [], {})
    assert forecast["requests"] == 30
    assert forecast["cost"] == pytest.approx(
        (forecast["input_tokens"] + 10 * forecast["output_tokens"]) / 1e6
    )


def test_the_cost_limit_is_an_ordinary_end_that_keeps_every_reply(bank, scripted, paid):
    usage = {"prompt_tokens": 200, "completion_tokens": 2}
    scripted.answer = lambda body: completion(GOLD[query_of(body)], usage=usage)
    assert bank.teach(PAID, 40, max_cost=0, **paid).remaining == 40
    first = bank.teach(PAID, 40, max_cost=0.003, **paid)
    assert 0 < first.added == len(scripted.asked) == 40 - first.remaining < 16
    assert first.added * 220e-6 <= first.cost <= 0.003
    assert bank.teach(PAID, 40, max_cost=1, **paid).labels == len(scripted.asked) == 40


@pytest.mark.parametrize("fault", ["server", "ctrl-c"])
def test_a_stopped_run_keeps_its_replies_and_goes_on(bank, scripted, paid, fault):
    answered = []

    def answer(body):
        if len(scripted.asked) == 22:
            if fault == "server":
                return rejection(401, "The key was revoked")
            # While the run waits for the server. During a write to the cache, a reply in flight is lost.
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
        answered.append(query_of(body))
        return GOLD[answered[-1]]

    scripted.answer = answer
    with pytest.raises(icl.IclError if fault == "server" else KeyboardInterrupt):
        bank.teach(PAID, 40, concurrency=1, **paid)
    assert answers(bank, PAID).keys() == set(answered)
    assert 20 < len(answered) < 40
    assert bank.teach(PAID, 40, **paid).labels == len(answered) == 40


def test_replies_that_a_kill_left_unrecorded_are_not_paid_again(bank, scripted, paid, monkeypatch):
    def record(store, new, record=BankStore.record):
        if store.state.model_answers():
            raise SystemExit
        return record(store, new)

    with monkeypatch.context() as patch:
        patch.setattr(BankStore, "record", record)
        with pytest.raises(SystemExit):
            bank.teach(PAID, 60, **paid)
    assert (len(answers(bank, PAID)), len(scripted.asked)) == (16, 60)
    assert bank.teach(PAID, 60, **paid).labels == len(scripted.asked) == 60


def test_invalid_and_refused_replies_are_never_asked_for_again(bank, scripted, paid):
    replies = {"billing": "No idea", "login": completion("", "content_filter")}
    scripted.answer = lambda body: replies.get(GOLD[query_of(body)], GOLD[query_of(body)])
    taught, asked = bank.teach(PAID, 40, **paid), times_asked(scripted)
    unlabelled = {text for text in asked if GOLD[text] in replies}
    assert {GOLD[text] for text in unlabelled} == set(replies)
    assert (taught.invalid, taught.labels, taught.asked) == (len(unlabelled), 40 - len(unlabelled), 40)
    reopened = icl.Bank.open(bank.path, embedder=TOY)
    assert reopened.teach(PAID, 50, **paid | {"max_shots": 1}).asked == len(times_asked(scripted)) == 50
    assert all(times_asked(scripted)[text] == asked[text] for text in asked)
    assert not store_of(reopened).state.skipped
    assert reopened.predictor().predict(["Where is my parcel?"])[0].status == "ok"


def test_a_teacher_that_labels_nothing_is_stopped_early_and_uses_up_no_text(bank):
    with pytest.raises(icl.IclError, match=r"no label for its first 16 texts.*no such class"):
        bank.teach(Constant("no such class"), 100)
    assert bank.model_labels == {}
    assert bank.teach(Constant("login"), 16).labels == 16


def test_labels_follow_classes_that_are_renamed_during_a_run(bank, scripted, paid):
    other, renamed = icl.Bank.open(bank.path), {"login": "billing", "billing": "money"}

    def answer(body):
        if len(scripted.asked) == 1:
            other.rename_class("billing", "money")
            other.rename_class("login", "billing")
        return GOLD[query_of(body)]

    scripted.answer = answer
    assert bank.teach(PAID, 30, concurrency=1, **paid).labels == 30
    labels = {text: one.label for text, one in answers(bank, PAID).items()}
    assert labels == {text: renamed.get(GOLD[text], GOLD[text]) for text in labels}
    assert {"billing", "money"} <= set(labels.values())


def test_the_totals_that_are_advised_get_what_they_promise(bank):
    bank.teach(Constant("login"), 5)
    for picks in 3, 0, 20:
        before = answers(bank, "Constant").keys() - peoples(bank)
        bank.teach(Constant("login"), Turns(store_of(bank).state, "Constant").total_for(picks))
        assert len(answers(bank, "Constant").keys() - peoples(bank) - before) == picks


def test_a_label_has_its_cost_also_if_the_reply_was_cached(bank, scripted, paid):
    # The first run pays for probes too.
    bank.teach(PAID, 2, **paid)
    billed = bank.teach(PAID, 4, **paid).cost
    bank.teach(PAID, 4, name="again", **paid)
    bank.teach(PAID, 4, name="unpriced", **paid | {"price": None})
    assert len(scripted.asked) == 4
    assert sum(one.cost for one in list(answers(bank, PAID).values())[2:]) == pytest.approx(billed)
    assert billed == pytest.approx(2 * (20 + 2 * 10) / 1e6)
    engine = icl.load_model(PAID, base_url=scripted.url, max_context=4000)
    for body in scripted.asked:
        costs = [answers(bank, name)[query_of(body)].cost for name in ("again", "unpriced")]
        assert costs == [pytest.approx((engine.count_tokens(body["messages"]) + 2 * 10) / 1e6), None]


def test_own_engines_and_learners_teach_with_their_confidence(bank):
    for model in Echo(), icl.FewShot(Copying()), Constant("login"):
        name = bank.teach(model, 6).model
        assert [one.cost for one in answers(bank, name).values()] == [None] * 6
    assert all(1 / len(CLASSES) < one.confidence < 1 for one in answers(bank, "Echo").values())
    assert all(one.confidence is None for one in answers(bank, "Copying").values())
    assert all(one.confidence == math.exp(-len(text)) for text, one in answers(bank, "Constant").items())


def test_tags_are_taught_and_no_tag_is_a_label(tmp_path, scripted, paid):
    bank = make_bank(tmp_path, embedder=TOY, multi_label=True)
    tags = {text: [] if label == "login" else [label] for text, label in GOLD.items()}
    bank.label([{"text": text, "label": tags[text]} for text in list(GOLD)[:4]])
    scripted.answer = lambda body: json.dumps(tags[query_of(body)])
    assert bank.teach(PAID, 40, **paid).labels == 40
    labels = {text: one.label for text, one in answers(bank, PAID).items()}
    assert labels.items() <= tags.items()
    assert [] in labels.values()


def test_what_cannot_be_taught_is_refused(bank, tmp_path):
    for model, options, message in [
        ("hybrid", {}, "nothing to teach"),
        (Echo(), {"n": 0}, "above 0"),
        (Echo(), {"name": "predictions"}, "Choose another"),
    ]:
        with pytest.raises(icl.IclError, match=message):
            bank.teach(model, **options)
    with pytest.raises(icl.IclError, match="Only classes and tags"):
        make_bank(tmp_path, name="free", embedder=TOY, classes=None).teach(Echo())


def test_a_models_name_has_no_path(tmp_path):
    specs = [f"hf:{tmp_path}/mine/", "openai:/srv/models/mine", "hf:google/flan-t5-small", "openai:org/big"]
    assert list(map(_public_name, specs)) == ["hf:mine", "openai:mine", *specs[2:]]


def test_the_command_forecasts_teaches_and_says_what_is_next(tmp_path, scripted, paid):
    bank = make_bank(tmp_path, embedder="toy_parts:WordHash")
    words = ["teach", str(bank.path), "--model", PAID, "--embedder", "toy_parts:WordHash", "--name", "gpt"]
    words += ["--base-url", scripted.url, "--set", f"price={json.dumps(paid['price'])}"]

    def run(*more):
        return CliRunner().invoke(app, [*words, *more], catch_exceptions=False).stdout

    assert "5 rows need 5 requests" in run("-n", "5", "--dry-run")
    assert "cost limit, with 120 texts to go" in run("--max-cost", "0")
    assert "Next, draw a hold-out" in run("-n", "5")
    assert json.loads(run("-n", "8", "--json")).items() >= {"model": "gpt", "added": 3, "labels": 8}.items()


def test_rows_to_teach_are_nested_new_and_distinct(bank, monkeypatch):
    monkeypatch.setattr(teaching, "ROUND", 15)
    monkeypatch.setattr(teaching, "MAX_PICKED", 40)
    labelled = bank.labelled_set()
    rows, texts = rows_to_teach(labelled, 500), [one.text for one in labelled.pool.examples]
    left = set(texts) - {demo.example.text for demo in bank.demonstrations}
    assert sorted(texts[row] for row in rows) == sorted(left)
    for count in 0, 7, 20, 70:
        assert rows_to_teach(labelled, count) == rows[:count]


def test_rows_to_teach_cover_the_kinds_of_text(tmp_path):
    kinds = ["parcel late courier", "invoice charged twice", "password reset locked"]
    texts = [f"{kinds[0]} {n}" for n in range(90)] + [f"{kind} {n}" for kind in kinds[1:] for n in range(5)]
    bank = icl.Bank.create(tmp_path / "bank", texts, classes=["a", "b", "c"], embedder=TOY)
    assert {texts[row].rpartition(" ")[0] for row in rows_to_teach(bank.labelled_set(), 6)} == set(kinds)


def read_column(way, folder, rows, header, **options):
    """Each text's label and confidence, as one way of bringing in a model's column stores them."""
    path, table = folder / "bank", write_table(folder / "table.csv", header, rows)
    own = {"by_model": "gpt", "label_column": header[1], **options}
    general = {"text": "text", "classes": ["yes", "maybe", "never"], "embedder": TOY}
    if way == "init":
        bank = icl.Bank.create(path, table, **general, **own)
    elif way == "extend":
        first = pd.DataFrame([[rows[0][0], "", ""]], columns=header)
        (bank := icl.Bank.create(path, first, **general, **own)).extend(table)
    else:
        bank = icl.Bank.create(path, [row[0] for row in rows if row[0]], **general)
        bank.label(table if way == "label" else pd.read_csv(table), **own)
    assert not bank.demonstrations
    return {text: (one.label, one.confidence) for text, one in answers(bank, "gpt").items()}


each_way = pytest.mark.parametrize("way", ["init", "extend", "label", "frame"])


@each_way
def test_a_models_bad_answers_block_no_other_row(way, tmp_path):
    rows = [
        ("a", "yes", 0.9),
        ("b", "I cannot say", 0.5),
        ("c", "", ""),
        ("d", "**Never.**", ""),
        ("e", "2", 1),
    ]
    rows += [("a", "maybe", 0.1), ("", "yes", 0.3), ("f", "maybe", "high")]
    with pytest.warns(icl.Notice, match="of the model's answers are left out.*I cannot say"):
        read = read_column(way, tmp_path, rows, ["text", "llm_label", "LLM_confidence"])
    assert read == {"a": ("yes", 0.9), "d": ("never", None), "f": ("maybe", None)}


@each_way
def test_a_confidence_column_can_be_named(way, tmp_path):
    rows = [("a", "yes", 90), ("b", "never", 45)]
    read = read_column(way, tmp_path, rows, ["text", "gpt", "sure"], confidence_column="sure")
    assert read == {"a": ("yes", 0.9), "b": ("never", 0.45)}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["90%", "0,5 %", "100%"], [0.9, 0.005, 1]),
        (["90", "1", "40", "0.9", "250"], [0.9, 0.01, 0.4, None, None]),
        (["0,9", "1", "95"], [0.9, 1, None]),
        (["-0.1", "0", "-2"], [math.exp(-0.1), 1, math.exp(-2)]),
    ],
)
def test_a_column_decides_the_scale_of_its_confidences(cells, expected, tmp_path):
    rows = [(f"text {n}", "yes", cell) for n, cell in enumerate(cells)]
    read = read_column("init", tmp_path, rows, ["text", "gpt", "gpt confidence"])
    assert [read[row[0]][1] for row in rows] == pytest.approx(expected)


@pytest.mark.parametrize("way", ["init", "label"])
def test_a_wrong_column_is_refused(way, tmp_path):
    for name, label, options, message in [
        ("labels", "other", {}, "None of the model's answers"),
        ("confidences", "yes", {"confidence_column": "absent"}, "no column 'absent'"),
        ("model", "yes", {"confidence_column": "sure", "by_model": None}, "is a model's"),
    ]:
        (folder := tmp_path / name).mkdir()
        with pytest.raises(icl.IclError, match=message):
            read_column(way, folder, [("a", label, 1)], ["text", "gpt", "sure"], **options)


def test_reading_a_column_again_adds_its_confidence(bank):
    rows = [{"id": "m1", "label": "login", "sure": 0.25}]
    bank.label(rows, by_model="gpt")
    assert bank.label(rows, by_model="gpt", confidence_column="sure").corrected == 1
    assert bank.label(rows, by_model="gpt").unchanged == 1
    assert [one.confidence for one in answers(bank, "gpt").values()] == [0.25]
