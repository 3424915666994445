"""Reads JSON tables: an object to a line, an array, or any layout of pandas' `to_json`."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

from icl.core import limits
from icl.core.errors import IclError
from icl.data.argilla import flat_record
from icl.data.rows import Columns, NumberCell, Row, cell_text

Record = dict[str, Any]


def read_json(file: TextIO, name: str, columns: Columns) -> Iterator[Row]:
    first_two = list(islice((line for line in file if line.strip()), 2))
    if not first_two:
        raise IclError(f"{name}: the file is empty.")
    file.seek(0)
    # A single line is tried as a whole table, and so is a file whose first lines are no objects of their own.
    if len(first_two) == 2 and (
        _is_object(first_two[0]) or (first_two[0][0] != "[" and _is_object(first_two[1]))
    ):
        return _read_lines(file, name, columns)
    return _read_document(parse_document(file, name), name, columns)


def parse_document(file: TextIO, name: object) -> Any:
    """The file's one JSON value, with its numbers as they were written."""
    text = file.read(limits.JSON_FILE_CHARACTERS + 1)
    if len(text) > limits.JSON_FILE_CHARACTERS:
        raise IclError(
            f"{name} is over the limit of {limits.JSON_FILE_CHARACTERS:,} characters. Save it as JSON Lines."
        )
    try:
        return _parse(text)
    except (ValueError, RecursionError) as error:
        raise IclError(_not_json(f"{name}, line {getattr(error, 'lineno', 1)}", error)) from None


def _parse(text: str) -> Any:
    # Numbers stay as written: a label 1.0 is not the label 1.
    return json.loads(text, parse_int=NumberCell, parse_float=NumberCell)


def _not_json(place: str, error: Exception) -> str:
    return f"{place}: not JSON ({getattr(error, 'msg', error)}). Write an array of objects, or one to a line."


def _is_object(line: str) -> bool:
    try:
        return isinstance(_parse(line), dict)
    except (ValueError, RecursionError):
        return False


def _read_lines(file: TextIO, name: str, columns: Columns) -> Iterator[Row]:
    lines = ((line_number, line) for line_number, line in enumerate(file, 1) if line.strip())
    last_keys, positions = None, {}
    for number, (line_number, line) in enumerate(lines, 1):
        place = f"{name}, line {line_number}"
        try:
            record = flat_record(_parse(line))
            if not isinstance(record, dict):
                raise IclError(f"{place}: not a JSON object. Write one object per line, not an array.")
            values = list(record.values())
            keys = tuple(record)
            if keys != last_keys:
                positions, last_keys = columns.locate(keys, place), keys
            row = Row(
                number, place, {column: _json_cell(values[at], place) for column, at in positions.items()}
            )
        except IclError as error:
            row = Row(number, place, {}, str(error))
        except (ValueError, RecursionError) as error:
            row = Row(number, place, {}, _not_json(place, error))
        yield row


def _read_document(document: Any, name: str, columns: Columns) -> Iterator[Row]:
    items = _items(document, columns)
    if items is None:
        raise IclError(f"{name}: not a table. Write an array of objects, or one object to a line.")
    limits.check_rows(len(items), name)
    records = _as_records(list(map(flat_record, items)), name, columns)
    # As in pandas, a key that a row lacks is an empty cell.
    keys = list(dict.fromkeys(chain.from_iterable(record for record in records if isinstance(record, dict))))
    positions = columns.locate(keys, name) if records else {}
    for number, record in enumerate(records, 1):
        place = f"{name}, row {number}"
        if isinstance(record, dict):
            yield Row(
                number,
                place,
                {column: _json_cell(record.get(keys[at]), place) for column, at in positions.items()},
            )
        else:
            yield Row(number, place, {}, f"{place}: not a JSON object like the others.")


def _items(document: Any, columns: Columns) -> list[Any] | None:
    """What stands for each row, in whichever layout. None if the document is no table."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    document = flat_record(document)
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list)]
    if any(columns.names_found(document)):
        # By column, or else a single row.
        if len(lists) == len(values) and len(set(map(len, lists))) == 1:
            return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
        if all(isinstance(value, dict) for value in values):
            index = dict.fromkeys(chain.from_iterable(values))
            return [{column: cells.get(key) for column, cells in document.items()} for key in index]
        return [document]
    header, data = document.get("columns"), document.get("data")
    if isinstance(header, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        return [dict(zip(map(str, header), row, strict=False)) for row in data]
    if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]):
        return lists[0]
    # By row, as a DataFrame with orient="index" or a Series is written.
    is_by_row = all(isinstance(value, dict) and any(columns.names_found(value)) for value in values)
    return values if is_by_row or all(key.isdecimal() for key in document) else [document]


def _as_records(items: list[Any], name: str, columns: Columns) -> list[Any]:
    """Names the cells of rows that are bare texts or arrays."""
    if any(isinstance(item, dict) for item in items) or not items:
        return items
    rows = [item if isinstance(item, list) else [item] for item in items]
    first = list(map(str, rows[0]))
    if len(first) > 1 and any(columns.names_found(first)):
        header, rows = first, rows[1:]
    elif len(columns.required) == 1 and all(len(row) == 1 for row in rows):
        header = list(columns.required)
    else:
        # As pandas names them.
        header = list(map(str, range(max(map(len, rows)))))
        if not any(columns.names_found(header)):
            raise IclError(
                f"{name}: its columns have no names. Name them by their positions: {', '.join(header)}."
            )
    return [dict(zip(header, row, strict=False)) for row in rows]


def _json_cell(value: object, place: str) -> str:
    try:
        return cell_text(_as_written(value) if isinstance(value, list | dict) else value)
    except RecursionError:
        raise IclError(f"{place}: a value is nested too deeply.") from None


def _as_written(value: object) -> str:
    """The value as JSON again. `json.dumps` would put its numbers in quotes."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_written, value))}]"
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{_as_written(key)}: {_as_written(item)}" for key, item in value.items()) + "}"
        )
    return value if isinstance(value, NumberCell) else json.dumps(value, ensure_ascii=False)
