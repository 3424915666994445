"""Finds the labels that are probably wrong."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import softmax

from icl.core.errors import IclError
from icl.core.numerics import blocks
from icl.core.records import Demonstration
from icl.learners.embedding_predictor import MAX_VALIDATION_LABELS, target_matrix
from icl.learners.hybrid.model import HybridFit, fit_classes
from icl.learners.labelled_set import VOTE_TEMPERATURE, LabelledSet, hash_order
from icl.learners.predictor import Probabilities

#: The cosine, after centring, from which two texts count as near each other.
NEAR_COSINE = 0.5
#: The share of the neighbours' vote that another class needs to outvote a label.
OUTVOTING_SHARE = 0.7
#: Of more labels only a sample votes, so that the time grows linearly.
MAX_VOTERS = 5000
#: A label is suspect if a model that has not seen it finds another class this many times as likely.
SUSPECT_ODDS = 10
#: Added to a label's share of the vote, which is 0 for any class that no neighbour has.
_VOTE_FLOOR = 0.01

Rows = list[dict[str, Any]]


def fit_for_checks(labelled: LabelledSet) -> HybridFit | None:
    """`hybrid` on the first labels, or None if it cannot run."""
    task = labelled.task
    if task.output_type.has_classes and min(len(labelled.demonstrations), len(task.classes)) >= 2:
        with suppress(IclError):
            return fit_classes(labelled, _in_hash_order(labelled)[:MAX_VALIDATION_LABELS])
    return None


def check_labels(labelled: LabelledSet, fit: HybridFit | None) -> tuple[Rows, Rows | None]:
    """The labels that their neighbours outvote, and the suspects, which need the `fit_for_checks`.

    The hold-out is not checked: repairing only what the model disagrees with would flatter the model.
    """
    task = labelled.task
    if not task.output_type.has_classes or min(len(labelled.demonstrations), len(task.classes)) < 2:
        return [], None
    demos = _in_hash_order(labelled)
    votes, nearest = _neighbours_votes(labelled, demos)
    names = list(task.classes)
    outvoted = [
        _row(demo) | {"neighbours_say": names[shares.argmax()], "share": min(float(shares.max()), 1.0)}
        for demo, shares, cosine in zip(demos, votes, nearest, strict=True)
        if shares.max() >= OUTVOTING_SHARE and cosine >= NEAR_COSINE and names[shares.argmax()] != demo.output
    ]
    outvoted.sort(key=lambda row: row["share"], reverse=True)
    return outvoted, _suspects(labelled, demos, votes, fit) if fit else None


def _in_hash_order(labelled: LabelledSet) -> list[Demonstration]:
    return [labelled.demonstrations[position] for position in hash_order(labelled.demonstrations)]


def _neighbours_votes(
    labelled: LabelledSet, demos: Sequence[Demonstration]
) -> tuple[Probabilities, Probabilities]:
    """Each class's share of the vote of a label's neighbours, and the cosine to the nearest."""
    vectors = labelled.space.embed([demo.example for demo in demos])
    targets = target_matrix(labelled.task, demos[:MAX_VOTERS])
    voters = np.arange(targets.shape[0])
    votes, nearest = [], []
    for block in blocks(len(demos), len(voters)):
        is_own = np.arange(len(demos))[block, None] == voters
        cosines = np.where(is_own, -np.inf, vectors[block] @ vectors[:MAX_VOTERS].T)
        votes.append(softmax(cosines / VOTE_TEMPERATURE, axis=1) @ targets)
        nearest.append(cosines.max(axis=1))
    return np.concatenate(votes), np.concatenate(nearest)


def _suspects(
    labelled: LabelledSet, demos: Sequence[Demonstration], votes: Probabilities, fit: HybridFit
) -> Rows:
    """Those that both the model and the neighbours find least likely come first.

    A right label that misleads the model usually has some support among its neighbours.
    """
    # Its own labels are judged by cross-validation, and it has not seen the others.
    unseen = fit.model.logits([demo.example for demo in demos[MAX_VALIDATION_LABELS:]], labelled.space)
    probabilities = softmax(np.concatenate([fit.validation_logits, unseen]), axis=1)
    given = np.arange(len(demos)), target_matrix(labelled.task, demos).indices
    odds = probabilities.max(axis=1) / probabilities[given]
    names = list(labelled.task.classes)
    return [
        _row(demos[row]) | {"model_says": names[probabilities[row].argmax()], "odds": float(odds[row])}
        for row in np.argsort(probabilities[given] * (votes[given] + _VOTE_FLOOR), kind="stable")
        if odds[row] >= SUSPECT_ODDS
    ]


def _row(demo: Demonstration) -> dict[str, Any]:
    return {"id": demo.example.id, "text": demo.example.text, "label": demo.output}
