"""Finds the labels that may be wrong."""

from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from icl.core.errors import IclError
from icl.core.numerics import blocks, minimize
from icl.core.records import Demonstration
from icl.embedding.graph import Indices
from icl.learners.embedding_predictor import MAX_VALIDATION_LABELS, target_matrix
from icl.learners.hybrid.model import HybridFit, fit_classes
from icl.learners.labelled_set import VOTE_TEMPERATURE, LabelledSet, in_hash_order
from icl.learners.predictor import Probabilities

#: The cosine, after centring, from which two texts count as near each other.
NEAR_COSINE = 0.5
#: The share of the neighbours' vote that another class needs to outvote a label.
OUTVOTING_SHARE = 0.7
#: Of more labels only a sample votes, so that the time grows linearly.
MAX_VOTERS = 5000
#: The model that judges the labels learns from so many at most.
MAX_JUDGE_LABELS = 2000
#: A label for which another class is this many times as likely may mislead, so the judge learns without it.
MISLEADING_ODDS = 2.5
#: A label is suspect if it is wrong with this probability.
SUSPECT_PROBABILITY = 0.3
#: The means and standard deviations of the normal priors on the log of the logits' scale, and on the log-odds
#: that a label is a slip.
_PRIOR_MEANS, _PRIOR_STDS = np.array([0.0, -3.0]), np.array([0.5, 1.0])
#: The model cannot judge a class's labels unless it gives the class to this part of their share of the pool.
RECOGNISED_PART = 0.1
#: Or it gets this share of them right. A hunt gives a class far more than its share of the labels.
RECOGNISED_RECALL = 0.5
#: Added to a label's share of the vote, which is 0 for any class that no neighbour has.
_VOTE_FLOOR = 0.01

Rows = list[dict[str, Any]]


def fit_for_checks(labelled: LabelledSet) -> HybridFit | None:
    """`hybrid` on the first labels, or None if it cannot run."""
    task = labelled.task
    if task.output_type.has_classes and min(len(labelled.demonstrations), len(task.classes)) >= 2:
        with suppress(IclError):
            return fit_classes(labelled, in_hash_order(labelled.demonstrations)[:MAX_VALIDATION_LABELS])
    return None


def check_labels(
    labelled: LabelledSet, fit: HybridFit | None, confirmed: Container[str]
) -> tuple[Rows, Rows | None]:
    """The labels that their neighbours outvote, and the suspects, which need the `fit_for_checks`.

    The hold-out is not checked: repairing only what the model disagrees with would flatter the model. Nor
    are the texts whose keys are `confirmed`.
    """
    task = labelled.task
    if not task.output_type.has_classes or min(len(labelled.demonstrations), len(task.classes)) < 2:
        return [], None
    demos, names = in_hash_order(labelled.demonstrations), list(task.classes)
    votes, nearest = _neighbours_votes(labelled, demos)
    classes = target_matrix(task, demos).indices
    is_checked = np.array([demo.example.key not in confirmed for demo in demos])
    if fit:
        is_checked &= recognised_classes(fit)[classes]
    is_outvoted = (
        (votes.max(axis=1) >= OUTVOTING_SHARE) & (nearest >= NEAR_COSINE) & (votes.argmax(axis=1) != classes)
    )
    outvoted = [
        _row(demos[row])
        | {"neighbours_say": names[votes[row].argmax()], "share": min(float(votes[row].max()), 1.0)}
        for row in np.flatnonzero(is_checked & is_outvoted)
    ]
    outvoted.sort(key=lambda row: row["share"], reverse=True)
    if not fit:
        return outvoted, None

    later = [demo.example for demo in demos[len(fit.classes) :]]
    logits = np.concatenate([fit.validation_logits, fit.model.logits(later, labelled.space)])
    probabilities = _judge(labelled, demos, logits)
    given = np.arange(len(demos)), classes
    is_suspect = is_checked & (probabilities.argmax(axis=1) != classes)
    is_suspect &= _slip_probabilities(probabilities, classes) >= SUSPECT_PROBABILITY
    odds = probabilities.max(axis=1) / probabilities[given]
    # A right label that misleads the judge usually has some support from the first fit, or its neighbours.
    support = np.sqrt(probabilities * softmax(logits, axis=1))[given] * (votes[given] + _VOTE_FLOOR)
    order = np.argsort(support, kind="stable")
    return outvoted, [
        _row(demos[row]) | {"model_says": names[probabilities[row].argmax()], "odds": float(odds[row])}
        for row in order[is_suspect[order]]
    ]


def recognised_classes(fit: HybridFit) -> NDArray[np.bool_]:
    """A rare class that the model never predicts would otherwise have all its labels called wrong."""
    logits = fit.unseen_logits
    predicted, labelled = (
        np.bincount(values, minlength=logits.shape[1]) / len(values)
        for values in (logits.argmax(axis=1), fit.classes)
    )
    is_right = fit.validation_logits.argmax(axis=1) == fit.classes
    right = np.bincount(fit.classes, is_right, logits.shape[1]) / len(is_right)
    recognised: NDArray[np.bool_] = (predicted >= RECOGNISED_PART * labelled) | (
        right >= RECOGNISED_RECALL * labelled
    )
    return recognised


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


def _judge(labelled: LabelledSet, demos: Sequence[Demonstration], logits: Probabilities) -> Probabilities:
    """Each label's probabilities by a model that has seen neither it nor the slips that `logits` show."""
    rows, examples = np.arange(len(demos)), [demo.example for demo in demos]
    first, later = np.split(rows, [MAX_VALIDATION_LABELS])
    logits = logits.copy()
    given = logits[rows, target_matrix(labelled.task, demos).indices]
    is_kept = logits.max(axis=1) - given < np.log(MISLEADING_ODDS)
    validated, slips = first[is_kept[first]], first[~is_kept[first]]
    # Only the first labels are cross-validated. Each half of the later ones helps to judge the other.
    even, odd = later[::2], later[1::2]
    for learnt, judged in (odd, np.append(slips, even)), (even, odd):
        if len(judged):
            kept = np.append(validated, learnt[is_kept[learnt]])[:MAX_JUDGE_LABELS]
            fit = fit_classes(labelled, [demos[row] for row in kept])
            logits[validated] = fit.validation_logits[: len(validated)]
            logits[judged] = fit.model.logits([examples[row] for row in judged], labelled.space)
    probabilities: Probabilities = softmax(logits, axis=1)
    return probabilities


def _slip_probabilities(probabilities: Probabilities, classes: Indices) -> Probabilities:
    """Each label is the true class, or by a slip any other. The rate of slips is learnt from all labels."""
    logits, given = np.log(probabilities), (np.arange(len(classes)), classes)

    def likelihoods(values: Probabilities) -> tuple[Probabilities, Probabilities]:
        own, slips = softmax(np.exp(values[0]) * logits, axis=1)[given], expit(values[1])
        return (1 - slips) * own, slips * (1 - own) / (logits.shape[1] - 1)

    def loss(values: Probabilities) -> float:
        distances = (values - _PRIOR_MEANS) / _PRIOR_STDS
        return float(distances @ distances / 2 - np.log(np.add(*likelihoods(values))).sum())

    right, wrong = likelihoods(minimize(loss, _PRIOR_MEANS, method="L-BFGS-B", bounds=[(-3, 3), (-9, 0)]).x)
    return wrong / (right + wrong)


def _row(demo: Demonstration) -> dict[str, Any]:
    return {"id": demo.example.id, "text": demo.example.text, "label": demo.output}
