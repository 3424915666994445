"""Records answers in a bank, together with any new classes."""

from collections.abc import Sequence

from icl.bank.events import Label, LabelState, Skip
from icl.bank.label_import import PROBLEMS_SHOWN, import_labels
from icl.bank.label_sources import as_text
from icl.bank.pool_files import PoolFiles
from icl.bank.records import Recorded
from icl.bank.sheets import Submission
from icl.bank.store import BankStore
from icl.core.errors import IclError, notify
from icl.core.records import Example
from icl.tasks.task import Task


def task_with_classes(task: Task, names: Sequence[str]) -> Task:
    if isinstance(names, str):
        raise IclError("Pass the new classes as a list.")
    return task.output_type.with_classes(list(map(as_text, names)))


def record_submissions(
    store: BankStore, submissions: Sequence[Submission], new_classes: Sequence[str], *, report_replaced: bool
) -> Recorded:
    """Checks the answers and stores them, all or none.

    With `report_replaced`, a notice lists the earlier labels that these answers replace.
    """

    def load_pool() -> list[Example]:
        files = PoolFiles(store.path, store.manifest.pool)
        return files.read_examples(store.task) if files.examples.exists() else []

    with store.locked():
        task = task_with_classes(store.task, new_classes)
        answers = import_labels(submissions, task, store.state.known(), load_pool)
        if task is not store.task:
            store.update_manifest(task=task)
            if task.instruction:
                notify("If the instruction in bank.json lists the classes, add the new one there too.")
        replaced = _describe_replaced(answers, store.state)
        recorded = store.record(answers)
    if replaced and report_replaced:
        notify(f"{len(replaced)} earlier labels were replaced: {'; '.join(replaced[:PROBLEMS_SHOWN])}.")
    return recorded


def _describe_replaced(answers: Sequence[Label | Skip], state: LabelState) -> list[str]:
    descriptions = []
    for answer in answers:
        old = state.labels.get(answer.example.key)
        if old is not None and answer != state.current_answer(answer.example):
            new = answer.label if isinstance(answer, Label) else "a skip"
            descriptions.append(f"{answer.example.id} from {old!r:.40} to {new!r:.40}")
    return descriptions
