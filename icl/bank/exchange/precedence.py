"""Decides which rows of a table may change the labels that a bank has.

A table can be older than the bank's answers, or hold a program's labels, and neither shows in its cells.
"""

from collections.abc import Sequence

from icl.bank.log.answers import Answers
from icl.bank.log.events import Answer
from icl.bank.log.state import LabelState
from icl.core.errors import NAMES_LISTED, IclError
from icl.core.records import normalize_name

#: How `Answer.table` starts for a table that is no file.
IN_MEMORY = "memory"
_IF_CHECKED = (
    "If people have checked the table as it is now, read it with --checked (in Python, checked=True)."
)


def protecting_labels(
    answers: Sequence[Answer], state: LabelState, *, is_other_column: bool
) -> tuple[list[Answer], list[str]]:
    """Returns the rows that count, each with its source, and notices about the others.

    A table is an import if it labels texts that no one was offered, or if its labels are in a column that
    no sheet has. Its rows without a name then replace no person's label.
    """
    is_import = is_other_column or any(_is_unasked(one, state) for one in answers)
    steps = (found.deciding for one in answers if (found := state.answers.get(one.key)))
    oldest_step = min((one.step for one in steps if one), default=None)
    kept, outdated, disputed, differing, held_out = [], [], [], [], []
    for one in answers:
        if is_import and not (one.annotator or one.ruling):
            one = one.model_copy(update={"source": "import"})
        before = state.answers.get(one.key, Answers())
        if state.effect(one) == "unchanged":
            kept.append(one)
        elif one.source == "import" and any(earlier.source == "person" for earlier in before.standing):
            differing.append(one)
        elif one.source == "import" and is_other_column and one.key in state.holdout:
            held_out.append(one)
        elif not (one.annotator or one.ruling) and any(
            earlier.label == one.label for earlier in before.standing
        ):
            disputed.append(one)
        elif _is_outdated(one, before, state, oldest_step):
            outdated.append(one)
        else:
            _require_clear_names(one, state)
            kept.append(one)
    by_model = "If a model gave its labels, read it with --by-model NAME."
    notices = [
        f"{len(rows)} rows are left out, since {why}: "
        f"{', '.join(one.id for one in rows[:NAMES_LISTED])}. {advice}"
        for rows, why, advice in (
            (outdated, "their answers were corrected or taken back later", _IF_CHECKED),
            (
                disputed,
                "they only repeat one side of a conflict",
                "To settle it, read the table with --ruling.",
            ),
            (differing, "an import replaces no person's label", f"{_IF_CHECKED} {by_model}"),
            (held_out, "the hold-out takes only people's labels", f"{_IF_CHECKED} {by_model}"),
        )
        if rows
    ]
    return kept, notices


def describe_effects(answers: Sequence[Answer], state: LabelState) -> list[str]:
    """The notices that say what a table does to earlier answers."""
    replaced, restored, overruled, notices = [], [], [], []
    for one in answers:
        if (before := state.answers.get(one.key)) is None:
            continue
        if one.skipped:
            overruled += [one.id] * (before.label is not None)
        elif state.is_open(one.key):
            restored += [one.id] * any(earlier.label == one.label for earlier in state.history(one.key))
        elif not one.ruling:
            old = before.label
            if one.annotator and (before.votes or (before.deciding and before.deciding.ruling)):
                old = before.votes.get(state.spelling(one.annotator))
            if old not in (None, one.label):
                replaced.append(f"{one.id} from {old!r:.40} to {one.label!r:.40}")
    if replaced:
        notices.append(f"{len(replaced)} earlier labels were replaced: {'; '.join(replaced[:NAMES_LISTED])}.")
    if restored:
        notices.append(
            f"{len(restored)} examples that were reopened got the same label again, such as {restored[0]}."
        )
    if overruled:
        listed = ", ".join(overruled[:NAMES_LISTED])
        notices.append(f"{len(overruled)} skipped examples have a label, which stays: {listed}.")
    return notices


def _is_from_file(answer: Answer) -> bool:
    return not (answer.table or "").startswith(IN_MEMORY)


def _is_unasked(answer: Answer, state: LabelState) -> bool:
    """Whether the bank does not know the text, or only since this table was imported before."""
    earlier = state.answers.get(answer.key, Answers()).current
    is_imported = any(one.source == "import" and one.table == answer.table for one in earlier)
    return is_imported or answer.key not in state.by_text


def _is_outdated(answer: Answer, before: Answers, state: LabelState, oldest_step: int | None) -> bool:
    """Whether the row says again what has since been corrected or taken back.

    `oldest_step` is that of the oldest label among the table's texts.
    """
    name = answer.annotator and state.spelling(answer.annotator)
    standing, history = {one.event for one in before.standing}, state.history(answer.key)
    said = [
        one
        for one in history
        if (one.label, one.skipped) == (answer.label, answer.skipped)
        and (one.ruling if answer.ruling else name in (None, one.annotator))
    ]
    if not said or any(one.event in standing for one in said):
        return False
    if since := [one for one in before.current if answer.ruling or name in (None, one.annotator)]:
        # The table that made the correction may also undo it.
        return since[-1].table != answer.table
    # The text was reopened, and may rightly get its label again. But a new sheet has only the reopened texts.
    is_same_file = _is_from_file(answer) and any(one.table == answer.table for one in said)
    return is_same_file or (oldest_step is not None and oldest_step < history[-1].step)


def _require_clear_names(answer: Answer, state: LabelState) -> None:
    """A name that has passed to another class since the text was handed out can mean either."""
    if answer.label is None or not _is_from_file(answer) or not state.classes.reused_at:
        return
    history, offered = state.history(answer.key), state.names_when_offered.get(answer.key)
    reopenings = [one.step for one in history if one.label is None and not (one.skipped or one.annotator)]
    for name in state.task.output_type.labels_in(answer.label):
        if (reused_at := state.classes.reused_at.get(spelling := normalize_name(name))) is None:
            continue
        if offered is None:
            is_older = bool(history) and history[0].step < reused_at
        else:
            is_older = offered.get(spelling) != state.classes.id_of(name)
        if is_older and max(reopenings, default=0) < reused_at:
            raise IclError(
                f"Nothing was recorded. {name!r} was another class's name when {answer.id!r} was handed out, "
                "so the table can mean either. Write today's names, and read it with --checked (in Python, "
                "checked=True)."
            )
