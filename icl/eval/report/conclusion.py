"""What a study shows, in a sentence or two."""

from collections import Counter
from collections.abc import Sequence

from icl.eval.report.comparisons import BETTER, INCONCLUSIVE, MEAN, WORSE
from icl.eval.report.scoring import Metric, Record
from icl.metrics.intervals import MIN_UNITS


def conclude(
    scores: Sequence[Record], comparisons: Sequence[Record], metric: Metric, unfinished: bool
) -> str:
    scores, comparisons = (
        [row for row in rows if row["metric"] == metric.name] for rows in (scores, comparisons)
    )
    if not scores:
        return (
            "No cell is finished yet." if unfinished else f"The test rows are too few to give {metric.name}."
        )
    sign = -1 if metric.lower_is_better else 1
    overall = [row for row in comparisons if row["overall"]]
    if not overall:
        best = max(scores, key=lambda row: sign * row["mean"])
        text = (
            f"Nothing is compared with random. The best {metric.name} is {metric.show(best['mean'])}, "
            f"by {best['method']} at {best['labels']} labels {_where(best, scores)}."
        )
    elif decided := [row for row in overall if row["verdict"] != INCONCLUSIVE]:
        lead = max(decided, key=lambda row: (row["verdict"] == BETTER, abs(row["gap"])))
        own = _by_budget(lead, comparisons)
        text = f"{_finding(lead, scores, metric)} {_interval(lead, metric)}"
        text += f"{_exceptions(lead, own) or _saving(own)}."
        losses = [row for row in decided if row["verdict"] == WORSE != lead["verdict"]]
        loss = max(losses, key=lambda row: abs(row["gap"]), default=None)
        if len(overall) > 1:
            text += f" Of {len(overall)} comparisons with random, {_tally(overall)}"
            text += f": {_finding(loss, scores, metric)}." if loss else "."
    else:
        hinted = [row for row in overall if _exceptions(row, _by_budget(row, comparisons))]
        lead = max(hinted or overall, key=lambda row: abs(row["gap"]))
        amount = f"{metric.show(lead['gap'], signed=True)} {_units(metric)}"
        among = f", one of {len(overall)} such gaps," * (len(overall) > 1)
        gap = f"{lead['method']} against random {_where(lead, scores)}{among} is {amount}"
        exceptions = _exceptions(lead, _by_budget(lead, comparisons))
        text = f"Inconclusive: {gap} {_interval(lead, metric)}{exceptions}. {_to_settle(lead, metric)}"
    return "So far, in an unfinished run: " * unfinished + text


def conclude_on_models(scores: Sequence[Record], model_gaps: Sequence[Record], metric: Metric) -> str:
    """Empty in a study of one model."""
    if not (overall := [row for row in model_gaps if row["overall"] and row["metric"] == metric.name]):
        return ""
    lead = max(overall, key=lambda row: (row["verdict"] != INCONCLUSIVE, abs(row["gap"])))
    if lead["verdict"] == INCONCLUSIVE:
        return f"Over the budgets, no model's gap to {lead['against']} is conclusive."
    decided = sum(row["verdict"] != INCONCLUSIVE for row in overall)
    return (
        f"The models differ in {decided} of {len(overall)} comparisons with {lead['against']}, most for "
        f"{lead['method']} {_where(lead, scores)}: {metric.show(lead['gap'], signed=True)} {_units(metric)} "
        f"{_interval(lead, metric)}."
    )


def _units(metric: Metric) -> str:
    return f"in {metric.name}" if metric.identity else f"points of {metric.name}"


def _where(row: Record, scores: Sequence[Record]) -> str:
    """Only what tells it from the other rows."""
    modes, test_sets = ({other[key] for other in scores} - {""} for key in ("retrieval", "test_set"))
    retrieval = f" and {row['retrieval']} retrieval" if len(modes) > 1 and row["retrieval"] else ""
    return f"with {row['model']}{retrieval}" + f" on the test set {row['test_set']!r}" * (len(test_sets) > 1)


def _interval(row: Record, metric: Metric) -> str:
    budget = "mean of the budgets" if row["budget"] == MEAN else f"at {row['budget']} labels"
    if row["low"] is None:
        return f"({budget})"
    low, high = (metric.show(row[end], signed=True) for end in ("low", "high"))
    corrected = row["verdict"] == INCONCLUSIVE and row["low"] * row["high"] > 0
    return f"({budget}; 95% interval {low} to {high}{', before correcting for the others' * corrected})"


def _finding(row: Record, scores: Sequence[Record], metric: Metric) -> str:
    verb = "beats" if row["verdict"] == BETTER else "loses to"
    amount = f"{metric.show(abs(row['gap']))} {_units(metric)}"
    return f"{row['method']} {verb} random by {amount} {_where(row, scores)}"


def _by_budget(lead: Record, comparisons: Sequence[Record]) -> list[Record]:
    same = ("test_set", "model", "retrieval", "method")
    return [
        row for row in comparisons if row["budget"] != MEAN and all(row[key] == lead[key] for key in same)
    ]


def _exceptions(lead: Record, by_budget: Sequence[Record]) -> str:
    """A mean can hide a budget that goes another way."""
    others = [row for row in by_budget if row["verdict"] not in (INCONCLUSIVE, lead["verdict"])]
    listed = " and ".join(f"{row['verdict']} at {row['budget']}" for row in others)
    return f", though budget by budget it is {listed} labels" * bool(others)


def _saving(by_budget: Sequence[Record]) -> str:
    saving = [row for row in by_budget if row["verdict"] == BETTER and row["labels_saved"] > 0]
    if not (best := max(saving, key=lambda row: row["labels_saved"], default=None)):
        return ""
    needed = f"{best['random_needs']} {best['random_labels']}"
    return f", and random needs {needed} labels to match its {best['budget']}"


def _tally(overall: Sequence[Record]) -> str:
    by_test_set: dict[str, Counter[str]] = {}
    for row in overall:
        by_test_set.setdefault(row["test_set"], Counter())[row["verdict"]] += 1
    return "; ".join(
        " and ".join(f"{n} {'is' if n == 1 else 'are'} {verdict}" for verdict, n in sorted(counts.items()))
        + f" on {name!r}" * (len(by_test_set) > 1)
        for name, counts in by_test_set.items()
    )


def _to_settle(row: Record, metric: Metric) -> str:
    if row["seeds"] < 2:
        return "One seed cannot show the noise between seeds, so run three or more."
    if row["low"] is None:
        return f"An interval needs at least {MIN_UNITS} test rows, dialogues or other units."
    if not row["seeds_to_settle"]:
        return "It would take over 100 seeds to narrow that much further."
    needed = f"{row['seeds_to_settle']} seeds and {row['rows_to_settle']:,} test rows"
    return f"About {needed} would settle whether the gap is as large as {metric.show(row['gap_to_settle'])}."
