"""The files in which a bank keeps its pool, and the parts of it that prediction needs.

The pool's file is a series of gzip members, which any gzip reader takes for one. The index has the member of
each row under hashes of its id and its text, so that a few rows are found without reading the others.
"""

import gzip
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from icl.bank import folder
from icl.bank.formats import Item, PoolRecord, item_keys
from icl.core.errors import IclError
from icl.core.files import lines_of, reading, replacing, write_atomic
from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.embedding.sample import PoolSample
from icl.embedding.space import Smoother
from icl.learners.holdout import Batches
from icl.tasks.task import Task

ROWS_PER_MEMBER = 256
#: Its rows are the sorted hashes, the offsets of their members, and their lines in those.
Index = NDArray[np.int64]


class PoolFiles:
    """Reads and writes the files of one pool.

    Their names hold the pool's digest, so a replacement pool's files can be written beside them.
    """

    def __init__(self, bank: Path, record: PoolRecord) -> None:
        self._bank, self._rows = bank, record.rows
        self.index = bank / f"index-{record.digest}.npy"
        self.examples = bank / f"pool-{record.digest}.jsonl.gz"
        self.space = bank / f"space-{record.digest}.safetensors"
        self.batches = bank / f"batches-{record.digest}.safetensors"
        self.smoother = bank / f"anchors-{record.digest}.safetensors"
        self.sample = bank / f"sample-{record.digest}.safetensors"
        self.calibration_inputs = bank / f"inputs-{record.digest}.jsonl"

    @property
    def has_rows(self) -> bool:
        """A bank may be shipped without them."""
        return self.examples.exists()

    def delete(self) -> None:
        for file in (
            self.examples,
            self.index,
            self.space,
            self.batches,
            self.smoother,
            self.sample,
            self.calibration_inputs,
        ):
            file.unlink(missing_ok=True)

    def write_examples(self, examples: Sequence[Example]) -> None:
        self.index.unlink(missing_ok=True)
        self._write_index(_build_index(examples, _write_members(self.examples, _json_lines(examples))))

    def find_examples(self, task: Task, ids: Iterable[str], texts: Iterable[str]) -> list[Example]:
        """The rows with these ids or `Example.key`s. None are found if the pool's copy was deleted."""
        if not self.has_rows:
            return []
        if (index := self._read_index()) is None:
            index = _build_index(self.read_examples(task), None)
            # The bank may be read-only.
            with suppress(IclError):
                self._write_index(index)
        with reading(self.examples):
            return self._parse(_find_lines(self.examples, index, ids, texts), task)

    def read_examples(self, task: Task) -> list[Example]:
        if not self.has_rows:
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

    def write_batches(self, batches: Batches) -> None:
        write_atomic(
            self.batches, save({"hashes": batches.hashes, "numbers": batches.numbers.astype(np.int32)})
        )

    def read_batches(self) -> Batches:
        """A pool that was never extended or replaced has no such file."""
        if not self.batches.exists():
            return Batches()
        try:
            arrays = load_file(self.batches)
            return Batches(arrays["hashes"], arrays["numbers"].astype(np.intp))
        except (OSError, SafetensorError, KeyError) as error:
            raise IclError(
                f"{self.batches} cannot be read: {error}. Restore it, or draw a new hold-out without it."
            ) from None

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

    def write_label_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        write_atomic(self._bank / folder.VECTORS, save(dict(vectors)))

    def read_label_vectors(self, dimensions: int) -> dict[str, Vectors]:
        """What fitting to the labels has embedded, by `Embedder.key`, as far as it can be read."""
        try:
            stored = load_file(self._bank / folder.VECTORS)
        except (OSError, SafetensorError):
            return {}
        return {key: vector for key, vector in stored.items() if vector.shape == (dimensions,)}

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


def _write_members(path: Path, lines: Iterable[str]) -> list[int]:
    """Returns each member's offset. The same lines give the same bytes, so that git sees no change."""
    offsets, stream = [], iter(lines)
    with replacing(path) as draft, draft.open("wb") as file:
        while member := "".join(islice(stream, ROWS_PER_MEMBER)):
            offsets.append(file.tell())
            file.write(gzip.compress(member.encode(), compresslevel=3, mtime=0))
    return offsets


def _build_index(examples: Sequence[Example], offsets: Sequence[int] | None) -> Index:
    """Without `offsets`, each row is found by counting the lines from the file's start."""
    rows = np.tile(np.arange(len(examples)), 2)
    hashes = _hashes((example.id for example in examples), (example.key for example in examples))
    places = (
        (np.array(offsets)[rows // ROWS_PER_MEMBER], rows % ROWS_PER_MEMBER) if offsets else (0 * rows, rows)
    )
    index: Index = np.ascontiguousarray(np.stack([hashes, *places])[:, np.argsort(hashes, kind="stable")])
    return index


def _find_lines(path: Path, index: Index, ids: Iterable[str], texts: Iterable[str]) -> Iterator[bytes]:
    """The line of the first row with each of these ids or texts, in the pool's order."""
    wanted = _hashes(ids, texts)
    columns = np.minimum(np.searchsorted(index[0], wanted), index.shape[1] - 1)
    lines_by_member: dict[int, set[int]] = {}
    for offset, line in index[1:, columns[index[0][columns] == wanted]].T.tolist():
        lines_by_member.setdefault(offset, set()).add(line)
    with path.open("rb") as file:
        for offset, numbers in sorted(lines_by_member.items()):
            file.seek(offset)
            with gzip.GzipFile(fileobj=file) as member:
                lines = enumerate(islice(member, max(numbers) + 1))
                yield from (line for number, line in lines if number in numbers)


def _hashes(ids: Iterable[str], texts: Iterable[str]) -> Index:
    digests = (
        hashlib.blake2b(value.encode(errors="replace"), digest_size=8, person=kind).digest()
        for kind, values in ((b"id", ids), (b"text", texts))
        for value in values
    )
    return np.frombuffer(b"".join(digests), "<i8")
