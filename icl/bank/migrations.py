"""Reads what banks of formats 1 and 2 hold. No other module knows of those formats.

Each format only adds to the last, so reading changes no file, and rewriting bank.json is the whole migration.
The log is append-only, so a migrated bank keeps its older lines and rounds for good.
"""

import re
from pathlib import Path

from icl.bank.formats import FORMAT, Manifest, RoundRecord
from icl.core.errors import IclError, validating
from icl.learners.inference_options import default_options
from icl.tasks.task import Task

_EXACT_TIME = re.compile(r"[2-8]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00")


def current_manifest(content: object, path: Path) -> tuple[Manifest, bool]:
    """The content of any bank.json in the newest format, and whether the file has an older one."""
    if isinstance(content, dict):
        if isinstance(version := content.get("format"), int) and version > FORMAT:
            raise IclError(
                f"{path.parent} has bank format {version}, and this icl-kit reads up to {FORMAT}. "
                "Upgrade icl-kit."
            )
        # Each bank used to name its own default method and model.
        content = {key: value for key, value in content.items() if key != "defaults"}
    with validating(path):
        stored = Manifest.model_validate(content)
    manifest = stored.model_copy(update={"format": FORMAT})
    if "pipeline" not in stored.model_fields_set:
        manifest = manifest.model_copy(update={"pipeline": default_options(stored.task)})
    return manifest, stored.format < FORMAT


def is_exact_time(time: str) -> bool:
    """Whether a line's time can order it and tell it from its like. Older lines have whole seconds."""
    return bool(_EXACT_TIME.fullmatch(time))


def round_identity(record: RoundRecord, file: Path, position: int) -> object:
    """What two entries share if they are one round. Older rounds have no time, and may be equal by chance."""
    return record.model_dump_json() if record.time else (file, position)


def classes_outside_log(copy: Manifest, task: Task) -> list[str]:
    """The classes that only a copy's bank.json has, which is where older formats added them."""
    return [name for name in copy.task.classes if not task.output_type.find_class(name)]
