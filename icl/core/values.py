"""Converts NumPy's values to Python's, so that `np.int64(3)` is accepted, stored and hashed like `3`."""

from typing import Any

import numpy as np


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def plain_numbers(value: Any) -> Any:
    """The value with each NumPy scalar in it replaced by Python's. Arrays are left as they are."""
    if isinstance(value, np.floating):
        # By its printed form, since float(np.float32(0.1)) is 0.10000000149.
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (list, tuple):
        return type(value)(map(plain_numbers, value))
    if type(value) is dict:
        return {plain_numbers(key): plain_numbers(item) for key, item in value.items()}
    return value
