"""Where trained models are kept, each under a key of all that it came from."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from icl.core.cache import cache_folder, make_room
from icl.core.hashing import digest
from icl.core.records import Demonstration

CACHE_BYTES = 8 * 2**30


class Trainer(Protocol):
    #: All that a model depends on, apart from its labels and the previous round's model.
    recipe: str
    uses_previous: bool

    def train(self, demonstrations: Sequence[Demonstration], previous: Path | None, target: Path) -> None: ...


class CheckpointStore(Protocol):
    def fetch(self, trainer: Trainer, demonstrations: Sequence[Demonstration]) -> Path:
        """The file of the model for these labels, which is trained if it is not there."""


def labels_digest(demonstrations: Sequence[Demonstration]) -> str:
    return digest(sorted((list(demo.example.fields.values()), demo.output) for demo in demonstrations))


@dataclass(frozen=True)
class CachedCheckpoints:
    """`rounds` holds how many labels there were after each round in which this learner selected.

    The models that were used longest ago make room, and are trained again if they are needed.
    """

    rounds: Sequence[int] = ()

    def fetch(self, trainer: Trainer, demonstrations: Sequence[Demonstration]) -> Path:
        earlier = [size for size in self.rounds if trainer.uses_previous and size < len(demonstrations)]
        sizes, key, paths = [*earlier, len(demonstrations)], "", []
        for size in sizes:
            key = digest(trainer.recipe, labels_digest(demonstrations[:size]), key)
            paths.append(cache_folder() / "models" / f"{key}.safetensors")
        latest = max((step for step, path in enumerate(paths) if path.exists()), default=-1)
        if latest >= 0:
            with suppress(OSError):
                os.utime(paths[latest])
        for step in range(latest + 1, len(paths)):
            trainer.train(demonstrations[: sizes[step]], paths[step - 1] if step else None, paths[step])
            make_room(paths[step], CACHE_BYTES)
        return paths[-1]
