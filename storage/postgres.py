"""PostgreSQL through psycopg: each write is a transaction of its own, kept in order by row locks."""

from collections.abc import Callable

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from storage.database import Database, T, run_collecting


class Postgres(Database):
    def __init__(self, url: sa.URL) -> None:
        super().__init__(create_async_engine(url, pool_size=10, pool_timeout=None, hide_parameters=True))

    async def _commit(self, work: Callable[[sa.Connection], T]) -> T:
        async def commit() -> T:
            async with self._engine.begin() as conn:
                result, callbacks = await conn.run_sync(run_collecting, work)
            for callback in callbacks:
                callback()
            return result

        return await self._to_the_end(commit())
