"""Ways of getting more from the same labels. Studies leave them off, and a bank has its own defaults."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

#: A larger share helps a weak model more, and costs a strong one many points.
USUAL_BLEND = 0.25

#: The share of the neighbours' vote. `true` is the usual one.
Blend = Annotated[
    float, Field(ge=0, le=1), BeforeValidator(lambda value: USUAL_BLEND if value is True else value)
]


class InferenceOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    smooth: bool = False
    calibrate: bool = False
    blend: Blend = 0.0

    def overridden(self, asked: "InferenceOptions") -> Self:
        """With the settings that `asked` names."""
        return self.model_copy(update=asked.model_dump(exclude_unset=True))

    @property
    def turned_on(self) -> dict[str, bool | float]:
        return self.model_dump(exclude_defaults=True)


def asked_for(**settings: bool | float | None) -> InferenceOptions:
    """A setting of None is left to the bank."""
    return InferenceOptions.model_validate(
        {name: value for name, value in settings.items() if value is not None}
    )


PLAIN = InferenceOptions()
