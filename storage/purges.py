"""The work that deletions have left to be done in the data folder. It is sealed, for it names what was deleted."""

from sqlalchemy import Connection

from storage.tables import purges


def add(conn: Connection, work: str) -> None:
    conn.execute(purges.insert().values(work=work))


def waiting(conn: Connection, most: int) -> dict[int, str]:
    """The oldest, by their ids."""
    return {row.id: row.work for row in conn.execute(purges.select().order_by(purges.c.id).limit(most))}


def remove(conn: Connection, keys: list[int]) -> None:
    conn.execute(purges.delete().where(purges.c.id.in_(keys)))
