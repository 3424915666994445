"""A study's random cuts leave each unit on one side."""

from pathlib import Path

import pytest

import icl
from icl.eval.stages.sample import sample_dataset
from icl.eval.study import Study

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

ROWS = [
    {"text": f"{n % 40} wrote {n}", "label": "ab"[n % 2], "author": n % 40, "year": n % 3} for n in range(400)
]


def dataset(train=ROWS, test=None, **keys):
    data = {"train": train} | ({"test": test} if test else {})
    study = {"task": {"classes": ["a", "b"]}, "data": data, "models": ["knn"], "unit": "author"}
    return sample_dataset(Study.model_validate(study | keys), Path())


def authors(rows):
    return {row.example.text.split()[0] for row in rows}


@pytest.mark.parametrize("keys", [{"test_share": 0.25}, {"shift": {"by": "year", "held_out": [0]}}])
def test_the_pool_the_hold_out_and_the_test_rows_share_no_author(keys):
    drawn = dataset(precision=0.9, holdout_size=25, pool_size=60, **keys)
    test = authors(next(iter(drawn.tests.values())).rows)
    for seed, pool in drawn.pools.items():
        holdout = drawn.holdouts[seed]
        assert (len(pool), len(holdout)) == (60, 25)
        assert authors(pool).isdisjoint(test)
        assert authors(holdout).isdisjoint(test | authors(pool))
        # Four whole authors would have been enough.
        assert len(authors(holdout)) > 6
    assert authors(drawn.holdouts[0]) != authors(drawn.holdouts[1])


def test_with_a_test_file_the_hold_out_keeps_units_whole_if_train_has_them():
    keys = {"test": ROWS[:20], "precision": 0.9, "holdout_size": 25}
    drawn = dataset(**keys)
    assert authors(drawn.pools[0]).isdisjoint(authors(drawn.holdouts[0]))
    assert (
        len(dataset([{"text": row["text"], "label": row["label"]} for row in ROWS], **keys).pools[0]) == 375
    )


def test_where_the_units_are_the_domains_in_domain_rows_are_by_the_pools_authors():
    drawn = dataset(shift={"by": "author"})
    assert authors(drawn.tests["in-domain"].rows) <= authors(drawn.pools[0])
    assert authors(drawn.tests["out-of-domain"].rows).isdisjoint(authors(drawn.pools[0]))


@pytest.mark.parametrize("keys", [{"test_share": 0.25}, {"test": ROWS, "precision": 0.9, "holdout_size": 9}])
def test_one_unit_cannot_be_split(keys):
    with pytest.raises(icl.IclError, match="each 'author' stays on one side"):
        dataset([row | {"author": 1} for row in ROWS], **keys)
