"""What can happen to a bank's examples and classes. `LabelState` adds these events up.

Examples are offered for labelling in rounds. The hold-out is a random sample that is labelled only to
estimate accuracy. The other labelled examples are the demonstrations.
"""

from dataclasses import dataclass

from icl.core.records import Example, Output


@dataclass(frozen=True)
class Offer:
    """A round offered the example for labelling: to these annotators, or else to anyone."""

    example: Example
    annotators: tuple[str, ...] = ()


@dataclass(frozen=True)
class HoldOut:
    """The example is for estimating accuracy, and will never be a demonstration."""

    example: Example
    #: The digest of the pool that it was drawn from, unless a round says that.
    pool: str | None = None


@dataclass(frozen=True)
class Label:
    """The example got a label, which replaces that annotator's earlier answer.

    Without a name it overrules the answers so far. A ruling overrules later ones too.
    """

    example: Example
    label: Output
    annotator: str | None = None
    is_ruling: bool = False
    #: What the model suggested, if the annotator was shown that.
    suggestion: Output | None = None


@dataclass(frozen=True)
class Skip:
    """The example is not to be offered again.

    If it `withdraws`, that annotator's label is taken back, or without a name every label.
    """

    example: Example
    annotator: str | None = None
    withdraws: bool = True


@dataclass(frozen=True)
class Reopen:
    """That annotator's answer was taken back, or without a name every answer."""

    example: Example
    annotator: str | None = None


@dataclass(frozen=True)
class AddClasses:
    names: tuple[str, ...]


@dataclass(frozen=True)
class RenameClass:
    """If the new name is another class's, the two become one."""

    name: str
    new_name: str


@dataclass(frozen=True)
class DescribeClass:
    name: str
    description: str


#: What a person says about an example, or does to the classes. Each is one line of the label log.
Answer = Label | Skip | Reopen
ClassChange = AddClasses | RenameClass | DescribeClass
Event = Offer | HoldOut | Answer | ClassChange
