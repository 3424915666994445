"""What `smooth` and `calibrate` need of a bank's pool, stored so that the pool itself can be deleted."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from icl.bank.formats import Item, PoolRecord
from icl.bank.pool import has_pool, load_pool
from icl.bank.store import Store
from icl.core.errors import IclError
from icl.core.files import write_atomic
from icl.core.records import Example
from icl.retrieval.smoothing import Smoother
from icl.retrieval.space import EmbeddingSpace
from icl.retrieval.survey import Survey


def survey_files(folder: Path, pool: PoolRecord) -> tuple[Path, Path]:
    return folder / f"anchors-{pool.digest}.safetensors", folder / f"inputs-{pool.digest}.jsonl"


def save_survey(folder: Path, pool: PoolRecord, survey: Survey) -> None:
    anchors, inputs = survey_files(folder, pool)
    _save_anchors(anchors, survey)
    _save_inputs(inputs, survey)


def _save_anchors(path: Path, survey: Survey) -> None:
    write_atomic(path, save(survey.smoother.arrays))


def _save_inputs(path: Path, survey: Survey) -> None:
    lines = (json.dumps({"id": one.id, "fields": one.fields}, ensure_ascii=False) for one in survey.inputs)
    write_atomic(path, "".join(f"{line}\n" for line in lines))


class StoredSurvey:
    """A file that is missing or damaged is made again from the pool. Without that, it is an error."""

    def __init__(self, store: Store, space: EmbeddingSpace) -> None:
        self._store, self._space, self._record = store, space, store.manifest.pool
        self._anchors, self._inputs = survey_files(store.path, self._record)

    @cached_property
    def smoother(self) -> Smoother:
        with suppress(OSError, SafetensorError, ValueError):
            return Smoother.stored(load_file(self._anchors), len(self._space.mean))
        return self._afresh("smooth", self._anchors, _save_anchors).smoother

    @cached_property
    def inputs(self) -> Sequence[Example]:
        with suppress(OSError, ValueError):
            if items := list(map(Item.model_validate_json, self._inputs.read_bytes().splitlines())):
                return [item.example(self._store.task, self._inputs) for item in items]
        return self._afresh("calibrate", self._inputs, _save_inputs).inputs

    def _afresh(self, setting: str, file: Path, keep: Callable[[Path, Survey], None]) -> Survey:
        self._store.refresh()
        if self._store.manifest.pool.digest != self._record.digest:
            raise IclError("The bank's pool was replaced while it was open. Open the bank again.")
        if not has_pool(self._store):
            raise IclError(
                f"{setting} needs {file}, which is missing or damaged. `icl select --pool FILE` makes it, "
                f"and --set {setting}=false does without."
            )
        survey = self._space.surveying(load_pool(self._store)).pool
        # A bank may be read-only.
        with suppress(IclError):
            keep(file, survey)
        return survey
