"""`icl.Shares`: the estimated shares of the classes, as a dict, a table and a plot."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from icl.core.errors import IclError
from icl.core.files import replacing, user_path
from icl.core.installation import require_library
from icl.core.notebook import html_table

#: A share's `value`, and its 95% interval from `low` to `high`.
Share = dict[str, float]

PLOT_FORMATS = ("png", "svg", "pdf")
#: A plot has the largest classes, up to so many, and so many by groups.
CLASSES_PLOTTED, PANELS = 40, 12
GROUPS_NAMED = 12
_COLOUR = "#0b63b6"


class Shares(dict[str, Any]):
    """For each class or tag, a dict with its share's `value`, and a 95% interval from `low` to `high`.

    If the rows were grouped, its keys are the groups, and each has such a dict of the classes.

    Attributes:
        by: The column that the rows were grouped by, or None.
        rows: The number of rows. Each copy of a text counts.
        group_rows: The number of rows in each group.
        notes: What the figures assume, and what widened their intervals.

    Examples:
        >>> list(icl.Bank.open("tickets").shares())
        ['delivery', 'billing', 'login']
    """

    def __init__(
        self,
        groups: Mapping[str, Mapping[str, Share]],
        group_rows: Mapping[str, int],
        by: str | None,
        notes: Sequence[str],
    ) -> None:
        super().__init__(groups[""] if by is None else groups)
        self.by, self.rows, self.notes = by, sum(group_rows.values()), list(notes)
        self.group_rows = {} if by is None else dict(group_rows)

    def as_rows(self) -> list[dict[str, Any]]:
        if self.by is None:
            return [{"class": name, **share} for name, share in self.items()]
        return [
            {"group": group, "rows": self.group_rows[group], "class": name, **share}
            for group, shares in self.items()
            for name, share in shares.items()
        ]

    def as_json(self) -> dict[str, Any]:
        return {"shares": dict(self), **vars(self)}

    def to_frame(self) -> Any:
        """Returns the shares as a table.

        Returns:
            A pandas DataFrame with `class`, `value`, `low` and `high`, and for groups `group` and `rows`.

        Examples:
            >>> list(icl.Bank.open("tickets").shares().to_frame())
            ['class', 'value', 'low', 'high']
        """
        require_library("pandas")
        import pandas

        return pandas.DataFrame(self.as_rows())

    def plot(self, path: str | Path) -> Path:
        """Plots the shares with their intervals. This is `icl shares --plot`.

        Args:
            path: The file, which ends in .png, .svg or .pdf.

        Returns:
            The file's path.

        Raises:
            IclError: If the file has another ending, or cannot be written.

        Examples:
            >>> icl.Bank.open("tickets").shares().plot("shares.png").name
            'shares.png'
        """
        image_format = plot_format(target := user_path(path))
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        # A name with dollar signs is no formula.
        with rc_context({"text.parse_math": False}), replacing(target) as draft:
            figure = Figure(layout="constrained")
            shown = self._plot_classes(figure) if self.by is None else self._plot_groups(figure)
            total = len(self._largest_first())
            left_out = f": the largest {shown} of {total}" if shown < total else ""
            figure.suptitle(f"Shares of {self.rows:,} rows, with 95% intervals{left_out}")
            figure.savefig(draft, format=image_format, dpi=130)
        return target

    def _repr_html_(self) -> str:
        return html_table(self.as_rows(), " ".join(self.notes))

    def _largest_first(self) -> list[str]:
        sizes: dict[str, float] = {}
        for row in self.as_rows():
            sizes[row["class"]] = sizes.get(row["class"], 0) + row["value"] * row.get("rows", 1)
        return sorted(sizes, key=lambda name: -sizes[name])

    def _plot_classes(self, figure: Any) -> int:
        names = self._largest_first()[:CLASSES_PLOTTED]
        figure.set_size_inches(8, 1.4 + 0.32 * len(names))
        axes, (values, errors) = figure.subplots(), _error_bars([self[name] for name in names])
        axes.barh(range(len(names)), values, xerr=errors, color=_COLOUR, alpha=0.6, capsize=3)
        axes.set_yticks(range(len(names)), map(_short, names))
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter("{x:g}%")
        return len(names)

    def _plot_groups(self, figure: Any) -> int:
        names = self._largest_first()[:PANELS]
        columns = min(len(names), 2 if len(names) == 4 else 3)
        lines = math.ceil(len(names) / columns)
        figure.set_size_inches(max(4 * columns, 7), 0.8 + 3 * lines)
        step = math.ceil(len(self) / GROUPS_NAMED)
        for number, name in enumerate(names, 1):
            axes = figure.add_subplot(lines, columns, number, title=_short(name))
            values, errors = _error_bars([shares[name] for shares in self.values()])
            axes.errorbar(range(len(self)), values, errors, fmt="o", color=_COLOUR, capsize=3)
            axes.set_xticks(
                range(len(self))[::step], map(_short, list(self)[::step]), rotation=45, ha="right"
            )
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter("{x:g}%")
        figure.supxlabel(_short(self.by or ""))
        return len(names)


def plot_format(path: Path) -> str:
    if (ending := path.suffix[1:].lower()) not in PLOT_FORMATS:
        raise IclError(f"A plot's name must end in .png, .svg or .pdf. Got {path.name!r}.")
    require_library("matplotlib")
    return ending


def _error_bars(shares: Sequence[Share]) -> tuple[list[float], list[list[float]]]:
    """In percent."""
    errors = [[100 * abs(share[end] - share["value"]) for share in shares] for end in ("low", "high")]
    return [100 * share["value"] for share in shares], errors


def _short(name: str) -> str:
    return f"{name:.29}…" if len(name) > 30 else name or "(empty)"
