"""Plots a bank's pool on its first two principal components, with the picks marked."""

from pathlib import Path

import numpy as np

from icl.bank.log.state import LabelState
from icl.bank.stored_pool import StoredPool
from icl.core.files import replacing
from icl.core.installation import require_library
from icl.data.sampling import sample

MAX_POINTS = 20_000


def plot_pool(pool: StoredPool, state: LabelState, path: Path) -> None:
    require_library("matplotlib")
    from matplotlib.figure import Figure

    vectors = pool.space.embed(sample(pool.imported_examples, MAX_POINTS, 0, "picture"))
    # `eigh` puts the largest last. Vectors with one dimension get that one twice.
    components = np.linalg.eigh(vectors.T @ vectors)[1][:, [-1, -min(2, vectors.shape[1])]]
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.subplots()
    x, y = (vectors @ components).T
    axes.scatter(x, y, s=5, c="#b8bcc4", alpha=0.6, linewidths=0, label="pool")
    groups = [
        ("labelled", "o", "#0b63b6", [demo.example for demo in state.labelled()]),
        ("pending", "^", "#e07b00", state.pending()),
        ("hold-out", "s", "#1b8a5a", [demo.example for demo in state.labelled(holdout=True)]),
    ]
    for name, marker, colour, examples in groups:
        if examples:
            x, y = (pool.space.embed(examples) @ components).T
            label = f"{name} ({len(examples)})"
            axes.scatter(x, y, s=30, marker=marker, c=colour, edgecolors="white", linewidths=0.5, label=label)
    axes.set(xticks=[], yticks=[], title="The pool's first two principal components")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:] or "png", dpi=130)
