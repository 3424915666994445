"""What a bank's `select`, `label` and `teach` return."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from icl.core.installation import require_library
from icl.core.notebook import html_table
from icl.core.records import Example, Output, output_text


@dataclass(frozen=True, repr=False)
class Round:
    """The examples that one call of `Bank.select` offered for labelling.

    Attributes:
        number: The round's number, from 1.
        method: The method that picked them.
        examples: The examples, each an `icl.Example`.
        sheet: The CSV file in which to fill in their labels.
        holdout: Whether they are for the hold-out.
        remaining: How many more the method will pick once these are labelled.
        pool_digest: A hash of the pool that they came from.
        sheets: If the round was split between annotators, each one's own sheet, by name.
        left: After `select(find=...)`, how many texts of the class probably have no label yet, these examples
            among them: its `value`, and a 95% interval from `low` to `high`. Without a labelled hold-out,
            `rough` is True and there is no interval. It is None if too little is labelled to say.

    Examples:
        >>> icl.Bank.open("tickets").select(5)
        Round(number=..., method='adaptive', 5 examples, sheet='...csv')
    """

    number: int
    method: str
    examples: Sequence[Example]
    sheet: Path
    holdout: bool
    remaining: int
    pool_digest: str
    sheets: Mapping[str, Path] = field(default_factory=dict, kw_only=True)
    left: Mapping[str, Any] | None = field(default=None, kw_only=True, compare=False)
    _answer_columns: Sequence[str] = field(default=("label",), kw_only=True, compare=False)

    def to_frame(self) -> Any:
        """The sheet as a DataFrame.

        Returns:
            A pandas DataFrame with the id, the inputs, any kept columns, and an empty column `label`, after
            one for each field of a flat schema. Fill those in, and pass the frame to `Bank.label`.

        Examples:
            >>> list(icl.Bank.open("tickets").select(5).to_frame().columns)
            ['id', 'text', 'label']
        """
        require_library("pandas")
        import pandas

        return pandas.DataFrame(
            [example.as_row() | dict.fromkeys(self._answer_columns) for example in self.examples]
        )

    def __repr__(self) -> str:
        remaining = f", remaining={self.remaining}" if self.remaining else ""
        return (
            f"Round(number={self.number}, method={self.method!r}, {len(self.examples)} examples, "
            f"sheet={str(self.sheet)!r}{remaining})"
        )

    def _repr_html_(self) -> str:
        caption = f"Round {self.number}: {len(self.examples)} examples by {self.method}, in {self.sheet}"
        return html_table([example.as_row() for example in self.examples], caption)


@dataclass(frozen=True)
class Recorded:
    """What a call that records answers changed.

    Attributes:
        added: How many examples got a label and had none, or none from this annotator.
        corrected: How many had their earlier answer replaced by another label, or taken back.
        skipped: How many were skipped.
        unchanged: How many had this answer already, or kept their label against a skip, an import or an old
            sheet.

    Examples:
        >>> icl.Bank.open("tickets").add("Where is my new lamp?", "delivery")
        Recorded(added=1, corrected=0, skipped=0, unchanged=0)
    """

    added: int = 0
    corrected: int = 0
    skipped: int = 0
    unchanged: int = 0

    def _repr_html_(self) -> str:
        return html_table([asdict(self)])


@dataclass(frozen=True)
class Conflict:
    """An example on which annotators' latest answers differ.

    Attributes:
        example: The `icl.Example`.
        answers: Each annotator's latest label, by name. Merged copies can also differ in answers that are
            "unnamed", "imported" or a "ruling by" someone. A name that comes twice gets a number.
        label: The label that counts for now: the commonest answer, and in a tie the newest. If someone has
            contradicted a ruling, it is still that ruling.

    Examples:
        >>> bank = icl.Bank.open("tickets")
        >>> _ = bank.add("I paid for fast delivery", "billing", annotator="a")
        >>> _ = bank.add("I paid for fast delivery", "delivery", annotator="b")
        >>> bank.conflicts[0].answers
        {'a': 'billing', 'b': 'delivery'}
    """

    example: Example
    answers: Mapping[str, Output]
    label: Output

    @property
    def summary(self) -> str:
        return "; ".join(f"{name}: {output_text(label)}" for name, label in self.answers.items())

    def as_row(self) -> dict[str, Any]:
        return {**self.example.as_row(), "answers": dict(self.answers), "label": self.label}


@dataclass(frozen=True, kw_only=True)
class Taught:
    """What one call of `Bank.teach` did, and where its model stands.

    Attributes:
        model: The model's name in the bank.
        added: How many texts it labelled in this call.
        invalid: How many of its replies were invalid or refused. Those texts are not asked about again.
        failed: How many texts the server failed on, or were too long. The next call tries them again.
        remaining: How many texts the cost limit, or a dry run, left to ask about.
        cost: The dollars that this call spent, by the server's counts and the `price`.
        labels: How many labels the model has in the bank.
        asked: How many texts count towards `n`: those labels, and all its invalid replies.
        uncompared: How many of people's texts it has not been asked about.
        n_to_catch_up: An `n` that takes those in.
        forecast: After a dry run, a dict like that of `Bank.forecast`.

    Examples:
        >>> bank = icl.Bank.open("tickets")
        >>> bank.teach("hf:distilbert/distilgpt2", 4, name="new", dry_run=True).remaining
        4
    """

    model: str
    added: int = 0
    invalid: int = 0
    failed: int = 0
    remaining: int = 0
    cost: float = 0.0
    labels: int = 0
    asked: int = 0
    uncompared: int = 0
    n_to_catch_up: int = 0
    forecast: Mapping[str, Any] | None = None

    def _repr_html_(self) -> str:
        return html_table([asdict(self)])
