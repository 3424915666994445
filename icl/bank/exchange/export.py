"""Exports a bank's labels as a table or a Hugging Face data set, and its pool as a graph or a picture.

Where a function takes `only_holdout`, True gives the hold-out alone, and False the other labels alone.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from icl.bank.exchange.label_studio import write_tasks
from icl.bank.exchange.sheets import HOLDOUT, extra_column
from icl.bank.log.state import LabelState
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.errors import IclError, notify, suggest
from icl.core.files import replacing
from icl.core.installation import require_library
from icl.core.numerics import is_integer
from icl.core.records import output_text
from icl.data.sampling import sample
from icl.data.writers import TABLE_FORMATS, write_table
from icl.selection.votek import VOTES

EXPORT_FORMATS = ("model", *TABLE_FORMATS, "label-studio", "graphml")
#: File endings that promise one format. No export is a workbook, but Excel refuses anything else so named.
_FORMAT_ENDINGS = (*TABLE_FORMATS, "xlsx", "graphml")
#: Unless k is given, it is lowered to keep the graph to this many edges.
MAX_DEFAULT_EDGES = 1_000_000
#: Control characters other than tabs and line breaks, and two code points that are no characters.
_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
MAX_PLOTTED_POINTS = 20_000


def check_export(store: BankStore, target: Path, format: str, *, only_holdout: bool, k: int | None) -> None:
    """Refuses arguments that do not go together, and a target whose present content would be lost."""
    if format not in EXPORT_FORMATS:
        raise IclError(f"Unknown format {format!r}. {suggest(format, EXPORT_FORMATS)}")
    if only_holdout and format not in TABLE_FORMATS:
        raise IclError(f"holdout goes with jsonl, csv or parquet, and not with {format}.")
    if k is not None and format != "graphml":
        raise IclError(f"k goes with graphml, and not with {format}.")
    store.refuse_overwriting(target)
    ending = target.suffix.lower().removeprefix(".")
    if ending in _FORMAT_ENDINGS and ending != format:
        raise IclError(f"{target} would hold {format}, but its name says {ending}. Use another ending.")
    if target.name == store.manifest.pool.name and target.exists():
        raise IclError(f"{target} has the name of the bank's pool, and would be lost. Use another name.")


def write_labels(store: BankStore, path: Path, format: str, *, only_holdout: bool) -> int:
    """Writes the labelled examples as a table or as Label Studio tasks, and returns how many it wrote."""
    if format == "label-studio":
        return write_tasks(store, path)
    # `write_table` takes each column's type from a sample value.
    sample_row: dict[str, object] = dict.fromkeys(["id", *store.task.inputs, *store.manifest.pool.keep], "")
    sample_row["label"] = store.task.output_type.sample_cell
    if only_holdout:
        # So that a bank which reads the file holds these rows out too.
        sample_row[extra_column(HOLDOUT, store.task)] = True
    rows = [sample_row | demo.as_row() for demo in store.state.labelled(holdout=only_holdout)]
    write_table(path, format, sample_row, rows)
    return len(rows)


def as_dataset(store: BankStore, *, only_holdout: bool) -> Any:
    """Returns the labelled examples as a `datasets.Dataset`."""
    require_library("datasets")
    from datasets import ClassLabel, Dataset, Features, List, Value

    features = {
        name: Value("string") for name in ("id", *store.task.inputs, *store.manifest.pool.keep, "label")
    }
    rows = [demo.as_row() for demo in store.state.labelled(holdout=only_holdout)]
    columns = {name: [row.get(name, "") for row in rows] for name in features}
    if store.task.output_type.has_labels:
        # The feature turns the names into numbers.
        label = ClassLabel(names=list(store.task.classes))
        features["label"] = List(label) if store.task.output_type.has_tags else label
    else:
        columns["label"] = list(map(output_text, columns["label"]))
    return Dataset.from_dict(columns, Features(features))


def vote_graph(state: LabelState, pool: StoredPool, k: int | None) -> Any:
    """Builds a networkx graph with a node for each distinct text, and an edge to each of its k nearest."""
    require_library("networkx")
    import networkx

    k = _edges_per_node(k, len(pool))
    # Rows with the same text share one node, and the first of them stands for it.
    first_rows = sorted(pool.row_by_text.values())
    # A text that the bank has offered or labelled keeps that id, which may be another copy's.
    id_by_text = {pool.examples[row].key: pool.examples[row].id for row in first_rows}
    id_by_text |= {example.key: example.id for example in state.known()}
    node_of_row = [id_by_text[example.key] for example in pool.examples]
    graph = networkx.DiGraph()
    for row in first_rows:
        example = pool.examples[row]
        label = output_text(state.labels.get(example.key, ""))
        graph.add_node(
            node_of_row[row], text=example.text, label=label, state=_node_state(state, example.key)
        )
    for row, neighbours in zip(first_rows, pool.graph(k).votes_for[first_rows], strict=True):
        cosines = pool.vectors[neighbours] @ pool.vectors[row]
        graph.add_weighted_edges_from(
            (node_of_row[row], node_of_row[neighbour], cosine)
            for neighbour, cosine in zip(neighbours.tolist(), cosines.tolist(), strict=True)
            if node_of_row[neighbour] != node_of_row[row]
        )
    return graph


def write_graphml(state: LabelState, pool: StoredPool, k: int | None, path: Path) -> int:
    """Writes the `vote_graph` as GraphML, and returns its number of nodes."""
    require_library("networkx")
    import networkx

    graph = vote_graph(state, pool, k)
    for _, attributes in graph.nodes(data=True):
        for name, text in attributes.items():
            attributes[name] = _NOT_ALLOWED_IN_XML.sub("\ufffd", text)
    with replacing(path) as draft:
        networkx.write_graphml(graph, draft)
    return len(graph)


def _edges_per_node(k: int | None, nodes: int) -> int:
    """Checks the user's k, or chooses one: as many as vote-k uses, if the graph stays small enough."""
    if k is None:
        k = max(1, min(VOTES, MAX_DEFAULT_EDGES // nodes))
        if k < VOTES:
            notify(
                f"Each text has {k} edges and not {VOTES}, to keep the graph to {MAX_DEFAULT_EDGES:,} edges. "
                "Set k to choose."
            )
    elif not is_integer(k) or k < 1:
        raise IclError(f"k must be a whole number above 0. Got {k!r}.")
    return int(k)


def _node_state(state: LabelState, key: str) -> str:
    if key not in state.by_text:
        return "unlabelled"
    if state.is_open(key):
        return "pending"
    if key in state.holdout:
        return "holdout"
    return "labelled" if key in state.labels else "skipped"


def plot_pool(state: LabelState, pool: StoredPool, path: Path) -> None:
    """Plots the pool on its first two principal components, with the picks marked."""
    require_library("matplotlib")
    from matplotlib.figure import Figure

    vectors = pool.space.embed(sample(pool.imported_examples, MAX_PLOTTED_POINTS, 0, "picture"))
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
