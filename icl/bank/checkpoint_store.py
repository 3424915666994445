"""Keeps a bank's trained models in its own folder, so that they travel with it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from icl.core.errors import IclError, notify
from icl.core.files import inside, write_atomic
from icl.core.records import Demonstration
from icl.learners.checkpoint_store import CachedCheckpoints, Trainer, labels_digest


class BankCheckpoints:
    """Stores trained models, two for each `Trainer.recipe`: the present labels', and the last that selected.

    PromptAL trains each model from the one that selected before it. `selecting` marks a model as that one.
    """

    def __init__(self, bank: Path, *, selecting: bool = False) -> None:
        self._bank = bank
        self._selecting = selecting

    def fetch(self, trainer: Trainer, demonstrations: Sequence[Demonstration]) -> Path:
        try:
            folder = inside(self._bank, "models", trainer.recipe)
        except IclError:
            notify(
                f"{self._bank / 'models'} leads out of the bank, so the trained model is kept in the cache."
            )
            return CachedCheckpoints().fetch(trainer, demonstrations)
        path = folder / f"{labels_digest(demonstrations)}.safetensors"
        last_selected = folder / "selected.txt"
        stored = list(folder.glob("*.safetensors"))
        previous_name = (
            last_selected.read_bytes() if trainer.uses_previous and last_selected.is_file() else None
        )
        previous = next((file for file in stored if file.name.encode() == previous_name), None)
        if path not in stored:
            if not self._is_writable():
                notify(f"{self._bank} cannot be written, so the trained model is kept in the cache.")
                return CachedCheckpoints().fetch(trainer, demonstrations)
            trainer.train(demonstrations, previous, path)
        if self._selecting:
            write_atomic(last_selected, path.name)
            previous = None
        for outdated in set(stored) - {path, previous}:
            with suppress(OSError):
                outdated.unlink()
        return path

    def _is_writable(self) -> bool:
        with suppress(OSError), TemporaryFile(dir=self._bank):
            return True
        return False
