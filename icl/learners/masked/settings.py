"""The settings of `finetune:` and `promptal:` models. The defaults are those of the PromptAL paper."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from icl.learners.network.learner import NetworkSettings


class FineTuning(NetworkSettings):
    """The settings of a `finetune:` model.

    `template` is false for a classification head, true to predict at a mask in the task's own template, or a
    template text with the inputs and {{ mask }}.
    """

    max_context: PositiveInt | None = None
    template: Annotated[bool | str, Field(union_mode="left_to_right")] = False
    label_words: dict[str, str] = Field(default_factory=dict)
    #: A model's identity has the commit that it stands for.
    revision: str | None = Field(None, exclude=True)

    @property
    def predicts_at_mask(self) -> bool:
        return self.template is not False

    @property
    def soft_tokens(self) -> int:
        """The number of positions that the soft prompt takes in the input."""
        return 0

    @model_validator(mode="after")
    def _check_words(self) -> Self:
        if self.label_words and not self.predicts_at_mask:
            raise ValueError("label_words need a prompt. Add `template: true`")
        return self


class SoftPrompting(FineTuning):
    """The settings of a `promptal:` model, which adds a soft prompt to fine-tuning."""

    min_steps: NonNegativeInt = 0
    template: Annotated[bool | str, Field(union_mode="left_to_right")] = True
    task_tokens: NonNegativeInt = 4
    sample_tokens: NonNegativeInt = 1
    generator_width: PositiveInt = 256
    fusion: Literal["attention", "product", "sum"] = "attention"
    heads: PositiveInt = 4
    fusion_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1

    @property
    def predicts_at_mask(self) -> bool:
        return True

    @property
    def soft_tokens(self) -> int:
        if self.fusion == "attention":
            return self.task_tokens + self.sample_tokens
        return self.task_tokens

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        if not self.task_tokens and not self.sample_tokens:
            raise ValueError("with neither task_tokens nor sample_tokens, use finetune: with a template")
        if self.fusion != "attention" and not (
            self.task_tokens and self.sample_tokens in (1, self.task_tokens)
        ):
            raise ValueError(f"fusion: {self.fusion} needs task_tokens, and one or as many sample_tokens")
        return self
