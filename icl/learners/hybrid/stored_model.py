"""Keeps a bank's fitted `hybrid` in a file of arrays, so that the next process need not fit it again."""

import json
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.sparse import csr_array

from icl.core.errors import IclError
from icl.core.files import write_atomic
from icl.core.hashing import digest
from icl.embedding.features import Features
from icl.embedding.sample import PoolSample
from icl.learners.hybrid.model import Calibration, HybridModel
from icl.learners.hybrid.prior import Prior, TeacherInputs
from icl.learners.hybrid.ridge import RidgeFit, SampleRidge
from icl.learners.hybrid.student import Student
from icl.learners.hybrid.teacher import Hyperparameters, Teacher

Arrays = dict[str, NDArray[Any]]
#: The only classes that a file can name. None of their code runs when it is read.
_PARTS = {
    part.__name__: part
    for part in (
        Calibration,
        Features,
        HybridModel,
        Hyperparameters,
        Prior,
        RidgeFit,
        SampleRidge,
        Student,
        Teacher,
        TeacherInputs,
    )
}
#: It is large, and is computed again by the few calls that need it.
_LEFT_OUT = "_inverse"


def write_model(path: Path, key: str, model: HybridModel) -> None:
    sample = model.prior.sample
    arrays = dict(sample.smoothing_arrays)
    structure = json.dumps(_taken_apart(model, sample, arrays))
    metadata = {"key": digest(key, _code()), "structure": structure, "checksum": _checksum(structure, arrays)}
    # The bank may be read-only.
    with suppress(IclError):
        write_atomic(path, save(arrays, metadata))


def read_model(path: Path, key: str, sample: PoolSample) -> HybridModel | None:
    """None if the file is missing, damaged, or for other labels than those that `key` stands for."""
    with suppress(OSError, SafetensorError, LookupError, TypeError, ValueError, RecursionError):
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            if metadata["key"] != digest(key, _code()):
                return None
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["checksum"] == _checksum(metadata["structure"], arrays):
            sample.use_smoothing_arrays(arrays)
            model = _put_together(json.loads(metadata["structure"]), sample, arrays)
            return model if isinstance(model, HybridModel) else None
    return None


def _taken_apart(value: Any, sample: PoolSample, arrays: Arrays) -> list[Any]:
    """A JSON value that starts with its kind. Its arrays are added to `arrays`."""
    if value is sample or value is sample.features:
        return ["sample" if value is sample else "sample features"]
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
        return ["array", name]
    if isinstance(value, csr_array):
        parts = [_taken_apart(part, sample, arrays) for part in (value.data, value.indices, value.indptr)]
        return ["sparse", parts, value.shape]
    if isinstance(value, int | float | np.generic):
        return ["number", np.asarray(value).item()]
    members = value if isinstance(value, dict) else vars(value)
    kept = {
        name: _taken_apart(member, sample, arrays) for name, member in members.items() if name != _LEFT_OUT
    }
    return [type(value).__name__, kept]


def _put_together(description: list[Any], sample: PoolSample, arrays: Arrays) -> Any:
    match description:
        case ["sample"]:
            return sample
        case ["sample features"]:
            return sample.features
        case ["array", name]:
            return arrays[name]
        case ["sparse", parts, shape]:
            matrix = csr_array(tuple(_put_together(part, sample, arrays) for part in parts), shape=shape)
            matrix.check_format()
            return matrix
        case ["number", number]:
            return number
        case [kind, dict(described)]:
            members = {name: _put_together(member, sample, arrays) for name, member in described.items()}
            if kind == "dict":
                return members
            part = object.__new__(_PARTS[kind])
            vars(part).update(members)
            return part
    raise ValueError("this is no part of a model")


def _checksum(structure: str, arrays: Arrays) -> str:
    return digest(structure, {name: zlib.crc32(array.tobytes()) for name, array in arrays.items()})


@cache
def _code() -> str:
    """Any change to the code that fits makes the stored models stale."""
    here = Path(__file__).parent
    files = sorted([*here.glob("*.py"), *(here.parents[1] / "retrieval").glob("*.py")])
    return digest([zlib.crc32(file.read_bytes()) for file in files])
