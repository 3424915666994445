"""Starting a bank, its rounds, and its status."""

import json

import numpy as np
import openpyxl
import pytest
from bank_helpers import CLASSES, GOLD, contents, label_pending, make_bank, write_table
from helpers import MINILM, read_csv

import icl

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

TEXTS = list(GOLD)


def texts(picked):
    return [example.text for example in picked.examples]


@pytest.fixture
def no_reserve(monkeypatch):
    """`icl.select` has no hold-out to keep texts for."""
    monkeypatch.setattr("icl.bank.holdout.RESERVED_SHARE", 0)


@pytest.mark.usefixtures("no_reserve")
@pytest.mark.parametrize("method", ["random", "fast-votek", "mfl", "diversity"])
def test_rounds_are_the_picks_of_one_long_selection(tmp_path, method):
    bank = make_bank(tmp_path)
    first = bank.select(8, method)
    bank.label({example.id: GOLD[example.text] for example in first.examples[:5]})
    second = bank.select(8, method)
    expected = icl.select(TEXTS[:120], 16, method, embedder=MINILM)
    assert texts(first) + texts(second) == [TEXTS[row] for row in expected]
    assert second.sheet.read_bytes().startswith(b"\xef\xbb\xbfid,text,label")
    assert [row["text"] for row in read_csv(bank.path / "rounds/002.csv")] == texts(second)


def test_no_pending_skipped_held_out_or_copied_text_is_offered_again(tmp_path):
    bank = make_bank(
        tmp_path, list(enumerate([TEXTS[0]] * 30 + [f" {TEXTS[0]}".replace(" ", "  "), *TEXTS[1:12]]))
    )
    offered = texts(bank.select(4, "mfl")) + texts(bank.select(3, holdout=True))
    bank.skip(bank.pending[0].id)
    with pytest.warns(icl.Notice, match="has 5 distinct"):
        offered += texts(bank.select(50, "random"))
    assert sorted(offered) == sorted(TEXTS[:12])
    with pytest.raises(icl.IclError, match="Every text"):
        bank.select(1)


@pytest.mark.slow
def test_a_newer_pool_that_reuses_ids_keeps_every_label_with_its_text(bank, tmp_path):
    before = contents(bank)
    newer = write_table(
        tmp_path / "new.csv", ["id", "text"], [(f"m{n}", t) for n, t in enumerate(TEXTS[100:160])]
    )
    with pytest.warns(icl.Notice, match="ids already stand for other texts"):
        picked = bank.select(200, "mfl", pool=newer)
    assert set(texts(picked)) == set(TEXTS[100:160]) - {text for _, text, _ in before}
    label_pending(bank)
    assert contents(bank)[:24] == before
    assert all(GOLD[text] == label for _, text, label in contents(bank))
    space = bank.labelled_set().space
    assert np.allclose(space.mean, space.embedder.embed(TEXTS[100:160]).mean(axis=0), atol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("no_reserve")
def test_a_two_stage_method_waits_for_labels_and_then_picks_as_in_a_study(tmp_path, run):
    study = run(methods=["votek"], budgets=[20], pool_size=400)
    expected = json.loads(next((study.folder / "selections").iterdir()).read_text())["picks"]
    bank = make_bank(tmp_path, list(enumerate(TEXTS)))
    first = bank.select(20, "votek", model="knn")
    assert (len(first.examples), first.remaining) == (10, 10)
    with pytest.raises(icl.IclError, match="Label or skip these, then select again"):
        bank.select(10, "votek")
    label_pending(bank)
    assert texts(first) + texts(bank.select(10, "votek")) == [pick["fields"]["text"] for pick in expected]


def test_the_second_stage_starts_even_after_a_skip(tmp_path):
    bank = make_bank(tmp_path)
    bank.skip(bank.select(30, "votek").examples[0].id)
    label_pending(bank)
    assert len(bank.select(30, "votek").examples) == 30


@pytest.mark.usefixtures("no_reserve")
def test_labels_in_the_pool_are_taken_and_continued_from(tmp_path):
    rows = [(text, GOLD[text].upper() if n < 5 else "") for n, text in enumerate(TEXTS[:60])]
    bank = make_bank(tmp_path, rows, ["Text", "Label"])
    assert [(text, label) for _, text, label in contents(bank)] == list(GOLD.items())[:5]
    expected = icl.select(TEXTS[:60], 6, "mfl", labelled=range(5), embedder=MINILM)
    assert texts(bank.select(6, "mfl")) == [TEXTS[row] for row in expected]
    assert contents(make_bank(tmp_path, rows, ["text", "label"], "blind", label_column="")) == []


def test_a_fully_labelled_pool_is_taken_only_on_request(tmp_path):
    rows = list(GOLD.items())[:20]
    with pytest.warns(icl.Notice, match="--label-column label"):
        assert contents(make_bank(tmp_path, rows, ["text", "label"])) == []
    assert len(contents(make_bank(tmp_path, rows, ["text", "queue"], "all", label_column="queue"))) == 20


@pytest.mark.slow
def test_a_pool_gives_the_same_bank_however_it_was_saved(tmp_path):
    rows = [["007", "NA"], ["7", "=1+1"], ["a", 'Café; "open",\nnow'], ["b", "1.5"], ["c", "null"]]
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Export")
    for row in (
        ["Tickets"],
        [],
        [" ID", "Text", None],
        *rows[:1],
        [7, "=1+1"],
        [],
        rows[2],
        ["b", 1.5],
        rows[4],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    pools = [
        tmp_path / "a.xlsx",
        write_table(
            tmp_path / "b.csv",
            ["Tickets"],
            [[], ["ID", "TEXT "], *rows, ["", ""]],
            "utf-8-sig",
            delimiter=";",
        ),
        write_table(tmp_path / "c.tsv", ["id", "text"], rows, delimiter="\t"),
    ]
    for pool in pools:
        bank = icl.Bank.create(tmp_path / pool.stem, pool, text="text", classes=CLASSES, embedder=MINILM)
        assert sorted([e.id, e.text] for e in bank.select(5, "random").examples) == rows


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("1", "a"), ("1", "b")], {"id_column": "id"}, "line 3: the id '1' already belongs"),
        ([("1", "a"), ("", "b")], {"id_column": "id"}, "line 3: the column 'id' is empty"),
        ([("1", "")], {}, "no row has any text"),
        ([("1", "a")], {"text": "body"}, "no column 'body'"),
        ([("1", "a")], {"text": "ID"}, "cannot be called 'ID'"),
        ([("1", "a")], {"task": "trec"}, "either --task"),
        ([("1", "a")], {"classes": ["a", "A"]}, "letter case"),
        ([("biling", "a")], {"label_column": "id"}, "line 2: .*Did you mean 'billing'"),
    ],
)
def test_a_wrong_pool_leaves_no_bank(tmp_path, rows, options, message):
    with pytest.raises(icl.IclError, match=message):
        make_bank(tmp_path, rows, **options)
    assert not (tmp_path / "bank").exists()


def test_a_bank_is_never_started_over(bank, tmp_path):
    with pytest.raises(icl.IclError, match="already exists"):
        make_bank(tmp_path)
    assert len(contents(bank)) == 24


def test_the_estimate_is_on_the_holdout_which_is_never_shown(bank):
    assert bank.status().estimate is None
    held = bank.select(30, holdout=True).examples
    bank.skip(held[0].id)
    label_pending(bank)
    status = bank.status()
    assert (status.labelled, status.holdout, sum(status.classes.values())) == (24, 29, 24)
    predictions = bank.predictor().predict(held[1:])
    shown = {i for p in predictions for i in p.demonstration_ids}
    assert shown
    assert not shown & {example.id for example in held}
    right, n, z = (
        sum(p.output == GOLD[e.text] for p, e in zip(predictions, held[1:], strict=True)),
        29,
        1.959964,
    )
    half = z * (right * (n - right) / n + z**2 / 4) ** 0.5
    wilson = [(right + z**2 / 2 + side * half) / (n + z**2) for side in (-1, 1)]
    found = [bank.predictor().validation.score[key] for key in ("low", "high", "value")]
    assert found == pytest.approx([*wilson, right / n])
    # In the status, the demonstrations narrow it.
    assert (status.estimate["unanswered"], status.estimate["demonstrations"]) == (1, 24)
    assert status.estimate["high"] - status.estimate["low"] < wilson[1] - wilson[0]
    for file in (bank.path / "rounds").iterdir():
        file.unlink()
    assert len(contents(bank)) == 24


def test_the_estimate_says_which_rows_gave_no_output_or_were_cut(bank, tiny_model):
    bank.select(10, holdout=True)
    label_pending(bank)
    with pytest.warns(icl.Notice) as notes:
        found = bank.status(
            f"hf:{tiny_model()}", scoring="generate", max_new_tokens=1, max_context=36, constrain=False
        )
    said = " ".join(str(note.message) for note in notes)
    assert found.estimate["value"] == 0
    assert "count as wrong: 10 invalid" in said
    assert "rows had their query shortened" in said


def test_status_shows_missing_classes_coverage_and_a_wrong_label(tmp_path, embedder):
    bank = make_bank(tmp_path)
    for text in "I was charged twice", "You charged me two times", "I have been charged twice for it":
        bank.add(text, "billing")
    bank.add("Why was I charged twice?", "login")
    bank.add("Where is my parcel?", "delivery")
    status = bank.status()
    assert set(status.missing_classes) == set(CLASSES) - {"billing", "login", "delivery"}
    doubted = [(row["label"], row["neighbours_say"]) for row in status.disagreements]
    # The wrong label comes first. Its nearest neighbour is doubted less, and the lone parcel not at all.
    assert doubted == [("login", "billing"), ("billing", "login")]
    pool = embedder.embed(TEXTS[:120])
    shown = embedder.embed([text for _, text, _ in contents(bank)]) - pool.mean(axis=0)
    nearest = [
        max(row @ one / np.linalg.norm(row) / np.linalg.norm(one) for one in shown)
        for row in pool - pool.mean(axis=0)
    ]
    expected = {"near": np.mean(np.array(nearest) >= 0.5), "mean_cosine": np.mean(nearest)}
    assert status.coverage == pytest.approx(expected, abs=1e-5)
    assert bank.picture().read_bytes().startswith(b"\x89PNG")


def test_a_pool_of_one_text(tmp_path):
    bank = make_bank(tmp_path, [("a", "same"), ("b", "same")])
    bank.label({bank.select(5).examples[0].id: "login"})
    assert bank.predictor("knn").predict(["other"])[0].probabilities["login"] == 1
    assert bank.predictor().predict(["same"])[0].output == "login"
    assert bank.status().coverage == {"near": 0, "mean_cosine": 0}
    assert bank.picture().exists()
