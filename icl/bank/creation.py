"""Creates a bank, and replaces or extends its pool: the unlabelled texts that it picks from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from icl.bank.exchange.importer import PREDICTIONS, PREDICTIONS_NOTICE, as_model_labels
from icl.bank.exchange.pool_import import ImportedPool, import_pool, pool_digest
from icl.bank.formats import FORMAT, Manifest
from icl.bank.log.classes import addition, changed_task, report_new_classes
from icl.bank.log.events import Answer, new_id
from icl.bank.log.state import LabelState
from icl.bank.pool_files import PoolFiles
from icl.bank.store import BankStore, new_bank
from icl.bank.stored_embedder import describe_embedder, probe_vectors
from icl.core.errors import IclError, notify, validating
from icl.core.files import user_path
from icl.core.records import Example, normalize_name
from icl.data.tables import Source
from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.embedding.sample import text_hashes
from icl.embedding.suitability import notify_if_unsuited
from icl.learners.holdout import OUTSIDE, Batches
from icl.learners.hybrid.names import undescribed_names
from icl.learners.inference_options import default_options
from icl.retrieval.registry import DEFAULT_RETRIEVER, LABEL_RETRIEVER
from icl.tasks.loading import TaskSource, load_task, read_schema
from icl.tasks.task import Task


def bank_task(
    source: TaskSource | None,
    text: str | Sequence[str] | None,
    classes: Iterable[str] | None,
    schema: Mapping[str, Any] | str | Path | None,
    *,
    multi_label: bool,
    open_classes: bool,
) -> Task:
    """Loads the task that is named, or else makes one with the inputs `text` and the other arguments."""
    if source is not None and (multi_label or schema is not None):
        raise IclError(
            f"With --task, {'multi_label' if multi_label else 'schema'} goes into the task's file."
        )
    if (source is None) == (text is None) or (source is not None and classes is not None):
        raise IclError("Give either --task, or --text with the input columns and --classes with the classes.")
    if isinstance(classes, str) or not isinstance(classes, Iterable | None):
        raise IclError("Pass the classes as a list.")
    if source is None:
        inputs = list(map(str, text if isinstance(text, Iterable) and not isinstance(text, str) else [text]))
        names = [] if classes is None else list(classes)
        if not (names or multi_label or open_classes) and schema is None:
            notify("Without --classes, the outputs are free text.")
        keys = {
            "name": "the bank",
            "inputs": inputs,
            "classes": names,
            "shorten": inputs[-1] if inputs else None,
            "multi_label": multi_label or False,
            "open_classes": open_classes or False,
            "schema": read_schema(user_path(schema)) if isinstance(schema, str | Path) else schema,
        }
        with validating("The bank's task"):
            task = Task.model_validate(keys)
    else:
        task = load_task(source)
    if open_classes:
        task = task.updated("The bank's task", open_classes=True)
    for name in task.inputs:
        if normalize_name(name) in ("id", "label"):
            raise IclError(
                f"An input cannot be called {name!r}, which is a column of every sheet. Rename it."
            )
    return task


def create_bank(
    path: Path,
    task: Task,
    imported: ImportedPool,
    embedder: Embedder,
    by_model: str | None,
    defaults: Mapping[str, Any],
) -> None:
    """`defaults` are further keys of the manifest."""
    pool = TextPool(imported.examples, embedder)
    # Embedding is slow and may fail, so it comes before the first file.
    _ = pool.mean
    notify_if_unsuited(embedder, imported.examples, undescribed_names(task))
    before, task = task, changed_task(task, *addition(task, list(imported.new_classes)))
    manifest = Manifest(
        format=FORMAT,
        id=new_id(),
        pool_labels_by=by_model,
        task=task,
        embedder=describe_embedder(embedder, imported.examples),
        pool=imported.record,
        pipeline=default_options(task),
        retrieval=LABEL_RETRIEVER if task.output_type.has_labels else DEFAULT_RETRIEVER,
    ).model_copy(update=defaults)
    with new_bank(path, manifest, _with_source(imported, by_model), embedder.source.cost_tracker) as files:
        _write_pool(files, pool, task)
    report_new_classes(before, task, imported.new_classes)


def replace_pool(store: BankStore, source: Source, embedder: Embedder) -> None:
    """Makes `source` the bank's pool. The caller holds the lock for selecting."""
    imported = _import_further(store, source)
    notify_if_unsuited(embedder, imported.examples)
    _install_pool(store, imported, embedder)


def extend_pool(store: BankStore, source: Source, embedder: Embedder) -> int:
    """Adds the rows whose texts the pool lacks, and returns how many.

    The caller holds the lock for selecting.
    """
    examples = store.pool_files().read_examples(store.task)
    imported = _import_further(store, source, examples)
    by_text: dict[str, Example] = {example.key: example for example in reversed(examples)}
    new = [example for example in imported.examples if example.key not in by_text]
    notify_if_unsuited(embedder, new)
    examples += new
    record = store.manifest.pool.model_copy(update={"digest": pool_digest(examples), "rows": len(examples)})
    # A label for a text that the pool had goes under that row's id.
    labels = [
        Answer.about(by_text[one.key], one.label, holdout=one.holdout, confidence=one.confidence)
        if one.key in by_text
        else one
        for one in imported.labels
    ]
    _install_pool(store, replace(imported, examples=examples, record=record, labels=labels), embedder)
    return len(new)


def _import_further(store: BankStore, source: Source, kept_rows: Sequence[Example] = ()) -> ImportedPool:
    """Reads a table as the first pool was read. The bank's ids, and those of `kept_rows`, are taken."""
    old, taken = store.manifest.pool, [*kept_rows, *store.state.known()]
    return import_pool(
        source,
        store.task,
        old.id_column,
        old.label_column,
        old.keep,
        taken,
        by_model=bool(store.manifest.pool_labels_by),
        confidence_column=old.confidence_column,
    )


def _install_pool(store: BankStore, imported: ImportedPool, embedder: Embedder) -> None:
    """Writes the pool's files, and deletes the old pool's.

    The bank keeps its answers. Labels in the new pool count only for examples that have none.
    """
    old = store.manifest.pool
    _write_pool(store.pool_files(imported.record), TextPool(imported.examples, embedder), store.task)
    if old.digest != imported.record.digest:
        store.pool_files(imported.record).write_batches(_batches(store, imported.examples))
    with store.locked():
        store.update_manifest(pool=imported.record)
        if imported.record != old:
            notify(f"The bank's pool is now {imported.record.name}, with {imported.record.rows:,} rows.")
        state, before = store.state, store.task
        labels = _with_source(imported, store.manifest.pool_labels_by)
        new = [one for one in labels if one.source == "model" or _is_news(one, state)]
        answered = [one for one in labels if one.source != "model" and not state.is_open(one.key)]
        if differing := [one.id for one in answered if state.labels.get(one.key) != one.label]:
            notify(
                f"The pool has other labels than the bank for {len(differing)} rows, such as "
                f"{differing[0]}. The bank keeps its own."
            )
        if added := store.record(new, addition(before, list(imported.new_classes))).added:
            notify(f"{added} labels were taken from the pool.")
    report_new_classes(before, store.task, imported.new_classes)
    if old.digest != imported.record.digest:
        store.pool_files(old).delete()


def _batches(store: BankStore, examples: Sequence[Example]) -> Batches:
    """Texts of the old pool keep their batch, and the others are a new one."""
    files, hashes = store.pool_files(), np.unique(text_hashes(examples))
    if not len((old := files.read_batches()).hashes):
        rows = files.read_examples(store.task) if files.has_rows else store.state.known()
        old_hashes = np.unique(text_hashes(rows))
        old = Batches(old_hashes, np.zeros(len(old_hashes), np.intp))
    numbers = old.of_hashes(hashes)
    numbers[numbers == OUTSIDE] = len(old.shares)
    return Batches(hashes, np.unique(numbers, return_inverse=True)[1])


def _is_news(label: Answer, state: LabelState) -> bool:
    """A label that was taken back stays so, though the pool still has it."""
    return state.is_open(label.key) and all(one.label != label.label for one in state.history(label.key))


def _with_source(imported: ImportedPool, model: str | None) -> list[Answer]:
    if imported.are_predictions and imported.labels and not model:
        model = PREDICTIONS
        notify(PREDICTIONS_NOTICE)
    if model:
        return as_model_labels(imported.labels, model)
    return [one.model_copy(update={"source": "import"}) for one in imported.labels]


def _write_pool(files: PoolFiles, pool: TextPool, task: Task) -> None:
    space = {"mean": pool.mean, **probe_vectors(pool)}
    files.write_examples(pool.examples)
    files.write_space(space)
    files.write_smoother(pool.smoother)
    files.write_calibration_inputs(pool.calibration_inputs)
    if task.output_type.has_labels:
        files.write_sample(pool.sample)
