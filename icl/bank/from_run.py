"""Reads a run's best setting for a new bank. Its report writes that, since a bank cannot analyse a run."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from icl.bank.defaults import describe
from icl.bank.formats import Stored, StoredMethod, StoredPart, read_document
from icl.bank.stored_embedder import load_recorded
from icl.core.errors import IclError, notify, suggest, validating
from icl.core.files import user_path
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import EncoderSpec
from icl.embedding.record import OBJECT_PREFIX, EmbedderRecord, record_of
from icl.learners.inference_options import InferenceOptions
from icl.tasks.task import StoredTask

#: In the run's `report`. For each task it has a `BestSetting`, or else the reason why there is none.
BEST_FILE = "best.json"


class StoredTeacher(Stored):
    """A language `model`, or a `column` of the study's data."""

    model: str | None = None
    column: str | None = None
    labels: int

    def advice(self) -> str:
        how = f"Ask for them with `icl teach BANK --model {self.model} -n {self.labels}` and its settings."
        if self.column:
            how = f"Add them with `icl label BANK --from FILE --label-column {self.column} --by-model NAME`."
        return f"It also learnt from {self.labels:,} labels of a teacher, which the bank lacks. {how}"


class BestSetting(Stored):
    #: In the wording of the best prompt.
    task: StoredTask
    prompt: str
    embedder: EmbedderRecord
    pipeline: InferenceOptions
    #: None if it took no labels, or the whole pool.
    method: StoredMethod | None
    #: None if it retrieved nothing. The bank then has the usual retriever.
    retrieval: str | dict[str, Any] | None
    model: StoredPart
    labels: int
    teacher: StoredTeacher | None = None

    @property
    def defaults(self) -> dict[str, Any]:
        """Its keys of a bank's manifest."""
        keys = "pipeline", "method", "retrieval", "model"
        return {key: value for key in keys if (value := getattr(self, key)) is not None}

    def open_embedder(self, given: EncoderSpec | None) -> Embedder:
        """The run's, unless the caller gives another."""
        record = self.embedder
        if given is None:
            return load_recorded(record, "run").with_prompt(record.prompt)
        if record_of(embedder := Embedder(given)).name == record.name:
            return Embedder(given, settings=record.settings).with_prompt(record.prompt)
        name = record.name.removeprefix(OBJECT_PREFIX)
        notify(f"The run was measured with the embedder {name}, so the bank's answers may differ.")
        return embedder.with_usual_prompt()

    def describe(self) -> str:
        taken = [f"the model {describe(self.model)}"]
        if self.method:
            asked = f" with {describe(self.method.model)}" if self.method.model else ""
            taken.append(f"the method {describe(self.method)}{asked}")
        if self.retrieval:
            keys = {"name": self.retrieval} if isinstance(self.retrieval, str) else dict(self.retrieval)
            retriever = StoredPart(name=str(keys.pop("name", "")), settings=keys)
            taken.append(f"the retriever {describe(retriever)}")
        taken.append(f"the embedder {self.embedder.name}")
        taken.append(f"the prompt {self.prompt}" if self.prompt else "the task's own wording")
        text = f"The bank takes the run's best setting: {', '.join(taken[:-1])} and {taken[-1]}."
        if self.method:
            text += f" That had {self.labels:,} labels."
        elif self.labels:
            text += f" That had all {self.labels:,} labels, so the bank has the usual method."
        else:
            text += " That had no labels, so the bank has the usual method, and labels may not help it."
        return f"{text} {self.teacher.advice()}" if self.teacher else text


_FILE = TypeAdapter(dict[str, str | dict[str, Any]])


def read_best_setting(run: str | Path, task: object) -> BestSetting:
    """`task` names one of a suite's tasks."""
    folder = user_path(run)
    path = folder / "report" / BEST_FILE
    if not (folder / "run.json").is_file():
        raise IclError(f"{folder} is not a run folder: it has no run.json.")
    if not path.is_file():
        raise IclError(f"{folder} has no report that names its best setting. Write one with `icl report`.")
    with validating(path):
        by_task = _FILE.validate_python(read_document(path))
    if task is None and len(by_task) != 1:
        raise IclError(f"{folder} has several tasks. Name one with --task: {', '.join(by_task)}.")
    name = next(iter(by_task)) if task is None else task
    if not isinstance(name, str) or name not in by_task:
        advice = suggest(str(name), by_task)
        raise IclError(f"With --from-run, --task names one of the run's tasks. Got {name!r:.60}. {advice}")
    if isinstance(found := by_task[name], str):
        raise IclError(f"{folder} has no best setting for {name}. {found}")
    with validating(path):
        return BestSetting.model_validate(found)
