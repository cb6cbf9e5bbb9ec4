"""Messages that wait in a session until the model reads them."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.columns import columns_of, values_of_new
from storage.records import File, Input, Mode, Person
from storage.sessions import in_place
from storage.tables import inputs, sessions

_INSERT = inputs.insert()
_UNREAD = sa.select(*columns_of(Input, inputs)).where(inputs.c.session_id == bindparam("key")).order_by(inputs.c.id)
_UPDATE = inputs.update().where(inputs.c.id == bindparam("key"))
_DELETE = inputs.delete().where(inputs.c.id == bindparam("key"))
# What has someone behind it is a subagent's report, and is never dropped.
_context = (
    inputs.c.session_id == bindparam("key"),
    inputs.c.mode == Mode.CONTEXT,
    sa.type_coerce(inputs.c.behalf, sa.Text) == "[]",
)
_BEYOND = sa.select(inputs.c.id).where(*_context).order_by(inputs.c.id.desc()).offset(bindparam("most"))
_GAP_SOURCE = "gap"
_GAP = sa.select(inputs.c.id).where(inputs.c.session_id == bindparam("key"), inputs.c.source == _GAP_SOURCE)
_ASKERS = sa.select(inputs.c.session_id, inputs.c.author).where(
    inputs.c.mode != Mode.CONTEXT, in_place(inputs.c.session_id)
)
_FROM = (
    sa.select(inputs.c.session_id, *columns_of(Input, inputs))
    .join(sessions)
    .where(
        inputs.c.source == bindparam("source"),
        sessions.c.account == bindparam("account"),
        sessions.c.place == bindparam("place"),
    )
)


def add(conn: Connection, session_id: str, message: Input) -> None:
    conn.execute(_INSERT, values_of_new(message) | {"session_id": session_id})


def unread(conn: Connection, session_id: str) -> list[Input]:
    return [Input(*row) for row in conn.execute(_UNREAD, {"key": session_id})]


def set_mode(conn: Connection, input_id: int, mode: Mode) -> None:
    conn.execute(_UPDATE, {"key": input_id, "mode": mode})


def set_content(conn: Connection, input_id: int, text: str, files: tuple[File, ...]) -> None:
    conn.execute(_UPDATE, {"key": input_id, "text": text, "files": files})


def remove(conn: Connection, input_id: int) -> None:
    conn.execute(_DELETE, {"key": input_id})


def trim_context(conn: Connection, session_id: str, most: int, note: str) -> None:
    """Keeps the latest `most` overheard messages. One input with the `note` takes the place of all the others."""
    if not (beyond := conn.scalars(_BEYOND, {"key": session_id, "most": most}).all()):
        return
    *dropped, oldest = beyond
    conn.execute(inputs.delete().where(inputs.c.id.in_(dropped)))
    gap = Input(0, Person("", "System"), note, Mode.CONTEXT, 0, _GAP_SOURCE)
    conn.execute(inputs.update().where(inputs.c.id == oldest).values(values_of_new(gap)))


def has_gap(conn: Connection, session_id: str) -> bool:
    """Whether overheard messages were dropped since the model last read."""
    return conn.scalar(_GAP, {"key": session_id}) is not None


def askers_in(conn: Connection, account: str, place: str) -> list[tuple[str, Person]]:
    """Each unread request in a place, as its session and its author."""
    return [(row.session_id, row.author) for row in conn.execute(_ASKERS, {"account": account, "place": place})]


def from_source(conn: Connection, account: str, place: str, source: str) -> list[tuple[str, Input]]:
    """What one platform message has become, with each input's session."""
    rows = conn.execute(_FROM, {"account": account, "place": place, "source": source})
    return [(row[0], Input(*row[1:])) for row in rows]
