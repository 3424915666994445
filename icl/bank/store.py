"""A bank's folder: reads its files into a state, and writes changes under a lock."""

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from icl.bank.exchange.sheets import annotator_sheets, answer_columns
from icl.bank.formats import (
    FORMAT,
    AnswerLine,
    ClassLine,
    LogLine,
    RoundRecord,
    read_manifest,
    read_rounds,
    write_manifest,
)
from icl.bank.log.events import Answer, ClassChange, HoldOut, Label, Offer
from icl.bank.log.file import LogEntry, Position, append_log, read_log, timed
from icl.bank.log.git_files import write_git_files
from icl.bank.log.state import LabelState
from icl.bank.records import Recorded, Round
from icl.core.errors import IclError, located
from icl.core.files import inside, writing
from icl.tasks.task import Task

#: How long to wait for another process to release a lock.
LOCK_SECONDS = 120


class BankStore:
    """Holds the `manifest`, the `rounds` and the label `state`, as of the last `refresh`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "labels.jsonl"
        if not (path / "bank.json").is_file():
            raise IclError(f"{path} is not a bank: it has no bank.json. Make one with `icl init`.")
        #: Rises whenever anything has changed.
        self.version = 0
        self._signature_when_read: list[object] = []
        self._position = Position()
        self._thread_lock = threading.RLock()
        self.refresh()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """A lock cannot be copied or pickled, so a copy reads the folder afresh."""
        return BankStore, (self.path,)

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

    def refresh(self) -> None:
        """Reads what has changed. If the log has only grown, that is just its new lines."""
        with self._thread_lock:
            signature, before = self._files_signature(), self._signature_when_read
            if signature == before:
                return
            # If reading fails half way, the next call starts afresh.
            self._signature_when_read = []
            only_log_changed = bool(before) and signature[1:] == before[1:]
            grown = read_log(self.log, self._position) if only_log_changed else None
            if grown and grown[0]:
                entries, self._position = grown
                apply_entries(self.state, entries)
            else:
                self._read_everything()
            self._signature_when_read = signature
            self.version += 1

    @contextmanager
    def locked(self, purpose: str = "write") -> Iterator[None]:
        """Takes the bank's lock for the block, and reads any files that have changed."""
        # These refuse a link that leads out of the bank.
        for name in self.log.name, "rounds":
            inside(self.path, name)
        with folder_lock(self.path, purpose):
            self.refresh()
            yield

    def record(
        self, answers: Sequence[Answer], changes: Sequence[ClassChange] = (), held_out: Collection[str] = ()
    ) -> Recorded:
        """Appends the changes to the classes, and the answers that change anything.

        No two answers are for the same text by the same person. `held_out` has the keys of texts that join
        the hold-out. The caller holds the lock.
        """
        holdout = self.state.holdout
        effects = list(map(self.state.effect, answers))
        lines: list[LogLine] = list(map(ClassLine.of, changes))
        for answer, effect in zip(answers, effects, strict=True):
            key = answer.example.key
            joins_holdout = key in held_out and key not in holdout
            if effect != "unchanged" or joins_holdout:
                # A line with a name needs the newest format anyway.
                pool = self.manifest.pool.digest if joins_holdout and answer.annotator else None
                lines.append(
                    AnswerLine.of(answer, holdout=key in holdout or joins_holdout, holdout_pool=pool)
                )
        self.append(timed(lines, self._position.latest_time))
        return Recorded(**Counter(effects))

    def append(self, lines: Sequence[LogLine]) -> None:
        """The caller holds the lock."""
        if not lines:
            return
        if any(line.needs_newest_format for line in lines):
            self.require_newest_format()
        write_git_files(self.path)
        with self._thread_lock:
            append_log(self.log, lines, self._position)
            self.refresh()

    def require_newest_format(self) -> None:
        """The whole migration, since each format only adds to the last. The caller holds the lock.

        It comes before the first new kind of line, so that an older icl-kit says what is wrong.
        """
        if self.manifest.format < FORMAT:
            self.update_manifest(format=FORMAT)

    def update_manifest(self, **parts: object) -> None:
        """Replaces parts of bank.json. The caller holds the lock."""
        write_manifest(self.path, self.manifest.model_copy(update=parts))
        self.refresh()

    def next_sheet(self) -> Path:
        """The path for a new round's sheet. It is never one that exists, which someone may be filling in."""
        numbers = (file.stem.partition("-")[0] for file in (self.path / "rounds").glob("*"))
        taken = [int(number) for number in numbers if number.isdecimal()]
        return self.path / "rounds" / f"{max(taken, default=0) + 1:03}.csv"

    def entries(self) -> list[LogEntry]:
        return _whole_log(self.log)[0]

    def round_records(self) -> list[tuple[Path, RoundRecord]]:
        """Each round with its file. One that merging has brought in twice comes once."""
        records: dict[object, tuple[Path, RoundRecord]] = {}
        for file in self._round_files():
            for position, record in enumerate(sorted(read_rounds(file), key=lambda record: record.time)):
                records.setdefault(
                    record.model_dump_json() if record.time else (file, position), (file, record)
                )
        return list(records.values())

    def _read_everything(self) -> None:
        # First only to refuse a newer format. The manifest that counts is read after the log, because an
        # older icl-kit writes a new class to the manifest before it writes that class's first label.
        read_manifest(self.path)
        entries, position = _whole_log(self.log)
        manifest = read_manifest(self.path)
        state, rounds = LabelState(manifest.task), []
        for file, record in self.round_records():
            rounds.append(_as_round(file, record, manifest.task))
            assigned = {name: set(ids) for name, ids in record.assigned.items()}
            for example in rounds[-1].examples:
                state.apply(
                    Offer(example, tuple(name for name, ids in assigned.items() if example.id in ids))
                )
                if record.holdout:
                    state.apply(HoldOut(example))
        apply_entries(state, entries)
        self.manifest, self.rounds, self.state, self._position = manifest, rounds, state, position

    def _round_files(self) -> list[Path]:
        files = (file for file in (self.path / "rounds").glob("*.json") if file.stem.isdecimal())
        return sorted(files, key=lambda file: int(file.stem))

    def _files_signature(self) -> list[object]:
        """The log's size and time come first, and then all that appending to it leaves as it is."""
        files = [file for file in (self.log, self.path / "bank.json", *self._round_files()) if file.exists()]
        log, *others = [
            (status.st_ino, status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)
        ] or [(0, 0, 0)]
        return [log, log[0], *others]


def apply_entries(state: LabelState, entries: Iterable[LogEntry]) -> None:
    """Raises if a label that still counts for someone does not suit the task."""
    places = {}
    for _, place, line in entries:
        for event in line.events(state.task, place):
            with located(place):
                state.apply(event)
            if isinstance(event, Label):
                places[event.example.key] = place
    for key, place in places.items():
        with located(place):
            for label in state.labels.get(key), *state.answers[key].votes.values():
                if label is not None:
                    state.task.output_type.check_stored(label)


@contextmanager
def folder_lock(bank: Path, purpose: str = "write") -> Iterator[None]:
    """Each `purpose` has a lock of its own, so that labelling can go on while another process selects."""
    with writing(bank):
        try:
            lock = FileLock(inside(bank, f".{purpose}.lock")).acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise IclError(f"Another process is busy with {bank}. Try again when it ends.") from None
    with lock:
        yield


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


def refuse_overwriting(bank: Path, output: Path, *inputs: Path) -> None:
    """Refuses an output file that would replace one of the bank's own files, or one of the `inputs`."""
    patterns = (
        "labels.jsonl",
        "bank.json",
        "spending.json",
        "pool-*.gz",
        "space-*",
        "anchors-*",
        "sample-*",
        "inputs-*",
        "index-*",
        "rounds/*",
    )
    protected = [*inputs, *(file for pattern in patterns for file in bank.glob(pattern))]
    if output.resolve().parent == (bank / "rounds").resolve():
        raise IclError(f"{output.parent} is for the bank's rounds alone. Use another folder.")
    if output.exists() and any(file.exists() and output.samefile(file) for file in protected):
        raise IclError(f"{output} is an input or belongs to the bank, and would be lost. Use another name.")
