"""Dialogue state tracking: the output is the value of every slot after a turn."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example, normalize_name
from icl.tasks.outputs.base import OutputType
from icl.tasks.outputs.json_text import as_json, find_json_object, parse_json

if TYPE_CHECKING:
    from icl.tasks.task import Task

#: The value of each slot. In a change of state, None removes a slot.
Slots = dict[str, str | None]


class DialogueState(OutputType):
    """Handles a dialogue's state, which maps slots such as hotel-area to their values.

    The whole state is stored, as a JSON object. Prompts and replies hold only the slots that change.
    """

    feedback_input: str

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        if not task.unit:
            raise ValueError("state needs `unit`, the column that names the dialogue")
        assert task.state
        self.feedback_input = task.state
        self.placeholder_inputs[task.state] = "{}"

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        return "state" if task.state else None

    def normalize_inputs(self, fields: dict[str, str]) -> dict[str, str]:
        return fields | {self.feedback_input: as_json(_read_state(fields[self.feedback_input]))}

    def read_cell(self, cell: str, example: Example) -> str:
        return as_json(_read_state(cell))

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        before = self._previous_state(demo.example)
        after = _read_state(demo.output)
        return as_json(
            {slot: after.get(slot) for slot in before | after if before.get(slot) != after.get(slot)}
        )

    def parse_answer(self, answer: str, query: Example | None, *, cut_off: bool) -> str | None:
        before = self._previous_state(self._require_query(query))
        change = _as_slots(find_json_object(answer))
        return None if change is None else as_json(_without_empty(before | change))

    @property
    def metric(self) -> str:
        return "joint_goal_accuracy"

    def _previous_state(self, example: Example) -> Slots:
        return _read_state(example.fields[self.feedback_input])


def _read_state(cell: str) -> Slots:
    if (slots := _as_slots(parse_json(cell or "{}"))) is None:
        raise IclError(f'{cell!r:.60} is not a JSON object of texts, as {{"hotel-area": "north"}} is.')
    return _without_empty(slots)


def _as_slots(value: object) -> Slots | None:
    """The slots in lower case and with single spaces, or None if the value is not an object of texts."""
    if not isinstance(value, Mapping) or not all(isinstance(text, str | None) for text in value.values()):
        return None
    return {normalize_name(slot): normalize_name(text or "") or None for slot, text in value.items()}


def _without_empty(slots: Slots) -> Slots:
    return {slot: value for slot, value in slots.items() if value}
