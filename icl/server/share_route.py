"""The route of the page's section on the classes' shares."""

import asyncio
from functools import lru_cache
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool

from icl.bank.bank import Bank, for_another_thread, store_of
from icl.bank.quality.shares import quiet_shares
from icl.core.errors import IclError

RESULTS_KEPT = 8


def add_share_route(router: APIRouter, served: Bank) -> None:
    # Requests wait here, and not in the threads that also save answers.
    bank, lock = for_another_thread(served), asyncio.Lock()

    @lru_cache(RESULTS_KEPT)
    def estimate(by: str, _version: int) -> dict[str, Any]:
        shares = quiet_shares(store_of(bank), bank.labelled_set(), by=by or None)
        return {"rows": shares.as_rows(), "total": shares.rows, "notes": shares.notes}

    def view(by: str) -> dict[str, Any]:
        if not bank.task.output_type.has_labels:
            return {"columns": None}
        try:
            return estimate(by, store_of(bank).version) | {"columns": bank.kept_columns}
        except IclError as error:
            return {"problem": str(error), "columns": bank.kept_columns}

    @router.get("/shares")
    async def shares(by: str = "") -> dict[str, Any]:
        async with lock:
            return await run_in_threadpool(view, by)
