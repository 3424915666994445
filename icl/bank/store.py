"""Reads a bank's folder into a state, and writes changes under a lock.

Only the store and its parts touch the folder: `folder`, `formats`, `log.events` and `pool_files`.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from icl.bank import folder, migrations
from icl.bank.exchange.sheets import annotator_sheets, answer_columns, write_sheet
from icl.bank.formats import (
    SHOWN_FILE,
    Manifest,
    PoolRecord,
    RoundRecord,
    Shown,
    read_document,
    read_rounds,
    write_manifest,
    write_round,
)
from icl.bank.log.events import Answer, ClassChange, Event, LogEntry, Position, append_log, read_log, timed
from icl.bank.log.state import LabelState
from icl.bank.pool_files import PoolFiles
from icl.bank.records import Recorded, Round
from icl.core import limits
from icl.core.errors import IclError
from icl.core.files import inside, stored_bytes, write_atomic
from icl.core.numerics import plain_numbers
from icl.core.records import Example, normalize_name
from icl.core.spending import CostTracker, SpendingFile
from icl.learners.checkpoint_store import CheckpointStore
from icl.tasks.task import Task


class BankStore:
    """Holds the `manifest`, the `rounds` and the label `state`, as of the last `refresh`.

    Whoever calls a method that writes holds the lock, unless the method says otherwise.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.picture_file = path / folder.PICTURE
        #: What to call the bank in a message.
        self.name = str(path)
        self._log, self._manifest_file = path / folder.LOG, path / folder.MANIFEST
        if not self._manifest_file.is_file():
            raise IclError(f"{path} is not a bank: it has no bank.json. Make one with `icl init`.")
        #: Rises whenever anything has changed.
        self.version = 0
        self._signature_when_read: list[object] = []
        self._position = Position()
        self._thread_lock = threading.RLock()
        self.refresh()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """A lock cannot be copied or pickled, so a copy reads the folder afresh."""
        return BankStore, (self._path,)

    @property
    def task(self) -> Task:
        """The task of bank.json, with the changes to its classes since."""
        return self.state.task

    @property
    def has_holdout_of_earlier_pool(self) -> bool:
        pools = {drawn.pool_digest for drawn in self.rounds if drawn.holdout} | self.state.holdout_pools
        return bool(pools - {self.manifest.pool.digest})

    @property
    def share_picked_before_holdout(self) -> float:
        """What rounds had picked of the pool when the last of the hold-out was drawn from the rest."""
        ends = [position for position, drawn in enumerate(self.rounds) if drawn.holdout]
        earlier = self.rounds if self.state.holdout_pools else self.rounds[: max(ends, default=0)]
        picked = sum(
            len(drawn.examples) for drawn in earlier if not drawn.holdout and drawn.method != "random"
        )
        return min(1.0, picked / self.manifest.pool.rows)

    def pool_files(self, record: PoolRecord | None = None) -> PoolFiles:
        """Those of the bank's pool, or of one that is to replace it."""
        return PoolFiles(self._path, record or self.manifest.pool)

    def checkpoints(self, *, selecting: bool = False) -> CheckpointStore:
        return CheckpointStore(self._path, selecting)

    def cost_tracker(self, max_cost: float | None) -> CostTracker:
        """A tracker with this limit, whose requests go on the bank's record."""
        cost_tracker = CostTracker(plain_numbers(max_cost))
        self.record_spending(cost_tracker)
        return cost_tracker

    def record_spending(self, cost_tracker: CostTracker | None) -> None:
        _record_spending(self._path, cost_tracker)

    def refresh(self) -> None:
        """Reads what has changed. If the log has only grown, that is just its new lines."""
        with self._thread_lock:
            signature, before = self._files_signature(), self._signature_when_read
            if signature == before:
                return
            # If reading fails half way, the next call starts afresh.
            self._signature_when_read = []
            only_log_changed = bool(before) and signature[1:] == before[1:]
            grown = read_log(self._log, self._position) if only_log_changed else None
            if grown and grown[0]:
                entries, self._position = grown
                self.state.apply_entries(entries)
            else:
                self._read_everything()
            self._signature_when_read = signature
            self.version += 1

    @contextmanager
    def locked(self, purpose: str = "write") -> Iterator[None]:
        """Takes the bank's lock for the block, and reads any files that have changed."""
        # These refuse a link that leads out of the bank.
        for name in folder.LOG, folder.ROUNDS:
            inside(self._path, name)
        with folder.folder_lock(self._path, purpose):
            self.refresh()
            yield

    def record(self, answers: Sequence[Answer], changes: Sequence[ClassChange] = ()) -> Recorded:
        """Appends the changes to the classes, and the answers that change anything.

        No two answers are for the same text by the same person.
        """
        effects = list(map(self.state.effect, answers))
        events: list[Event] = list(changes)
        for answer, effect in zip(answers, effects, strict=True):
            is_held_out = answer.key in self.state.holdout
            if answer.holdout and not is_held_out:
                # People on the page get their hold-out from this pool. An export's may be from any.
                pool = self.manifest.pool.digest if answer.annotator else None
                events.append(answer.model_copy(update={"holdout_pool": pool}))
            elif effect != "unchanged":
                events.append(answer.model_copy(update={"holdout": is_held_out}))
        self.append(timed(events, self._position.latest_time))
        return Recorded(**Counter(effects))

    def change_classes(self, changes_for: Callable[..., Sequence[ClassChange]], *arguments: str) -> None:
        """Takes the lock itself, and records `changes_for(task, *arguments)`."""
        with self.locked():
            self.record([], changes_for(self.task, *arguments))

    def append(self, events: Sequence[Event]) -> None:
        if events:
            self._prepare_to_write()
            with self._thread_lock:
                append_log(self._log, events, self._position)
                self.refresh()

    def update_manifest(self, **parts: object) -> None:
        write_manifest(self._manifest_file, self.manifest.model_copy(update=parts))
        self.refresh()

    def add_rounds(self, records: Iterable[RoundRecord]) -> None:
        """Writes each under the next number, with its sheets."""
        for record in records:
            self._prepare_to_write()
            examples = {item.id: item.example(self.task, "The round") for item in record.items}
            # The sheets come first, since the round exists as soon as its record does.
            sheet = self.add_sheet(examples.values())
            for name, path in annotator_sheets(sheet, record.assigned).items():
                own = [examples[key] for key in record.assigned[name] if key in examples]
                write_sheet(path, self.task, self.manifest.pool.keep, own, name)
            write_round(sheet.with_suffix(".json"), record)
        self.refresh()

    def add_sheet(self, examples: Iterable[Example]) -> Path:
        """Writes it under a number that no sheet has, since someone may be filling that one in."""
        numbers = (file.stem.partition("-")[0] for file in (self._path / folder.ROUNDS).glob("*"))
        taken = [int(number) for number in numbers if number.isdecimal()]
        sheet = self._path / folder.ROUNDS / f"{max(taken, default=0) + 1:03}.csv"
        write_sheet(sheet, self.task, self.manifest.pool.keep, examples)
        return sheet

    def shown(self) -> dict[str, Shown]:
        """What is on the page, by the annotator's normalised name. A damaged file loses no answer."""
        with suppress(OSError, ValueError):
            return SHOWN_FILE.validate_json(stored_bytes(self._path / folder.SHOWN))
        return {}

    def show(self, annotator: str, text: Shown) -> None:
        shown = self.shown() | {normalize_name(annotator): text}
        latest = sorted(shown.items(), key=lambda entry: entry[1].since)[-limits.ANNOTATORS :]
        write_atomic(self._path / folder.SHOWN, SHOWN_FILE.dump_json(dict(latest), exclude_defaults=True))

    def refuse_overwriting(self, output: Path) -> None:
        refuse_overwriting(self._path, output)

    def entries(self) -> list[LogEntry]:
        return _whole_log(self._log)[0]

    def round_records(self) -> list[tuple[Path, RoundRecord]]:
        """Each round with its file. One that merging has brought in twice comes once."""
        records: dict[object, tuple[Path, RoundRecord]] = {}
        for file in self._round_files():
            for position, record in enumerate(sorted(read_rounds(file), key=lambda record: record.time)):
                records.setdefault(migrations.round_identity(record, file, position), (file, record))
        return list(records.values())

    def _prepare_to_write(self) -> None:
        # The manifest comes first, so that an icl-kit that cannot read what follows says why.
        if self._needs_migration:
            self.update_manifest()
        folder.write_git_files(self._path)

    def _read_everything(self) -> None:
        manifest, is_older = migrations.current_manifest(
            read_document(self._manifest_file), self._manifest_file
        )
        entries, position = _whole_log(self._log)
        state, rounds = LabelState(manifest.task), []
        for file, record in self.round_records():
            rounds.append(_as_round(file, record, manifest.task))
            state.offer(rounds[-1].examples, record.assigned, holdout=record.holdout)
        state.apply_entries(entries)
        self.manifest, self.rounds, self.state, self._position = manifest, rounds, state, position
        self._needs_migration = is_older

    def _round_files(self) -> list[Path]:
        files = (file for file in (self._path / folder.ROUNDS).glob("*.json") if file.stem.isdecimal())
        return sorted(files, key=lambda file: int(file.stem))

    def _files_signature(self) -> list[object]:
        """The log's size and time come first, and then all that appending to it leaves as it is."""
        files = [file for file in (self._log, self._manifest_file, *self._round_files()) if file.exists()]
        log, *others = [
            (status.st_ino, status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)
        ] or [(0, 0, 0)]
        return [log, log[0], *others]


@contextmanager
def new_bank(
    path: Path, manifest: Manifest, answers: Sequence[Answer], spent: CostTracker | None
) -> Iterator[PoolFiles]:
    """The block writes the pool. bank.json comes last, so a folder that has one is complete."""
    with folder.creating(path):
        yield PoolFiles(path, manifest.pool)
        append_log(path / folder.LOG, timed(answers), Position())
        write_manifest(path / folder.MANIFEST, manifest)
    _record_spending(path, spent)


def refuse_overwriting(bank: Path, output: Path, *inputs: Path) -> None:
    """Refuses an output file that would replace one of the bank's own files, or one of the `inputs`."""
    for name in folder.ROUNDS, folder.MODELS:
        if output.resolve().is_relative_to((bank / name).resolve()):
            raise IclError(f"{bank / name} is for the bank's {name} alone. Use another folder.")
    protected = [*inputs, *(file for pattern in folder.OWN_FILES for file in bank.glob(pattern))]
    if output.exists() and any(file.exists() and output.samefile(file) for file in protected):
        raise IclError(f"{output} is an input or belongs to the bank, and would be lost. Use another name.")


def _record_spending(bank: Path, cost_tracker: CostTracker | None) -> None:
    if cost_tracker:
        cost_tracker.save_with(SpendingFile(bank).save)


def _whole_log(path: Path) -> tuple[list[LogEntry], Position]:
    read = read_log(path, Position())
    assert read
    return read


def _as_round(file: Path, stored: RoundRecord, task: Task) -> Round:
    sheet = file.with_suffix(".csv")
    return Round(
        number=int(file.stem),
        method=stored.method,
        examples=[item.example(task, file) for item in stored.items],
        sheet=sheet,
        holdout=stored.holdout,
        remaining=stored.remaining,
        pool_digest=stored.pool,
        sheets=annotator_sheets(sheet, stored.assigned),
        _answer_columns=answer_columns(task),
    )
