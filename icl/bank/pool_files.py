"""The files in which a bank keeps its pool, and the parts of it that prediction needs.

The pool is the unlabelled texts that the bank picks from.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from icl.bank.formats import Item, PoolRecord, item_keys
from icl.bank.pool_index import Index, build_index, find_lines, write_members
from icl.core.errors import IclError
from icl.core.files import lines_of, reading, replacing, write_atomic
from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.embedding.sample import PoolSample
from icl.embedding.smoothing import Smoother
from icl.tasks.task import Task


class PoolFiles:
    """Reads and writes the files of one pool.

    Their names hold the pool's digest, so a replacement pool's files can be written beside them.
    """

    def __init__(self, bank: Path, record: PoolRecord) -> None:
        self._bank, self._rows = bank, record.rows
        self.index = bank / f"index-{record.digest}.npy"
        self.examples = bank / f"pool-{record.digest}.jsonl.gz"
        self.space = bank / f"space-{record.digest}.safetensors"
        self.smoother = bank / f"anchors-{record.digest}.safetensors"
        self.sample = bank / f"sample-{record.digest}.safetensors"
        self.calibration_inputs = bank / f"inputs-{record.digest}.jsonl"

    def delete(self) -> None:
        for file in (
            self.examples,
            self.index,
            self.space,
            self.smoother,
            self.sample,
            self.calibration_inputs,
        ):
            file.unlink(missing_ok=True)

    def write_examples(self, examples: Sequence[Example]) -> None:
        self.index.unlink(missing_ok=True)
        self._write_index(build_index(examples, write_members(self.examples, _json_lines(examples))))

    def find_examples(self, task: Task, ids: Iterable[str], texts: Iterable[str]) -> list[Example]:
        """The rows with these ids or `Example.key`s. None are found if the pool's copy was deleted."""
        if not self.examples.exists():
            return []
        if (index := self._read_index()) is None:
            index = build_index(self.read_examples(task), None)
            # The bank may be read-only.
            with suppress(IclError):
                self._write_index(index)
        with reading(self.examples):
            return self._parse(find_lines(self.examples, index, ids, texts), task)

    def read_examples(self, task: Task) -> list[Example]:
        if not self.examples.exists():
            raise IclError(
                f"{self._bank} has no copy of its pool. Give it one with `icl select --pool FILE`."
            )
        with lines_of(self.examples) as file:
            return self._parse(file, task)

    def _parse(self, lines: Iterable[str | bytes], task: Task) -> list[Example]:
        try:
            return [Item.model_validate_json(line).example(task, self.examples) for line in lines]
        except ValidationError:
            raise IclError(f"{self.examples} is damaged. Replace it with `icl select --pool FILE`.") from None

    def _write_index(self, index: Index) -> None:
        """Its last column has the size of the file that it was made for, which git may replace."""
        last = [[np.iinfo(np.int64).max], [0], [self.examples.stat().st_size]]
        with replacing(self.index) as draft, draft.open("wb") as file:
            np.save(file, np.hstack([index, last]))

    def _read_index(self) -> Index | None:
        with suppress(OSError, ValueError, EOFError):
            index: Index = np.load(self.index, mmap_mode="r")
            is_whole = index.shape == (3, 2 * self._rows + 1) and index.dtype == np.int64
            if is_whole and index[2, -1] == self.examples.stat().st_size:
                return index
        return None

    def write_space(self, arrays: Mapping[str, Vectors]) -> None:
        write_atomic(self.space, save(dict(arrays)))

    def read_space(self) -> dict[str, Vectors]:
        """The pool's `mean`, and the vectors by which the embedder is recognised."""
        try:
            arrays: dict[str, Vectors] = load_file(self.space)
        except (OSError, SafetensorError) as error:
            raise IclError(
                f"{self.space} cannot be read: {error}. `icl select --pool FILE` makes it again."
            ) from None
        return arrays

    def write_smoother(self, smoother: Smoother) -> None:
        write_atomic(self.smoother, save(vars(smoother)))

    def read_smoother(self, dimensions: int) -> Smoother | None:
        """Returns the stored smoother, or None if its file is missing or damaged."""
        try:
            return Smoother.stored(load_file(self.smoother), dimensions)
        except (OSError, SafetensorError, ValueError):
            return None

    def write_sample(self, sample: PoolSample) -> None:
        write_atomic(self.sample, save(dict(sample.arrays)))

    def read_sample(self, dimensions: int) -> PoolSample | None:
        """Returns the sample that `hybrid` learns from, or None if its file is missing or damaged."""
        try:
            return PoolSample.stored(load_file(self.sample), dimensions)
        except (OSError, SafetensorError, ValueError):
            return None

    def write_calibration_inputs(self, examples: Iterable[Example]) -> None:
        without_kept = (Example(example.id, example.fields) for example in examples)
        write_atomic(self.calibration_inputs, "".join(_json_lines(without_kept)))

    def read_calibration_inputs(self, task: Task) -> list[Example]:
        """Returns the examples that `calibrate` asks about, or none if their file is missing or damaged."""
        try:
            items = map(Item.model_validate_json, self.calibration_inputs.read_bytes().splitlines())
            return [item.example(task, self.calibration_inputs) for item in items]
        except (OSError, ValueError):
            return []


def _json_lines(examples: Iterable[Example]) -> Iterator[str]:
    return (json.dumps(item_keys(example), ensure_ascii=False) + "\n" for example in examples)
