"""Retrieval that has learnt the task, with language models, and always beside `hybrid` alone.

Each set has one pool of 1,000 rows, with labels that `adaptive` picks. Its constants were chosen on training
rows, without a language model.
"""

from contextlib import chdir
from dataclasses import replace
from functools import cache
from itertools import islice, product

import numpy as np

import icl
from benchmarks import sets
from benchmarks.measuring import size
from benchmarks.prompting import BOOKING, tagging_task
from benchmarks.results import STUDIES, over_rows, over_trials, print_row, read_study, stored
from benchmarks.samples import DISTILGPT2, cpu_dtype, draw, fit, percent_right, predict, read_rows, unlabelled
from benchmarks.trials import BUDGETS, Trials
from icl.core.records import output_text
from icl.embedding.words import tokenize
from icl.eval.stages.sample import sample_dataset
from icl.eval.suite import read_suite
from icl.learners.fewshot.prompting import prepare_retriever
from icl.learners.model_loading import load_learner
from icl.retrieval.registry import load_retriever
from icl.selection.loop import initial_state, selection_rounds
from icl.selection.registry import load_selector
from icl.tasks.loading import load_task

FLAN_T5 = "hf:google/flan-t5-small"
MODELS = size(
    {"DistilGPT2": DISTILGPT2, "Flan-T5-small": FLAN_T5, "SmolLM2": "hf:HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"DistilGPT2": DISTILGPT2},
)
NOT_TOPICS = size([name for name in sets.NINE if name not in sets.TOPICS], ["trec"])
TOPICS = size(["ag_news", "snips", "yahoo_answers"], [])
ROWS, (_, HALF, LABELS) = size(240, 4), BUDGETS
#: `similar` keeps its smoothing, which asks the model nothing.
PLAIN = {"max_shots": size(4, 1), "calibrate": False, "blend": 0, "dtype": cpu_dtype()}
trials = cache(Trials)


def _measure(name, model, labels=LABELS, method="adaptive", rows=ROWS, **settings):
    """For each test row: whether it is `right`, in percent, and the `tokens` that were `computed` for it."""

    def measure():
        start, pool, test = _data(name)
        picks, test = [pool[row] for row in _picks(name.partition("/")[0], method)], test[:rows]
        predictor = fit(model, start, picks[:labels], **({} if model == "hybrid" else PLAIN | settings))
        predictions = predict(predictor, test)
        usage = predictor.measure_usage([row.example for row in test], predictions)
        return {
            "right": percent_right(predictions, test).tolist(),
            "tokens": usage and usage.input_tokens / len(test),
            "computed": usage and (usage.input_tokens - usage.cached_tokens) / len(test),
        }

    parts = [model.rpartition("/")[2], method, labels, rows, *(f"{k}={v}" for k, v in settings.items())]
    result = stored(f"learned/{name}/{'-'.join(map(str, parts))}", measure)
    return result | {"right": np.array(result["right"])}


@cache
def _data(name):
    """The unlabelled set, its rows, and the test rows. A name with a slash is a study's test set."""
    study, _, test_set = name.partition("/")
    if not study.startswith("shift"):
        return *trials().start(name, 0), sets.load(name)[2]
    with chdir(STUDIES):
        (design,) = read_suite(read_study(study) | {"pool_size": size(1000, 40)}).studies.values()
        dataset = sample_dataset(design, STUDIES, "")
    start = unlabelled(dataset.task, dataset.pools[0], 0, trials().embedder)
    return start, dataset.pools[0], dataset.tests[test_set or "in-domain"].rows


def _picks(name, method):
    """For `votek`, the cheapest of the models selects for all."""

    def select():
        (start, pool, _), selector = _data(name), load_selector(method)
        learner = load_learner(size(FLAN_T5, DISTILGPT2), **PLAIN) if selector.needs_model else None
        state, gold = initial_state(start, selector, learner), [row.output for row in pool]
        return [row for rows in selection_rounds(selector, state, LABELS, gold_labels=gold) for row in rows]

    return stored(f"learned/{name}/picks-{method}", select)


def _compare(title, names, model, before, after):
    """Prints the score of each set in two settings, their means, and the difference over rows and sets."""
    old, new = ([_measure(name, model, **settings) for name in names] for settings in (before, after))
    differences = [b["right"] - a["right"] for a, b in zip(old, new, strict=True)]
    by_sets = over_trials([one.mean() for one in differences]) if len(names) > 2 else ""
    means = [np.mean([one["right"].mean() for one in side]) for side in (old, new)]
    alone = np.mean(
        [
            _measure(name, "hybrid", after.get("labels", LABELS), rows=len(one))["right"].mean()
            for name, one in zip(names, differences, strict=True)
        ]
    )
    tokens = [
        " to ".join(f"{np.mean([one[kind] for one in side]):.0f}" for side in (old, new))
        for kind in ("tokens", "computed")
    ]
    each = " ".join(f"{one.mean():+.0f}" for one in differences)
    print_row(title, *means, over_rows(differences), by_sets, alone, *tokens, each)


def _heading(before, after):
    print_row(
        "", before, after, "Difference, over rows", "Over sets", "hybrid", "Tokens", "Computed", "Each set"
    )


def against_similar(only=tuple(MODELS)):
    _heading("similar", "learned")
    for title in only:
        for kind, names in ("not topics", NOT_TOPICS), ("topics", TOPICS):
            if names:
                _compare(f"{title}, {kind}", names, MODELS[title], {}, {"retrieval": "learned"})


def post_processed(only=tuple(MODELS)):
    """With a bank's defaults, which could make up for what `similar` lacks."""
    _heading("similar", "learned")
    defaults = {"calibrate": None, "blend": None}
    for title in only:
        _compare(title, NOT_TOPICS, MODELS[title], defaults, defaults | {"retrieval": "learned"})


def larger_model():
    """A model that may know better than the labels, and so could be misled."""
    _heading("similar", "learned")
    model, rows = size("hf:google/flan-t5-base", DISTILGPT2), {"rows": ROWS // 2}
    _compare("Flan-T5-base", NOT_TOPICS, model, rows, rows | {"retrieval": "learned"})


def half_the_labels(only=tuple(MODELS)):
    _heading("votek and similar, 100 labels", "adaptive and learned, 50")
    for title in only:
        _compare(
            title, NOT_TOPICS, MODELS[title], {"method": "votek"}, {"labels": HALF, "retrieval": "learned"}
        )


def many_classes(only=tuple(MODELS)):
    """The full prompt lists all classes, as it must for a model that generates."""
    _heading("All 77 classes", "The likeliest")
    shared = {"retrieval": "learned", "max_shots": 5, "rows": size(400, 2)}
    for title, count in product(only, (5, 2)):
        full = shared | {"scoring": "generate"}
        _compare(f"{title}, {count}", ["banking77"], MODELS[title], full, full | {"max_classes": count})


def cached():
    """DistilGPT2's context is filled."""
    _heading("similar", "cached")
    full = {"max_shots": None} | size({}, {"max_context": 128})
    names = size(["customer_reviews", "sst5", "trec", "ag_news"], ["trec"])
    _compare("DistilGPT2", names, DISTILGPT2, full, full | {"retrieval": "cached"})


def shifted(only=tuple(MODELS)):
    """The stand-ins for WILDS."""
    _heading("similar", "learned")
    short = {"max_context": 256}
    for title, test_set in product(only, ("in-domain", "out-of-domain")):
        names = [f"{study}/{test_set}" for study in ("shift_comments", "shift_reviews")]
        _compare(f"{title}, {test_set}", names, MODELS[title], short, short | {"retrieval": "learned"})


def other_outputs():
    """With no language model: the F1 between a query's output and those of its four demonstrations."""
    print_row("Task", "similar", "learned", "Difference")
    tasks = [icl.Task(**tagging_task()), icl.Task(**BOOKING), *map(load_task, size(["geoquery", "nq"], []))]
    for task in tasks:
        rows, test = read_rows(task, "train")[:1000], read_rows(task, "test")[: size(400, 4)]
        start = unlabelled(task, rows, 0, trials().embedder)
        labelled, scores = replace(start, demonstrations=draw(rows, LABELS, 0)), []
        for name in "similar", "learned":
            retriever = prepare_retriever(load_retriever(name), labelled, labelled.space, room=4)
            rankings = zip(retriever.retrieve([row.example for row in test]), test, strict=True)
            scores.append(
                np.array([np.mean([_f1(one, row) for one in islice(ranked, 4)]) for ranked, row in rankings])
            )
        print_row(task.name, *(one.mean() for one in scores), over_rows([scores[1] - scores[0]]))


def _f1(*rows):
    first, second = (
        set(row.output if isinstance(row.output, list) else tokenize(output_text(row.output))) for row in rows
    )
    return 200 * len(first & second) / (len(first) + len(second)) if first or second else 100.0
