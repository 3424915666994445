"""Describes a plan for run.json, which holds all that a report needs without the models or the data."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from icl.eval.migrations import NEWEST_FORMAT
from icl.eval.plan import Cell, Plan, TaskPlan

_PACKAGES = ("icl-kit", "torch", "transformers", "sentence-transformers", "numpy", "scikit-learn")


def describe(plan: Plan, test_keys: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """`test_keys` holds the file key of each task's test sets."""
    return {
        "format": NEWEST_FORMAT,
        "versions": {package: version(package) for package in _PACKAGES},
        "suite": plan.is_suite,
        "failed_tasks": plan.failed_tasks,
        "tasks": [_describe_task(task) | {"tests": test_keys[name]} for name, task in plan.tasks.items()],
    }


def _describe_task(plan: TaskPlan) -> dict[str, Any]:
    task = plan.dataset.task
    unused = {"seeds"} if plan.study.replicates else set()
    study = plan.study.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=unused)
    return {
        "study": study | {"budgets": plan.study.scored_budgets},
        "task": task.serialize(),
        "metrics": plan.metrics.records,
        "available_test_rows": {name: test.available_rows for name, test in plan.dataset.tests.items()},
        "held_out": plan.dataset.held_out,
        "embedder": plan.embedder.identity,
        "models": {
            label: {
                "identity": model.identity,
                "pipeline": model.traits.options.turned_on,
                **(
                    few_shot.prompting_details(task)
                    if (few_shot := model.learner.few_shot)
                    else {"scoring": ""}
                ),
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
