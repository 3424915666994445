"""Flattens typed records into named columns. A nested record gives its own fields, in its place."""

from dataclasses import Field, fields, is_dataclass
from typing import Any

Row = dict[str, Any]


def column_names(record_type: type) -> list[str]:
    names = []
    for field in _columns(record_type):
        if isinstance(field.type, type) and is_dataclass(field.type):
            names += column_names(field.type)
        else:
            names.append(field.name)
    return names


def as_row(record: Any) -> Row:
    row = {}
    for field in _columns(record):
        value = getattr(record, field.name)
        if is_dataclass(value):
            row.update(as_row(value))
        else:
            row[field.name] = value
    return row


def _columns(record: Any) -> list["Field[Any]"]:
    return [field for field in fields(record) if field.metadata.get("column", True)]
