"""WILDS folders in their true layout, splits, and groups."""

import csv
import json

import pytest
from bank_helpers import write_table
from helpers import TEST_CSV, all_rows, selections, support_rows

import icl
from icl.data import wilds
from icl.data.tables import read_rows
from icl.tasks.loading import load_task

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

TEXTS = [text for text, _ in support_rows()]
IDENTITIES = load_task("civilcomments").identities
AMAZON_SPLITS = (0, 0, 3, 4, -1, 1, 13, 2)


@pytest.fixture
def comments(tmp_path):
    folder = tmp_path / "civilcomments_v1.0"
    folder.mkdir()
    rows = [
        [
            n,
            f'{text}\n"So there"',
            ("train", "val", "test")[n % 3],
            (0.0, 0.49, 0.5, 1.0)[n % 4],
            0.9,
            *(0.5 * (n % 5 == 0), 0.4, 1.0 * (n < 60), "", 0.0, 0.0, 0.0, 0.0),
        ]
        for n, text in enumerate(TEXTS[:360])
    ]
    write_table(
        folder / wilds.COMMENTS, ["", "comment_text", "split", "toxicity", "identity_any", *IDENTITIES], rows
    )
    return folder


@pytest.fixture
def reviews(tmp_path, monkeypatch):
    monkeypatch.setattr(wilds, "BLOCK_BYTES", 2000)
    (folder := tmp_path / "amazon_v2.1").joinpath("splits").mkdir(parents=True)
    header = ["reviewerID", "asin", "reviewText", "summary", "category", "reviewYear", "overall"]
    rows = [
        [f"U{n % 56}", "007", f"{text}\nReally", "", "Books", 2018, n % 5 + 1.0]
        for n, text in enumerate(TEXTS[:336])
    ]
    rows[2][2], rows[-6][0] = "NA", "once"
    write_table(folder / wilds.REVIEWS, header, rows, quoting=csv.QUOTE_NONNUMERIC)
    write_table(folder / "splits/user.csv", ["split"], [[float(AMAZON_SPLITS[n % 8])] for n in range(336)])
    write_table(folder / "splits/category_subpopulation.csv", ["split"], [[n % 3] for n in range(336)])
    return folder


def stored_test(results, name):
    key = json.loads((results.folder / "run.json").read_text())["tasks"][0]["tests"][name]
    _, *rows = (results.folder / "tests" / f"{key}.jsonl").read_text().splitlines()
    assert rows
    return list(map(json.loads, rows))


def picked_ids(results):
    ids = {int(pick["id"]) for selection in selections(results) for pick in selection["picks"]}
    assert ids
    return ids


@pytest.mark.parametrize(
    ("suffix", "first", "step"),
    [
        (":test", 3, 8),
        (":id_test", 4, 8),
        (":val", 6, 8),
        (":user:id_val", 8, 8),
        (":category_subpopulation", 1, 3),
        (":category_subpopulation:test", 3, 3),
    ],
)
def test_amazons_splits_line_up_with_its_reviews(reviews, suffix, first, step):
    rows = list(read_rows(f"wilds:{reviews}{suffix}", ["reviewText", "asin"]))
    assert [row.number for row in rows] == list(range(first, 337, step))
    assert rows[0].cells == {
        "reviewText": "NA" if first == 3 else f"{TEXTS[first - 1]}\nReally",
        "asin": "007",
    }


def test_a_wrong_wilds_folder_or_split_is_named(reviews, comments):
    def refused(source, message):
        with pytest.raises(icl.IclError, match=message):
            list(read_rows(f"wilds:{source}", ["overall"]))

    refused(reviews.parent, "the unpacked folder itself")
    refused(f"{comments}:id_test", "It has: train, val, test")
    refused(f"{reviews}:users:test", "Did you mean 'user'")
    refused(comments, "no column 'overall'")
    write_table(reviews / "splits/user.csv", ["split"], [[0]] * 335)
    refused(reviews, "336 rows, but its splits are for 335")
    write_table(reviews / "splits/user.csv", ["split"], [["train"]] * 336)
    refused(reviews, "a number for each review")
    write_table(comments / wilds.COMMENTS, ["overall", "split"], [[1, " Train"], [1, "tset"]])
    refused(comments, "line 3: the split is 'tset'")


@pytest.mark.real_plots
@pytest.mark.slow
def test_civilcomments_has_sixteen_groups_and_a_weighted_average(comments, run):
    source = f"wilds:{comments.name}"
    results = run(
        task="civilcomments", data={"train": source, "test": source}, test_size=50, rows_per_group=8
    )
    assert all((number - 1) % 3 == 0 for number in picked_ids(results))
    test, rows = stored_test(results, "test"), all_rows(results)[:50]
    for row, described in zip(rows, test, strict=True):
        n = int(row["id"]) - 1
        assert (n % 3, row["gold"]) == (2, "toxic" if n % 4 >= 2 else "non-toxic")
        assert described["groups"] == [
            f"{name}, {row['gold']}" for name in ["male"] * (n % 5 == 0) + ["LGBTQ"] * (n < 60)
        ]
    right = [
        described["weight"] for row, described in zip(rows, test, strict=True) if row["output"] == row["gold"]
    ]
    values = {row["metric"]: row["value"] for row in results.rows if row["method"] == "random"}
    assert values["accuracy"] == pytest.approx(sum(right) / sum(row["weight"] for row in test))
    assert values["accuracy"] != pytest.approx(len(right) / 50)
    groups = {row["group"]: row for row in results.groups if row["method"] == "random"}
    assert (len(groups), groups["LGBTQ, toxic"]["n"], groups["white, toxic"]["value"]) == (16, 8, None)
    assert values["worst_group_accuracy"] == min(row["value"] for row in groups.values() if row["n"])
    assert "too small" in (results.folder / "report/index.html").read_text()


@pytest.mark.slow
def test_amazon_is_sampled_by_whole_reviewers(reviews, run):
    tests = {"seen": f"wilds:{reviews}:id_test", "unseen": str(reviews)}
    results = run(task="amazon", data={"train": str(reviews), "test": tests}, test_size=40)
    units = [row["unit"] for row in stored_test(results, "seen")]
    assert {units.count(unit) for unit in units} == {6}
    assert {row["test_set"] for row in results.rows if row["metric"] == "p10_accuracy"} == {"seen", "unseen"}
    assert any("1 of 8 values of reviewerID are too small" in warning for warning in results.warnings)


@pytest.fixture
def tickets(tmp_path):
    channels = ["mail", "Chat", "chat ", "phone", "shop"]
    rows = [(text, label, channels[n % 5]) for n, (text, label) in enumerate(support_rows())]
    return {"train": write_table(tmp_path / "t.csv", ["text", "label", "Channel"], rows).name}


@pytest.mark.slow
def test_a_split_by_a_column_keeps_its_domains_out_of_the_pool(tickets, run):
    results = run(
        data=tickets, shift={"by": "channel", "held_out": "CHAT"}, test_size=400, budgets=[400], pool_size=400
    )
    random, domain = (
        {int(row["id"]) for row in stored_test(results, name)} for name in ("in-domain", "out-of-domain")
    )
    assert domain == {n + 1 for n in range(400) if n % 5 in (1, 2)}
    assert sorted([*picked_ids(results), *random, *domain]) == list(range(1, 401))
    assert {row["group"] for row in results.groups if row["test_set"] == "in-domain"} == {
        "mail",
        "phone",
        "shop",
    }


def test_a_run_says_what_the_split_left_and_what_it_leaves_out(tickets, write_study, tmp_path, capsys):
    study = write_study(data=tickets, shift={"by": "channel", "held_out": "chat"}, budgets=[0, 12])
    with pytest.warns(icl.Notice, match="The budget 0 is left out"):
        icl.forecast(study, tmp_path / "out")
    said = capsys.readouterr().err
    assert "180 rows are left to draw pools from, and 60 are set aside" in said
    assert "the 160 rows whose channel is Chat" in said


@pytest.mark.slow
def test_domains_are_drawn_if_none_is_named(comments, tickets, run):
    results = run(data=tickets, shift={"by": "channel"})
    held = json.loads((results.folder / "run.json").read_text())["tasks"][0]["held_out"]
    assert (
        {row["group"] for row in results.groups if row["test_set"] == "out-of-domain"} == set(held) != set()
    )
    results = run(
        "wilds",
        task="civilcomments",
        data={"train": str(comments)},
        shift={"by": "identities", "held_out": "male"},
    )
    assert all((number - 1) % 5 for number in picked_ids(results))
    assert all((int(row["id"]) - 1) % 5 == 0 for row in stored_test(results, "out-of-domain"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "name a `test` set, or add `test_share: 0.25`"),
        ({"shift": "channel"}, "shift: Input should be a"),
        ({"shift": {"by": "region"}}, "no column 'region'"),
        ({"shift": {"by": "identities"}}, "has no identities"),
        ({"shift": {"by": "channel", "held_out": ["fone"]}}, "Did you mean 'phone'"),
        ({"shift": {"by": "channel", "held_out": ["mail", "chat", "phone", "shop"]}}, "no row for the pool"),
        ({"test_share": 0.25, "identities": ["channel"]}, "line 2: the column 'channel' holds 'mail'"),
        ({"test_share": 0.25, "metrics": ["p10_accuracy"]}, "this study has no p10_accuracy"),
    ],
)
def test_a_wrong_split_is_refused(tickets, run, keys, message):
    with pytest.raises(icl.IclError, match=message):
        run(data=tickets, **keys)


def test_a_year_is_one_domain_however_it_is_spelt(run, tmp_path):
    rows = [(*row, ("2018", "2018.0", "2019")[n % 3]) for n, row in enumerate(support_rows()[:90])]
    write_table(tmp_path / "t.csv", ["text", "label", "year"], rows)
    data = {"train": "t.csv", "test": str(TEST_CSV)}
    results = run(data=data, shift={"by": "year", "held_out": 2018})
    assert {number % 3 for number in picked_ids(results)} == {0}
    assert {cell["test_set"] for cell in results.cells} == {"in-domain", "out-of-domain", "test"}
