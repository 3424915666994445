"""Score against budget, for each model and for all together."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from icl.eval.report.results import Results
from icl.eval.report.scoring import Metric, Record
from icl.eval.study import ALL_LABELS, ZERO_SHOT

_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "icl-kit",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MARKERS = "osD^vP*X"
_LINES = "-", "--", ":", "-."
MOST_TICKS = 12
_DASHES = {"random": "--", "fixed": ":", ZERO_SHOT: ":", ALL_LABELS: "-."}


@dataclass(frozen=True)
class Plot:
    """`name` is safe in a file's name. `files` holds the picture by its ending."""

    name: str
    title: str
    files: dict[str, bytes]


def draw_plots(results: Results) -> list[Plot]:
    metric, plots = results.metrics[0], []
    rows = [row for row in results.scores if row["metric"] == metric.name]
    methods = list(dict.fromkeys(row["method"] for row in rows if row["budget"] not in (0, "all")))
    test_sets = list(dict.fromkeys(row["test_set"] for row in rows))
    parts = [
        (
            model,
            test_set,
            [row for row in rows if (row["test_set"], row["model"]) == (test_set, model)],
            _draw_model,
        )
        for test_set, model in dict.fromkeys((row["test_set"], row["model"]) for row in rows)
    ]
    for test_set in test_sets:
        own = [row for row in rows if row["test_set"] == test_set and row["method"] in methods]
        if len({row["model"] for row in own}) > 1:
            parts.append(("all models", test_set, own, _draw_models))
    for number, (subject, test_set, own, draw) in enumerate(parts, 1):
        title = subject + f", test set {test_set!r}" * (len(test_sets) > 1)
        # Its warnings are about glyphs that its font lacks, which a browser has.
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
            figure = Figure(figsize=(5.2, 4.0), layout="constrained")
            axes = figure.subplots()
            draw(axes, own, methods, metric)
            axes.set(
                title=title, xlabel="labels", ylabel=metric.title, xscale="log", ylim=_limits(rows, metric)
            )
            _mark_budgets(axes, sorted({row["labels"] for row in own if row["method"] in methods}))
            files = {"svg": _saved(figure, "svg", "Date"), "pdf": _saved(figure, "pdf", "CreationDate")}
        plots.append(Plot(f"{number:02}-{re.sub('[^A-Za-z0-9]+', '-', title)[:80].strip('-')}", title, files))
    return plots


def _limits(rows: Sequence[Record], metric: Metric) -> list[float]:
    """The same on every plot, so that they can be compared by eye."""
    values = [value for key in ("mean", "low", "high") for value in _scaled(rows, key, metric)]
    margin = (max(values) - min(values)) / 20 or 1
    return [min(values) - margin, max(values) + margin]


def _scaled(rows: Sequence[Record], key: str, metric: Metric) -> list[float]:
    return [(row["mean"] if row[key] is None else row[key]) * (1 if metric.identity else 100) for row in rows]


def _draw_model(axes: Axes, rows: Sequence[Record], methods: list[str], metric: Metric) -> None:
    several_modes = len({row["retrieval"] for row in rows} - {""}) > 1
    handles, names = [], []
    for method, mode in dict.fromkeys((row["method"], row["retrieval"]) for row in rows):
        own = sorted(
            (r for r in rows if (r["method"], r["retrieval"]) == (method, mode)), key=lambda r: r["labels"]
        )
        means, lows, highs = (_scaled(own, key, metric) for key in ("mean", "low", "high"))
        if method in methods:
            number, budgets = methods.index(method), [row["labels"] for row in own]
            colour, marker = f"C{number}", _MARKERS[number % len(_MARKERS)]
            line = axes.plot(budgets, means, _DASHES.get(mode, "-"), color=colour, marker=marker)[0]
            if len(own) > 1:
                axes.fill_between(budgets, lows, highs, color=colour, alpha=0.14, linewidth=0)
            else:
                axes.vlines(budgets, lows, highs, color=colour, alpha=0.25, linewidth=12)
        else:
            line = axes.axhline(
                means[0], color="0.7" if mode in _DASHES else "0.35", linestyle=_DASHES[method]
            )
        handles.append(line)
        names.append(method + f", {mode}" * bool(several_modes and mode))
    _add_legend(axes, handles, names, 2 if several_modes else 3)


def _draw_models(axes: Axes, rows: Sequence[Record], methods: list[str], metric: Metric) -> None:
    """A colour for each model, and a marker for each method. Bands would hide one another."""
    several_modes = len({row["retrieval"] for row in rows} - {""}) > 1
    models = list(dict.fromkeys((row["model"], row["retrieval"]) for row in rows))
    styles = {
        method: (_MARKERS[at % len(_MARKERS)], _LINES[(at + at // len(_MARKERS)) % len(_LINES)])
        for at, method in enumerate(methods)
    }
    for (number, model), (method, (marker, line)) in product(enumerate(models), styles.items()):
        own = [row for row in rows if (row["model"], row["retrieval"], row["method"]) == (*model, method)]
        own.sort(key=lambda row: row["labels"])
        axes.plot([row["labels"] for row in own], _scaled(own, "mean", metric), f"C{number}{marker}{line}")
    handles = [Line2D([], [], color=f"C{number}", linewidth=4) for number in range(len(models))]
    handles += [axes.plot([], [], marker + line, color="0.35")[0] for marker, line in styles.values()]
    names = [model + f", {mode}" * bool(several_modes and mode) for model, mode in models]
    _add_legend(axes, handles, [*names, *methods], 2 if max(map(len, names)) > 16 else 3)


def _add_legend(axes: Axes, handles: Sequence[Line2D], names: Sequence[str], columns: int) -> None:
    axes.figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)


def _mark_budgets(axes: Axes, budgets: Sequence[int]) -> None:
    """The ends of many rounds crowd together on a log scale, so not each gets its number."""
    names, last = [], 0.0
    for budget in budgets:
        fits = budget >= last * (budgets[-1] / budgets[0]) ** (1 / MOST_TICKS)
        names.append(str(budget) * fits)
        last = budget if fits else last
    axes.set_xticks(budgets, names)
    axes.minorticks_off()
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)


def _saved(figure: Figure, ending: str, date_field: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=ending, metadata={date_field: None})
    # The layout is settled, and costs as much as the drawing.
    figure.set_layout_engine("none")
    return buffer.getvalue()
