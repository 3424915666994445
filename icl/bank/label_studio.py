"""Writes tasks and a labelling config for Label Studio, and reads its exports."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from icl.bank.sheets import ICL_ID, Submission
from icl.bank.store import BankStore
from icl.core.errors import IclError
from icl.core.files import reading, write_atomic, write_json
from icl.core.records import Example
from icl.data.rows import cell_text
from icl.tasks.task import Task

#: With more classes than this, the labelling page gets a search box.
CHOICES_WITHOUT_FILTER = 12
#: How much of a file is read to find its first character that is not a space.
PEEKED_CHARACTERS = 4096


class _Control(NamedTuple):
    """What a person answers with in Label Studio, and how its results are written."""

    result_type: str
    value_key: str
    add_to: Callable[[ElementTree.Element, dict[str, str], Task], None]


def _answer_control(task: Task) -> _Control:
    if task.output_type.has_classes:
        return _Control("choices", "choices", _add_choices)
    return _Control("textarea", "text", _add_text_area)


def _add_choices(view: ElementTree.Element, attributes: dict[str, str], task: Task) -> None:
    if len(task.labels) > CHOICES_WITHOUT_FILTER:
        ElementTree.SubElement(view, "Filter", name="icl_filter", toName="label", minlength="1")
    choices = ElementTree.SubElement(view, "Choices", attributes, choice="single-radio")
    for label in task.labels:
        ElementTree.SubElement(choices, "Choice", value=label)


def _add_text_area(view: ElementTree.Element, attributes: dict[str, str], task: Task) -> None:
    ElementTree.SubElement(view, "TextArea", attributes, maxSubmissions="1", editable="true", rows="3")


def write_tasks(store: BankStore, path: Path) -> int:
    """Writes the pending examples, and the labelled ones as finished tasks. Returns how many it wrote.

    The labelling config goes into a file beside them.
    """
    keys = _data_keys(store.task)
    control = _answer_control(store.task)

    def as_task(example: Example) -> dict[str, Any]:
        fields = {keys[name]: text for name, text in example.fields.items()}
        return {"data": {"id": example.id, ICL_ID: example.id, **fields}}

    def as_annotation(label: str) -> dict[str, Any]:
        source = {"from_name": "label", "to_name": keys[store.task.inputs[-1]], "type": control.result_type}
        return {"result": [source | {"value": {control.value_key: [label]}}]}

    tasks = [as_task(example) for example in store.state.pending()]
    tasks += [
        as_task(demo.example) | {"annotations": [as_annotation(demo.output)]}
        for demo in store.state.labelled()
    ]
    write_json(path, tasks)
    write_atomic(config_file(path), _config(store.task))
    return len(tasks)


def config_file(tasks: Path) -> Path:
    return tasks.with_name(f"{tasks.stem}.config.xml")


def _data_keys(task: Task) -> dict[str, str]:
    """The key of each input in a task's data. A config can refer only to names that are ASCII words."""
    names = enumerate(task.inputs, 1)
    return {name: name if name.isidentifier() and name.isascii() else f"icl_input_{n}" for n, name in names}


def _config(task: Task) -> str:
    view = ElementTree.Element("View")
    for name, key in _data_keys(task).items():
        if len(task.inputs) > 1:
            ElementTree.SubElement(view, "Header", value=name)
        ElementTree.SubElement(view, "Text", name=key, value=f"${key}")
    last_key = _data_keys(task)[task.inputs[-1]]
    _answer_control(task).add_to(view, {"name": "label", "toName": last_key, "required": "true"}, task)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def is_export(path: Path) -> bool:
    """Whether the file is a JSON array, as Label Studio exports. A .json file may also be JSON Lines."""
    if path.suffix.lower() != ".json":
        return False
    with reading(path), path.open(encoding="utf-8-sig") as file:
        return file.read(PEEKED_CHARACTERS).lstrip().startswith("[")


def read_export(path: Path, task: Task) -> Iterator[Submission]:
    """Yields the answers in an export of either of Label Studio's formats: JSON, or the flat JSON-MIN."""
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise IclError(f"{path}: not JSON: {error}.") from None
    keys = _data_keys(task)
    for number, item in enumerate(items, 1):
        place = f"{path}, task {number}"
        try:
            data = item.get("data", item)
            fields = (
                {name: cell_text(data[key]) for name, key in keys.items()}
                if data.keys() >= set(keys.values())
                else {}
            )
            labels, skipped = _answers(item)
        except (AttributeError, KeyError, TypeError):
            raise IclError(f"{place}: not a task of Label Studio's JSON or JSON-MIN export.") from None
        if len(labels) > 1:
            raise IclError(
                f"{place}: it has several labels ({', '.join(labels)}). Delete all but one, or mark one as "
                "ground truth. Nothing was recorded."
            )
        if labels or skipped:
            example_id = cell_text(data.get(ICL_ID, data.get("id")))
            yield Submission(place, example_id, fields, labels[0] if labels else "", skipped=not labels)


def _answers(item: dict[str, Any]) -> tuple[list[str], bool]:
    """The distinct labels of a task, and whether anyone skipped it."""
    annotations = item.get("annotations") or []
    kept = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    # An annotation that is marked as ground truth overrules the others.
    decisive = [annotation for annotation in kept if annotation.get("ground_truth")] or kept
    results = [result for annotation in decisive for result in annotation["result"]]
    ours = [result for result in results if result.get("from_name", "label") == "label"]
    values = [result["value"] for result in ours or results]
    if "data" not in item:
        # JSON-MIN puts the answer beside the inputs.
        values = [item.get("label")]
    labels: list[str] = []
    for value in values:
        given = value.get("choices", value.get("text", [])) if isinstance(value, dict) else value
        labels += map(cell_text, given if isinstance(given, list) else [given])
    return list(dict.fromkeys(filter(None, labels))), len(kept) < len(annotations)
