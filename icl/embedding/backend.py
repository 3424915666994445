"""Says whether FAISS may be used."""

import sys

from icl.core.installation import is_installed


def can_use_faiss() -> bool:
    """On macOS, FAISS and PyTorch each bring an OpenMP runtime, and crash together. NumPy searches there,
    and in the light install.
    """
    return sys.platform != "darwin" and is_installed("faiss")
