"""Hunts for a class, the count of what is left, and candidates for a new class."""

import json
from itertools import islice

import numpy as np
import pytest
from served_bank import WORD_HASH, hashed_bank

from icl.bank.bank import store_of
from icl.bank.quality.clusters import unfit_clusters
from icl.cli.main import main
from icl.selection.find import Find

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

WORDS = {
    "billing": ["billing", "invoice", "charged", "refund", "payment", "card", "price", "fee"],
    "delivery": ["delivery", "parcel", "courier", "late", "tracking", "box", "shipped", "address"],
    "fraud": ["fraud", "scam", "stolen", "thief", "phishing", "hacked", "fake", "police"],
}


def topics(**counts):
    """The class of each of so many texts, in a random order."""
    rng = np.random.default_rng(0)
    names = rng.permutation([name for name, count in counts.items() for _ in range(count)]).tolist()
    return {
        f"{' '.join(rng.choice(WORDS[name], 4, replace=False))} n{n}": name for n, name in enumerate(names)
    }


GOLD = topics(billing=94, delivery=94, fraud=12)


def bank_of(folder, gold=GOLD, **options):
    rows = [(f"m{n}", text) for n, text in enumerate(gold)]
    return hashed_bank(folder, rows, **{"classes": list(WORDS)} | options)


def label(bank, examples, spell=str):
    bank.label({example.id: spell(GOLD[example.text]) for example in examples})
    return sum(GOLD[example.text] == "fraud" for example in examples)


@pytest.mark.parametrize("tags", [False, True])
def test_a_hunt_needs_no_labels_and_finds_the_reserved_texts_too(tmp_path, tags):
    bank = bank_of(tmp_path, multi_label=tags)
    assert sum(label(bank, bank.select(8, find="Fraud").examples) for _ in range(2)) == 12


def test_a_hunt_recovers_from_a_name_that_misleads(tmp_path):
    swapped = {"fraud": "billing", "billing": "fraud", "delivery": "delivery"}.get
    bank = bank_of(tmp_path)
    rounds = (label(bank, bank.select(10, find="billing").examples, swapped) for _ in range(9))
    # The name's own 94 texts would fill all these rounds. Of 12, two more rounds would find one by chance.
    assert next(filter(None, rounds)) + sum(islice(rounds, 2)) >= 10


def test_a_hunt_reads_all_of_a_large_pool_with_labels_of_other_classes_only(tmp_path, monkeypatch):
    monkeypatch.setattr(Find, "most_rows_read", 20)
    bank = bank_of(tmp_path)
    bank.label({f"m{n}": name for n, name in enumerate(list(GOLD.values())[:40]) if name != "fraud"})
    picked = bank.select(10, find="fraud")
    # A random 20 rows would have one or two.
    assert label(bank, picked.examples) >= 9
    assert picked.left is None


def test_what_is_left_is_rough_until_a_holdout_gives_an_interval(tmp_path, capsys, monkeypatch):
    bank = bank_of(tmp_path)
    bank.label({f"m{n}": name for n, name in enumerate(list(GOLD.values())[:40])})
    true = list(GOLD.values())[40:].count("billing")
    picked = bank.select(1, find="billing")
    assert (picked.left["rough"], picked.left["low"], picked.left["high"]) == (True, None, None)
    assert true / 2 < picked.left["value"] < true * 2

    label(bank, bank.select(40, holdout=True).examples)
    labelled = store_of(bank).state.labels
    true = sum(name == "billing" and text not in labelled for text, name in GOLD.items())
    command = ["icl", "select", str(bank.path), "-n", "1", "--find", "billing", "--embedder", WORD_HASH]
    printed = []
    for options in ["--json"], []:
        monkeypatch.setattr("sys.argv", command + options)
        with pytest.raises(SystemExit):
            main()
        printed.append(capsys.readouterr().out)
    left = json.loads(printed[0])["left"]
    assert not left["rough"]
    assert 0 < left["low"] <= true <= left["high"] < 120
    assert f"{left['low']} to {left['high']}" in printed[1]


def clusters_of(bank):
    return unfit_clusters(store_of(bank), bank.labelled_set())


@pytest.mark.parametrize("how", ["skipped", "added"])
def test_texts_that_no_class_fits_are_listed(tmp_path, how):
    gold = topics(billing=60, delivery=60, fraud=30)
    first = {text: name for text, name in gold.items() if how == "skipped" or name != "fraud"}
    bank = bank_of(tmp_path, first, classes=["billing", "delivery"])
    assert clusters_of(bank) == []
    for n, name in enumerate(list(first.values())[:50]):
        bank.skip(f"m{n}") if name == "fraud" else bank.label({f"m{n}": name})
    if how == "added":
        assert clusters_of(bank) == []
        bank.extend([text for text in gold if text not in first])
    (cluster,) = clusters_of(bank)
    assert cluster["share"] == pytest.approx(30 / 150)
    assert len(cluster["words"]) == 6
    assert set(cluster["words"]) < set(WORDS["fraud"])
    assert [gold[example["text"]] for example in cluster["examples"]] == ["fraud"] * 3


def test_a_cluster_is_not_listed_while_it_may_be_a_class_without_labels(tmp_path):
    bank = bank_of(tmp_path, classes=["a", "b", "c"])
    bank.label({f"m{n}": "a" for n, name in enumerate(list(GOLD.values())[:100]) if name == "billing"})
    assert clusters_of(bank) == []
