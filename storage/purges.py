"""The work that deletions have left to be done in the data folder. It is sealed, for it names what was deleted."""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.tables import purges


def add(conn: Connection, work: str) -> None:
    conn.execute(purges.insert().values(work=work))


def waiting(conn: Connection, most: int) -> dict[int, str]:
    """The oldest, by their ids."""
    return dict(conn.execute(sa.select(purges.c.id, purges.c.work).order_by(purges.c.id).limit(most)).tuples().all())


def remove(conn: Connection, keys: list[int]) -> None:
    conn.execute(purges.delete().where(purges.c.id.in_(keys)))
