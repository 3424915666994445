"""The data sets of the wide benchmark, and its draws of a pool from each."""

import gzip
import json
from collections import Counter, defaultdict
from functools import cache

import icl
from benchmarks.measuring import size
from benchmarks.samples import DATA, draw, read_json, read_rows
from icl.tasks.loading import load_task

NINE = [
    "trec",
    "sst5",
    "customer_reviews",
    "politeness_llm",
    "sms_spam",
    "counterfactual",
    "scicite",
    "tweet_offensive",
    "ag_news",
]
TOPICS = ["ag_news", "dbpedia", "yahoo_answers", "banking77", "snips"]
#: Nothing was chosen on these, not even on their training rows.
KEPT_ASIDE = ["hatexplain", "yelp_full", "imdb", "mattress", "convabuse"]
GROUPS = {"The nine": NINE, "Topics": TOPICS, "Kept aside": KEPT_ASIDE}
ALL_SETS = list(dict.fromkeys(NINE + TOPICS + KEPT_ASIDE))

BUILT_IN = {"trec", "sst5", "ag_news", "dbpedia", "yahoo_answers", "banking77", "yelp_full", "imdb"}
#: Each pool is drawn from the first so many training rows. Long texts cost ten times as much.
SOURCE_ROWS, TEST_ROWS = size(1100, 60), size(400, 20)
FEWER_ROWS = size({"imdb": (440, 300), "yelp_full": (440, 300), "convabuse": (330, 270)}, {})


@cache
def load(name, *, on_training_rows=False):
    """The task, the rows that pools are drawn from, and the rows to score."""
    task, train, test = _votes() if name == "convabuse" else _files(name)
    source_rows, test_rows = FEWER_ROWS.get(name, (SOURCE_ROWS, TEST_ROWS))
    scored = train[source_rows:][:300] if on_training_rows else test
    return task, train[:source_rows], scored[:test_rows]


def draw_pool(rows, seed):
    """Ten of every eleven rows, in a random order. Its first rows are the random labels."""
    return draw(rows, len(rows) * 10 // 11, seed)


def _files(name):
    if name in BUILT_IN:
        task = load_task(name)
        return task, read_rows(task, "train"), read_rows(task, "test")
    train, test = (read_json(name, split) for split in ("train", "test"))
    if name == "hatexplain":
        train, test = (
            [
                {"text": row["comment_text"], "label": "toxic" if row["toxicity"] else "not toxic"}
                for row in rows
            ]
            for rows in (train, test)
        )
    return _from_labels(train, test)


def _votes():
    """Each text gets its commonest vote."""
    votes = defaultdict(Counter)
    with gzip.open(DATA / "convabuse" / "votes.jsonl.gz") as file:
        for vote in map(json.loads, file):
            votes[vote["text"]][vote["label"]] += 1
    rows = draw(
        [{"text": text, "label": max(counts, key=counts.get)} for text, counts in votes.items()], 600, 0
    )
    return _from_labels(rows[:330], rows[330:])


def _from_labels(train, test):
    """A row that fits no class is left out."""
    task = icl.Task(classes=sorted({row["label"] for row in train + test} - {None}))
    return task, *(
        [
            icl.Demonstration(icl.Example(str(number), {"text": row["text"]}), row["label"])
            for number, row in enumerate(rows)
            if row["label"]
        ]
        for rows in (train, test)
    )
