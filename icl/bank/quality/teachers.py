"""Sets a bank's model, the student, beside its teachers: the models whose labels the bank has."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

from icl.bank.log.state import LabelState
from icl.bank.teaching import Turns
from icl.core.errors import IclError
from icl.core.records import Output
from icl.learners.billing import asks_server
from icl.learners.holdout import Holdout
from icl.learners.hybrid.learner import Hybrid
from icl.learners.labelled_set import LabelledSet
from icl.learners.scoring import Scoring
from icl.learners.validated import ValidatedPredictor
from icl.metrics.stopping import more_to_teach
from icl.tasks.task import Task

#: Costs are given for so many queries.
QUERIES = 1000


def describe_teacher(
    state: LabelState, name: str, labelled: LabelledSet, trusted: Collection[str], unknown: set[str]
) -> dict[str, Any]:
    """An entry of `Status.teachers`, without its scores. People were not offered the `unknown` texts."""
    replies, turns = state.model_replies(name), Turns(state, name)
    costs = [one.cost for one in replies.values() if one.cost is not None]
    labels, left = len(labelled.model_labels.get(name, ())), len(unknown.difference(replies))
    return {
        "model": name,
        "labels": labels,
        "trusted": name in trusted,
        "left": left,
        "n_for_more": turns.total_for(more_to_teach(labels, left)),
        "n_to_catch_up": turns.total_to_catch_up,
        "cost_per_1000": QUERIES * fmean(costs) if costs else None,
        "holdout": None,
        "expected_gain": None,
    }


def trusted_by_hybrid(labelled: LabelledSet) -> Sequence[str]:
    """For a bank whose own model is not scored. There are none where `hybrid` cannot run."""
    with suppress(IclError):
        return Hybrid().fit(labelled).teachers if labelled.model_labels else ()
    return ()


def teacher_text(teacher: Mapping[str, Any], estimate: Mapping[str, Any] | None) -> list[str]:
    """An entry of `Status.teachers` in sentences."""
    use = "trusted, and learnt from" if teacher["trusted"] else "ignored"
    lines = [f"Its {teacher['labels']:,} labels outside the hold-out are {use}."]
    if scores := teacher["holdout"]:
        points = "{:+.1f} points (95% interval {:+.1f} to {:+.1f})".format(
            *(100 * scores["difference"][end] for end in ("value", "low", "high"))
        )
        lines.append(
            f"On the same {scores['n']} hold-out rows, its {scores['metric']} is "
            f"{scores['teacher']['value']:.1%}, and the student's {scores['student']['value']:.1%}. "
            f"The student's lead is {points}."
        )
        if scores["missing"]:
            lines.append(
                f"It has not labelled the other {scores['missing']}, which may be harder or easier. "
                "The interval allows for any answers to those."
            )
    elif estimate:
        lines.append("It has no score, since it has labelled none of the hold-out's rows.")
    student = f", and {_dollars(estimate['cost_per_1000'])} with the student" if estimate else ""
    return [*lines, f"{QUERIES:,} queries cost {_dollars(teacher['cost_per_1000'])} with it{student}."]


def _dollars(cost: float | None) -> str:
    if cost is None:
        return "an unknown amount"
    return "nothing" if not cost else f"${cost:,.2f}" if cost >= 0.01 else "under $0.01"


def student_cost(predictor: ValidatedPredictor) -> float | None:
    """None if it asks a server. What scoring it has cost would be too little, because of the cache."""
    is_remote = predictor.learner and asks_server(predictor.learner)
    return None if is_remote or predictor.labelled.pool.embedder.source.cost_tracker else 0.0


def compare(
    task: Task,
    holdout: Holdout,
    outputs: Sequence[Output | None],
    given: Mapping[str, Output | None],
    metric: str,
) -> dict[str, Any] | None:
    """The student's `outputs` and the labels that a teacher has `given`, on the rows that have both.

    Those may be the easy ones. So the difference's interval allows for any answers to the other rows. An
    invalid reply, given as None, is wrong.
    """
    common = [(example, gold if example.key in given else None) for example, gold in holdout.rows]
    of_teacher = [given.get(example.key) for example, _ in holdout.rows]
    student, teacher = (
        Scoring.of_holdout(task, one, replace(holdout, rows=common)) for one in (outputs, of_teacher)
    )
    at_best = [given.get(example.key, gold) for example, gold in holdout.rows]
    whole, best, worst = (Scoring.of_holdout(task, one, holdout) for one in (outputs, at_best, of_teacher))
    if not (student and teacher and whole and best and worst):
        return None
    scores = {"student": student.score(metric), "teacher": teacher.score(metric)}
    value = scores["student"]["value"] - scores["teacher"]["value"]
    low, high = whole.difference(best, metric)[0], whole.difference(worst, metric)[1]
    return {
        "metric": metric,
        "n": len(student.golds),
        "missing": max(len(whole.golds) - len(student.golds), 0),
        **scores,
        "difference": {"value": value, "low": min(low, value), "high": max(high, value)},
    }
