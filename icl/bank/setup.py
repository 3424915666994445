"""Starting a bank, and giving it a newer pool."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.numpy import save

from icl.bank.formats import FORMAT, EmbedderRecord, Manifest, PoolRecord
from icl.bank.log import append_log
from icl.bank.pool import Intake, pool_file, read_pool, save_pool
from icl.bank.store import Store, log_line, write_manifest
from icl.bank.survey import save_survey, survey_files
from icl.bank.vectors import absolute, measure_space, space_file
from icl.core.errors import IclError, notify, validating
from icl.core.files import write_atomic, writing
from icl.core.records import normalize_name
from icl.learners.inference_options import PLAIN, USUAL_BLEND, InferenceOptions
from icl.retrieval.embedder import Embedder
from icl.retrieval.geometry import Vectors
from icl.retrieval.space import EmbeddingSpace
from icl.tasks.task import Task, load_task

#: For a new bank with classes. Other kinds of task have not been measured, and stay plain.
MEASURED_BEST = InferenceOptions(smooth=True, calibrate=True, blend=USUAL_BLEND)


def bank_task(
    task: str | Path | None, text: str | Sequence[str] | None, labels: Sequence[str] | None
) -> Task:
    if (task is None) == (text is None) or (task is not None and labels is not None):
        raise IclError("Give either --task, or --text with the input columns and --labels with the classes.")
    if task is not None:
        chosen = load_task(task)
    else:
        if isinstance(labels, str):
            raise IclError("Pass the labels as a list.")
        inputs = [text] if isinstance(text, str) else list(text or ())
        settings = {"inputs": inputs, "labels": list(labels or ()), "shorten": inputs[-1] if inputs else None}
        with validating("The bank's task"):
            chosen = Task.model_validate({"name": "the bank", **settings})
        if not labels:
            notify("Without --labels, the outputs are free text and not classes.")
    for name in chosen.inputs:
        if normalize_name(name) in ("id", "label"):
            raise IclError(
                f"An input cannot be called {name!r}, which is a column of every sheet. Rename it."
            )
    return chosen


def create_bank(
    path: Path,
    pool: str,
    task: Task,
    id_column: str | None,
    label_column: str | None,
    embedder: str,
    ray: str | None,
) -> None:
    """bank.json comes last, so a folder that has it is whole."""
    with writing(path):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise IclError(f"{path} already exists, and is left as it is. Choose another name.")
    intake = read_pool(pool, task, id_column, label_column)
    encoder = Embedder(absolute(embedder)).on(ray)
    space = measure_space(intake.examples, encoder)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        # Of two that start the same bank, one fails here.
        (log := path / "labels.jsonl").touch(exist_ok=False)
    try:
        _save_pool_files(path, intake, space, encoder, FORMAT)
        append_log(log, list(map(log_line, intake.answers)))
        record = EmbedderRecord(name=encoder.name, revision=encoder.identity)
        pipeline = MEASURED_BEST if task.labels else PLAIN
        write_manifest(
            path, Manifest(format=FORMAT, task=task, embedder=record, pool=intake.record, pipeline=pipeline)
        )
    except BaseException:
        for file in log, *_pool_files(path, intake.record):
            file.unlink(missing_ok=True)
        raise


def replace_pool(store: Store, source: str, embedder: Embedder) -> None:
    """The bank's own answers win over labels in the newer pool."""
    old = store.manifest.pool
    intake = read_pool(source, store.task, old.id_column, old.label_column, store.known())
    _save_pool_files(
        store.path, intake, measure_space(intake.examples, embedder), embedder, store.manifest.format
    )
    with store.locked():
        store.update(pool=intake.record)
        notify(f"The bank's pool is now {intake.record.name}, with {intake.record.rows:,} rows.")
        settled = [answer for answer in intake.answers if not store.is_open(answer.example)]
        if differing := [a.example.id for a in settled if store.answers[a.example.key].label != a.label]:
            notify(
                f"The pool has other labels than the bank for {len(differing)} rows, such as "
                f"{differing[0]}. The bank's stay."
            )
        if added := store.record([a for a in intake.answers if store.is_open(a.example)]).added:
            notify(f"{added} labels were taken from the pool.")
    if old.digest != intake.record.digest:
        for file in _pool_files(store.path, old):
            file.unlink(missing_ok=True)


def _save_pool_files(
    folder: Path, intake: Intake, space: dict[str, Vectors], embedder: Embedder, format: int
) -> None:
    save_pool(folder, intake)
    write_atomic(space_file(folder, intake.record), save(space))
    if format > 1:
        save_survey(
            folder, intake.record, EmbeddingSpace(embedder, space["mean"]).surveying(intake.examples).pool
        )


def _pool_files(folder: Path, record: PoolRecord) -> list[Path]:
    return [pool_file(folder, record), space_file(folder, record), *survey_files(folder, record)]
