"""The options `smooth`, `calibrate` and `blend`, which get more from the same labels."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from icl.tasks.task import Task

#: The largest share of the neighbours' vote, unless a setting gives another.
DEFAULT_BLEND = 0.25

Blend = Annotated[
    float, Field(ge=0, le=1), BeforeValidator(lambda value: DEFAULT_BLEND if value is True else value)
]


class InferenceOptions(BaseModel):
    """Says which of the three options are on. The labels decide how far each then counts."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    smooth: bool = False
    calibrate: bool = False
    blend: Blend = 0.0

    @classmethod
    def from_settings(cls, **settings: bool | float | None) -> Self:
        """The options that a learner was given. None means that it was not given that one."""
        return cls.model_validate({name: value for name, value in settings.items() if value is not None})

    def overridden_by(self, other: "InferenceOptions") -> Self:
        """These options, with those that `other` was explicitly given."""
        return self.model_copy(update=other.model_dump(exclude_unset=True))

    @property
    def turned_on(self) -> dict[str, bool | float]:
        return self.model_dump(exclude_defaults=True)


ALL_OFF = InferenceOptions()


def default_options(task: Task) -> InferenceOptions:
    """Those of banks, studies and the estimator alike. They have been measured only on classes."""
    if task.output_type.has_classes:
        return InferenceOptions(smooth=True, calibrate=True, blend=DEFAULT_BLEND)
    return ALL_OFF
