"""Whether `icl status` is right: its advice, its intervals, and the labels that it suspects."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import sets
from benchmarks.measuring import size
from benchmarks.results import print_row, stored
from benchmarks.samples import draw, unlabelled
from benchmarks.taught_pools import next_checks, taught_pool, with_teacher
from benchmarks.trials import Trials
from icl.bank.quality.advice import needs_checks, worth_teaching
from icl.bank.quality.holdout_scores import accuracy_from_labels, prior_rows
from icl.bank.quality.label_checks import check_labels, fit_for_checks
from icl.learners.hybrid.model import fit_classes
from icl.learners.labelled_set import hash_order, in_hash_order
from icl.learners.scoring import Scoring
from icl.metrics.estimates import difference_interval, with_prior
from icl.metrics.scores import MACRO_F1
from icl.metrics.stopping import MORE_LABELS, WORTHWHILE_GAIN, expected_gain, teaching_gain
from icl.selection.loop import initial_state, selection_rounds
from icl.selection.registry import load_selector

SETS = size([name for name in sets.ALL_SETS if name not in sets.FEWER_ROWS], ["trec"])
BUDGETS = size(range(50, 501, 50), range(8, 17, 8))
#: The constants were chosen on the splits of the seeds 0 to 2.
SEED, DRAWS = 3, size(200, 2)
RARE_SHARE, PLATEAU = 0.04, 0.01
#: Those on which `hybrid` is over 85% right.
EASY_SETS = size(
    ["ag_news", "counterfactual", "customer_reviews", "dbpedia", "sms_spam", "snips", "trec"], ["trec"]
)
TEACHERS = [
    ("banking77_llm", "GPT"),
    ("politeness_llm", "GPT"),
    ("trec", "noisy"),
    ("trec", "biased"),
    ("ag_news", "noisy"),
    ("ag_news", "useless"),
    # The constants were chosen without these.
    ("dbpedia", "biased"),
    ("yahoo_answers", "noisy"),
    ("sst5", "noisy"),
    ("customer_reviews", "biased"),
][: size(None, 1)]
#: The teacher labels so many texts, and then all. People label rounds of these sizes.
TAUGHT, CHECKS = size((100, 300), (20,)), size((30, MORE_LABELS, MORE_LABELS), (8, 8))


def split(name, is_rare):
    """The task, a pool, other rows with their weights, and the smallest class that can be cut to 4%."""
    task, train, test = sets.load(name)
    rows = draw(list({row.example.key: row for row in train + test}.values()), None, SEED)
    pool, others = rows[: len(rows) * 3 // 5], rows[len(rows) * 3 // 5 :]
    counts, weights = Counter(row.output for row in rows), np.ones(len(others))
    rare = min((name for name in counts if counts[name] >= 0.07 * len(rows)), key=counts.get, default=None)
    if is_rare and rare:
        odds, rest = RARE_SHARE / (1 - RARE_SHARE), [row for row in pool if row.output != rare]
        pool = draw(rest + [row for row in pool if row.output == rare][: round(odds * len(rest))], None, SEED)
        of_class = np.array([row.output == rare for row in others])
        weights[of_class] = odds * (~of_class).sum() / of_class.sum()
    return task, pool, others, weights / weights.sum(), rare


def _label(trials, name, is_rare):
    """Labels the default picks in rounds, and returns what the model answers after each."""
    task, pool, others, _, _ = split(name, is_rare)
    start, selector = unlabelled(task, pool, SEED, trials.embedder), load_selector("adaptive")
    state, rows, rounds = initial_state(start, selector, None), [], []

    def outputs(fit, texts):
        logits = fit.model.logits([row.example for row in texts], start.space)
        return np.array(list(task.classes))[logits.argmax(axis=1)].tolist()

    for budget in (budget for budget in BUDGETS if budget <= 0.9 * len(pool)):
        known = replace(state, labelled=tuple(rows), labels={row: pool[row].output for row in rows})
        rows += next(selection_rounds(selector, known, budget - len(rows)))
        labels = [pool[rows[at]] for at in hash_order([pool[row] for row in rows])]
        fit, half = fit_classes(start, labels), fit_classes(start, labels[: budget // 2])
        change = Scoring(task, outputs(half, pool), outputs(fit, pool))
        rounds.append(
            {
                "labels": budget,
                "outputs": outputs(fit, others),
                "changed": {metric: 1 - change.score(metric)["value"] for metric in ("accuracy", MACRO_F1)},
                "prior": accuracy_from_labels(fit.validation_logits, fit.classes, fit.unseen_logits),
            }
        )
    return rounds


def _simulations():
    """Each set at its own shares and at 4%: its rounds, each with a `Scoring` on all the other rows."""
    trials = Trials()
    for name in SETS:
        for is_rare in False, True:
            task, _, others, weights, rare = split(name, is_rare)
            if rare or not is_rare:
                key = f"{name}{', 4%' * is_rare}"
                rounds = stored(f"wide/advice/{key}", partial(_label, trials, name, is_rare))
                golds = [row.output for row in others]
                yield key, [one | {"truth": Scoring(task, one["outputs"], golds, weights)} for one in rounds]


def _holdout(truth, rows, rng):
    drawn = rng.choice(len(truth.golds), rows, p=truth.weights)
    return Scoring(truth.task, [truth.outputs[row] for row in drawn], [truth.golds[row] for row in drawn])


def stopping():
    """With a hold-out of 100. A plateau starts where no later 200 labels add a point for each 100."""
    rng, stops, delays, covered = np.random.default_rng(0), [], [], []
    for _, rounds in _simulations():
        said, gains = {}, {}
        for one in rounds:
            holdout = _holdout(one["truth"], 100, rng)
            metric = holdout.metric
            gain = expected_gain(one["changed"][metric], one["labels"], 1 - holdout.score(metric)["low"])
            misses = metric == MACRO_F1 and any(row["recall"] == 0 for row in holdout.by_class())
            said[one["labels"]] = gain["high"] < WORTHWHILE_GAIN and not misses
            for later in (other for other in rounds if other["labels"] == one["labels"] + MORE_LABELS):
                before, after = (step["truth"].score(metric)["value"] for step in (one, later))
                gains[one["labels"]] = after - before
                covered.append(after - before <= gain["high"])
                stops += [after - before >= WORTHWHILE_GAIN] * said[one["labels"]]
        smooth = {at: np.mean([gains[at], gains.get(at + MORE_LABELS, gains[at])]) for at in gains}
        flat = [at for at in smooth if all(smooth[later] < PLATEAU for later in smooth if later >= at)]
        if flat and flat[0] + 200 <= max(said):
            delays.append(any(stop for at, stop in said.items() if at <= flat[0] + 200))
    print(f"It said stop {len(stops)} times, and {sum(stops)} times 100 more labels added 3 points.")
    print(f"It said stop within 200 labels of {sum(delays)} of {len(delays)} plateaus.")
    print(f"The gain was within its upper bound in {sum(covered)} of {len(covered)} rounds.")


def coverage():
    """200 hold-outs for each set. Those of 25 rows take turns with the first three rounds' demonstrations."""
    rng, table = np.random.default_rng(0), []
    titles = "Accuracy, 25 rows", "Its margin", "Accuracy, 100", "Macro-F1, 100", "Recall, 100"
    print_row("Covered, %", *titles)
    for name, rounds in _simulations():
        draws = [_covered(rounds[number % min(3, len(rounds))], rng) for number in range(DRAWS)]
        table.append(100 * np.mean(draws, axis=0))
        print_row(name, *table[-1].tolist())
    print_row("Mean", *np.mean(table, axis=0).tolist())
    print_row("Lowest", *np.min(table, axis=0).tolist())


def _covered(one, rng):
    truth = one["truth"]
    if "values" not in one:
        one["values"] = {metric: truth.score(metric)["value"] for metric in ("accuracy", MACRO_F1)}
        one["recalls"] = {row["name"]: row["recall"] for row in truth.by_class()}
    small, large = _holdout(truth, 25, rng), _holdout(truth, 100, rng)
    combined = with_prior(small.score("accuracy"), 25, one["prior"], prior_rows(one["labels"], 25))
    recalls = [
        row["recall_low"] - 1e-9 <= one["recalls"][row["name"]] <= row["recall_high"] + 1e-9
        for row in large.by_class()
        if row["support"]
    ]

    def covers(estimate, metric):
        return estimate["low"] <= one["values"][metric] <= estimate["high"] + 1e-9

    on_large = (covers(large.score(metric), metric) for metric in ("accuracy", MACRO_F1))
    margin = (combined["high"] - combined["low"]) / 2
    return covers(combined, "accuracy"), margin, *on_large, np.mean(recalls)


def suspects():
    """Three draws of 200 random labels, with a tenth flipped to another class."""
    trials, totals = Trials(), np.zeros(7)
    print_row("%", "Found", "Precision", "Right labels of the smallest class accused", "That it gets wrong")

    def show(name, counts):
        flipped, listed, found, rare, accused, rare_rows, rare_errors = counts
        print_row(
            name,
            *(
                100 * part / max(whole, 1)
                for part, whole in (
                    (found, flipped),
                    (found, listed),
                    (accused, rare),
                    (rare_errors, rare_rows),
                )
            ),
        )

    for name in EASY_SETS:
        for is_rare in False, True:
            key = f"{name}{', 4%' * is_rare}"
            counts = stored(f"wide/advice/suspects {key}", partial(_flipped, trials, name, is_rare))
            totals += counts
            show(key, counts)
    show("All", totals.tolist())


def _flipped(trials, name, is_rare):
    task, pool, others, _, rare = split(name, is_rare)
    start, counts, names = unlabelled(task, pool, SEED, trials.embedder), np.zeros(7), list(task.classes)
    of_rare = [row.example for row in others if row.output == rare]
    for seed in range(3):
        rng, rows = np.random.default_rng(seed), draw(pool, size(200, 20), seed)
        flipped = {row.example.key for row in rows[::10]}
        labels = [
            replace(row, output=str(rng.choice([other for other in names if other != row.output])))
            if row.example.key in flipped
            else row
            for row in rows
        ]
        labelled = replace(start, demonstrations=labels)
        fit = fit_for_checks(labelled)
        texts = {row["text"] for row in check_labels(labelled, fit, ())[1]}
        listed = {row.example.key for row in rows if row.example.text in texts}
        right_rare = {row.example.key for row in rows if row.output == rare} - flipped
        errors = (fit.model.logits(of_rare, start.space).argmax(axis=1) != names.index(rare)).sum()
        sizes = map(len, (flipped, listed, listed & flipped, right_rare, listed & right_rare, of_rare))
        counts += [*sizes, errors]
    return counts.tolist()


def next_step():
    """The gains are from all the texts that the teacher has left, and from 100 more labels by people."""
    print_row("Set", "Teacher", "Advice", "Times", "Gain by the teacher", "By people", "By people, at most")
    covered = []
    for name, teacher in TEACHERS:
        said = defaultdict(list)
        for one in stored(f"wide/advice/taught {name}, {teacher}", partial(_taught_rounds, name, teacher)):
            gain = expected_gain(one["changed"], one["labels"], 1)
            said[_advice(one, gain)].append([100 * one["gain_by_teacher"], 100 * one["gain"]])
            covered.append(one["gain"] <= gain["high"])
        for advice, gains in sorted(said.items()):
            print_row(name, teacher, advice, len(gains), *np.mean(gains, axis=0), np.max(gains, axis=0)[1])
    print(f"The gain by people was within its upper bound in {sum(covered)} of {len(covered)} rounds.")


def _advice(one, gain):
    """On a typical hold-out of 100, where student and teacher err independently."""
    rng, ones = np.random.default_rng(0), np.ones((100, 1))
    student, teacher = (rng.permutation(100)[:, None] < 100 * one[key] for key in ("accuracy", "of_teacher"))
    low, _ = difference_interval((student, ones), (teacher, ones), ones[:, 0])
    entry = {
        "trusted": one["trusted"],
        "labels": one["taught"],
        "left": one["untaught"],
        "holdout": {"missing": 0, "difference": {"low": low}},
        "expected_gain": teaching_gain(one["changed_by_teacher"], one["taught"], one["untaught"]),
    }
    if worth_teaching(entry):
        return "model"
    goes_on = gain["high"] >= WORTHWHILE_GAIN or needs_checks(one["trusted"], one["labels"], gain)
    return "people" if goes_on else "stop"


def _taught_rounds(name, teacher):
    """For each number of the teacher's and of people's labels, what status sees, and what more would add."""
    (start, pool, labels, others), found = taught_pool(name, teacher), []

    def outputs(taught, rows):
        demos = [pool[rows[at]] for at in hash_order([pool[row] for row in rows])]
        model = fit_classes(with_teacher(start, taught), demos).model
        return model.logits([row.example for row in pool + others], start.space).argmax(axis=1), model

    golds = np.array([list(start.task.classes).index(row.output) for row in others])

    def accuracy(classes):
        return float(np.mean(classes[len(pool) :] == golds))

    def change(before, after):
        return float(np.mean(before[: len(pool)] != after[: len(pool)]))

    for count in (*TAUGHT, len(labels)):
        taught, rounds = labels[:count], [[]]
        for more in CHECKS:
            rounds.append(next_checks(with_teacher(start, taught), pool, rounds[-1], more))
        now = [outputs(taught, rows) for rows in rounds[1:]]
        for rows, (classes, model), (later, _) in zip(rounds[1:], now, now[1:], strict=False):
            half = [rows[at] for at in hash_order([pool[row] for row in rows])[: len(rows) // 2]]
            found.append(
                {
                    "taught": count,
                    "untaught": len(labels) - count,
                    "labels": len(rows),
                    "trusted": bool(model.distilled),
                    "accuracy": accuracy(classes),
                    "of_teacher": np.mean([a.output == b.output for a, b in zip(labels, pool, strict=True)]),
                    "changed": change(outputs(taught, half)[0], classes),
                    "gain": accuracy(later) - accuracy(classes),
                }
            )
        half = in_hash_order(taught)[: count // 2]
        for other, key in (half, "changed_by_teacher"), (labels, "gain_by_teacher"):
            for one, rows, (classes, _) in zip(found[1 - len(CHECKS) :], rounds[1:], now, strict=False):
                given = outputs(other, rows)[0]
                one[key] = change(given, classes) if other is half else accuracy(given) - accuracy(classes)
    return found
