"""Exports a bank's labels as a table or a Hugging Face data set, and its pool as a graph."""

import re
from pathlib import Path
from typing import Any

from icl.bank.events import LabelState
from icl.bank.label_studio import write_tasks
from icl.bank.store import BankStore, refuse_overwriting
from icl.bank.stored_pool import StoredPool
from icl.core.errors import IclError, notify, suggest
from icl.core.files import replacing
from icl.core.values import is_integer
from icl.data.writers import TABLE_FORMATS, write_table
from icl.selection.votek import VOTES

EXPORT_FORMATS = (*TABLE_FORMATS, "label-studio", "graphml")
MAX_DEFAULT_EDGES = 1_000_000
_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_export(store: BankStore, target: Path, format: str, holdout: bool, k: int | None) -> None:
    """Refuses arguments that do not go together, and a target whose present content would be lost."""
    if format not in EXPORT_FORMATS:
        raise IclError(f"Unknown format {format!r}. {suggest(format, EXPORT_FORMATS)}")
    if (holdout and format not in TABLE_FORMATS) or (k is not None and format != "graphml"):
        raise IclError("holdout goes with jsonl, csv or parquet, and k with graphml.")
    refuse_overwriting(store.path, target)
    if (ending := target.suffix.lower()[1:]) != format and ending in (*TABLE_FORMATS, "xlsx", "graphml"):
        raise IclError(f"{target} would hold {format}, and not what its name says. Use another ending.")
    if target.name == store.manifest.pool.name and target.exists():
        raise IclError(f"{target} has the name of the bank's pool, and would be lost. Use another name.")


def write_labels(store: BankStore, path: Path, format: str, holdout: bool) -> int:
    """Returns the number of rows."""
    if format == "label-studio":
        return write_tasks(store, path)
    rows = [demo.as_row() for demo in store.state.labelled(holdout=holdout)]
    write_table(path, format, dict.fromkeys(["id", *store.task.inputs, "label"], ""), rows)
    return len(rows)


def as_dataset(store: BankStore, holdout: bool) -> Any:
    from datasets import ClassLabel, Dataset, Features, Value

    features = {name: Value("string") for name in ("id", *store.task.inputs, "label")}
    rows = [demo.as_row() for demo in store.state.labelled(holdout=holdout)]
    columns = {name: [row[name] for row in rows] for name in features}
    if store.task.output_type.has_classes:
        classes = list(store.task.labels)
        features["label"] = ClassLabel(names=classes)
        columns["label"] = list(map(classes.index, columns["label"]))
    return Dataset.from_dict(columns, Features(features))


def vote_graph(state: LabelState, pool: StoredPool, k: int | None) -> Any:
    """A networkx graph with a node for each distinct text, and an edge to each of its k nearest."""
    import networkx

    k = _edges_per_node(k, len(pool))
    # A labelled text may have another id in the bank than its first copy has in the pool.
    known_ids = {example.key: example.id for example in state.known()}
    ids = [known_ids.get(pool.examples[row].key, pool.examples[row].id) for row in pool.first_copy]
    graph = networkx.DiGraph()
    rows = sorted(pool.row_by_text.values())
    for row in rows:
        example = pool.examples[row]
        node_state = _node_state(state, example.key) if example.key in known_ids else "unlabelled"
        graph.add_node(ids[row], text=example.text, label=state.labels.get(example.key, ""), state=node_state)
    for row, targets in zip(rows, pool.graph(k).votes_for[rows], strict=True):
        edges = zip(targets.tolist(), (pool.vectors[targets] @ pool.vectors[row]).tolist(), strict=True)
        graph.add_weighted_edges_from(
            (ids[row], ids[to], cosine) for to, cosine in edges if ids[to] != ids[row]
        )
    return graph


def write_graphml(graph: Any, path: Path) -> int:
    """Returns the number of nodes."""
    import networkx

    for _, attributes in graph.nodes(data=True):
        attributes |= {name: _NOT_ALLOWED_IN_XML.sub("\ufffd", value) for name, value in attributes.items()}
    with replacing(path) as draft:
        networkx.write_graphml(graph, draft)
    return len(graph)


def _edges_per_node(k: int | None, nodes: int) -> int:
    if k is None:
        k = max(1, min(VOTES, MAX_DEFAULT_EDGES // nodes))
        if k < VOTES:
            notify(
                f"Each text has {k} edges and not {VOTES}, to keep the graph to a million. Set k to choose."
            )
    elif not is_integer(k) or k < 1:
        raise IclError(f"k must be a whole number above 0. Got {k!r}.")
    return int(k)


def _node_state(state: LabelState, key: str) -> str:
    if key not in state.labels and key not in state.skipped:
        return "pending"
    if key in state.holdout:
        return "holdout"
    return "labelled" if key in state.labels else "skipped"
