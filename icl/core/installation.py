"""Which distribution is installed: icl-kit, or icl-kit-light with the same code and fewer libraries."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from icl.core.errors import IclError

#: The libraries that only the full distribution has, and what needs each.
_FULL_ONLY = {
    "datasets": "A Hugging Face data set",
    "evaluate": "A metric of the library evaluate",
    "llguidance": "A local language model",
    "matplotlib": "A plot or a study",
    "networkx": "A graph",
    "pandas": "A DataFrame or a study",
    "pyarrow": "Parquet or WILDS",
    "rouge_score": "ROUGE",
    "sentence_transformers": "A sentence-transformers model",
    "torch": "A local model",
    "transformers": "A local model or tokenizer",
}


@cache
def release() -> str:
    try:
        return version("icl-kit")
    except PackageNotFoundError:
        return version("icl-kit-light")


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require_library(module: str, alternative: str = "") -> None:
    """Raises, with the install command, if the light distribution lacks the library."""
    if not is_installed(module):
        raise IclError(
            f"{_FULL_ONLY[module]} needs {module}, which the light install lacks. "
            "For the full one, run `pip uninstall icl-kit-light`, and then `pip install .` in a clone. "
            f"{alternative}".strip()
        )


@contextmanager
def explaining_missing_libraries() -> Iterator[None]:
    """For a block that imports modules of ours, which import their libraries at the top."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) in _FULL_ONLY:
            require_library(library)
        raise
