"""Content hashes, and random generators derived from them."""

import hashlib
import json

import numpy as np


def digest(*parts: object) -> str:
    """A hash of JSON-like values."""
    encoded = json.dumps(parts, sort_keys=True, default=str).encode()
    return hashlib.sha256(encoded).hexdigest()[:32]


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """A generator of its own for each (seed, purpose), so that no draw shifts another."""
    return np.random.default_rng(int(digest(int(seed), *purpose), 16))
