"""Estimates how many randomly chosen labels it takes to reach a score."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

Bound = Literal["about", "more than", "at most"]


def labels_to_reach(score: float, curve: Mapping[int, float]) -> tuple[Bound, int]:
    """Return the number of labels at which a learning curve first reaches `score`.

    `curve` maps numbers of labels to scores, and is interpolated on a logarithmic scale of labels. A score
    outside its range gives only a bound.
    """
    points = sorted(curve.items())
    if points[0][1] >= score:
        return "at most", points[0][0]
    for (fewer, below), (more, above) in pairwise(points):
        if above >= score:
            return "about", round(fewer * (more / fewer) ** ((score - below) / (above - below)))
    return "more than", points[-1][0]
