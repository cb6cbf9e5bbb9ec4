"""Queries on whether the bot is paused, and by whom."""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.records import Person
from storage.schema.tables import pauses

_WHO = sa.select(pauses.c.person)
_PAUSE = sa.text("INSERT INTO pauses (scope, person) VALUES ('all', :person) ON CONFLICT DO NOTHING").bindparams(
    sa.bindparam("person", type_=pauses.c.person.type)
)


def paused_by(conn: Connection) -> Person | None:
    return conn.execute(_WHO).scalar_one_or_none()


def pause(conn: Connection, person: Person) -> None:
    conn.execute(_PAUSE, {"person": person})


def resume(conn: Connection) -> None:
    conn.execute(pauses.delete())
