"""Each method against `random`, and each model against the first, paired on seeds and on test rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from icl.eval.report.scoring import Metric, Record
from icl.eval.report.series import Series, Setting
from icl.metrics.intervals import ALPHA, VarianceComponents, holm
from icl.metrics.savings import labels_to_reach

#: The budget of a comparison that averages over the budgets.
MEAN = "mean"
BETTER, WORSE, INCONCLUSIVE = "better", "worse", "inconclusive"


@dataclass(frozen=True)
class _Gap:
    """`row` lacks what depends on the other comparisons."""

    row: Record
    noise: VarianceComponents | None


def compare(series: Mapping[Setting, Series], control: str, metric: Metric) -> list[Record]:
    """Each method against the `control`."""
    pairs = [
        (own, series.get(at._replace(method=control)))
        for at, own in series.items()
        if not (own.exhaustive or own.initial)
    ]
    return _rows(pairs, metric, lambda own, seeds: _savings(own, seeds, series, control, metric))


def compare_models(series: Mapping[Setting, Series], first: str, metric: Metric) -> list[Record]:
    """Each model against the `first`, with the same method and budget."""
    modes = list(dict.fromkeys(at.retrieval for at in series if at.model == first and at.budget != 0))

    def counterpart(at: Setting) -> Series | None:
        mode = at.retrieval if at.budget == 0 or at.retrieval in modes else next(iter(modes), "")
        return series.get(at._replace(model=first, retrieval=mode))

    pairs = [(own, counterpart(at)) for at, own in series.items() if at.model != first]
    return [row | {"against": first} for row in _rows(pairs, metric, lambda own, seeds: {})]


def _rows(
    candidates: Iterable[tuple[Series, Series | None]],
    metric: Metric,
    extras: Callable[[Series, Sequence[int]], Record],
) -> list[Record]:
    """A row for each budget, and one for their mean.

    The means (or the one budget's rows) carry the conclusion, and so are corrected across the whole study.
    The rows of a budget are corrected across all that share a counterpart.
    """
    paired: dict[tuple[str, ...], list[tuple[Series, Series]]] = {}
    for own, other in candidates:
        if other and other is not own and _shared_seeds([(own, other)], metric):
            paired.setdefault(own.setting[:-1], []).append((own, other))
    gaps, families = [], []
    for pairs in paired.values():
        pairs.sort(key=lambda pair: pair[0].labels)
        averaged = len(pairs) > 1 and _shared_seeds(pairs, metric)
        for pair in pairs:
            gap = _gap([pair], metric)
            gap.row.update(extras(pair[0], _shared_seeds([pair], metric)), overall=not averaged)
            gaps.append(gap)
            families.append(pair[1].setting if averaged else None)
        if averaged:
            gaps.append(_gap(pairs, metric))
            families.append(None)
    for family in dict.fromkeys(families):
        _judge([gap for gap, own in zip(gaps, families, strict=True) if own == family], metric)
    return [gap.row for gap in gaps]


def _shared_seeds(pairs: Sequence[tuple[Series, Series]], metric: Metric) -> list[int]:
    return sorted(set.intersection(*(set(one.values.get(metric.name, ())) for pair in pairs for one in pair)))


def _gap(pairs: Sequence[tuple[Series, Series]], metric: Metric) -> _Gap:
    seeds, first, name = _shared_seeds(pairs, metric), pairs[0][0], metric.name
    gaps = np.mean(
        [[own.values[name][s] - other.values[name][s] for s in seeds] for own, other in pairs], axis=0
    )
    noise, difference = first.noise(metric, gaps), float(gaps[:, 0].mean())
    most = np.inf if metric.identity else 1.0
    row = {
        **first.setting._asdict(),
        "budget": MEAN if len(pairs) > 1 else first.setting.budget,
        "metric": name,
        "gap": difference,
        "low": noise and max(difference - noise.margin(), -most),
        "high": noise and min(difference + noise.margin(), most),
        "worst_seed": float(gaps[:, 0].max() if metric.lower_is_better else gaps[:, 0].min()),
        "seeds": len(seeds),
        "n": len(first.sample.weights),
        "overall": True,
        **dict.fromkeys(("gap_to_settle", "seeds_to_settle", "rows_to_settle")),
        **dict.fromkeys(("random_needs", "random_labels", "labels_saved")),
    }
    return _Gap(row, noise)


def _judge(family: Sequence[_Gap], metric: Metric) -> None:
    adjusted = holm([gap.noise.p_value(gap.row["gap"]) if gap.noise else 1.0 for gap in family])
    for gap, p in zip(family, adjusted, strict=True):
        row, difference = gap.row, gap.row["gap"]
        is_better = (difference > 0) != metric.lower_is_better
        row["verdict"] = INCONCLUSIVE if p >= ALPHA else BETTER if is_better else WORSE
        row["p"] = p if gap.noise else None
        if gap.noise and p >= ALPHA:
            # A gap near 0 can never be confirmed, but a larger one can be ruled out.
            target = max(abs(difference), gap.noise.margin() / 3)
            if needed := gap.noise.size_to_detect(target, ALPHA / len(family)):
                row.update(
                    gap_to_settle=target, seeds_to_settle=needed[0], rows_to_settle=needed[1] * row["n"]
                )


def _savings(
    own: Series, seeds: Sequence[int], series: Mapping[Setting, Series], control: str, metric: Metric
) -> Record:
    """On the seeds of the comparison, and within the budgets at which the control has them all."""

    def merit(one: Series) -> float:
        mean = np.mean([one.values[metric.name][seed][0] for seed in seeds])
        return round(float(-mean if metric.lower_is_better else mean), 12)

    curve = {
        other.labels: merit(other)
        for setting, other in series.items()
        if setting[:-1] == (*own.setting[:-2], control)
        and other.values.get(metric.name, {}).keys() >= {*seeds}
    }
    bound, labels = labels_to_reach(merit(own), curve)
    return {"random_needs": bound, "random_labels": labels, "labels_saved": labels - own.labels}
