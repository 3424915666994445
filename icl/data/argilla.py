"""Lays out Argilla's nested records as the rows of its flat export, so that both are read as one table."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

#: What `to_disk` writes into its folder.
RECORDS_FILE, SETTINGS_FILE = "records.json", ".argilla/settings.json"
#: The endings of a question's columns: its answers, who gave each, and whether each was submitted.
RESPONSES, USERS, STATUSES = ".responses", ".responses.users", ".responses.status"
SUGGESTION = ".suggestion"
#: The cell that says how many submitted answers complete a record.
MIN_SUBMITTED = "_min_submitted"


def flat_record(record: Any) -> Any:
    """Anything but a nested record of Argilla's is returned as it is."""
    if not (isinstance(record, Mapping) and "fields" in record and "responses" in record):
        return record
    with suppress(AttributeError, KeyError, TypeError):
        flat = {
            "id": record.get("id"),
            "_server_id": record.get("_server_id"),
            "status": record.get("status"),
        }
        flat = {**(record.get("metadata") or {}), **flat, **record["fields"]}
        for question, responses in record["responses"].items():
            flat[question + RESPONSES] = [one["value"] for one in responses]
            flat[question + USERS] = [one.get("user_id") for one in responses]
            if any("status" in one for one in responses):
                flat[question + STATUSES] = [one.get("status") for one in responses]
        for question, suggestion in (record.get("suggestions") or {}).items():
            flat[question + SUGGESTION] = suggestion["value"]
            flat[f"{question}{SUGGESTION}.score"] = suggestion.get("score")
        return flat
    return record


def settings_cells(records: Path) -> dict[str, str]:
    """What the settings that `to_disk` wrote beside a file say about each of its rows."""
    with suppress(OSError, KeyError, RecursionError, TypeError, ValueError):
        settings = json.loads((records.parent / SETTINGS_FILE).read_bytes())
        return {MIN_SUBMITTED: str(int(settings["distribution"]["min_submitted"]))}
    return {}
