"""Turns a bank's status into one piece of advice: go on, stop, or too early to say."""

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from icl.bank.quality.holdout_scores import ENOUGH_HOLDOUT
from icl.engines.registry import names_engine
from icl.metrics.stopping import MORE_LABELS, MORE_TAUGHT, WORTHWHILE_GAIN, WORTHWHILE_TEACHING, more_to_teach

if TYPE_CHECKING:
    from icl.bank.quality.status import Status

GO_ON, STOP, TOO_EARLY = "go on", "stop", "too early"
PEOPLE, MODEL = "people", "model"
#: With fewer rows, a hold-out can miss that the model is poor.
MIN_HOLDOUT = 30
#: Texts that were added later need hold-out rows of their own once they are this share of the pool. And a
#: teacher should label the hold-out rows that it lacks once they are this share of all.
UNMEASURED_SHARE = 0.1
#: A batch is unmeasured if it has under this part of its share of the hold-out, and under `MIN_HOLDOUT` rows.
MEASURED_PART = 1 / 3
#: Below this alpha, Krippendorff would draw no conclusion from the labels.
LOW_AGREEMENT = 0.667


def advise(status: "Status", missed: list[str], left: int, *, can_be_taught: bool) -> dict[str, Any]:
    """The `verdict`, its `reason`, the `action` that follows, who is `next`, and any class to `find`.

    So many texts are `left` to pick. `can_be_taught` is whether the model learns from teachers.
    """
    unmeasured = sum(
        one["share"]
        for one in status.batches
        if one["n"] < min(MEASURED_PART * one["share"] * status.holdout, MIN_HOLDOUT)
    )
    gain, find = status.expected_gain, None
    # The hold-out gets half of what is left at most, so that a small pool still has texts to pick.
    count, option = min(MORE_LABELS, left // 2 + 1), ""
    if status.holdout < MIN_HOLDOUT:
        verdict, reason = TOO_EARLY, f"{status.holdout} held-out labels are too few to judge the model."
        count, option = min(ENOUGH_HOLDOUT - status.holdout, max(left // 2, 1)), " --holdout"
    elif unmeasured >= UNMEASURED_SHARE:
        verdict, reason = (
            TOO_EARLY,
            f"The hold-out hardly measures the {unmeasured:.0%} of the pool that came later.",
        )
        count, option = (
            min(max(MIN_HOLDOUT, round(unmeasured * ENOUGH_HOLDOUT)), max(left // 2, 1)),
            " --holdout",
        )
    elif missed:
        find = missed[0]
        verdict, reason = GO_ON, f"The model misses the class {find!r}."
        count, option = min(count, MIN_HOLDOUT), f" --find {shlex.quote(find)}"
    elif status.estimate is None:
        verdict, reason = TOO_EARLY, "No model has been scored on the hold-out."
    elif can_be_taught and (teaching := _teaching(status)):
        return {"verdict": GO_ON, **teaching, "next": MODEL, "find": None, "left": left}
    elif needs_checks(has_teacher(status), status.labelled, gain):
        verdict = GO_ON
        reason = f"{status.labelled} labels by people are too few to show where the teacher is wrong."
    elif gain is None:
        verdict, reason = TOO_EARLY, "Only another round can show whether more labels help this model."
    elif gain["high"] < WORTHWHILE_GAIN:
        verdict = STOP
        reason = (
            f"{MORE_LABELS} more labels would very probably add less than {100 * WORTHWHILE_GAIN:.0f} points."
        )
    else:
        verdict, reason = GO_ON, f"{MORE_LABELS} more labels could add up to {100 * gain['high']:.0f} points."

    if verdict == STOP:
        other = "a better teacher" if status.teachers else "a language model"
        action = f"If the score is too low, describe the classes, or try {other}."
    elif status.estimate is None and status.holdout >= MIN_HOLDOUT and status.labelled:
        action = "Name one: `icl status --model MODEL`."
    elif status.pending:
        action = f"Label the {status.pending} pending examples: `icl label`."
    elif left <= 0:
        action = "The pool is used up, so add texts: `icl extend FILE`."
    else:
        rows = "random rows" if option == " --holdout" else "more"
        action = f"Label {count} {rows}: `icl select -n {count}{option}`."
    source = None if verdict == STOP else PEOPLE
    return {
        "verdict": verdict,
        "reason": reason,
        "action": action,
        "next": source,
        "find": find,
        "left": left,
    }


def has_teacher(status: "Status") -> bool:
    return any(teacher["trusted"] for teacher in status.teachers)


def needs_checks(is_taught: bool, labels: int, gain: Mapping[str, float] | None) -> bool:
    """A teacher holds the answers still, so their change says little until people have checked enough."""
    return is_taught and labels < MORE_LABELS and (gain is None or gain["high"] < WORTHWHILE_GAIN)


def worth_teaching(teacher: Mapping[str, Any]) -> bool:
    """Few labels show no trend, and may be ignored. Then it counts whether it is as good as the student."""
    scores, enough = teacher["holdout"], MORE_LABELS if teacher["trusted"] else MORE_TAUGHT
    may_match = scores and not scores["missing"] and scores["difference"]["low"] <= 0
    has_few = teacher["labels"] < min(teacher["left"], enough)
    return _gain_of(teacher) >= WORTHWHILE_TEACHING or bool(may_match and has_few)


def _gain_of(teacher: Mapping[str, Any]) -> float:
    return float(teacher["expected_gain"]["value"]) if teacher["expected_gain"] else 0


def _teaching(status: "Status") -> dict[str, str] | None:
    """A model's labels cost far less than people's, so they come first as long as they pay."""
    teachers = list(filter(worth_teaching, status.teachers))
    if not teachers:
        return None
    best = max(teachers, key=_gain_of)
    name, count = best["model"], more_to_teach(best["labels"], best["left"])
    if (gain := _gain_of(best)) >= WORTHWHILE_TEACHING:
        reason = f"{count:,} more labels by {name} would add roughly {100 * gain:.0f} points."
    else:
        reason = f"{name} may be as good as the student, but has given too few labels so far."
    return {"reason": reason, "action": f"Let it label more, {_how_to_teach(name, best['n_for_more'])}."}


def _how_to_teach(name: str, total: int) -> str:
    """The bank knows neither the model's server nor its price, and of an imported column not even a spec."""
    model = shlex.quote(name) if names_engine(name) else f"SPEC --name {shlex.quote(name)}"
    return f"with the same settings as before: `icl teach --model {model} -n {total}`"


def advice_text(advice: dict[str, Any]) -> str:
    opening = {GO_ON: "Go on.", STOP: "Stop.", TOO_EARLY: "Too early to say."}[advice["verdict"]]
    return f"{opening} {advice['reason']} {advice['action']}"


def upkeep(status: "Status", unanswered: dict[str, int]) -> list[str]:
    """What else is worth doing, whether or not labelling goes on."""
    steps = []
    alpha = status.agreement and status.agreement["alpha"]
    if isinstance(alpha, float) and alpha < LOW_AGREEMENT:
        steps.append(
            "The annotators often differ. Describe the classes, or merge those that they mix up: "
            "`icl classes`."
        )
    if status.conflicts:
        steps.append(f"Settle the {status.conflicts} conflicts: `icl conflicts`.")
    if unanswered:
        counts = ", ".join(f"{name} {count}" for name, count in unanswered.items())
        steps.append(f"Annotators have examples of their rounds left: {counts}.")
    for teacher in status.teachers if status.estimate and status.advice["next"] != MODEL else ():
        scores, name = teacher["holdout"], teacher["model"]
        if not scores or scores["missing"] >= UNMEASURED_SHARE * status.holdout:
            how = _how_to_teach(name, teacher["n_to_catch_up"])
            steps.append(f"To compare {name} with the student, let it label the whole hold-out, {how}.")
    if status.suspects:
        steps.append("Check the labels that may be wrong, from the top, until several in a row are right.")
    if status.tuning_may_pay and (status.estimate or {}).get("model") != "tuned":
        steps.append(
            "Your labels teach much that the classes' names do not, so a short fine-tuning is likely to add "
            "a point or two. Compare with `icl status --model tuned`."
        )
    return steps
