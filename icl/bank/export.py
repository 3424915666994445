"""A bank in other tools' forms."""

import re
from pathlib import Path
from typing import Any

from icl.bank.label_studio import write_tasks
from icl.bank.rounds import bank_pool
from icl.bank.store import Store
from icl.core.errors import IclError, notify
from icl.core.files import replacing
from icl.data.writers import write_table
from icl.retrieval.embedder import Embedder
from icl.selection.loop import is_integer
from icl.selection.votek import VOTES

MOST_DEFAULT_EDGES = 1_000_000
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def labelled_rows(store: Store, holdout: bool) -> list[dict[str, str]]:
    return [
        {"id": demo.example.id, **demo.example.fields, "label": demo.output}
        for demo in store.labelled(holdout=holdout)
    ]


def write_labels(store: Store, path: Path, kind: str, holdout: bool) -> int:
    if kind == "label-studio":
        return write_tasks(store, path)
    rows = labelled_rows(store, holdout)
    write_table(path, kind, dict.fromkeys(["id", *store.task.inputs, "label"], ""), rows)
    return len(rows)


def as_dataset(store: Store, holdout: bool) -> Any:
    from datasets import ClassLabel, Dataset, Features, Value

    features = {name: Value("string") for name in ("id", *store.task.inputs, "label")}
    rows = labelled_rows(store, holdout)
    columns: dict[str, list[Any]] = {name: [row[name] for row in rows] for name in features}
    if names := list(store.task.labels):
        features["label"] = ClassLabel(names=names)
        columns["label"] = list(map(names.index, columns["label"]))
    return Dataset.from_dict(columns, Features(features))


def vote_graph(store: Store, embedder: Embedder, k: int | None) -> Any:
    """A node for each distinct text, and an edge from each to those that it votes for."""
    import networkx

    if k is not None and (not is_integer(k) or k < 1):
        raise IclError(f"k must be a whole number above 0. Got {k!r}.")
    pool, rows = bank_pool(store, embedder)
    votes = k or max(1, min(VOTES, MOST_DEFAULT_EDGES // len(pool)))
    if k is None and votes < VOTES:
        notify(
            f"Each text has {votes} edges and not {VOTES}, to keep the graph to a million. Set k to choose."
        )
    labels = {key: answer.label for key, answer in store.answers.items() if answer.label is not None}
    pending = {example.key for example in store.pending()}
    known = {example.key: example.id for example in store.known()}
    ids = [known.get(example.key, pool.examples[rows[example.key]].id) for example in pool.examples]
    graph = networkx.DiGraph()
    firsts = sorted(rows.values())
    for row in firsts:
        key = pool.examples[row].key
        answered = "holdout" if key in store.holdout_keys else "labelled" if key in labels else "skipped"
        state = "pending" if key in pending else answered if key in known else "unlabelled"
        graph.add_node(ids[row], text=pool.examples[row].text, label=labels.get(key, ""), state=state)
    for row, targets in zip(firsts, pool.graph(votes).votes_for[firsts], strict=True):
        edges = zip(targets.tolist(), (pool.vectors[targets] @ pool.vectors[row]).tolist(), strict=True)
        graph.add_weighted_edges_from((ids[row], ids[to], cos) for to, cos in edges if ids[to] != ids[row])
    return graph


def write_graphml(graph: Any, path: Path) -> int:
    import networkx

    for _, attributes in graph.nodes(data=True):
        attributes |= {name: _NOT_XML.sub("\ufffd", value) for name, value in attributes.items()}
    with replacing(path) as draft:
        networkx.write_graphml(graph, draft)
    return len(graph)
