"""Where trained models are kept. Each file is named by a hash of all that the model was trained from."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from icl.core.cache import cache_folder, make_room
from icl.core.hashing import digest
from icl.core.records import Demonstration

#: The disk space for cached models.
CACHE_BYTES = 8 * 2**30


class Trainer(Protocol):
    #: A hash of all that a model depends on, apart from its labels and the previous round's model.
    recipe: str
    #: Whether training needs the model of the previous round of active learning, as PromptAL's does.
    uses_previous: bool

    def train(self, demonstrations: Sequence[Demonstration], previous: Path | None, target: Path) -> None: ...


class CheckpointStore(Protocol):
    def fetch(self, trainer: Trainer, demonstrations: Sequence[Demonstration]) -> Path:
        """The file of the model for these labels. If there is none, the model is trained first."""


def labels_digest(demonstrations: Sequence[Demonstration]) -> str:
    return digest(sorted((list(demo.example.fields.values()), demo.output) for demo in demonstrations))


@dataclass(frozen=True)
class CachedCheckpoints:
    """Keeps models in the user's cache. When that is full, those used longest ago are deleted."""

    #: The number of labels after each round in which this learner selected.
    round_ends: Sequence[int] = ()

    def fetch(self, trainer: Trainer, demonstrations: Sequence[Demonstration]) -> Path:
        # Each model in the chain is trained from the one before it, so its key includes that one's.
        earlier = [size for size in self.round_ends if trainer.uses_previous and size < len(demonstrations)]
        sizes = [*earlier, len(demonstrations)]
        key = ""
        chain = []
        for size in sizes:
            key = digest(trainer.recipe, labels_digest(demonstrations[:size]), key)
            chain.append(cache_folder() / "models" / f"{key}.safetensors")
        last_stored = max((step for step, path in enumerate(chain) if path.exists()), default=-1)
        if last_stored >= 0:
            # Marks it as just used.
            with suppress(OSError):
                os.utime(chain[last_stored])
        for step in range(last_stored + 1, len(chain)):
            trainer.train(demonstrations[: sizes[step]], chain[step - 1] if step else None, chain[step])
            make_room(chain[step], CACHE_BYTES)
        return chain[-1]
