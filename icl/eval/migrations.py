"""Reads what earlier releases stored in a run folder as the newest format. Nothing else knows of older ones.

Reading changes no file, and fills in only what a missing key meant when it was written: a stored run reports
what it measured, whatever today's defaults are.
"""

from typing import Any

NEWEST_FORMAT = 3

Json = dict[str, Any]


def upgrade_manifest(manifest: Json) -> Json:
    if manifest["format"] == 1:
        # It holds one task, at the top level.
        manifest = {"versions": manifest["versions"], "suite": False, "failed_tasks": {}, "tasks": [manifest]}
    return manifest | {"format": NEWEST_FORMAT, "tasks": list(map(_upgrade_task, manifest["tasks"]))}


def upgrade_selection(selection: Json) -> Json:
    """At first a selection was stored as one round, and without what it took."""
    rounds = selection.get("rounds", [len(selection["picks"])])
    return {"rounds": rounds, "seconds": [None] * len(rounds), "passes": []} | selection


def upgrade_prediction(row: Json) -> Json:
    return {"reply": None, "asked_again": False, "error": None} | row


def _upgrade_task(task: Json) -> Json:
    # Runs have recorded their methods' classes ever since `auto` became a method of its own.
    ran_old_auto = "methods" not in task and any(one["name"] == "auto" for one in task["study"]["methods"])
    return {
        "available_test_rows": {},
        "prompts": {},
        "teachers": {},
        "for_banks": None,
        **task,
        "former_methods": {"auto": "fast-votek"} if ran_old_auto else {},
        "models": {name: _upgrade_model(model) for name, model in task["models"].items()},
        "cells": [{"initial": False, "prompt": ""} | cell for cell in task["cells"]],
    }


def _upgrade_model(model: Json) -> Json:
    """At first there was no post-processing. Then there was only what a model's own entry turned on."""
    pipeline = model.get("pipeline", {})
    return {"pipeline": pipeline, "calibrates_zero_shot": "calibrate" in pipeline} | model
