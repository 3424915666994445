"""Choose which examples to label, and measure how good a model gets with them.

The names below are the public interface. Each is imported on first use, so `import icl` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from icl.bank.bank import Bank as Bank
    from icl.core.errors import IclError as IclError
    from icl.core.errors import Notice as Notice
    from icl.core.records import ChoiceScore as ChoiceScore
    from icl.core.records import Generation as Generation
    from icl.core.records import Prediction as Prediction
    from icl.eval.forecast import forecast as forecast
    from icl.eval.report.writing import report as report
    from icl.eval.runner import run as run
    from icl.learners.base import Learner as Learner
    from icl.learners.base import Predictor as Predictor
    from icl.learners.fewshot import FewShot as FewShot
    from icl.models.engine import Engine as Engine
    from icl.models.registry import load_model as load_model
    from icl.selection.loop import Selector as Selector
    from icl.selection.select import select as select

_HOMES = {
    "Bank": "bank.bank",
    "ChoiceScore": "core.records",
    "Engine": "models.engine",
    "FewShot": "learners.fewshot",
    "Generation": "core.records",
    "IclError": "core.errors",
    "Learner": "learners.base",
    "Notice": "core.errors",
    "Prediction": "core.records",
    "Predictor": "learners.base",
    "Selector": "selection.loop",
    "forecast": "eval.forecast",
    "load_model": "models.registry",
    "report": "eval.report.writing",
    "run": "eval.runner",
    "select": "selection.select",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'icl' has no attribute {name!r}")
    return getattr(import_module(f"icl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
