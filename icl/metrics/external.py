"""Metrics from outside: a module of the `evaluate` library, or a user's `my_module:my_function`."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from icl.core.checkpoints import checkpoint_revision, file_digest
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest
from icl.core.user_code import class_identity, import_named, names_code

#: The right output, or the list of them where a task accepts several.
Gold = str | list[str]


class ExternalMetric:
    """`key` names the number to take, where the metric gives several. `settings` go to the metric."""

    def __init__(
        self, name: str, key: str | None, settings: Mapping[str, Any], labels: Sequence[str], folder: Path
    ) -> None:
        self._name, self._key, self._settings = name, key, settings
        self._compute: Callable[..., object]
        if names_code(name):
            self._compute = function = import_named(name, "metric")
            version = class_identity(function if hasattr(function, "__qualname__") else type(function))
        else:
            path = folder / name
            self._compute = _from_evaluate(str(path) if path.exists() else name, labels)
            version = ""
            if path.exists():
                version = checkpoint_revision(str(path)) if path.is_dir() else file_digest(path)
        self.identity = digest(name, version, key, settings)

    def __call__(self, outputs: Sequence[str | None], golds: Sequence[Gold]) -> float:
        try:
            result = self._compute(list(outputs), list(golds), **self._settings)
        except Exception as error:  # It is someone else's code.
            raise IclError(f"The metric {self._name} failed: {first_line(error)}") from error
        if isinstance(result, Mapping):
            numbers = [key for key, value in result.items() if isinstance(value, Real)]
            keys = (
                [self._key] if self._key else [Path(self._name).stem, "score", *numbers * (len(numbers) == 1)]
            )
            if (key := next((key for key in keys if key in numbers), None)) is None:
                raise IclError(f"The metric {self._name} gives {', '.join(numbers)}. Choose one with `key:`.")
            result = result[key]
        if not isinstance(result, Real) or not math.isfinite(result):
            raise IclError(f"The metric {self._name} must give a finite number, but gave {result!r:.60}.")
        return float(result)


def _from_evaluate(name: str, labels: Sequence[str]) -> Callable[..., object]:
    import evaluate

    try:
        module = evaluate.load(name, keep_in_memory=True)
    except Exception as error:  # The library's errors share no base class.
        raise IclError(
            f"The metric {name!r} is not built in, and `evaluate` cannot load it: {first_line(error)}"
        ) from None
    positions = {label: position for position, label in enumerate(labels)}

    def compute(outputs: list[str | None], golds: list[Any], **settings: Any) -> object:
        if not labels:
            return module.compute(predictions=[text or "" for text in outputs], references=golds, **settings)
        # Its classification metrics take numbers. No output gets one that is no class.
        predicted = [positions.get(label or "", len(labels)) for label in outputs]
        return module.compute(predictions=predicted, references=[positions[g] for g in golds], **settings)

    return compute
