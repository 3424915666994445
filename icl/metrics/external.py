"""Metrics that are not built in: a module of the `evaluate` library, or a user's function."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from icl.core.checkpoints import checkpoint_revision, file_digest
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest
from icl.core.identity import class_identity
from icl.core.installation import require_library
from icl.core.records import Output, output_text
from icl.core.registry import import_named, is_import_path, name_of

#: The right output, or the list of them where a task accepts several.
Gold = Output


class ExternalMetric:
    """`source` is an `evaluate` module's name or path, `my_module:my_function`, or the function itself.

    `key` names the number to take if the metric gives several, and `settings` are passed to it.
    """

    def __init__(
        self, source: Any, key: str | None, settings: Mapping[str, Any], labels: Sequence[str], folder: Path
    ) -> None:
        self._name, self._key, self._settings = name_of(source), key, settings
        self._compute: Callable[..., object]
        if isinstance(source, str) and not is_import_path(source):
            path = folder / source
            self._compute = _from_evaluate(str(path) if path.exists() else source, labels)
            version = ""
            if path.exists():
                version = checkpoint_revision(str(path)) if path.is_dir() else file_digest(path)
        else:
            self._compute = function = import_named(source, "metric") if isinstance(source, str) else source
            if not callable(function):
                raise IclError(f"A metric is a name, or a function of outputs and golds. Got {source!r:.60}.")
            version = class_identity(function if hasattr(function, "__qualname__") else type(function))
        self.identity = digest(self._name, version, key, settings)

    def __call__(self, outputs: Sequence[Output | None], golds: Sequence[Gold]) -> float:
        try:
            result = self._compute(list(outputs), list(golds), **self._settings)
        except Exception as error:  # It is someone else's code.
            raise IclError(f"The metric {self._name} failed: {first_line(error)}") from error
        if isinstance(result, Mapping):
            result = self._pick_number(result)
        if not isinstance(result, Real) or not math.isfinite(result):
            raise IclError(f"The metric {self._name} must give a finite number, but gave {result!r:.60}.")
        return float(result)

    def _pick_number(self, result: Mapping[str, object]) -> object:
        """By the `key`. Without one: the only number there is, or by the metric's own name, or by "score"."""
        numbers = [key for key, value in result.items() if isinstance(value, Real)]
        usual = numbers if len(numbers) == 1 else [Path(self._name).stem, "score"]
        for key in [self._key] if self._key else usual:
            if key in numbers:
                return result[key]
        raise IclError(f"The metric {self._name} gives {', '.join(numbers)}. Choose one with `key:`.")


def _from_evaluate(name: str, labels: Sequence[str]) -> Callable[..., object]:
    require_library("evaluate")
    import evaluate

    try:
        module = evaluate.load(name, keep_in_memory=True)
    except Exception as error:  # The library's errors share no base class.
        raise IclError(
            f"The metric {name!r} is not built in, and `evaluate` cannot load it: {first_line(error)}"
        ) from None
    positions = {label: position for position, label in enumerate(labels)}

    def compute(outputs: list[Output | None], golds: list[Any], **settings: Any) -> object:
        if golds and isinstance(golds[0], dict):
            outputs, golds = (
                [output and output_text(output) for output in outputs],
                list(map(output_text, golds)),
            )
        if labels and golds and isinstance(golds[0], list):
            raise IclError("evaluate's metrics do not take tags. Name a function of your own.")
        if not labels:
            return module.compute(predictions=[text or "" for text in outputs], references=golds, **settings)
        # Its classification metrics take numbers. A missing output gets a number that no class has.
        predicted = [positions.get(label or "", len(labels)) for label in outputs]
        return module.compute(predictions=predicted, references=[positions[g] for g in golds], **settings)

    return compute
