"""The WILDS CivilComments and Amazon folders: `wilds:FOLDER[:SCHEME][:SPLIT]`."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icl.core.errors import IclError, first_line, suggest
from icl.core.files import reading
from icl.data.rows import Columns, Row, cell_text

COMMENTS, REVIEWS = "all_data_with_identities.csv", "reviews.csv"
_PLAIN_SPLITS = {"train": 0, "val": 1, "test": 2}
_SHIFTED_SPLITS = {"train": 0, "val": 1, "id_val": 2, "test": 3, "id_test": 4}
BLOCK_BYTES = 1 << 21


def read_wilds(source: str, columns: Columns, default_split: str) -> Iterator[Row]:
    """Rows are numbered as in the whole file, so no two splits share an id."""
    location = source.removeprefix("wilds:")
    # From the third character, since a Windows path has a colon of its own.
    rest, *options = location[2:].split(":", 2)
    folder = Path(location[:2] + rest)
    names_scheme = len(options) == 1 and (folder / "splits" / f"{options[0]}.csv").is_file()
    split = options.pop() if options and not names_scheme else default_split
    if (folder / REVIEWS).is_file():
        path, wanted = folder / REVIEWS, _review_rows(folder, options[0] if options else "user", split)
    elif (path := folder / COMMENTS).is_file():
        if options:
            raise IclError(f"{source}: CivilComments has one scheme of splits. Write wilds:FOLDER:{split}.")
        _require_split(split, _PLAIN_SPLITS, folder)
        wanted = _rows_where(path, split)
    else:
        raise IclError(
            f"{folder} has neither {COMMENTS} nor {REVIEWS}. Name the unpacked folder itself, such as "
            "civilcomments_v1.0 or amazon_v2.1."
        )
    start = 0
    for batch in _batches(path, columns):
        keep = wanted[start : start + len(batch)]
        if len(keep) == len(batch):
            numbers = (start + 1 + np.flatnonzero(keep)).tolist()
            for number, record in zip(numbers, batch.filter(keep).to_pylist(), strict=True):
                yield Row(number, f"{path}, row {number}", {k: cell_text(v) for k, v in record.items()})
        start += len(batch)
    if start != len(wanted):
        raise IclError(f"{path} has {start:,} rows, but its splits are for {len(wanted):,}. Unpack it again.")


def _review_rows(folder: Path, scheme: str, split: str) -> NDArray[np.bool_]:
    schemes = {path.stem: path for path in sorted(folder.glob("splits/*.csv"))}
    if scheme not in schemes:
        raise IclError(f"{folder} has no splits/{scheme}.csv. {suggest(scheme, schemes)}")
    shifted = scheme in ("user", "time") or scheme.endswith("_generalization")
    numbers = _SHIFTED_SPLITS if shifted else _PLAIN_SPLITS
    _require_split(split, numbers, schemes[scheme])
    return _rows_where(schemes[scheme], str(numbers[split]), f"{numbers[split]}.0")


def _require_split(split: str, known: dict[str, int], place: Path) -> None:
    if split not in known:
        raise IclError(f"{place} has no split {split!r}. It has: {', '.join(known)}.")


def _rows_where(path: Path, *spellings: str) -> NDArray[np.bool_]:
    parts = [
        np.isin(batch["split"].to_numpy(zero_copy_only=False), spellings)
        for batch in _batches(path, Columns(["split"]))
    ]
    return np.concatenate([np.zeros(0, bool), *parts])


def _batches(path: Path, columns: Columns) -> Iterator[Any]:
    """Through Arrow, since Amazon has ten million rows of which a split wants few. Every cell is text."""
    import pyarrow
    import pyarrow.csv

    with reading(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            header: Sequence[str] = next(csv.reader(file), [])
        names = {column: header[at] for column, at in columns.locate(header, str(path)).items()}
        types = dict.fromkeys(names.values(), pyarrow.string())
        try:
            with pyarrow.csv.open_csv(
                path,
                pyarrow.csv.ReadOptions(block_size=BLOCK_BYTES, use_threads=False),
                pyarrow.csv.ParseOptions(newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
            ) as reader:
                for batch in reader:
                    yield pyarrow.record_batch({column: batch[name] for column, name in names.items()})
        except pyarrow.ArrowInvalid as error:
            raise IclError(f"{path} is damaged: {first_line(error):.200}") from None
