"""JSON: the output is an object that follows the task's `schema`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from icl.core import limits
from icl.core.errors import IclError, notify, suggest
from icl.core.records import (
    Constraint,
    Example,
    Output,
    normalize_name,
    normalize_unicode,
    output_text,
    replace_surrogates,
)
from icl.data.numbers import as_iso_date, parse_truth, without_digit_groups
from icl.metrics.scores import Item
from icl.tasks.outputs import json_schema
from icl.tasks.outputs.base import NOTHING, ItemSet, says_nothing_applies
from icl.tasks.outputs.json_schema import allowed_types, branches, listed_values
from icl.tasks.outputs.json_text import STRICT_DECODER, stated_json

if TYPE_CHECKING:
    from icl.tasks.task import Task

#: The default of `max_new_tokens` gives each field so many, within this range. A list counts as four fields.
TOKENS_PER_FIELD = 20
NEW_TOKENS_RANGE = (64, 1024)
#: A model needs none of these, and no grammar can enforce the last, which is checked afterwards.
_NOT_IN_CONSTRAINTS = {"title", "default", "examples", "uniqueItems"}
#: A comma is a decimal point, unless it may as well set off thousands.
_NUMBER = re.compile(r"[-+]?(?:\d{1,30}(?:\.\d*|,(?!\d{3}$)\d+)?|\.\d+)(?:[eE][-+]?\d{1,2})?")


class JsonObject(ItemSet):
    """Handles objects. Fields are stored in the schema's order, which is the one that grammars enforce."""

    f1_name = "field_f1"
    empty_cell = "{}"

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        try:
            self._schema = json_schema.resolve_schema(task.schema or {})
        except ValueError as error:
            raise ValueError(f"schema: {error}") from None
        self._reply_schema = json_schema.closed(self._schema)
        self._fields: dict[str, Any] = self._schema.get("properties", {})
        self.form_fields = _form_fields(self._fields)
        if self.form_fields:
            self.editor = "fields"
            self.sheet_advice = f"Fill in the fields' columns (if none applies, write {NOTHING} under label)"
        self.reminder = f"Reply with only a JSON object, and nothing else. {self._described}"
        least, most = NEW_TOKENS_RANGE
        self.usual_max_new_tokens = max(least, min(most, TOKENS_PER_FIELD * _field_count(self._schema)))

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        return None if task.schema is None else "schema"

    def read_form(self, cells: Mapping[str, str]) -> dict[str, Any]:
        """An empty cell leaves its field out, or is null where a field is required and may be that."""
        required = self._schema.get("required", ())
        return {
            name: _typed(cells[name], field) if cells.get(name) else None
            for name, field in self._fields.items()
            if cells.get(name) or (name in required and "null" in allowed_types(field))
        }

    def read_cell(self, cell: str, example: Example) -> Output:
        try:
            value = self.read_form({}) if says_nothing_applies(cell) else STRICT_DECODER.decode(cell)
        except (ValueError, RecursionError) as error:
            shown = json.dumps(dict.fromkeys(list(self._fields)[:1] or ["name"], "..."), ensure_ascii=False)
            raise IclError(
                f"{cell!r:.60} is not a JSON object such as {shown}: {getattr(error, 'msg', error)}."
            ) from None
        label = _checked(value, self._schema)
        if self._fields and "additionalProperties" not in self._schema:
            for name in label.keys() - self._fields.keys():
                notify(
                    f"A label has the field {name!r:.60}, which the schema does not list. "
                    f"{suggest(name, self._fields)}"
                )
        return label

    def check_stored(self, output: Output) -> None:
        if problem := json_schema.find_problem(output, self._schema):
            raise IclError(f"the label breaks the schema in bank.json: {problem} Put the old schema back.")

    def default_instruction(self, *, generating: bool) -> str:
        return f"Answer with a JSON object. {self._described}"

    def constraint(self, example: Example) -> Constraint:
        return self._constraint

    def items(self, output: Output) -> Sequence[Item]:
        return list(_leaves(output, ""))

    def wrong_output(self, right: Output) -> dict[str, Any]:
        return {} if right else dict.fromkeys(self._fields, "0 nothing")

    def parse_answer(self, answer: str, query: Example | None, *, cut_off: bool) -> Output | None:
        try:
            return _checked(stated_json(answer, cut_off=cut_off), self._reply_schema)
        except IclError:
            return None

    @cached_property
    def _constraint(self) -> Constraint:
        return Constraint(schema=json_schema.without_keywords(self._reply_schema, _NOT_IN_CONSTRAINTS))

    @cached_property
    def _described(self) -> str:
        """The fields in words. That takes fewer tokens than the schema, which a small model would copy."""
        if not self.form_fields:
            without_titles = json_schema.without_keywords(self._schema, {"title"})
            return f"It follows this JSON Schema: {output_text(without_titles)}"
        lines = ["Its fields:"]
        for name, field in self._fields.items():
            allowed = " or ".join(json.dumps(value, ensure_ascii=False) for value in listed_values(field))
            rules = [
                f"{key} {branch[key]}"
                for branch in branches(field)
                for key in ("format", "pattern", "minimum", "maximum")
                if key in branch
            ]
            optional = "" if name in self._schema.get("required", ()) else "leave out if not given"
            facts = ", ".join(
                filter(None, [allowed or " or ".join(sorted(allowed_types(field))), *rules, optional])
            )
            description = field.get("description", "") if isinstance(field, dict) else ""
            lines.append(f"- {name} ({facts}) {description}".rstrip())
        return "\n".join(lines)


def _form_fields(fields: Mapping[str, Any]) -> dict[str, list[str]]:
    """All fields of a flat schema, and none of one with lists or objects in it."""
    types = {name: allowed_types(field) for name, field in fields.items()}
    if any(kinds & {"array", "object"} for kinds in types.values()):
        return {}
    return {
        name: ["true", "false"]
        if types[name] - {"null"} == {"boolean"}
        else [output_text(value) for value in listed_values(field) if value is not None]
        for name, field in fields.items()
    }


def _checked(value: Any, schema: json_schema.Schema) -> Output:
    """The value in the one form in which it is stored. Raises IclError if it breaks the schema."""
    try:
        json_schema.check_size(value, "the label", limits.JSON_DEPTH)
        value = _normalized(value, schema)
        json.dumps(value, allow_nan=False)
    except ValueError as error:
        raise IclError(f"{error}.") from None
    if problem := json_schema.find_problem(value, schema):
        advice = " Write a date as YYYY-MM-DD." if "is not a 'date'" in problem else ""
        raise IclError(f"the label breaks the schema: {problem}{advice}")
    return value


def _normalized(value: Any, schema: Any) -> Any:
    """Orders the fields, and undoes what tables do to objects: null for an absent field, and 3.0 for 3."""
    if isinstance(value, dict):
        branch = next((branch for branch in branches(schema) if "properties" in branch), {})
        fields, required = branch.get("properties", {}), branch.get("required", ())
        names = dict.fromkeys([*(name for name in fields if name in value), *value])
        return {
            replace_surrogates(name): _normalized(value[name], fields.get(name))
            for name in names
            if value[name] is not None or name in required or "null" in allowed_types(fields.get(name))
        }
    if isinstance(value, list):
        items = next((branch["items"] for branch in branches(schema) if "items" in branch), None)
        return [_normalized(item, items) for item in value]
    if isinstance(value, float) and value.is_integer() and "integer" in allowed_types(schema):
        return int(value)
    return normalize_unicode("NFC", replace_surrogates(value)) if isinstance(value, str) else value


def _typed(cell: str, field: Any) -> Any:
    """What a person wrote for a field, as its type.

    If it is not of that type it stays text, to be refused.
    """
    listed = listed_values(field)
    for spell in str, normalize_name:
        if matches := [value for value in listed if spell(output_text(value)) == spell(cell)]:
            return matches[0]
    types = allowed_types(field)
    if any(branch.get("format") == "date" for branch in branches(field)):
        return as_iso_date(cell)
    if types & {"integer", "number"} and "string" not in types:
        cell = without_digit_groups(normalize_unicode("NFKC", cell))
    # A whole number such as 1.000 may be a thousand.
    has_thousands = "number" not in types and re.search(r"\.\d{3}$", cell)
    if types & {"integer", "number"} and _NUMBER.fullmatch(cell) and not has_thousands:
        return int(cell) if cell.lstrip("+-").isdecimal() else float(cell.replace(",", "."))
    if "boolean" in types and (truth := parse_truth(cell)) is not None:
        return truth
    return cell


def _leaves(value: Any, path: str) -> Iterator[Item]:
    """Each value with its field's path. A list's order does not count, and null and "" are no values."""
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _leaves(child, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for child in value:
            is_flat = not isinstance(child, dict | list)
            # An object in a list is one item, or its values would count whichever object they were in.
            yield from _leaves(child, path) if is_flat else [(path, frozenset(_leaves(child, "")))]
    elif isinstance(value, str):
        if value.strip():
            yield path, normalize_name(value)
    elif value is not None:
        # To Python, True is 1.
        yield path, (isinstance(value, bool), value)


def _field_count(schema: Any) -> int:
    counts = [
        sum(map(_field_count, branch.get("properties", {}).values()))
        + (4 * _field_count(branch["items"]) if "items" in branch else 0)
        for branch in branches(schema)
    ]
    return max([1, *counts])
