"""Queries on the work that deletions have left to do in the data folder.

The work is encrypted, since it names what was deleted.
"""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.schema.tables import purges


def add(conn: Connection, work: str) -> None:
    conn.execute(purges.insert().values(work=work))


def any_waiting(conn: Connection) -> bool:
    return conn.scalar(sa.select(purges.c.id).limit(1)) is not None


def waiting(conn: Connection) -> dict[int, str]:
    """Return the waiting work by its id, oldest first."""
    return {row.id: row.work for row in conn.execute(purges.select().order_by(purges.c.id))}


def remove(conn: Connection, keys: list[int]) -> None:
    conn.execute(purges.delete().where(purges.c.id.in_(keys)))
