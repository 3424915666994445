"""Plots score against budget, for each model and for all models together."""

import io
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType, LineStyleType

from icl.eval.report.analysis import Analysis, RunAnalysis
from icl.eval.report.columns import VARIANT, Metric, has_selection
from icl.eval.report.frames import Row, distinct, group_by, variant_axes
from icl.eval.study import ALL_LABELS, ZERO_SHOT

MAX_TICK_LABELS = 12
#: More bands would hide one another, so then only the baseline and the best curve have one.
MAX_BANDS = 4
#: How much of a legend fits across a plot, and the height of one of its rows.
LEGEND_CHARACTERS, LEGEND_ROW_INCHES = 66, 0.21

_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "icl-kit",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MARKERS = "osD^vP*X"
_METHOD_LINES = "-", "--", ":", "-."
#: The retrieval modes that look the same in every report. The empty name is no retrieval.
_RETRIEVAL_LINES: dict[str, LineStyleType] = {"": "-", "similar": "-", "random": "--", "fixed": ":"}
#: For the first prompts: long dashes, and short ones.
_PROMPT_LINES: Sequence[LineStyleType] = (0, (7, 2)), (0, (2, 2))
_REFERENCE_LINES: dict[str, LineStyleType] = {ZERO_SHOT: ":", ALL_LABELS: "-."}
_DARK_GREY, _LIGHT_GREY = "0.35", "0.7"
_DEFAULT_COLOURS = 10


@dataclass(frozen=True)
class Plot:
    """A finished plot."""

    #: Safe as a file's name.
    name: str
    task: str
    title: str
    #: The picture, by file extension.
    files: dict[str, bytes]


@dataclass(frozen=True)
class _Style:
    """What all plots of a report share, so that they can be compared by eye."""

    metric: Metric
    #: The methods that have a curve. A method's position decides its colour and marker.
    methods: list[str]
    baseline_methods: set[str]
    #: Those of the curves, by `_variant`. If there is only one method, their positions decide instead.
    variants: list[str]
    #: By `_variant`.
    lines: Mapping[str, LineStyleType]
    #: The axes that tell a model's variants apart.
    axes: list[str]


def draw_plots(run: RunAnalysis) -> list[Plot]:
    plots: list[Plot] = []
    for analysis in run.parts:
        plots += _draw_task(analysis, first_number=len(plots) + 1, names_task=run.is_suite)
    return plots


def _draw_task(analysis: Analysis, *, first_number: int, names_task: bool) -> list[Plot]:
    """A plot for each test set and model, then one for each test set that has several models."""
    metric, scores = analysis.metric, analysis.contenders
    if not scores:
        return []
    picked, named = list(filter(has_selection, scores)), variant_axes(scores)
    style = _Style(
        metric,
        methods=distinct(picked, "method"),
        baseline_methods={row.reference.method for row in analysis.main_comparisons},
        variants=list(dict.fromkeys(_variant(row, named) for row in picked)),
        lines=_line_styles(
            (_variant(row, named) for row in scores), _PROMPT_LINES if "prompt" in named else ()
        ),
        axes=named,
    )
    budgets = sorted({row.labels for row in picked})
    by_model = group_by(scores, "test_set", "model")
    by_test_set = group_by(scores, "test_set")
    panels = [(model, test_set, rows, _draw_one_model) for (test_set, model), rows in by_model.items()]
    for test_set, rows in by_test_set.items():
        on_curves = [row for row in rows if row.method in style.methods]
        if len({row.model for row in on_curves}) > 1:
            panels.append(("all models", test_set, on_curves, _draw_all_models))

    plots = []
    for number, (subject, test_set, rows, draw) in enumerate(panels, first_number):
        title = f"{subject}, test set {test_set!r}" if len(by_test_set) > 1 else subject
        if names_task:
            title = f"{analysis.name}: {title}"
        # Matplotlib warns of glyphs that its font lacks, but a browser has them.
        with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings(action="ignore"):
            figure = Figure(figsize=(5.2, 4.0), layout="constrained")
            axes = figure.subplots()
            draw(axes, rows, style)
            # A model has one scale on all test sets.
            models = {row.model for row in rows}
            limits = _y_limits([row for row in scores if row.model in models], metric)
            axes.set(title=title, xlabel="labels", ylabel=metric.title, xscale="log", ylim=limits)
            _mark_budgets(axes, budgets)
            files = {"svg": _save(figure, "svg", "Date"), "pdf": _save(figure, "pdf", "CreationDate")}
        slug = re.sub("[^A-Za-z0-9]+", "-", title)[:80].strip("-")
        plots.append(Plot(f"{number:02}-{slug}", analysis.name, title, files))
    return plots


def _variant(row: Row, axes: Sequence[str]) -> str:
    """What a line's style stands for: its prompt, with its retriever if those differ. Else its retriever."""
    return _named(row, axes) if row.prompt else str(row.retrieval)


def _named(row: Row, axes: Sequence[str]) -> str:
    return ", ".join(filter(None, (getattr(row, axis) for axis in axes)))


def _line_styles(modes: Iterable[str], first: Sequence[LineStyleType]) -> dict[str, LineStyleType]:
    """A different line style for each variant.

    Those without a fixed style get the `first`, and then a dash and one to three dots. The dash grows with
    every third variant.
    """
    styles = dict(_RETRIEVAL_LINES)
    for number, mode in enumerate(dict.fromkeys(mode for mode in modes if mode not in _RETRIEVAL_LINES)):
        dash, dots = 3 + 4 * (number // 3), 1 + number % 3
        styles[mode] = first[number] if number < len(first) else (0, (dash, 1.2, *(1, 1.2) * dots))
    return styles


def _y_values(row: Row, metric: Metric) -> tuple[float, float, float]:
    """The mean, low and high on the plot's scale. Without an interval, all three are the mean."""
    scale = 1 if metric.is_external else 100
    low, high = (row.mean if end is None else end for end in (row.low, row.high))
    return row.mean * scale, low * scale, high * scale


def _y_limits(scores: Sequence[Row], metric: Metric) -> tuple[float, float]:
    values = [value for row in scores for value in _y_values(row, metric)]
    margin = (max(values) - min(values)) / 20 or 1
    return min(values) - margin, max(values) + margin


def _draw_one_model(axes: Axes, scores: Sequence[Row], style: _Style) -> None:
    """A colour for each method, and a line style for each prompt and retriever."""
    named = variant_axes(scores)
    handles, names = [], []
    curves = group_by(scores, "method", *VARIANT)
    banded = _curves_with_bands(
        [curve for (method, *_), curve in curves.items() if method in style.methods], style
    )
    for (method, *_), curve in curves.items():
        curve.sort(key=lambda row: row.labels)
        if method in style.methods:
            handles.append(_draw_curve(axes, curve, style, with_band=curve in banded))
        else:
            handles.append(_draw_reference(axes, curve[0], style))
        names.append(_named(curve[0], ["method", *named]))
    has_long_patterns = any(_variant(row, style.axes) not in _RETRIEVAL_LINES for row in scores)
    _add_legend(axes, handles, names, columns=2 if named else 3, long_handles=has_long_patterns)


def _curves_with_bands(curves: list[list[Row]], style: _Style) -> list[list[Row]]:
    if len(curves) <= MAX_BANDS:
        return curves
    best = max(curves, key=lambda curve: max(style.metric.sign * row.mean for row in curve))
    baselines = [curve for curve in curves if curve[0].method in style.baseline_methods]
    return [best, *baselines[:1]]


def _draw_curve(axes: Axes, curve: Sequence[Row], style: _Style, *, with_band: bool) -> Line2D:
    """A method's means, with their intervals as a band, or as a bar if there is one budget."""
    variant = _variant(curve[0], style.axes)
    names, name = (style.methods, curve[0].method) if len(style.methods) > 1 else (style.variants, variant)
    number = names.index(name)
    colour = _distinct_colours(len(names))[number]
    # With one budget there is no line, so the marker too must tell the variants apart.
    if len(style.methods) > 1 and variant:
        number += len(names) * list(filter(None, style.variants)).index(variant)
    marker = _MARKERS[number % len(_MARKERS)]
    budgets = [row.labels for row in curve]
    means, lows, highs = zip(*(_y_values(row, style.metric) for row in curve), strict=True)
    (line,) = axes.plot(budgets, means, linestyle=style.lines[variant], color=colour, marker=marker)
    if with_band and len(curve) > 1:
        axes.fill_between(budgets, lows, highs, color=colour, alpha=0.14, linewidth=0)
    elif with_band:
        axes.vlines(budgets, lows, highs, color=colour, alpha=0.25, linewidth=12)
    return line


def _draw_reference(axes: Axes, row: Row, style: _Style) -> Line2D:
    """A level grey line for the score with no labels, or with all of them."""
    mean, _, _ = _y_values(row, style.metric)
    variant = _variant(row, style.axes)
    line_style = _REFERENCE_LINES[row.method] if variant in _RETRIEVAL_LINES else style.lines[variant]
    colour = _DARK_GREY if row.budget == 0 or variant in ("", "similar") else _LIGHT_GREY
    return axes.axhline(mean, color=colour, linestyle=line_style)


def _draw_all_models(axes: Axes, scores: Sequence[Row], style: _Style) -> None:
    """A colour for each model and variant, and a marker and line style for each method.

    It has no bands, since they would hide one another.
    """
    by_model = group_by(scores, "model", *VARIANT)
    # Counted from the end, so that a colour here is not taken for a method's in the other plots.
    colours = _distinct_colours(max(len(by_model), _DEFAULT_COLOURS))[::-1][: len(by_model)]
    formats = {method: _method_format(number) for number, method in enumerate(style.methods)}
    for colour, rows in zip(colours, by_model.values(), strict=True):
        for method, line_format in formats.items():
            curve = sorted((row for row in rows if row.method == method), key=lambda row: row.labels)
            means = [mean for mean, _, _ in (_y_values(row, style.metric) for row in curve)]
            axes.plot([row.labels for row in curve], means, line_format, color=colour)
    handles = [Line2D([], [], color=colour, linewidth=4) for colour in colours]
    handles += [axes.plot([], [], line_format, color=_DARK_GREY)[0] for line_format in formats.values()]
    names = [_named(rows[0], ["model", *variant_axes(scores)]) for rows in by_model.values()]
    _add_legend(axes, handles, [*names, *style.methods], columns=2 if max(map(len, names)) > 16 else 3)


def _method_format(number: int) -> str:
    """A marker and a line style. When the markers repeat, they meet other line styles."""
    repeat, marker = divmod(number, len(_MARKERS))
    return _MARKERS[marker] + _METHOD_LINES[(number + repeat) % len(_METHOD_LINES)]


def _distinct_colours(count: int) -> list[ColorType]:
    """Matplotlib's default colours, or an even spread of hues where those would repeat."""
    if count <= _DEFAULT_COLOURS:
        return [f"C{number}" for number in range(count)]
    return [matplotlib.colormaps["turbo"](number / (count - 1)) for number in range(count)]


def _add_legend(
    axes: Axes, handles: Sequence[Line2D], names: Sequence[str], *, columns: int, long_handles: bool = False
) -> None:
    length = 5 if long_handles else None
    # Long names, as a sweep's are, need fewer columns, and many rows need a taller figure.
    columns = max(1, min(columns, LEGEND_CHARACTERS // (max(map(len, names)) + 8)))
    figure = axes.get_figure(root=True)
    assert figure
    figure.set_figheight(
        figure.get_figheight() + LEGEND_ROW_INCHES * max(0, math.ceil(len(names) / columns) - 3)
    )
    axes.figure.legend(
        handles, names, loc="outside lower center", ncols=columns, frameon=False, handlelength=length
    )


def _mark_budgets(axes: Axes, budgets: Sequence[int]) -> None:
    """Put a tick at each budget. Many budgets crowd together on a log scale, so only some get a number."""
    labels, last_labelled = [], 0
    for budget in budgets:
        min_ratio = (budgets[-1] / budgets[0]) ** (1 / MAX_TICK_LABELS)
        if budget >= last_labelled * min_ratio:
            labels.append(str(budget))
            last_labelled = budget
        else:
            labels.append("")
    axes.set_xticks(budgets, labels)
    if len(budgets) > 1:
        margin = (budgets[-1] / budgets[0]) ** 0.06
        axes.set_xlim(budgets[0] / margin, budgets[-1] * margin)
    axes.minorticks_off()
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)


def _save(figure: Figure, extension: str, date_field: str) -> bytes:
    """The figure as a file. It has no date, so the same run always gives the same bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=extension, metadata={date_field: None})
    # The layout is now settled, and redoing it for the next format costs as much as the drawing.
    figure.set_layout_engine("none")
    return buffer.getvalue()
