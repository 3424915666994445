"""Each metric beside an outside implementation, or on cases worked by hand."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

import icl
from icl.metrics import scores, sql
from icl.metrics.scores import Sample


def random_sample(seed, *, weighted):
    rng = np.random.default_rng(seed)
    units = rng.integers(9, size=60).astype(str).tolist()
    weights = [1 + int(unit) % 3 * weighted for unit in units]
    groups = [[name for name in "xy" if rng.random() < 0.4] for _ in units]
    golds, outputs = rng.choice(list("abc"), 60).tolist(), rng.choice([*"abcd", None], 60).tolist()
    earned = np.array([float(a == b) for a, b in zip(outputs, golds, strict=True)])
    return Sample(units, weights, groups, ["x", "y", "empty"], 1), groups, golds, outputs, earned


@given(st.integers(0, 50), st.integers(0, 3))
@pytest.mark.slow
def test_scores_on_the_sample_and_on_resamples_are_scikit_learns(seed, line):
    sample, groups, golds, outputs, earned = random_sample(seed, weighted=True)
    rows = np.repeat(np.arange(60), sample.counts[line][sample.unit_of].astype(int))
    true, said = np.array(golds)[rows], np.array([output or "none" for output in outputs])[rows]
    weights, classes = sample.weights[rows], sorted({*true, *said} - {"none"})
    assert scores.mean(sample, earned)[line] == pytest.approx(
        accuracy_score(true, said, sample_weight=weights)
    )
    expected = f1_score(true, said, labels=classes, average="macro", sample_weight=weights)
    assert scores.macro_f1(sample, outputs, golds)[line] == pytest.approx(expected)
    inside = [[name in groups[row] for row in rows] for name in "xy"]
    worst = min(
        accuracy_score(true[own], said[own], sample_weight=weights[own]) for own in inside if any(own)
    )
    assert scores.worst_group(sample, earned)[line] == pytest.approx(worst)


@given(st.integers(0, 50), st.integers(0, 3))
@pytest.mark.slow
def test_the_tenth_percentile_is_numpys_over_the_units(seed, line):
    sample, *_, earned = random_sample(seed, weighted=False)
    means = [earned[sample.unit_of == unit].mean() for unit in range(sample.units)]
    expected = np.percentile(np.repeat(means, sample.counts[line].astype(int)), 10)
    assert scores.tenth_percentile(sample, earned)[line] == pytest.approx(expected)


def test_a_group_or_reviewer_that_is_too_small_is_not_scored_as_zero():
    sample = Sample(list("aaab"), [1] * 4, [["big"]] * 3 + [["one"]], ["big", "one", "empty"], 2)
    earned = np.array([1.0, 1, 1, 0])
    assert np.array_equal(scores.by_group(sample, earned)[0], [1, np.nan, np.nan], equal_nan=True)
    assert scores.worst_group(sample, earned)[0] == scores.tenth_percentile(sample, earned)[0] == 1


@pytest.mark.parametrize(
    ("matcher", "output", "accepted", "expected"),
    [
        ("strict", "The  Nile.", ["the nile"], 1),
        ("strict", "-5", ["5"], 0),
        ("strict", "C++", ["C"], 0),
        ("squad", "the U.S.A.!", ["America", "USA"], 1),
        ("squad", "theatre", ["atre"], 0),
        ("squad", None, ["the"], 0),
        # After stemming, "cat sat the mat" is common: 4 of 5 and 4 of 6 words.
        ("rouge_l", "Cats sat under the mat", ["the cat sat on the mat"], 2 * 4 / (5 + 6)),
    ],
)
def test_worked_cases(matcher, output, accepted, expected):
    task = icl.Task(output_as="answers", matching=matcher)
    assert task.example_scores([output], [json.dumps(accepted)]) == [pytest.approx(expected)]


@pytest.fixture
def databases(tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "SECONDS", 0.2)
    monkeypatch.chdir(tmp_path)
    for name, sizes in ("a", (1, 2, 2)), ("b", (5, 2, 9)):
        with closing(sqlite3.connect(f"{name}.sqlite")) as database, database:
            database.execute("CREATE TABLE t (name, size)")
            database.executemany("INSERT INTO t VALUES (?, ?)", zip("xyz", sizes, strict=True))
    return sql.Databases(tmp_path)


@pytest.mark.parametrize(
    ("query", "gold", "agrees"),
    [
        ("select name from t order by name desc;", "SELECT name FROM t", True),
        ("SELECT name FROM t ORDER BY name DESC", "SELECT name FROM t ORDER BY name", False),
        ("SELECT name FROM t ORDER BY name DESC", "SELECT * FROM (SELECT name FROM t ORDER BY name)", True),
        ("SELECT name FROM t ORDER BY name DESC", "SELECT name FROM t WHERE name != 'order by'", True),
        ("SELECT DISTINCT size FROM t", "SELECT size FROM t", False),
        ("SELECT 2", "SELECT MAX(size) FROM t", False),
        ("SELECT size FROM t WHERE name = 'x'", 'SELECT size FROM t WHERE name = "x"', True),
        ("-- no idea", "SELECT name FROM t WHERE size > 99", False),
    ],
)
def test_queries_agree_only_on_every_database(databases, query, gold, agrees):
    assert databases.agree(query, gold) == agrees


@pytest.mark.parametrize(
    "query",
    [
        "DROP TABLE t",
        "SELECT 1 WHERE 0; DELETE FROM t",
        "ATTACH 'new.sqlite' AS other",
        "VACUUM INTO 'copy.sqlite'",
        "PRAGMA user_version = 5",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT COUNT(*) FROM r",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT n FROM r",
        "SELECT 1 WHERE length(zeroblob(900000000)) = 0",
        "SELECT '\0'",
    ],
)
def test_harmful_sql_is_a_wrong_answer_and_changes_nothing(databases, tmp_path, query):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert not databases.agree(query, "SELECT name FROM t WHERE size > 99")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_broken_gold_query_is_an_error(databases):
    with pytest.raises(icl.IclError, match=r"gold query .* no such table"):
        databases.check("SELECT * FROM gone")
