"""The pool on its first two principal components, with the picks marked."""

from pathlib import Path

import numpy as np

from icl.bank.pool import load_pool
from icl.bank.store import Store
from icl.core.files import replacing
from icl.data.sampling import sample
from icl.retrieval.space import EmbeddingSpace

MOST_POINTS = 20_000


def plot_pool(store: Store, space: EmbeddingSpace, path: Path) -> None:
    from matplotlib.figure import Figure

    pool = space.embed(sample(load_pool(store), MOST_POINTS, 0, "picture"))
    axes = np.linalg.eigh(pool.T @ pool)[1][:, [-1, -min(2, pool.shape[1])]]
    figure = Figure(figsize=(8, 6), layout="constrained")
    plot = figure.subplots()
    x, y = (pool @ axes).T
    plot.scatter(x, y, s=5, c="#b8bcc4", alpha=0.6, linewidths=0, label="pool")
    groups = {
        ("labelled", "o", "#0b63b6"): [demo.example for demo in store.labelled()],
        ("pending", "^", "#e07b00"): store.pending(),
        ("hold-out", "s", "#1b8a5a"): [demo.example for demo in store.labelled(holdout=True)],
    }
    for (name, marker, colour), examples in groups.items():
        if examples:
            (x, y), label = (space.embed(examples) @ axes).T, f"{name} ({len(examples)})"
            plot.scatter(x, y, s=30, marker=marker, c=colour, edgecolors="white", linewidths=0.5, label=label)
    plot.set(xticks=[], yticks=[], title="The pool's first two principal components")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:] or "png", dpi=130)
