"""A query for a loop that reads all of its pending rows again at each wake-up.

Such a loop cannot ask for the new rows alone, because on PostgreSQL a lower id may commit after a higher one.
"""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from sqlalchemy import Connection

from storage.engine.database import Database

UNTHROTTLED_ROWS = 50
PAUSE_SECONDS_PER_ROW = 0.0002
MAX_PAUSE_SECONDS = 1.0

T = TypeVar("T")


class ThrottledQuery(Generic[T]):
    """Runs one account's query again and again, and pauses first in proportion to the size of the last result.

    With a long backlog, reading it again and again would otherwise take the time that is needed to work it off.
    """

    def __init__(self, db: Database, query: Callable[[Connection, str], list[T]], account: str) -> None:
        self._db = db
        self._query = query
        self._account = account
        self._last_count = 0

    async def rows(self) -> list[T]:
        excess = self._last_count - UNTHROTTLED_ROWS
        if excess > 0:
            await asyncio.sleep(min(excess * PAUSE_SECONDS_PER_ROW, MAX_PAUSE_SECONDS))
        rows = await self._db.read(self._query, self._account)
        self._last_count = len(rows)
        return rows
