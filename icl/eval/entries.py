"""The entries in a study's lists of methods, models, retrievers and metrics."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PlainSerializer, model_validator

from icl.core.registry import name_of

Count = Annotated[int, Field(gt=0, strict=True)]
#: A name, or in Python an object, which whoever loads it checks. A run folder records an object's class name.
NameOrObject = Annotated[Any, PlainSerializer(name_of, when_used="json")]


class StudyEntry(BaseModel):
    """A name, or a mapping of the name and its settings. The named class checks its own settings."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)
    #: The key that holds the name.
    _name_key: ClassVar[str] = "name"

    shown_as: str | None = Field(None, alias="as", min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_name(cls, value: object) -> object:
        # YAML reads a bare `finetune:` as a key without a value.
        if isinstance(value, dict) and list(value.values()) == [None] and cls._name_key not in value:
            value = f"{next(iter(value))}:"
        return value if isinstance(value, dict | StudyEntry) else {cls._name_key: value}

    @property
    def label(self) -> str:
        """Its name in results."""
        return self.shown_as or name_of(getattr(self, self._name_key))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ModelEntry(StudyEntry):
    _name_key = "model"

    model: NameOrObject
    max_context: Count | None = None
    gpus: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | ({"max_context": self.max_context} if self.max_context else {})


class MethodEntry(StudyEntry):
    name: NameOrObject
    model: ModelEntry | None = None


class RetrieverEntry(StudyEntry):
    name: NameOrObject


class MetricEntry(StudyEntry):
    name: NameOrObject
    key: str | None = None
    lower_is_better: bool | None = None
