"""The report's tables as text, for the terminal, the page, Markdown and LaTeX alike."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean

from icl.eval.report.results import ANALYSES, DIAGNOSTICS, Results
from icl.eval.report.scoring import Metric, Record
from icl.eval.report.series import Setting

GROUPS_SHOWN = 40
Column = Callable[[Record], object]


@dataclass(frozen=True)
class Table:
    """The first `names` columns hold names, and the others numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    names: int

    def markdown(self) -> str:
        def plain(text: str) -> str:
            return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))

        rule = ["---"] * self.names + ["--:"] * (len(self.header) - self.names)
        lines = [map(plain, self.header), rule, *(map(plain, row) for row in self.rows)]
        return f"## {plain(self.title)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """It needs the package booktabs."""
        header, *rows = (" & ".join(map(_latex, line)) + r" \\" for line in [self.header, *self.rows])
        alignment = "l" * self.names + "r" * (len(self.header) - self.names)
        opening = [
            r"\begin{table}",
            rf"\caption{{{_latex(self.title)}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
        ]
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*opening, *body, r"\end{tabular}", r"\end{table}", ""])


def _latex(text: str) -> str:
    words = {
        "\\": "backslash",
        "~": "asciitilde",
        "^": "asciicircum",
        "<": "less",
        ">": "greater",
        "|": "bar",
    }
    signs = {sign: rf"\text{word}{{}}" for sign, word in words.items()} | {
        sign: f"\\{sign}" for sign in "&%$#_{}"
    }
    # At the start of a row, these two would be read as arguments of the line break.
    return " ".join(text.split()).translate(str.maketrans(signs | {"[": "{[}", "*": "{*}"}))


def _table(title: str, rows: Sequence[Record], columns: dict[str, Column]) -> list[Table]:
    """One for each test set. A model's name stands once, and retrieval only where there are several."""
    names = ["model", *["retrieval"] * (len({row["retrieval"] for row in rows} - {""}) > 1), "method"]
    tables = []
    for test_set in dict.fromkeys(row["test_set"] for row in rows):
        own = [row for row in rows if row["test_set"] == test_set]
        lines = [
            [*(row[name] for name in names), *(str(show(row)) for show in columns.values())] for row in own
        ]
        for line, row, above in zip(lines[1:], own[1:], own, strict=False):
            line[0] *= row["model"] != above["model"]
        tables.append(
            Table(
                f"{title} (test set {test_set!r}, {own[0]['n']} rows)", [*names, *columns], lines, len(names)
            )
        )
    return tables


def _interval(metric: Metric, *, signed: bool) -> Column:
    def show(row: Record) -> str:
        ends = (metric.show(row[end], signed=signed) for end in ("low", "high"))
        return "" if row["low"] is None else " to ".join(ends)

    return show


def _setting(row: Record) -> Setting:
    return Setting(*(row[key] for key in Setting._fields))


def score_tables(results: Results) -> list[Table]:
    first, *others = results.metrics
    means = {(_setting(row), row["metric"]): row["mean"] for row in results.scores}

    def mean_of(metric: Metric) -> Column:
        return lambda row: metric.show(means.get((_setting(row), metric.name)))

    columns: dict[str, Column] = {
        "labels": lambda row: row["labels"],
        first.title: mean_of(first),
        "95% interval": _interval(first, signed=False),
        "worst seed": lambda row: first.show(row["worst_seed"]) * (row["seeds"] > 1),
        **{metric.title: mean_of(metric) for metric in others},
    }
    if results.missing:
        columns["seeds"] = lambda row: row["seeds"]
    return _table("Scores", [row for row in results.scores if row["metric"] == first.name], columns)


def comparison_tables(results: Results, metric: Metric) -> list[Table]:
    def needs(row: Record) -> str:
        return f"{row['random_needs']} {row['random_labels']}" if row["random_needs"] else ""

    rows = [row for row in results.comparisons if row["metric"] == metric.name]
    columns = _gap_columns(metric) | {"labels that random needs": needs}
    return _table(f"Against random, in {metric.name}", rows, columns)


def model_tables(results: Results) -> list[Table]:
    metric = results.metrics[0]
    rows = [row for row in results.model_gaps if row["metric"] == metric.name]
    return (
        _table(f"Against {rows[0]['against']}, in {metric.name}", rows, _gap_columns(metric)) if rows else []
    )


def _gap_columns(metric: Metric) -> dict[str, Column]:
    return {
        "labels": lambda row: row["budget"],
        "gap": lambda row: metric.show(row["gap"], signed=True),
        "95% interval": _interval(metric, signed=True),
        "worst seed": lambda row: metric.show(row["worst_seed"], signed=True),
        "verdict": lambda row: row["verdict"],
    }


def group_tables(results: Results) -> list[Table]:
    """For each model, a row for each group, the hardest first."""
    parts: dict[tuple[str, ...], dict[str, list[Record]]] = {}
    for row in results.groups:
        parts.setdefault(_setting(row)[:3], {}).setdefault(row["group"], []).append(row)
    tables = []
    for part, groups in parts.items():
        ranked = sorted(
            groups.values(), key=lambda own: mean(2 if r["value"] is None else r["value"] for r in own)
        )
        header = ["group", "rows", *(f"{row['method']} {row['budget']}" for row in ranked[0])]
        lines = [
            [
                own[0]["group"],
                str(own[0]["n"]),
                *(Metric("").show(row["value"]) or "too small" for row in own),
            ]
            for own in ranked[:GROUPS_SHOWN]
        ]
        cut = f" (the hardest {GROUPS_SHOWN} of {len(groups)})" * (len(groups) > GROUPS_SHOWN)
        tables.append(Table(f"Groups: {', '.join(filter(None, part))}{cut}", header, lines, 1))
    return tables


def cell_tables(results: Results) -> list[Table]:
    """What the selections look like, and what the cells took. Each is a mean over the seeds."""
    seeds: dict[Setting, list[Record]] = {}
    for cell in results.cells:
        seeds.setdefault(_setting(cell), []).append(cell)

    def averaged(key: str, digits: int) -> Column:
        def show(row: Record) -> str:
            values = [cell[key] for cell in seeds[_setting(row)] if cell[key] is not None]
            return f"{mean(values):,.{digits}f}" if values else ""

        return show

    def table(title: str, rows: list[Record], digits: dict[str, int]) -> list[Table]:
        shown = {key: places for key, places in digits.items() if any(cell[key] for cell in results.cells)}
        columns = {
            key.replace("_", " "): averaged(key, places) for key, places in ({"labels": 0} | shown).items()
        }
        return _table(title, rows, columns)

    firsts = [cells[0] for cells in seeds.values()]
    selected = [row for row in firsts if row["budget"] not in (0, "all")]
    analysed = [row for row in selected if row["label_divergence"] is not None]
    counts = dict.fromkeys(("mean_shots", "invalid", "refused", "too_long", "shortened", "cut_off"), 1)
    return [
        *table("Selections", selected, dict.fromkeys(DIAGNOSTICS, 3) | {"classes": 1}),
        *table("Selections against the pool", analysed, dict.fromkeys(ANALYSES, 3) | {"imbalance": 1}),
        *table("Cells", firsts, counts | {"input_tokens": 0, "output_tokens": 0, "cost": 4, "seconds": 1}),
    ]
