"""A bank's folder, and the state that its files add up to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from icl.bank.formats import LogLine, Manifest, RoundRecord, read_stored
from icl.bank.log import append_log, read_log
from icl.core.errors import IclError, validating
from icl.core.files import inside, write_json, writing
from icl.core.records import Demonstration, Example
from icl.tasks.task import Task

LOCK_SECONDS = 120


class Answer(NamedTuple):
    """What was said about an example. Neither a label nor a skip means that it is open."""

    example: Example
    label: str | None
    skipped: bool = False


@dataclass(frozen=True)
class Round:
    """The examples of one `select`. After they are labelled, the method has `remaining` more to pick."""

    number: int
    method: str
    examples: Sequence[Example]
    sheet: Path
    holdout: bool
    remaining: int
    pool_digest: str


@dataclass(frozen=True)
class Recorded:
    """How many labels were new, how many replaced another, and so on."""

    added: int = 0
    corrected: int = 0
    skipped: int = 0
    unchanged: int = 0


class Store:
    """Texts go by `Example.key`, so copies of a text share one answer whatever their ids."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "labels.jsonl"
        if not (path / "bank.json").is_file():
            raise IclError(f"{path} is not a bank: it has no bank.json. Make one with `icl init`.")
        self._read_at: object = None
        self.refresh()

    @property
    def task(self) -> Task:
        return self.manifest.task

    def refresh(self) -> None:
        if (stamp := self._stamp()) == self._read_at:
            return
        read_stored(self.path / "bank.json", Manifest)  # Refuses a newer format before anything else is read.
        lines = list(read_log(self.log))
        # After the log, since a class is added before its first label.
        self.manifest = read_stored(self.path / "bank.json", Manifest)
        self.rounds = [self._read_round(file) for file in self._round_files()]
        self.holdout_keys = {e.key for round in self.rounds if round.holdout for e in round.examples}
        self.answers: dict[str, Answer] = {}
        places = {}
        for place, line in lines:
            example = line.example(self.task, place)
            self.answers[example.key] = Answer(example, line.label, line.skipped)
            places[example.key] = place
            if line.holdout:
                self.holdout_keys.add(example.key)
        for key, answer in self.answers.items():
            if self.task.labels and answer.label not in (None, *self.task.labels):
                raise IclError(f"{places[key]}: the class {answer.label!r} is not in bank.json. Put it back.")
        self._read_at = stamp

    def labelled(self, *, holdout: bool = False) -> list[Demonstration]:
        return [
            Demonstration(answer.example, answer.label)
            for key, answer in self.answers.items()
            if answer.label is not None and (key in self.holdout_keys) == holdout
        ]

    def known(self) -> list[Example]:
        """Every example that was offered or answered, in that order."""
        offered = (example for round in self.rounds for example in round.examples)
        return list({e.id: e for e in (*offered, *(a.example for a in self.answers.values()))}.values())

    def pending(self) -> list[Example]:
        return list({example.key: example for example in self.known() if self.is_open(example)}.values())

    def is_open(self, example: Example) -> bool:
        answer = self.answers.get(example.key)
        return answer is None or (answer.label is None and not answer.skipped)

    @contextmanager
    def locked(self, purpose: str = "write") -> Iterator[None]:
        """Inside, the state is current. Selecting has a lock of its own, so that labelling can go on."""
        for name in self.log.name, "rounds":
            inside(self.path, name)
        with writing(self.path):
            try:
                lock = FileLock(inside(self.path, f".{purpose}.lock")).acquire(timeout=LOCK_SECONDS)
            except Timeout:
                raise IclError(f"Another process is busy with {self.path}. Try again when it ends.") from None
        with lock:
            self.refresh()
            yield

    def record(self, answers: Sequence[Answer]) -> Recorded:
        """The caller holds the lock."""
        counts = dict.fromkeys(("added", "corrected", "skipped", "unchanged"), 0)
        changes = []
        for answer in answers:
            old = self.answers.get(answer.example.key, Answer(answer.example, None))
            if old[1:] == answer[1:]:
                counts["unchanged"] += 1
            else:
                counts["skipped" if answer.skipped else "added" if old.label is None else "corrected"] += 1
                changes.append(answer)
        if changes:
            append_log(self.log, [log_line(a, a.example.key in self.holdout_keys) for a in changes])
            self.answers |= {answer.example.key: answer for answer in changes}
            self._read_at = self._stamp()
        return Recorded(**counts)

    def update(self, **parts: object) -> None:
        """Replace parts of bank.json. The caller holds the lock."""
        write_manifest(self.path, self.manifest.model_copy(update=parts))
        self.refresh()

    def task_with(self, classes: Sequence[str]) -> Task:
        if isinstance(classes, str):
            raise IclError("Pass the new classes as a list.")
        new = {name.strip(): name.strip() for name in classes if not self.task.find_label(name)}
        if new and not self.task.labels:
            raise IclError("This bank has free-text outputs, and so no classes.")
        with validating("The new class"):
            return Task.model_validate(self.task.model_dump() | {"labels": self.task.labels | new})

    def next_sheet(self) -> Path:
        """Never one that exists: someone may be filling it in."""
        taken = [int(file.stem) for file in (self.path / "rounds").glob("*") if file.stem.isdecimal()]
        return self.path / "rounds" / f"{max(taken, default=0) + 1:03}.csv"

    def _round_files(self) -> list[Path]:
        files = (file for file in (self.path / "rounds").glob("*.json") if file.stem.isdecimal())
        return sorted(files, key=lambda file: int(file.stem))

    def _read_round(self, file: Path) -> Round:
        stored = read_stored(file, RoundRecord)
        examples = [item.example(self.task, file) for item in stored.items]
        sheet = file.with_suffix(".csv")
        return Round(
            int(file.stem), stored.method, examples, sheet, stored.holdout, stored.remaining, stored.pool
        )

    def _stamp(self) -> object:
        files = [file for file in (self.log, self.path / "bank.json", *self._round_files()) if file.exists()]
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]


def log_line(answer: Answer, holdout: bool = False) -> LogLine:
    example, label, skipped = answer
    return LogLine(id=example.id, fields=dict(example.fields), label=label, skipped=skipped, holdout=holdout)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    content = manifest.model_dump(mode="json", exclude={"task": {"data"}})
    if "pipeline" not in manifest.model_fields_set:
        del content["pipeline"]
    write_json(folder / "bank.json", content)


def protect(folder: Path, output: Path, *inputs: Path) -> None:
    """Refuse an output that would replace one of the bank's files, or an input."""
    patterns = "labels.jsonl", "bank.json", "pool-*.gz", "space-*", "anchors-*", "inputs-*", "rounds/*"
    kept = [*inputs, *(file for pattern in patterns for file in folder.glob(pattern))]
    if output.resolve().parent == (folder / "rounds").resolve():
        raise IclError(f"{output.parent} is for the bank's rounds alone. Use another folder.")
    if output.exists() and any(file.exists() and output.samefile(file) for file in kept):
        raise IclError(f"{output} is an input or belongs to the bank, and would be lost. Use another name.")
