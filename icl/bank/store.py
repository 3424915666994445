"""Reads a bank's folder into a state, and writes changes under a lock.

Only the store and its parts touch the folder: `folder`, `formats`, `log.events` and `pool_files`.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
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
from icl.bank.log.blinding import hidden_columns
from icl.bank.log.events import (
    Answer,
    ClassChange,
    Event,
    LogEntry,
    Position,
    append_log,
    as_line,
    new_id,
    read_log,
)
from icl.bank.log.state import LabelState
from icl.bank.pool_files import PoolFiles
from icl.bank.records import Recorded, Round
from icl.core import limits
from icl.core.errors import IclError
from icl.core.files import inside, stored_bytes, write_atomic
from icl.core.hashing import digest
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
        self._held_locks: set[tuple[str, int]] = set()
        self._event_ids: Iterator[str] | None = None
        self.refresh()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """A lock cannot be copied or pickled, so a copy reads the folder afresh."""
        return BankStore, (self._path,)

    @property
    def task(self) -> Task:
        """The task of bank.json, with the changes to its classes since."""
        return self.state.task

    @property
    def identity(self) -> str:
        """Tells the bank from any other, also from a copy, or a later one in the same folder."""
        return digest(str(self._path.resolve()), self.manifest.id)[:16]

    @property
    def has_holdout_of_earlier_pool(self) -> bool:
        pools = {drawn.pool_digest for drawn in self.rounds if drawn.holdout} | self.state.holdout_pools
        return bool(pools - {self.manifest.pool.digest})

    @property
    def share_picked_before_holdout(self) -> float:
        """What rounds had picked of the texts that the hold-out's rows were drawn from, on the mean."""
        picked, total = 0, 0.0
        for record in self._round_records:
            if record.holdout:
                total += picked * (len(record.items) if record.leftovers is None else record.leftovers)
            elif record.method != "random":
                picked += len(record.items)
        # The page draws from the reserve, of which only older rounds knew nothing.
        on_page = len(self.state.holdout) - sum(
            len(one.items) + len(one.joining) for one in self._round_records if one.holdout
        )
        older = (
            one
            for one in self._round_records
            if one.leftovers is None and one.method != "random" and not one.holdout
        )
        total += on_page * sum(len(one.items) for one in older) if self.state.holdout_pools else 0
        return min(1.0, total / self.manifest.pool.rows / max(len(self.state.holdout), 1))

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
            orders = [entry.order for entry in grown.entries] if grown and not grown.older_lines else []
            if grown and orders and min(orders) > self.state.latest:
                self._position = grown.end
                self.state.apply_entries(grown.entries)
            else:
                self._read_everything()
            self._signature_when_read = signature
            self.version += 1

    @contextmanager
    def locked(self, purpose: str = "write") -> Iterator[None]:
        """Takes the bank's lock for the block, unless this thread has it, and reads what has changed."""
        if (holder := (purpose, threading.get_ident())) in self._held_locks:
            yield
            return
        # These refuse a link that leads out of the bank.
        for name in folder.LOG, folder.ROUNDS:
            inside(self._path, name)
        with folder.folder_lock(self._path, purpose):
            self._held_locks.add(holder)
            try:
                self.refresh()
                yield
            finally:
                self._held_locks.remove(holder)

    @contextmanager
    def write(self, write_id: str) -> Iterator[bool]:
        """Takes the lock for a write that its sender may repeat, and yields whether it is new."""
        if not re.fullmatch(r"[\w-]{8,64}", write_id, re.ASCII):
            raise IclError("A write's id has 8 to 64 letters, digits, - and _.")
        with self.locked():
            self._event_ids = _event_ids(write_id)
            try:
                yield next(_event_ids(write_id)) not in self.state.events
            finally:
                self._event_ids = None

    def record(self, answers: Sequence[Answer], changes: Sequence[ClassChange] = ()) -> Recorded:
        """Appends the changes to the classes, and the answers that change anything, as one unit.

        No two answers are for the same text by the same person.
        """
        effects = list(map(self.state.effect, answers))
        events: list[Event] = list(changes)
        for answer, effect in zip(answers, effects, strict=True):
            is_held_out = answer.key in self.state.holdout
            if answer.source == "model":
                events += [answer] * (effect != "unchanged")
            elif answer.holdout and not is_held_out:
                # People on the page get their hold-out from this pool. An export's may be from any.
                pool = self.manifest.pool.digest if answer.annotator else None
                events.append(answer.model_copy(update={"holdout_pool": pool}))
            elif effect != "unchanged":
                events.append(answer.model_copy(update={"holdout": is_held_out, "confirms": False}))
            elif (earlier := self.state.answers.get(answer.key)) and earlier.is_vouched_for(answer):
                events.append(answer)
        self.append(_following(self.state, events, self._event_ids))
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

    @property
    def shown_columns(self) -> list[str]:
        """The kept columns that people see while they label."""
        hidden = hidden_columns(self.state)
        return [column for column in self.manifest.pool.keep if column not in hidden]

    def add_rounds(self, records: Iterable[RoundRecord]) -> None:
        """Writes each under the next number, with its sheets."""
        for record in records:
            self._prepare_to_write()
            examples = {item.id: item.example(self.task, "The round") for item in record.items}
            # The sheets come first, since the round exists as soon as its record does.
            sheet = self.add_sheet(examples.values())
            for name, path in annotator_sheets(sheet, record.assigned).items():
                own = [examples[key] for key in record.assigned[name] if key in examples]
                write_sheet(path, self.task, self.shown_columns, own, name)
            write_round(sheet.with_suffix(".json"), record)
        self.refresh()

    def add_sheet(self, examples: Iterable[Example]) -> Path:
        """Writes it under a number that no sheet has, since someone may be filling that one in."""
        numbers = (file.stem.partition("-")[0] for file in (self._path / folder.ROUNDS).glob("*"))
        taken = [int(number) for number in numbers if number.isdecimal()]
        sheet = self._path / folder.ROUNDS / f"{max(taken, default=0) + 1:03}.csv"
        write_sheet(sheet, self.task, self.shown_columns, examples)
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
        return _whole_log(self._log, self.manifest.task)[0]

    def round_records(self) -> list[tuple[Path, RoundRecord]]:
        """Each round with its file. One that merging has brought in twice comes once."""
        records: dict[object, tuple[Path, RoundRecord]] = {}
        for file in self._round_files():
            for position, record in enumerate(sorted(read_rounds(file), key=lambda record: record.time)):
                records.setdefault(migrations.round_identity(record, file, position), (file, record))
        return list(records.values())

    def _prepare_to_write(self) -> None:
        # The manifest comes first, so that an icl-kit that cannot read what follows says why.
        if self._has_older_manifest:
            self.update_manifest()
        if self._has_older_lines:
            lines = (as_line(entry.event) for entry in sorted(self.entries(), key=lambda entry: entry.order))
            write_atomic(self._log, "".join(dict.fromkeys(lines)))
            self.refresh()
        folder.write_git_files(self._path)

    def _read_everything(self) -> None:
        manifest, is_older = migrations.current_manifest(
            read_document(self._manifest_file), self._manifest_file
        )
        entries, position, has_older_lines = _whole_log(self._log, manifest.task)
        state, rounds = LabelState(manifest.task), []
        for file, record in (records := self.round_records()):
            rounds.append(_as_round(file, record, manifest.task))
            state.offer(rounds[-1].examples, record.assigned, record.reused_names, holdout=record.holdout)
            state.holdout.update(record.joining)
        state.apply_entries(entries)
        self._round_records = [record for _, record in records]
        self.manifest, self.rounds, self.state, self._position = manifest, rounds, state, position
        self._has_older_manifest, self._has_older_lines = is_older, has_older_lines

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
        append_log(path / folder.LOG, _following(LabelState(manifest.task), answers), Position())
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


def _event_ids(write_id: str) -> Iterator[str]:
    return (f"{write_id}.{number}" for number in count())


def _following(state: LabelState, events: Sequence[Event], ids: Iterator[str] | None = None) -> list[Event]:
    """The events as they follow all that the state has."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    stamps = zip(events, ids or _event_ids(new_id()), count(state.latest[0] + 1), strict=False)
    stamped = [
        one.model_copy(update={"event": event, "step": step, "time": time}) for one, event, step in stamps
    ]
    return list(state.linked(stamped))


def _whole_log(path: Path, task: Task) -> tuple[list[LogEntry], Position, bool]:
    """All its events, where they end, and whether any line has an older format."""
    content = read_log(path, Position())
    assert content
    entries = [*migrations.as_entries(content.older_lines, task), *content.entries]
    return entries, content.end, bool(content.older_lines)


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
