"""What a study shows, in a sentence or two."""

from collections import Counter
from collections.abc import Sequence

from icl.eval.report.comparisons import BETTER, INCONCLUSIVE, MEAN, WORSE
from icl.eval.report.scoring import Metric, Record
from icl.metrics.intervals import FEWEST_UNITS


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
        lead = max(decided, key=lambda row: sign * row["difference"])
        verb = "beats" if lead["verdict"] == BETTER else "loses to"
        amount = f"{metric.show(abs(lead['difference']))} {_units(metric)}"
        text = f"{lead['method']} {verb} random by {amount} {_where(lead, scores)} {_interval(lead, metric)}"
        text += f"{_saving(lead, comparisons)}.{_tally(overall)}"
    else:
        lead = max(overall, key=lambda row: abs(row["difference"]))
        amount = f"{metric.show(lead['difference'], signed=True)} {_units(metric)}"
        among = f", the largest of {len(overall)} gaps," * (len(overall) > 1)
        gap = f"{lead['method']} against random {_where(lead, scores)}{among} is {amount}"
        text = f"Inconclusive: {gap} {_interval(lead, metric)}. {_what_would_settle(lead)}"
    return "So far, in an unfinished run: " * unfinished + text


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


def _saving(lead: Record, comparisons: Sequence[Record]) -> str:
    same = ("test_set", "model", "retrieval", "method")
    own = [row for row in comparisons if row["budget"] != MEAN and all(row[key] == lead[key] for key in same)]
    best = max(own, key=lambda row: row["labels_saved"] * (row["verdict"] == BETTER))
    if best["verdict"] != BETTER or best["labels_saved"] <= 0:
        return ""
    needed = f"{best['random_needs']} {best['random_labels']}"
    return f", and random needs {needed} labels to match its {best['budget']}"


def _tally(overall: Sequence[Record]) -> str:
    counts = Counter(row["verdict"] for row in overall)
    parts = [f"{counts[verdict]} {verdict}" for verdict in (BETTER, WORSE, INCONCLUSIVE) if counts[verdict]]
    return f" Of {len(overall)} comparisons with random: {', '.join(parts)}." * (len(overall) > 1)


def _what_would_settle(row: Record) -> str:
    if row["seeds"] < 2:
        return "One seed cannot show the noise between seeds, so run three or more."
    if row["low"] is None:
        return f"An interval needs at least {FEWEST_UNITS} test rows, dialogues or other units."
    if not row["seeds_to_settle"]:
        return "A gap so small would take over 100 seeds, or 64 times the test rows, to settle."
    needed = f"{row['seeds_to_settle']} seeds and {row['rows_to_settle']:,} test rows"
    return f"If that gap is real, about {needed} would settle it."
