"""Where fitted models are kept. Each file is named by a hash of all that the model was fitted to."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Protocol

from icl.core.cache import cache_folder, make_room
from icl.core.errors import IclError, notify
from icl.core.files import inside, write_atomic
from icl.core.hashing import digest
from icl.core.records import Demonstration

#: The disk space for models in the user's cache.
CACHE_BYTES = 8 * 2**30


class Trainer(Protocol):
    #: A hash of all that a model depends on, apart from `data_digest` and the previous round's model.
    recipe: str
    #: Whether training needs the model of the previous round of active learning, as PromptAL's does.
    uses_previous: bool

    def data_digest(self, demonstrations: Sequence[Demonstration]) -> str:
        """A hash of the labels, and of whatever else changes in the life of a bank."""

    def train(self, demonstrations: Sequence[Demonstration], previous: Path | None, target: Path) -> None: ...


def labels_digest(demonstrations: Sequence[Demonstration]) -> str:
    return digest(sorted((list(demo.example.fields.values()), demo.output) for demo in demonstrations))


@dataclass(frozen=True)
class CheckpointStore:
    """Keeps models in a `bank`, so that they travel with it, or else in the user's cache.

    A bank has two for each recipe: the present labels', and the last that selected. A full cache drops those
    that were used longest ago.
    """

    bank: Path | None = None
    #: Whether the model selects, which in a bank makes it the previous one of the next.
    selecting: bool = False
    #: In a study: the number of labels after each round in which this learner selected.
    round_ends: Sequence[int] = ()

    def fetch(self, trainer: Trainer, demonstrations: Sequence[Demonstration]) -> Path:
        """The file of the model for these labels. If there is none, the model is trained first."""
        if self.bank:
            if folder := self.folder_in_bank(trainer.recipe):
                path = folder / f"{trainer.data_digest(demonstrations)}.safetensors"
                if path.exists() or _is_writable(self.bank):
                    return self._fetch_from_bank(trainer, demonstrations, path)
            problem = "cannot be written" if folder else "leads out of the bank"
            notify(f"{self.bank / 'models'} {problem}, so the trained model is kept in the cache.")
        return self._fetch_from_cache(trainer, demonstrations)

    def folder_in_bank(self, name: str) -> Path | None:
        """None without a bank, or if a link leads out of it."""
        with suppress(IclError):
            return self.bank and inside(self.bank, "models", name)
        return None

    def _fetch_from_bank(self, trainer: Trainer, demonstrations: Sequence[Demonstration], path: Path) -> Path:
        last_selected = path.with_name("selected.txt")
        stored = list(path.parent.glob("*.safetensors"))
        selected = last_selected.read_bytes() if trainer.uses_previous and last_selected.is_file() else None
        previous = next((file for file in stored if file.name.encode() == selected), None)
        if path not in stored:
            trainer.train(demonstrations, previous, path)
        if self.selecting:
            write_atomic(last_selected, path.name)
            previous = None
        for outdated in set(stored) - {path, previous}:
            with suppress(OSError):
                outdated.unlink()
        return path

    def _fetch_from_cache(self, trainer: Trainer, demonstrations: Sequence[Demonstration]) -> Path:
        # Each model in the chain is trained from the one before it, so its key includes that one's.
        earlier = [size for size in self.round_ends if trainer.uses_previous and size < len(demonstrations)]
        sizes = [*earlier, len(demonstrations)]
        key = ""
        chain = []
        for size in sizes:
            key = digest(trainer.recipe, trainer.data_digest(demonstrations[:size]), key)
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


def _is_writable(folder: Path) -> bool:
    with suppress(OSError), TemporaryFile(dir=folder):
        return True
    return False
