"""The interface of an output type: all that differs between one kind of task and another.

An example's `fields` are its input texts, by column name. A gold output is the right one, by the data set. A
study is an experiment on labelled data. A bank is a folder of examples that a person labels.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from icl.core.errors import IclError
from icl.core.records import Constraint, Demonstration, Example, Output, normalize_name, output_text
from icl.metrics.scores import Item, ItemCounts, Sample, Values
from icl.tasks.template import fill

if TYPE_CHECKING:
    from icl.tasks.task import Task

#: A metric that is not a mean of per-example scores. It takes the test sample, the outputs and the golds.
CorpusMetric = Callable[[Sample, Sequence[Output | None], Sequence[Output]], Values]
#: How a person says that nothing applies, since an empty cell is an example without a label.
NOTHING = "none"


class Verifier(Protocol):
    """Decides whether an output is right by running it, which needs files that a run folder does not hold."""

    identity: str

    def check(self, gold: str) -> None:
        """Raises if the gold output cannot be run."""

    def agree(self, output: str, gold: str, /) -> bool: ...


class OutputType:
    """How a task's outputs are read, shown in a prompt, parsed from a reply, and scored.

    An output is a JSON value. These defaults treat it as text that must match exactly, and a
    subclass overrides what differs. A new kind of task is one subclass, listed in `OUTPUT_TYPES`.
    """

    #: The values of a task's `output_as` that select this type. `output_as` says how the data set writes its
    #: outputs, and not how a model answers. Its default, "text", suits every type, so none lists it.
    formats: ClassVar[tuple[str, ...]] = ()
    #: Whether the possible outputs can be listed. A model then scores them, and does not have to generate.
    is_closed: ClassVar[bool] = False
    #: Whether outputs are classes or tags, which models that generate nothing can learn.
    has_labels: ClassVar[bool] = False
    #: Whether the possible outputs are the task's `classes`, the same for every example.
    has_classes: ClassVar[bool] = False
    #: Whether an output is a list of any number of the task's `classes`.
    has_tags: ClassVar[bool] = False
    #: Whether an output is a list of tags or an object, whose items are scored one by one.
    has_items: ClassVar[bool] = False
    #: Whether a study judges outputs with a `verifier`, and stores the verdicts, in place of `score`.
    needs_verifier: ClassVar[bool] = False
    #: How many classes a task needs before a model can learn it.
    min_classes: ClassVar[int] = 0
    #: What a data set's empty cell stands for, if an output can say that nothing applies.
    empty_cell: ClassVar[str] = ""
    #: A value of the type that an output has in a table, where an object is JSON text.
    sample_cell: ClassVar[object] = ""

    #: How a person gives an answer, on the page and in the terminal.
    editor: Literal["class", "tags", "choice", "fields", "text"] = "text"
    #: What to do with a sheet, as the start of a sentence.
    sheet_advice = "Fill in its label column"
    #: The parts that a person may fill in one by one, each with its possible values if it has few.
    form_fields: Mapping[str, Sequence[str]] = {}
    #: The input that holds the previous row's output, where the rows of a unit form a sequence.
    feedback_input: str | None = None
    #: What a model is told when it is asked again for an answer in the right form. Empty if any will do.
    reminder = ""
    #: The default of the task's `max_new_tokens`, if this type needs more than most.
    usual_max_new_tokens: int | None = None
    #: The name of the mean of `score`, which is what a bank measures on its hold-out.
    holdout_metric = "exact_match"

    def __init__(self, task: "Task") -> None:
        """Raises ValueError if the task's keys do not suit this type."""
        self.task = task
        #: The inputs that a template must show.
        self.text_inputs = [name for name in task.inputs if name not in task.choices]
        #: The shortest valid value of each input, for `Task.placeholder`.
        self.placeholder_inputs = dict.fromkeys(task.inputs, "x")

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        """Returns the task's key that selects this type, or None if the task does not ask for this type.

        `find_output_type` calls this on every type, and names the keys in its error if two types are
        selected.
        """
        return f"output_as: {task.output_as}" if task.output_as in cls.formats else None

    @property
    def has_fixed_form(self) -> bool:
        """Whether a reply must be a label, a list of tags or an object, and so can be constrained."""
        return self.is_closed or self.has_items

    def labels_in(self, output: Output) -> Sequence[str]:
        """The task's labels that an output gives."""
        return []

    def in_current_names(self, output: Output) -> Output:
        """A stored output in the classes' present names. What is no class stays, and is refused later."""
        return output

    # Inputs

    def normalize_inputs(self, fields: dict[str, str]) -> dict[str, str]:
        """Checks the inputs that are not plain text, and puts them in one spelling."""
        return fields

    def choices(self, example: Example) -> list[str]:
        """Returns the texts of a multiple-choice question's choices. Other types have none.

        `Task.choices` names the columns that hold them. `candidates` is the general term: choices or classes.
        """
        return []

    # Reading labels

    def read_form(self, cells: Mapping[str, str]) -> Output:
        """The output whose `form_fields` were filled in so. It is checked only later, as an annotation."""
        raise NotImplementedError

    def read_cell(self, cell: str, example: Example) -> Output:
        """The output that a data set's cell stands for. Raises IclError if there is none."""
        return cell

    def read_annotation(self, answer: str, example: Example) -> Output:
        """The output that a person's answer stands for, in a sheet or the terminal."""
        return self.read_cell(answer, example)

    def find_class(self, name: str) -> str | None:
        """The class that `name` spells, by its name or by its word in prompts."""
        return None

    def is_class_position(self, cell: str) -> bool:
        """Whether the cell gives a class by its number."""
        return False

    def require_one_class(self, number: str) -> None:
        """Raises IclError if several classes are this number to a spreadsheet, as 1.1 and 1.10 are."""

    def is_unlabelled(self, cell: str) -> bool:
        """Whether a cell that is not empty is some program's way to write that a row has no label."""
        return False

    def is_skip(self, answer: str) -> bool:
        """Whether a person's answer in a sheet means "skip this example"."""
        return normalize_name(answer) == "[skip]"

    def check_stored(self, output: Output) -> None:
        """Raises IclError if a bank's stored output is no longer valid for the task."""
        if not isinstance(output, str):
            raise IclError(f"the label {output!r:.60} is not text, as the task in bank.json needs.")

    def unknown_classes(self, cell: str) -> list[str]:
        """The names in a label's cell that are no classes of the task."""
        return []

    # Prompts and replies. If `generating`, the model writes an answer, which is then parsed. Otherwise it
    # writes nothing: each candidate is appended to the prompt, and the likeliest wins.

    def default_instruction(self, *, generating: bool) -> str:
        """What opens a prompt if the task has no instruction."""
        return ""

    def constraint(self, example: Example) -> Constraint | None:
        """What a generated answer must be, for a model that can be held to it."""
        choices = self.verbalize_candidates(example, generating=True)
        return Constraint(choices=tuple(choices)) if choices else None

    def format_question(self, example: Example, *, generating: bool) -> str:
        """The example as a prompt shows it, up to where the answer starts."""
        return self._format_inputs(example, cue="Answer:")

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        """The demonstration's output as a prompt shows it."""
        return output_text(demo.output)

    def candidates(self, example: Example) -> list[str]:
        """The outputs that are possible for the example. Empty unless the type `is_closed`."""
        return []

    def verbalize_candidates(self, example: Example, *, generating: bool) -> list[str]:
        """What a model writes for each candidate. Its answer is constrained to these."""
        demos = (Demonstration(example, output) for output in self.candidates(example))
        return [self.verbalize(demo, generating=generating) for demo in demos]

    def parse_answer(self, answer: str, query: Example | None, *, cut_off: bool) -> Output | None:
        """The output that a model's answer gives, or None. `cut_off` is whether it ran out of room."""
        return answer or None

    # Scoring

    @property
    def metric(self) -> str:
        """The name of the mean of the per-example scores in a study."""
        return self.holdout_metric

    @property
    def corpus_metrics(self) -> Mapping[str, CorpusMetric]:
        return {}

    @property
    def main_metric(self) -> str:
        """The task's first metric: `metric`, or one of the `corpus_metrics`."""
        return self.metric

    def item_counts(self, outputs: Sequence[Output | None], golds: Sequence[Output]) -> ItemCounts | None:
        """What gives a score for each tag or field, if outputs have such parts."""
        return None

    def score(self, output: Output, gold: Output) -> float:
        """How right one output is, from 0 to 1."""
        return float(output == gold)

    def verifier(self, databases: Path | None, default: Path | None) -> Verifier | None:
        """Returns what a study judges outputs with in place of `score`, or None if `score` will do.

        `databases` is the study's `data.databases`, and `default` is where they are if it names none.
        """
        if databases:
            raise IclError(f"data.databases: the outputs of {self.task.name} are not SQL.")
        return None

    def reference(self, gold: Output) -> Output:
        """The gold output as a user's metric gets it."""
        return gold

    def right_output(self, gold: Output) -> Output:
        """Returns an output that is right for this gold one."""
        return gold

    def wrong_output(self, right: Output) -> Output:
        """Returns some output other than `right`. Scoring it shows whether a user's metric is a loss."""
        return "0 nothing"

    def identity_group(self, identity: str, gold: Output) -> str:
        """The test group of a row that mentions this identity."""
        return identity

    def metric_warnings(self, texts: Sequence[str]) -> list[str]:
        """Reasons to distrust the metric on a test set with these texts."""
        return []

    def _format_inputs(self, example: Example, cue: str | None) -> str:
        """Shows the inputs by the task's template, or else as a line for each input followed by the cue."""
        if self.task.template:
            return fill(self.task.template, example.fields).rstrip(" ")
        lines = [f"{name[:1].upper()}{name[1:]}: {example.fields[name]}" for name in self.text_inputs]
        return "\n".join([*lines, cue] if cue else lines)

    def _prompt_cues(self) -> tuple[list[str], list[str]]:
        """The task's own words for its output, and those that start an example in its prompts."""
        question = self.format_question(self.task.placeholder, generating=True)
        cue = re.search(r"([^\n:.]{1,40}):\s*$", question)
        start = re.match(r"[^\n:]{1,40}:(?=\s*x)", question)
        return [self.task.output, *(cue.groups() if cue else [])], [start[0]] if start else []

    def _require_query(self, query: Example | None) -> Example:
        if query is None:
            raise IclError(f"A reply to {self.task.name} can be read only with its query.")
        return query


class ItemSet(OutputType):
    """What tags and JSON share: an output is a set of items, which are scored one by one.

    An example's own score is 1 if all of its items are right and none is missing, and otherwise 0.
    """

    has_items = True
    #: The name of the F1 over all items, which is the first metric.
    f1_name: ClassVar[str]

    def items(self, output: Output) -> Sequence[Item]:
        raise NotImplementedError

    def item_counts(self, outputs: Sequence[Output | None], golds: Sequence[Output]) -> ItemCounts:
        return ItemCounts(self.items, outputs, golds)

    @property
    def main_metric(self) -> str:
        return self.f1_name

    @property
    def corpus_metrics(self) -> Mapping[str, CorpusMetric]:
        return {self.f1_name: self._micro_f1}

    def score(self, output: Output, gold: Output) -> float:
        return float(Counter(self.items(output)) == Counter(self.items(gold)))

    def _micro_f1(self, sample: Sample, outputs: Sequence[Any], golds: Sequence[Any]) -> Values:
        return self.item_counts(outputs, golds).micro_f1(sample)


def says_nothing_applies(answer: str) -> bool:
    return normalize_name(answer) in (NOTHING, "[none]", "(none)", "-")
