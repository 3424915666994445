"""What run.json says of a plan: all that a report needs, with no model or data at hand."""

from importlib.metadata import version
from typing import Any

from icl.core.user_code import class_identity
from icl.eval.plan import Plan
from icl.learners.base import Learner
from icl.learners.fewshot import FewShot
from icl.tasks.task import Task

FORMAT = 1
_PACKAGES = ("icl-kit", "torch", "transformers", "sentence-transformers", "numpy", "scikit-learn")


def describe(plan: Plan) -> dict[str, Any]:
    task = plan.dataset.task
    return {
        "format": FORMAT,
        "versions": {package: version(package) for package in _PACKAGES},
        "study": plan.study.model_dump(mode="json", by_alias=True, exclude_none=True)
        | {"budgets": plan.study.scored_budgets},
        "task": task.model_dump(mode="json", exclude_none=True),
        "metrics": plan.measures.described,
        "held_out": plan.dataset.held_out,
        "embedder": plan.embedder.identity,
        "models": {
            label: {
                "identity": model.identity,
                "pipeline": model.learner.inference_options.turned_on,
                **_describe_prompting(model.learner, task),
            }
            for label, model in plan.models.items()
        },
        "methods": {label: class_identity(type(selector)) for label, selector in plan.selectors.items()},
        "digests": {"pools": plan.pool_digests, "tests": plan.test_digests},
        "cells": [
            {
                "key": cell.key,
                "selection": cell.selection.key if cell.selection else None,
                "test_set": cell.test_set,
                "model": cell.model.label,
                "method": cell.method,
                "selector_model": cell.acquisition_model.label if cell.acquisition_model else "",
                "retrieval": cell.retrieval or "",
                "budget": cell.budget,
                "seed": cell.seed,
                "initial": cell.is_initial,
            }
            for cell in plan.cells
        ],
    }


def _describe_prompting(learner: Learner, task: Task) -> dict[str, Any]:
    if not isinstance(learner, FewShot):
        return {"scoring": ""}
    return {
        "scoring": learner.scoring(task),
        "chat": learner.engine.chat,
        "counting": learner.engine.counting,
        "max_context": learner.max_context,
        "price": learner.engine.price and learner.engine.price.model_dump(),
    }
