"""Describes a plan for run.json, which holds all that a report needs without the models or the data."""

from importlib.metadata import version
from typing import Any

from icl.eval.plan import Cell, Plan

FORMAT = 1
_PACKAGES = ("icl-kit", "torch", "transformers", "sentence-transformers", "numpy", "scikit-learn")


def describe(plan: Plan) -> dict[str, Any]:
    task = plan.dataset.task
    study = plan.study.model_dump(mode="json", by_alias=True, exclude_none=True)
    return {
        "format": FORMAT,
        "versions": {package: version(package) for package in _PACKAGES},
        "study": study | {"budgets": plan.study.scored_budgets},
        "task": task.model_dump(mode="json", exclude_none=True),
        "metrics": plan.metrics.records,
        "held_out": plan.dataset.held_out,
        "embedder": plan.embedder.identity,
        "models": {
            label: {
                "identity": model.identity,
                "pipeline": model.learner.inference_options.turned_on,
                **model.learner.prompting_details(task),
            }
            for label, model in plan.models.items()
        },
        "methods": {method.label: method.class_key for method in plan.methods},
        "digests": {"pools": plan.pool_digests, "tests": plan.test_digests},
        "cells": list(map(_describe_cell, plan.cells)),
    }


def _describe_cell(cell: Cell) -> dict[str, Any]:
    return {
        "key": cell.key,
        "selection": cell.selection.key if cell.selection else None,
        "test_set": cell.test_set,
        "model": cell.model.label,
        "method": cell.method,
        "selector_model": cell.selecting_model.label if cell.selecting_model else "",
        "retrieval": cell.retrieval.label if cell.retrieval else "",
        "budget": cell.budget,
        "seed": cell.seed,
        "initial": cell.is_initial,
    }
