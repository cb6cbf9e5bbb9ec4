"""The work that deletions have left to be done in the data folder. It is sealed, for it names what was deleted."""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.tables import purges


def add(conn: Connection, work: str) -> None:
    conn.execute(purges.insert().values(work=work))


def any_waiting(conn: Connection) -> bool:
    return conn.scalar(sa.select(purges.c.id).limit(1)) is not None


def waiting(conn: Connection) -> dict[int, str]:
    """By their ids, the oldest first."""
    return {row.id: row.work for row in conn.execute(purges.select().order_by(purges.c.id))}


def remove(conn: Connection, keys: list[int]) -> None:
    conn.execute(purges.delete().where(purges.c.id.in_(keys)))
