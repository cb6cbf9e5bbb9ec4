"""For a loop that reads all of its rows again at each doorbell.

It can't ask for the new ones alone, since on PostgreSQL a lower id may commit after a higher one.
"""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from sqlalchemy import Connection

from storage.database import Database

FEW = 50
REST_FOR_EACH_ROW = 0.0002
LONGEST_REST = 1.0

T = TypeVar("T")


class Rereading(Generic[T]):
    """A few rows are read at once. Before many it rests in proportion, so that rereading never crowds out the work."""

    def __init__(self, db: Database, query: Callable[[Connection, str], list[T]], account: str) -> None:
        self._db = db
        self._query = query
        self._account = account
        self._count = 0

    async def rows(self) -> list[T]:
        if self._count > FEW:
            await asyncio.sleep(min((self._count - FEW) * REST_FOR_EACH_ROW, LONGEST_REST))
        rows = await self._db.read(self._query, self._account)
        self._count = len(rows)
        return rows
