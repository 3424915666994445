"""Writes tasks and a labelling config for Label Studio, and reads its JSON exports, whatever their config."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from icl.bank.exchange.matching import ReadOptions, Submission
from icl.bank.exchange.sheets import ICL_ID, form_columns
from icl.bank.exchange.tables import BOOKKEEPING, own_ids_error
from icl.bank.store import BankStore
from icl.core.errors import IclError, located, notify
from icl.core.files import encoding_of, lines_of, user_path, write_atomic, write_json
from icl.core.records import Example, Output, normalize_name, output_text
from icl.data.json_tables import parse_document
from icl.data.rows import cell_text
from icl.data.tables import Source
from icl.tasks.task import Task
from icl.tasks.tool_exports import Branch, Taxonomy, branches_in

#: With more classes than this, the labelling page gets a search box.
CHOICES_WITHOUT_FILTER = 12
#: How much of a file is read to find its first character that is not a space.
PEEKED_CHARACTERS = 4096
#: Where a result that can be read has its answer.
_ANSWER_KEYS = ("choices", "taxonomy", "text")
#: What was given in each control, by its name.
ByControl = dict[str, list[Branch]]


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
            ElementTree.SubElement(view, "Header", value=_literal(self.field))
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
            # An export gives the alias, where there is one.
            alias = {"alias": choice} if _literal(choice) != choice else {}
            ElementTree.SubElement(choices, "Choice", {"value": _literal(choice), **alias})


def _literal(text: str) -> str:
    """Label Studio takes $10 for a variable, and has no escape. An invisible word joiner breaks it up."""
    return text.replace("$", "$\u2060")


def _controls_of(task: Task) -> list[Control]:
    columns = form_columns(task)
    return [
        Control(_config_name(columns[field], f"icl_field_{number}"), choices, field)
        for number, (field, choices) in enumerate(task.output_type.form_fields.items(), 1)
    ] or [Control("label", list(task.classes))]


def write_tasks(store: BankStore, path: Path) -> int:
    """Writes the pending examples, and the labelled ones as finished tasks. Returns how many it wrote.

    The labelling config goes into a file beside them.
    """
    keys = _data_keys(store.task.inputs)
    controls, keep = _controls_of(store.task), store.shown_columns

    def as_task(example: Example) -> dict[str, Any]:
        fields = {keys[name]: text for name, text in example.fields.items()}
        kept = {key: example.kept.get(name, "") for name, key in _data_keys(keep, "kept").items()}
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


def _data_keys(names: Sequence[str], kind: str = "input") -> dict[str, str]:
    """The key of each input or kept column in a task's data."""
    return {name: _config_name(name, f"icl_{kind}_{number}") for number, name in enumerate(names, 1)}


def _config_name(name: str, substitute: str) -> str:
    """A config can refer only to names that are ASCII words."""
    return name if name.isidentifier() and name.isascii() else substitute


def _config(task: Task, keep: Sequence[str]) -> str:
    view = ElementTree.Element("View")
    for name, key in (_data_keys(task.inputs) | _data_keys(keep, "kept")).items():
        if len(task.inputs) + len(keep) > 1:
            ElementTree.SubElement(view, "Header", value=_literal(name))
        ElementTree.SubElement(view, "Text", name=key, value=f"${key}")
    last_key = _data_keys(task.inputs)[task.inputs[-1]]
    for control in _controls_of(task):
        control.add_to(view, last_key, task)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def read_export(source: Source, options: ReadOptions) -> list[Submission] | None:
    """The answers in either of its formats: JSON, or the flat JSON-MIN. None if the file is neither."""
    path = user_path(source)
    if not path.name.lower().endswith((".json", ".json.gz")) or path.is_dir():
        return None
    with lines_of(path, encoding_of(source)) as file:
        if not file.read(PEEKED_CHARACTERS).lstrip().startswith("["):
            return None
        file.seek(0)
        items = parse_document(file, path)
    if not any(map(_is_task, items)):
        return None
    try:
        reader = _ExportReader(items, options.task, options.label_column)
        submissions = [
            one for number, item in enumerate(items, 1) for one in reader.read(item, f"{path}, task {number}")
        ]
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError):
        raise IclError(f"{path}: not all are tasks of Label Studio's JSON or JSON-MIN export.") from None
    if not submissions:
        notify(f"{path} has no label in any task.")
    return submissions


def _is_task(item: object) -> bool:
    return isinstance(item, dict) and (
        isinstance(item.get("data"), dict) or "annotation_id" in item or ICL_ID in item
    )


class _ExportReader:
    def __init__(self, items: Sequence[Any], task: Task, control: str | None) -> None:
        self._task = task
        self._controls = _controls_of(task)
        self._input_keys = _data_keys(task.inputs)
        annotations = [annotation for item in items for annotation in self._annotations(item)]
        self._label_control = self._find_label_control([answers for _, answers in annotations], control)
        self._taxonomy = Taxonomy(task)
        # A single person's export corrects earlier labels, as a sheet does.
        self._uses_names = len({_annotator(annotation) for annotation, _ in annotations}) > 1

    def read(self, item: dict[str, Any], place: str) -> Iterator[Submission]:
        data = item.get("data", item)
        by_name = {normalize_name(key): value for key, value in data.items()}
        if len(self._input_keys) == 1 and "text" in by_name:
            by_name = dict.fromkeys(map(normalize_name, self._input_keys.values()), by_name["text"]) | by_name
        keys = {name: normalize_name(key) for name, key in self._input_keys.items()}
        has_inputs = by_name.keys() >= set(keys.values())
        fields = {name: cell_text(by_name[key]) for name, key in keys.items()} if has_inputs else {}
        given_id = cell_text(data.get(ICL_ID, data.get("id")))
        blank = Submission(place, given_id, fields, "", goes_by_text=bool(given_id) and ICL_ID not in data)

        annotations = self._annotations(item)
        if annotations and not (any(fields.values()) or ICL_ID in data or "data" in item):
            raise own_ids_error(place, self._task)
        # An annotation that is marked as ground truth overrules the others.
        decisive = [
            pair for pair in annotations if pair[0].get("ground_truth") and not pair[0].get("was_cancelled")
        ]
        labels: dict[str | None, list[str]] = {}
        for annotation, answers in decisive or annotations:
            name = _annotator(annotation) if self._uses_names and not decisive else None
            if annotation.get("was_cancelled") or annotation.get("skipped"):
                labels.setdefault(name, [])
            elif found := self._labels(answers, place):
                labels.setdefault(name, []).extend(found)
        for name, given in labels.items():
            if len(set(given)) > 1:
                raise IclError(
                    f"{place}: it has several labels ({', '.join(dict.fromkeys(given))}). "
                    "Delete all but one, or mark one as ground truth. Nothing was recorded."
                )
            is_ruling = bool(decisive) and self._uses_names
            yield blank._replace(
                label=given[0] if given else "", skipped=not given, annotator=name, is_ruling=is_ruling
            )

    def _annotations(self, item: dict[str, Any]) -> list[tuple[dict[str, Any], ByControl]]:
        if "data" in item:
            return [(one, self._by_control(one.get("result") or [])) for one in item.get("annotations") or []]
        # JSON-MIN puts the answer beside the inputs. A task that no one has answered has no annotation's id.
        names = [control.name for control in self._controls]
        if not item.get("annotation_id", any(name in item for name in names)):
            return []
        others = item.keys() - BOOKKEEPING - {ICL_ID, *self._input_keys.values()}
        candidates = (
            sorted(others) if self._task.output_type.has_labels else [name for name in names if name in item]
        )
        return [(item, {key: branches_in(item[key]) for key in candidates})]

    def _by_control(self, results: list[dict[str, Any]]) -> ByControl:
        answers: ByControl = {}
        for result in results:
            if self._task.output_type.has_items and result["value"].keys().isdisjoint(_ANSWER_KEYS):
                raise IclError(
                    f"The export has an answer of the type {result.get('type')!r}. Use Choices or TextArea."
                )
            # A box for comments may hold a class's name.
            is_comment = self._task.output_type.has_labels and result.get("type") == "textarea"
            if not is_comment or result.get("from_name", "label") == "label":
                answers.setdefault(result.get("from_name", "label"), []).extend(branches_in(result["value"]))
        return answers

    def _find_label_control(self, annotations: Sequence[ByControl], named: str | None) -> str:
        """The one `named`, or `label`, or the only control that there is, or the only one with classes."""
        names = sorted({name for answers in annotations for name in answers})
        # With tags, every annotation would say that none applies.
        if named and names and named not in names and self._task.output_type.has_tags:
            raise IclError(
                f"The export has no answer under {named!r}, but under {', '.join(map(repr, names))}."
            )
        if named:
            return named
        if "label" in names or not names or self._task.output_type.form_fields:
            return "label"
        find_class = self._task.output_type.find_class
        fitting = [
            name
            for name in names
            if any(find_class(branch[-1]) for one in annotations for branch in one.get(name, ()))
        ]
        if len(fitting or names) > 1:
            raise IclError(
                f"The export has answers under {', '.join(map(repr, fitting or names))}. "
                "Say which are the labels, with --label-column."
            )
        return (fitting or names)[0]

    def _labels(self, answers: ByControl, place: str) -> list[str]:
        """What one annotation says. More than one label is a mistake."""
        output_type = self._task.output_type
        if output_type.form_fields:
            return _form_labels(answers, self._controls, self._task)
        with located(place):
            texts = list(map(self._taxonomy.class_name, answers.get(self._label_control, [])))
        return [output_text(sorted(texts))] if output_type.has_tags else texts


def _form_labels(answers: ByControl, controls: Sequence[Control], task: Task) -> list[str]:
    if unknown := answers.keys() - {control.name for control in controls}:
        raise IclError(f"The export has answers under {min(unknown)!r}, which is no field of the bank.")
    by_field = {control.field: answers.get(control.name) for control in controls}
    # With two texts in one box, the first and the last give two labels.
    forms = ({field: given[end][-1] for field, given in by_field.items() if given} for end in (0, -1))
    return [output_text(task.output_type.read_form(form)) for form in forms]


def _annotator(annotation: dict[str, Any]) -> str | None:
    person = annotation.get("completed_by", annotation.get("annotator"))
    return cell_text(person.get("email") or person.get("id") if isinstance(person, dict) else person) or None
