"""Finds the labels that are probably wrong."""

from typing import Any

import numpy as np
from scipy.special import softmax

from icl.core.arrays import blocks
from icl.core.errors import IclError
from icl.learners.embedding_predictor import MAX_VALIDATION_LABELS
from icl.learners.hybrid.model import fit_classes
from icl.learners.labelled_set import VOTE_TEMPERATURE, LabelledSet, hash_order

#: The cosine, after centring, from which two texts count as near each other.
NEAR_COSINE = 0.5
#: The share of the neighbours' vote that another class needs for a label to be doubted.
DOUBTING_SHARE = 0.7
#: Of more labels only a sample votes, so that the time grows linearly.
MAX_VOTERS = 5000
#: A label is suspect if a model that has not seen it finds another class this many times as likely.
SUSPECT_ODDS = 10


def disagreements(labelled: LabelledSet) -> list[dict[str, Any]]:
    """The labels that their neighbours outvote, if the nearest neighbour is near. The clearest come first."""
    demos, names = labelled.demonstrations, list(labelled.task.classes)
    if not labelled.task.output_type.has_classes or len(demos) < 2:
        return []
    vectors = labelled.space.embed([demo.example for demo in demos])
    voters = hash_order(demos)[:MAX_VOTERS]
    numbers = {name: number for number, name in enumerate(names)}
    votes_for = np.eye(len(names), dtype=np.float32)[[numbers[demos[voter].output] for voter in voters]]
    voter_vectors, doubted = vectors[voters], []
    for block in blocks(len(demos), len(voters)):
        rows = np.arange(len(demos))[block]
        cosines = np.where(rows[:, None] == voters, -np.inf, vectors[block] @ voter_vectors.T)
        shares = softmax(cosines / VOTE_TEMPERATURE, axis=1) @ votes_for
        for at in np.flatnonzero(
            (shares.max(axis=1) >= DOUBTING_SHARE) & (cosines.max(axis=1) >= NEAR_COSINE)
        ):
            demo, winner = demos[rows[at]], names[shares[at].argmax()]
            if winner != demo.output:
                row = {"id": demo.example.id, "text": demo.example.text, "label": demo.output}
                doubted.append(row | {"neighbours_say": winner, "share": min(float(shares[at].max()), 1.0)})
    return sorted(doubted, key=lambda row: row["share"], reverse=True)


def suspects(labelled: LabelledSet) -> list[dict[str, Any]] | None:
    """The labels that `hybrid` doubts most, the most doubted first. None where it cannot run.

    The hold-out is not checked: repairing only what the model disagrees with would flatter the model.
    """
    if (
        not labelled.task.output_type.has_classes
        or min(len(labelled.demonstrations), len(labelled.task.classes)) < 2
    ):
        return None
    demos = [labelled.demonstrations[position] for position in hash_order(labelled.demonstrations)]
    try:
        fit = fit_classes(labelled, demos[:MAX_VALIDATION_LABELS])
    except IclError:
        return None
    # Its own labels are judged by cross-validation, and it has not seen the others.
    unseen = fit.model.logits([demo.example for demo in demos[MAX_VALIDATION_LABELS:]], labelled.space)
    names = list(labelled.task.classes)
    found = []
    for demo, probabilities in zip(
        demos, softmax(np.concatenate([fit.validation_logits, unseen]), axis=1), strict=True
    ):
        odds = float(probabilities.max() / probabilities[names.index(demo.output)])
        if odds >= SUSPECT_ODDS:
            row = {"id": demo.example.id, "text": demo.example.text, "label": demo.output}
            found.append(row | {"model_says": names[probabilities.argmax()], "odds": odds})
    return sorted(found, key=lambda row: row["odds"], reverse=True)
