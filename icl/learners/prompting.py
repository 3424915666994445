"""How one language model is prompted for one task."""

from dataclasses import dataclass, replace
from functools import cached_property

from icl.core.records import Prediction
from icl.engines.engine import Engine, Scoring
from icl.engines.response_cache import ResponseCache
from icl.prompts.packer import Packed, Packer
from icl.prompts.render import Renderer
from icl.tasks.task import Task


@dataclass(frozen=True)
class Prompting:
    """Making one raises IclError if the context has no room for a query."""

    task: Task
    engine: Engine
    responses: ResponseCache
    scoring: Scoring
    max_context: int
    max_shots: int | None
    #: The longest reply, or None if the possible outputs are scored and nothing is generated.
    max_new_tokens: int | None
    #: Whether replies are constrained, where the task and the engine allow it.
    constrain: bool

    def __post_init__(self) -> None:
        _ = self.packer

    @cached_property
    def renderer(self) -> Renderer:
        return self._renderer(reminding=False)

    @cached_property
    def packer(self) -> Packer:
        return self.packer_with(self.max_context, reminding=False)

    def packer_with(self, max_context: int, *, reminding: bool) -> Packer:
        return Packer(
            self._renderer(reminding=reminding),
            self.engine.count_tokens,
            max_context,
            max_shots=self.max_shots,
            max_new_tokens=self.max_new_tokens,
        )

    def _renderer(self, *, reminding: bool) -> Renderer:
        generating = self.max_new_tokens is not None
        return Renderer(
            self.task,
            chat=self.engine.chat,
            generating=generating,
            reminding=reminding,
            ends_answers=self.engine.is_encoder_decoder,
        )


def with_prompt(prediction: Prediction, packed: Packed) -> Prediction:
    return replace(
        prediction,
        demonstration_ids=tuple(demo.example.id for demo in packed.demonstrations),
        input_tokens=packed.tokens,
        shortened=packed.shortened,
        prompt=packed.prompt,
    )
