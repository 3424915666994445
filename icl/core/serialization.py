"""Stores a dataclass of arrays and plain values in one safetensors file.

The dataclass's annotations are the file's schema, so reading a file runs none of its content. The file's
metadata has the dataclass as JSON, in which an array stands as its name.
"""

import hashlib
import json
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, TypeAdapter, ValidationInfo
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.sparse import csr_array

from icl.core.errors import IclError, first_line

T = TypeVar("T")
Arrays = dict[str, NDArray[Any]]


def _name_array(array: NDArray[Any], info: SerializationInfo[Arrays]) -> str:
    """The name follows from the content, so equal arrays are stored once."""
    array = np.ascontiguousarray(array)
    name = f"{array.dtype}{list(array.shape)}-{hashlib.sha256(array.ravel().data).hexdigest()[:16]}"
    info.context[name] = array
    return name


def _find_array(name: str, info: ValidationInfo[Arrays]) -> NDArray[Any]:
    return info.context[name]


def _name_sparse(matrix: csr_array, info: SerializationInfo[Arrays]) -> dict[str, Any]:
    parts = matrix.data, matrix.indices, matrix.indptr
    return {"shape": list(map(int, matrix.shape)), "csr": [_name_array(part, info) for part in parts]}


def _find_sparse(stored: dict[str, Any], info: ValidationInfo[Arrays]) -> csr_array:
    matrix = csr_array(tuple(info.context[name] for name in stored["csr"]), shape=stored["shape"])
    matrix.check_format()
    return matrix


Array = Annotated[NDArray[Any], PlainValidator(_find_array), PlainSerializer(_name_array)]
SparseArray = Annotated[csr_array, PlainValidator(_find_sparse), PlainSerializer(_name_sparse)]


schema_of: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def serialize(value: object) -> bytes:
    arrays: Arrays = {}
    fields = json.dumps(schema_of(type(value)).dump_python(value, mode="json", context=arrays))
    return save(arrays, {"fields": fields, "checksum": _checksum(fields, arrays)})


def deserialize(cls: type[T], path: Path) -> T:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["checksum"] != _checksum(metadata["fields"], arrays):
            raise ValueError("its checksum is wrong")
        value: T = schema_of(cls).validate_python(json.loads(metadata["fields"]), context=arrays)
    except (OSError, SafetensorError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise IclError(f"{path} is missing or damaged: {first_line(error)}.") from None
    return value


def _checksum(fields: str, arrays: Arrays) -> str:
    checksum = zlib.crc32(fields.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().data, checksum)
    return f"{checksum:08x}"
