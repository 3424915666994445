"""Writes tasks and a labelling config for Label Studio."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from icl.bank.exchange.sheets import ICL_ID, form_columns
from icl.bank.store import BankStore
from icl.core.files import write_atomic, write_json
from icl.core.records import Example, Output, output_text
from icl.tasks.task import Task

#: With more classes than this, the labelling page gets a search box.
CHOICES_WITHOUT_FILTER = 12


class Control(NamedTuple):
    """What a person answers with in Label Studio: a list of `choices`, or without any a box for text."""

    name: str
    choices: Sequence[str] = ()
    #: The field of the output that it is for. Empty if it is for the whole output.
    field: str = ""

    def result(self, output: Output, target: str) -> list[dict[str, Any]]:
        """The results of an annotation that gives this output. There is none for an empty answer."""
        value = output.get(self.field) if self.field else output
        if value is None or value == []:
            return []
        values = value if isinstance(value, list) else [output_text(value)]
        kind, key = ("choices", "choices") if self.choices else ("textarea", "text")
        return [{"from_name": self.name, "to_name": target, "type": kind, "value": {key: values}}]

    def add_to(self, view: ElementTree.Element, target: str, task: Task) -> None:
        attributes = {"name": self.name, "toName": target}
        if self.field:
            ElementTree.SubElement(view, "Header", value=self.field)
        elif not task.output_type.has_tags:
            attributes["required"] = "true"
        if not self.choices:
            rows = "1" if self.field else "3"
            ElementTree.SubElement(
                view, "TextArea", attributes, maxSubmissions="1", editable="true", rows=rows
            )
            return
        if len(self.choices) > CHOICES_WITHOUT_FILTER:
            name = f"{self.name}_filter" if self.field else "icl_filter"
            ElementTree.SubElement(view, "Filter", name=name, toName=self.name, minlength="1")
        kind = "multiple" if task.output_type.has_tags else "single-radio"
        choices = ElementTree.SubElement(view, "Choices", attributes, choice=kind)
        for choice in self.choices:
            ElementTree.SubElement(choices, "Choice", value=choice)


def controls_of(task: Task) -> list[Control]:
    columns = form_columns(task)
    return [
        Control(_config_name(columns[field], f"icl_field_{number}"), choices, field)
        for number, (field, choices) in enumerate(task.output_type.form_fields.items(), 1)
    ] or [Control("label", list(task.classes))]


def write_tasks(store: BankStore, path: Path) -> int:
    """Writes the pending examples, and the labelled ones as finished tasks. Returns how many it wrote.

    The labelling config goes into a file beside them.
    """
    keys = data_keys(store.task)
    controls, keep = controls_of(store.task), store.manifest.pool.keep

    def as_task(example: Example) -> dict[str, Any]:
        fields = {keys[name]: text for name, text in example.fields.items()}
        kept = {key: example.kept.get(name, "") for name, key in _kept_keys(keep).items()}
        return {"data": {"id": example.id, ICL_ID: example.id, **fields, **kept}}

    def as_annotation(output: Output) -> dict[str, Any]:
        target = keys[store.task.inputs[-1]]
        return {"result": [result for control in controls for result in control.result(output, target)]}

    tasks = [as_task(example) for example in store.state.pending()]
    tasks += [
        as_task(demo.example) | {"annotations": [as_annotation(demo.output)]}
        for demo in store.state.labelled()
    ]
    write_json(path, tasks)
    write_atomic(config_file(path), _config(store.task, keep))
    return len(tasks)


def config_file(tasks: Path) -> Path:
    return tasks.with_name(f"{tasks.stem}.config.xml")


def data_keys(task: Task) -> dict[str, str]:
    """The key of each input in a task's data."""
    return {name: _config_name(name, f"icl_input_{number}") for number, name in enumerate(task.inputs, 1)}


def _kept_keys(keep: Sequence[str]) -> dict[str, str]:
    return {name: _config_name(name, f"icl_kept_{number}") for number, name in enumerate(keep, 1)}


def _config_name(name: str, substitute: str) -> str:
    """A config can refer only to names that are ASCII words."""
    return name if name.isidentifier() and name.isascii() else substitute


def _config(task: Task, keep: Sequence[str]) -> str:
    view = ElementTree.Element("View")
    for name, key in (data_keys(task) | _kept_keys(keep)).items():
        if len(task.inputs) + len(keep) > 1:
            ElementTree.SubElement(view, "Header", value=name)
        ElementTree.SubElement(view, "Text", name=key, value=f"${key}")
    last_key = data_keys(task)[task.inputs[-1]]
    for control in controls_of(task):
        control.add_to(view, last_key, task)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
