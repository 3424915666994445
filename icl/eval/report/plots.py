"""Score against budget, for each test set and model."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.figure import Figure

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
    parts = list(dict.fromkeys((row["test_set"], row["model"]) for row in rows))
    for number, (test_set, model) in enumerate(parts, 1):
        title = model + f", test set {test_set!r}" * (len({name for name, _ in parts}) > 1)
        own = [row for row in rows if (row["test_set"], row["model"]) == (test_set, model)]
        # Its warnings are about glyphs that its font lacks, which a browser has.
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
            figure = _draw(title, own, methods, metric, _limits(rows, metric))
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


def _draw(
    title: str, rows: Sequence[Record], methods: list[str], metric: Metric, limits: list[float]
) -> Figure:
    figure = Figure(figsize=(5.2, 4.0), layout="constrained")
    axes = figure.subplots()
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
    ticks = sorted({row["labels"] for row in rows if row["method"] in methods})
    axes.set(title=title, xlabel="labels", ylabel=metric.title, xscale="log", ylim=limits)
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.minorticks_off()
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    figure.legend(handles, names, loc="outside lower center", ncols=2 if several_modes else 3, frameon=False)
    return figure


def _saved(figure: Figure, ending: str, date_field: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=ending, metadata={date_field: None})
    # The layout is settled, and costs as much as the drawing.
    figure.set_layout_engine("none")
    return buffer.getvalue()
