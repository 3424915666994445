"""Label Studio's task JSON, both ways, and a labelling config."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from icl.bank.sheets import OWN_ID, Entry
from icl.bank.store import Store
from icl.core.errors import IclError
from icl.core.files import reading, write_atomic, write_json
from icl.core.records import Example
from icl.data.rows import cell_text
from icl.tasks.task import Task

CHOICES_WITHOUT_FILTER = 12


def write_tasks(store: Store, path: Path) -> int:
    """Pending examples, then labelled ones as finished tasks. The config goes beside them, as .xml."""
    keys = _data_keys(store.task)

    def task(example: Example) -> dict[str, Any]:
        fields = {keys[name]: text for name, text in example.fields.items()}
        return {"data": {"id": example.id, OWN_ID: example.id, **fields}}

    kind, field = ("choices", "choices") if store.task.labels else ("textarea", "text")
    source = {"from_name": "label", "to_name": keys[store.task.inputs[-1]], "type": kind}
    tasks = [task(example) for example in store.pending()] + [
        task(demo.example) | {"annotations": [{"result": [source | {"value": {field: [demo.output]}}]}]}
        for demo in store.labelled()
    ]
    write_json(path, tasks)
    write_atomic(config_file(path), _config(store.task))
    return len(tasks)


def config_file(tasks: Path) -> Path:
    return tasks.with_name(f"{tasks.stem}.config.xml")


def _data_keys(task: Task) -> dict[str, str]:
    """A config can refer only to plain names."""
    names = enumerate(task.inputs, 1)
    return {name: name if name.isidentifier() and name.isascii() else f"icl_input_{n}" for n, name in names}


def _config(task: Task) -> str:
    view = ElementTree.Element("View")
    for name, key in _data_keys(task).items():
        if len(task.inputs) > 1:
            ElementTree.SubElement(view, "Header", value=name)
        ElementTree.SubElement(view, "Text", name=key, value=f"${key}")
    control = {"name": "label", "toName": key, "required": "true"}
    if not task.labels:
        ElementTree.SubElement(view, "TextArea", control, maxSubmissions="1", editable="true", rows="3")
    else:
        if len(task.labels) > CHOICES_WITHOUT_FILTER:
            ElementTree.SubElement(view, "Filter", name="icl_filter", toName="label", minlength="1")
        choices = ElementTree.SubElement(view, "Choices", control, choice="single-radio")
        for label in task.labels:
            ElementTree.SubElement(choices, "Choice", value=label)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def is_export(path: Path) -> bool:
    """Its exports are arrays, and a .json file may also hold an object to a line."""
    if path.suffix.lower() != ".json":
        return False
    with reading(path), path.open(encoding="utf-8-sig") as file:
        return file.read(4096).lstrip().startswith("[")


def read_export(path: Path, task: Task) -> Iterator[Entry]:
    """Both of its formats: JSON, and the flat JSON-MIN."""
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
            yield Entry(
                place, cell_text(data.get(OWN_ID, data.get("id"))), fields, "".join(labels), not labels
            )


def _answers(item: dict[str, Any]) -> tuple[list[str], bool]:
    """The distinct labels of a task, and whether anyone skipped it."""
    annotations = item.get("annotations") or []
    kept = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    settled = [annotation for annotation in kept if annotation.get("ground_truth")] or kept
    results = [result for annotation in settled for result in annotation["result"]]
    values = [result["value"] for result in results if result.get("from_name", "label") == "label"]
    if results and not values:
        values = [result["value"] for result in results]
    labels: list[str] = []
    for value in values if "data" in item else [item.get("label")]:
        given = value.get("choices", value.get("text", [])) if isinstance(value, dict) else value
        labels += map(cell_text, given if isinstance(given, list) else [given])
    return list(dict.fromkeys(filter(None, labels))), len(kept) < len(annotations)
