"""What can happen to a bank's examples and classes. Each event is one line of labels.jsonl."""

from typing import Any, Self

from icl.bank.formats import Item, Stored, StoredLabel, item_keys
from icl.core.records import Example, Output


class Answer(Item):
    """What someone said about an example: a label, a skip, or with neither, that an answer is taken back.

    It replaces that annotator's earlier answer, or without a name all answers so far.
    """

    label: StoredLabel | None
    #: The example is not to be offered again.
    skipped: bool = False
    #: The example is for estimating accuracy, and will never be a demonstration.
    holdout: bool = False
    #: The digest of the pool that it was drawn from, unless a round says that.
    holdout_pool: str | None = None
    annotator: str | None = None
    #: The label overrules later answers too.
    ruling: bool = False
    #: The skip withdraws no label.
    keeps_labels: bool = False
    #: What the model suggested, if the annotator was shown that.
    suggestion: StoredLabel | None = None
    time: str = ""

    @classmethod
    def about(cls, example: Example, label: Output | None = None, **details: Any) -> Self:
        return cls(**item_keys(example), label=label, **details)


class ClassChange(Stored):
    """One of three changes to the classes. In bank.json, two copies' changes could not merge."""

    add_classes: tuple[str, ...] | None = None
    #: The name and the new name. If that is another class's, the two become one.
    rename_class: tuple[str, str] | None = None
    #: The name and the description.
    describe_class: tuple[str, str] | None = None
    time: str = ""


Event = Answer | ClassChange
