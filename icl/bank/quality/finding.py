"""Says how many texts of a class are probably still without a label."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from icl.bank.fitting import labelled_set, selecting_set
from icl.bank.quality.shares import quiet_shares
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.errors import IclError
from icl.core.numerics import minimize
from icl.learners.hybrid.teacher import Floats
from icl.selection.find import SAMPLE_ROWS, Find, HuntModel
from icl.selection.loop import initial_state
from icl.selection.state import SelectionState

#: With fewer labels, or with none of the class, a rough estimate would be no more than the prior.
MIN_LABELS = 30
#: The normal prior on the intercept and the slope that calibrate a hunt's logits.
CALIBRATION_WEIGHTS, CALIBRATION_STDS = np.array([0.0, 1.0]), np.array([2.0, 0.5])


def likely_left(store: BankStore, pool: StoredPool, name: str) -> dict[str, Any] | None:
    """See `Round.left`. It counts rows, and pending and skipped ones too, since they have no label."""
    state, row_of = store.state, pool.row_by_text
    if state.labelled(holdout=True):
        # The hold-out may not cover the pool, as after `extend`.
        with suppress(IclError):
            return _measured(store, pool, name)
    template = selecting_set(store, pool)
    labels = {row_of[demo.example.key]: demo.output for demo in state.labelled()}
    known = [row_of[key] for key in state.labels]
    selection = replace(initial_state(template, Find(name), None), labelled=known, labels=labels)
    if (value := rough_count(selection, name)) is None:
        return None
    return {"value": round(value), "low": None, "high": None, "rough": True}


def describe_left(left: Mapping[str, Any] | None) -> str:
    if left is None:
        return "It is too early to say how many are left."
    if left["rough"]:
        return (
            f"Roughly {left['value']:,} are left, which may be far off. "
            "Only a labelled hold-out can show that most were found."
        )
    return f"About {left['value']:,} are left (95% interval: {left['low']:,} to {left['high']:,})."


def _measured(store: BankStore, pool: StoredPool, name: str) -> dict[str, Any]:
    share, labels = quiet_shares(store, labelled_set(store, pool))[name], store.state.labels
    keys = [example.key for example in pool.imported_examples if example.text.strip()]
    found = sum(name in store.task.output_type.labels_in(labels[key]) for key in keys if key in labels)
    # Rounded first, so that the error of a float does not widen an exact count.
    value, low, high = (max(round(share[end] * len(keys) - found, 6), 0) for end in ("value", "low", "high"))
    return {"value": round(value), "low": math.floor(low), "high": math.ceil(high), "rough": False}


def rough_count(state: SelectionState, name: str) -> float | None:
    """The sum of the available rows' probabilities, calibrated on the labels.

    A hunt labels only the likeliest texts, so this extrapolates to the rest, and can have no valid interval.
    """
    rows = np.array(state.shuffled(), np.intp)
    if not len(rows):
        return 0.0
    if len(state.labels) < MIN_LABELS or not (model := HuntModel(state, name)).has_class.any():
        return None
    intercept, slope = _calibration(model.logits(model.labelled), model.has_class.astype(float))
    chances = expit(intercept + slope * model.logits(rows[:SAMPLE_ROWS]))
    copies = np.bincount(state.pool.first_copy)[rows]
    return float(copies.sum() * np.average(chances, weights=copies[:SAMPLE_ROWS]))


def _calibration(logits: Floats, outcomes: Floats) -> Floats:
    def loss(weights: Floats) -> float:
        calibrated = weights[0] + weights[1] * logits
        distances = (weights - CALIBRATION_WEIGHTS) / CALIBRATION_STDS
        return float((np.logaddexp(0, calibrated) - outcomes * calibrated).sum() + distances @ distances / 2)

    return np.asarray(minimize(loss, CALIBRATION_WEIGHTS).x)
