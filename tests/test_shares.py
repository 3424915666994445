"""Shares of the pool and of other tables, against the true counts of made-up texts."""

import json
import warnings

import numpy as np
import pytest
from bank_helpers import write_table
from fastapi import APIRouter, FastAPI
from fastapi.testclient import TestClient
from made_up_texts import GOLD, texts
from scipy.special import expit
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.metrics.intervals import wilson_interval
from icl.metrics.shares import Labelled, Scored, adjusted_counts, rectified_counts
from icl.server.share_route import add_share_route

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


def create(folder, pool, **options):
    options = {"classes": ["spam", "ham"], "embedder": "toy_parts:WordHash"} | options
    return icl.Bank.create(folder / "bank", pool, **options)


def label(bank, count, answer=GOLD.get, **how):
    bank.label([{"id": one.id, "label": answer(one.text)} for one in bank.select(count, **how).examples])


def covers(share, truth, width=1):
    assert share["low"] <= share["value"] <= share["high"]
    return share["low"] <= truth <= share["high"] and share["high"] - share["low"] <= width


@pytest.fixture(scope="module")
def monthly(tmp_path_factory):
    mixes = {"9": (20, 180), "10": (90, 90), "11": (18, 2)}
    rows = [{"text": t, "month": month} for month, mix in mixes.items() for t in texts(*mix, seed=int(month))]
    bank = create(tmp_path_factory.mktemp("shares"), rows, keep=["month"])
    label(bank, 100, holdout=True)
    label(bank, 30, method="random")
    return bank


def simulated(rng, share, rows):
    """The model is about 90% right at a share of 0.3, and too sure of the first class."""
    has = rng.random(rows) < share
    first = expit(2.4 * rng.normal(np.where(has, 1.2, -1.2)) + 0.3)
    return np.column_stack([first, 1 - first]), np.column_stack([has, ~has]).astype(float)


@pytest.mark.parametrize("share", [0.04, 0.3])
def test_a_pools_interval_covers_and_is_narrower_than_the_labels_own(share):
    rng, ones, hits, widths = np.random.default_rng(0), np.ones(1500), [], []
    for _ in range(200):
        probabilities, targets = simulated(rng, share, 1500)
        holdout = Labelled(probabilities[:100], targets[:100])
        counts = rectified_counts(Scored(probabilities, ones, ones), holdout, ones[:100], 1 / 15, rng)
        _, low, high = counts.shares(targets[:100].sum(axis=0), 1400, 1500, exclusive=True)[0]
        hits.append(low <= targets[:, 0].mean() <= high)
        widths.append(high - low)
    assert np.mean(hits) >= 0.93
    assert np.mean(widths) < np.ptp(wilson_interval(share, 200 if share == 0.3 else 80))


def test_another_mix_is_recovered_where_the_mean_probability_misses_it():
    rng, ones = np.random.default_rng(0), np.ones(20_000)
    probabilities, targets = simulated(rng, 0.05, len(ones))
    holdout = Labelled(*simulated(rng, 0.5, 1000))
    counts = adjusted_counts(Scored(probabilities, ones, ones), holdout, rng, exclusive=True)
    _, low, high = counts.shares(np.zeros(2), len(ones), len(ones), exclusive=True)[0]
    assert low < targets[:, 0].mean() < high < 0.1 < probabilities[:, 0].mean()


def test_the_pool_and_its_months(monthly):
    shares = monthly.shares()
    assert covers(shares["spam"], 128 / 400, width=0.13)
    assert shares["spam"]["value"] + shares["ham"]["value"] == pytest.approx(1)
    assert (shares.rows, shares.notes) == (400, [])
    assert monthly.shares() == shares
    with pytest.warns(icl.Notice, match="under 30 hold-out rows assume that only the mix"):
        months = monthly.shares(by="Month")
    assert list(months.group_rows.items()) == [("9", 200), ("10", 180), ("11", 20)]
    assert covers(months["9"]["spam"], 0.1, width=0.2)
    assert covers(months["10"]["spam"], 0.5, width=0.2)
    assert covers(months["11"]["spam"], 0.9, width=0.45)
    assert list(months.to_frame()) == ["group", "rows", "class", "value", "low", "high"]


def test_another_table_states_its_assumption_and_unlike_texts_are_refused(monthly):
    shares = monthly.shares([*texts(160, 40, seed=1), ""])
    assert covers(shares["spam"], 0.8, width=0.3)
    assert shares.rows == 200
    assert "only the mix of the classes differs" in shares.notes[0]
    foreign = [f"quarterly yield {n} of bond {n * 7} rose in region {n % 9}" for n in range(60)]
    with pytest.raises(icl.IclError, match=r"unlike.*icl extend"):
        monthly.shares(foreign)
    sources = {"own": texts(10, 70, seed=2), "foreign": foreign}
    both = monthly.shares([{"text": t, "from": key} for key in sources for t in sources[key]], by="from")
    assert covers(both["own"]["spam"], 1 / 8, width=0.35)
    assert (both["foreign"]["spam"]["low"], both["foreign"]["spam"]["high"]) == (0, 1)


@pytest.mark.parametrize(
    ("source", "by", "message"),
    [
        (None, "day", "does not keep a column 'day'. It keeps month"),
        (None, ["month"], "name of one column"),
        (["win cash"], "day", "no column 'day'"),
        ([{"text": "win", "day": n} for n in range(201)], "day", "over 200 values"),
    ],
)
def test_a_wrong_column_is_refused(monthly, source, by, message):
    with pytest.raises(icl.IclError, match=message):
        monthly.shares(source, by=by)


def test_only_a_fully_labelled_pool_needs_no_holdout(tmp_path):
    pool = texts(3, 7)
    bank = create(tmp_path, pool + [text for text in pool if GOLD[text] == "spam"] * 2)
    bank.label([{"text": text, "label": GOLD[text]} for text in pool[1:]])
    bank.label([{"text": pool[0], "label": "spam"}], by_model="a model")
    bank.add("win a prize, which is not in the pool", "spam")
    with pytest.raises(icl.IclError, match="--holdout"):
        bank.shares()
    bank.add(pool[0], GOLD[pool[0]])
    assert bank.shares()["spam"] == {"value": 9 / 16, "low": 9 / 16, "high": 9 / 16}


def test_labels_from_before_the_holdout_count_as_they_are(tmp_path):
    """They look like ham, so neither the model nor the hold-out could find them."""
    disguised = [{"text": text, "label": "spam"} for text in texts(0, 60, seed=3)]
    bank = create(tmp_path, disguised + [{"text": text, "label": ""} for text in texts(70, 170)])
    label(bank, 80, holdout=True)
    assert covers(bank.shares()["spam"], 130 / 300, width=0.18)


def test_hunted_labels_are_not_counted_twice(tmp_path):
    bank = create(tmp_path, texts(30, 270))
    label(bank, 60, holdout=True)
    for _ in range(2):
        label(bank, 20, find="spam")
    known = sum(demo.output == "spam" for demo in bank.demonstrations)
    share = bank.shares()["spam"]
    assert covers(share, 0.1, width=0.13)
    assert share["low"] >= known / 300


def test_skips_and_copies_widen_the_interval_as_far_as_they_could_matter(tmp_path):
    bank, (disguised,) = create(tmp_path, texts(80, 120)), texts(0, 1, seed=4)
    label(bank, 80, lambda text: "skip" if text.startswith("win") else GOLD[text], holdout=True)
    label(bank, 30, method="random")
    shares = bank.shares()
    assert covers(shares["spam"], 0.4, width=0.35)
    assert "skipped" in shares.notes[0]
    table = texts(40, 60, seed=5) + [disguised] * 100
    assert covers(bank.shares(table)["spam"], 0.7)
    bank.add(disguised, "spam")
    assert covers(bank.shares(table)["spam"], 0.7, width=0.35)


def test_a_new_batch_is_not_taken_for_the_old_one(tmp_path):
    bank = create(tmp_path, texts(20, 180))
    label(bank, 50, holdout=True)
    label(bank, 20, method="random")
    new = [f"quarterly yield {n} of bond {n * 7} rose in region {n % 9}" for n in range(100)]
    GOLD.update(dict.fromkeys(new, "spam"))
    bank.extend(new)
    unmeasured = bank.shares()
    assert covers(unmeasured["spam"], 0.4, width=0.55)
    assert covers(unmeasured["spam"], 20 / 300)
    assert "--holdout" in unmeasured.notes[0]
    label(bank, 40, holdout=True)
    assert covers(bank.shares()["spam"], 0.4, width=0.25)


def test_a_sample_of_a_large_pool_carries_its_error(monthly, monkeypatch):
    whole = monthly.shares()["spam"]
    monkeypatch.setattr("icl.bank.quality.shares.MAX_SAMPLE_ROWS", 30)
    monkeypatch.setattr("icl.bank.quality.shares.MIN_GROUP_SAMPLE", 30)
    sampled = monthly.shares()["spam"]
    assert covers(sampled, 128 / 400)
    assert sampled["high"] - sampled["low"] > 1.3 * (whole["high"] - whole["low"])


def test_tags_have_a_share_each(tmp_path):
    def tags(text):
        return [word for word in ("win", "lunch") if word in text.split()]

    def truth(table, tag):
        return np.mean([tag in tags(text) for text in table])

    pool, other = texts(100, 150), texts(150, 10, seed=6)
    bank = create(tmp_path, pool, classes=["win", "lunch"], multi_label=True, embedder=WordHash())
    label(bank, 80, tags, holdout=True)
    label(bank, 40, tags, method="random")
    for table, shares in (pool, bank.shares()), (other, bank.shares(other)):
        assert all(covers(shares[tag], truth(table, tag), width=0.35) for tag in ("win", "lunch"))


def test_the_command_prints_and_plots(monthly, tmp_path):
    def run(*words):
        arguments = ["shares", monthly.path, "--embedder", "toy_parts:WordHash", *words]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    share = monthly.shares()["spam"]
    assert f"{share['low']:.1%} to {share['high']:.1%}" in run("--plot", tmp_path / "pool.png")
    rows = [(text, r"$\oops$") for text in texts(30, 10, seed=7)]
    table = write_table(tmp_path / "new.csv", ["text", "wave"], rows)
    printed = json.loads(run(table, "--by", "wave", "--plot", tmp_path / "waves.png", "--json"))
    assert covers(printed["shares"][r"$\oops$"]["spam"], 0.75)
    assert printed["notes"]
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("pool.png", "waves.png"))
    with pytest.raises(icl.IclError, match="must end in"):
        run("--plot", table)


def test_the_pages_route_gives_the_same_or_says_why_not(monthly):
    add_share_route(router := APIRouter(), monthly)
    (server := FastAPI()).include_router(router)
    with TestClient(server) as client, warnings.catch_warnings(action="error", category=icl.Notice):
        assert client.get("/shares").json()["rows"] == monthly.shares().as_rows()
        assert "does not keep" in client.get("/shares", params={"by": "day"}).json()["problem"]


def test_another_tables_interval_never_rules_out_a_single_row():
    rng, ones = np.random.default_rng(0), np.ones(30)
    holdout = Labelled(*simulated(rng, 0.5, 200))
    surer_than_the_holdout = np.tile([0.001, 0.999], (30, 1))
    counts = adjusted_counts(Scored(surer_than_the_holdout, ones, ones), holdout, rng, exclusive=True)
    absent, present = counts.shares(np.zeros(2), 30, 30, exclusive=True)
    assert absent == pytest.approx([0, 0, 1 / 30])
    assert present == pytest.approx([1, 29 / 30, 1])
