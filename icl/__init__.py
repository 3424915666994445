"""Choose which examples to label, and measure how good a model gets with them.

The names below are the public interface. Each is imported on first use, so `import icl` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from icl.bank.bank import Bank as Bank
    from icl.bank.quality.evaluation import Evaluation as Evaluation
    from icl.bank.quality.share_table import Shares as Shares
    from icl.bank.quality.status import Status as Status
    from icl.bank.records import Conflict as Conflict
    from icl.bank.records import Recorded as Recorded
    from icl.bank.records import Round as Round
    from icl.bank.records import Taught as Taught
    from icl.core.errors import IclError as IclError
    from icl.core.errors import Notice as Notice
    from icl.core.records import ChoiceScore as ChoiceScore
    from icl.core.records import Demonstration as Demonstration
    from icl.core.records import Example as Example
    from icl.core.records import Generation as Generation
    from icl.core.records import Prediction as Prediction
    from icl.engines.engine import Engine as Engine
    from icl.engines.registry import load_model as load_model
    from icl.eval.forecast import Forecast as Forecast
    from icl.eval.forecast import forecast as forecast
    from icl.eval.report.results import Results as Results
    from icl.eval.report.writing import report as report
    from icl.eval.runner import run as run
    from icl.integrations.sklearn import Classifier as Classifier
    from icl.learners.fewshot.learner import FewShot as FewShot
    from icl.learners.learner import Learner as Learner
    from icl.learners.predictor import Predictor as Predictor
    from icl.retrieval.retriever import Retriever as Retriever
    from icl.selection.select import select as select
    from icl.selection.selector import Selector as Selector
    from icl.selection.state import SelectionState as SelectionState
    from icl.server.running import serve as serve
    from icl.tasks.task import Task as Task

_MODULES = {
    "Bank": "bank.bank",
    "ChoiceScore": "core.records",
    "Classifier": "integrations.sklearn",
    "Conflict": "bank.records",
    "Demonstration": "core.records",
    "Engine": "engines.engine",
    "Evaluation": "bank.quality.evaluation",
    "Example": "core.records",
    "FewShot": "learners.fewshot.learner",
    "Forecast": "eval.forecast",
    "Generation": "core.records",
    "IclError": "core.errors",
    "Learner": "learners.learner",
    "Notice": "core.errors",
    "Prediction": "core.records",
    "Predictor": "learners.predictor",
    "Recorded": "bank.records",
    "Results": "eval.report.results",
    "Retriever": "retrieval.retriever",
    "Round": "bank.records",
    "SelectionState": "selection.state",
    "Selector": "selection.selector",
    "Shares": "bank.quality.share_table",
    "Status": "bank.quality.status",
    "Task": "tasks.task",
    "Taught": "bank.records",
    "forecast": "eval.forecast",
    "load_model": "engines.registry",
    "report": "eval.report.writing",
    "run": "eval.runner",
    "select": "selection.select",
    "serve": "server.running",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'icl' has no attribute {name!r}")
    from icl.core.installation import explaining_missing_libraries

    with explaining_missing_libraries():
        return getattr(import_module(f"icl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
