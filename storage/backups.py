"""Records when the last backup was made."""

from sqlalchemy import Connection

from storage import tallies

TALLY = "backup"


def note(conn: Connection, at: float) -> None:
    tallies.count(conn, TALLY, at)


def last(conn: Connection) -> float | None:
    return tallies.time_of(conn, TALLY)
