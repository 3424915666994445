"""Content hashes, and random generators derived from them."""

import hashlib
import json

import numpy as np

_JSON = json.JSONEncoder(sort_keys=True, default=str)


def digest(*parts: object) -> str:
    """Return a stable hash of JSON-like values."""
    return hashlib.sha256(_JSON.encode(parts).encode()).hexdigest()[:32]


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """Return an independent random generator for a seed and a purpose.

    Each use of randomness has its own generator, so adding a draw in one place changes no other.
    """
    return np.random.default_rng(int(digest(int(seed), *purpose), 16))
