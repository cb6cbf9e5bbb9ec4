"""The database queries of the gateways. They have no table of their own: their requests are inbox keys and messages."""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.queries.inbox import InboxKey
from storage.records import MessageRole, Person
from storage.schema.columns import values_of
from storage.schema.tables import inbox, messages, usage


def latest_revision(conn: Connection, key: InboxKey) -> str:
    """Return the revision of the newest inbox key that equals `key` in all other fields, or an empty string."""
    rest = {name: value for name, value in values_of(key).items() if name != "revision"}
    return conn.scalar(sa.select(inbox.c.revision).filter_by(**rest).order_by(inbox.c.id.desc()).limit(1)) or ""


def latest_event_ids(conn: Connection, account: str, place: str, kind: str, prefix: str, limit: int) -> list[str]:
    """Return the ids of the inbox events that start with `prefix`, the newest first."""
    query = sa.select(inbox.c.message).filter_by(account=account, place=place, kind=kind)
    # Compare a substring, because LIKE ignores case on SQLite.
    query = query.where(sa.func.substr(inbox.c.message, 1, len(prefix)) == prefix)
    return list(conn.scalars(query.order_by(inbox.c.id.desc()).limit(limit)))


def turns_from(conn: Connection, session_id: str, request_id: int, limit: int) -> list[tuple[str, Person]]:
    """Return the id and the requester of each turn of a session, from the turn that this message began."""
    query = sa.select(messages.c.turn_id, messages.c.author).filter_by(session_id=session_id, role=MessageRole.REQUEST)
    query = query.where(messages.c.id >= request_id).order_by(messages.c.id).limit(limit)
    return [(row.turn_id, row.author) for row in conn.execute(query)]


def token_totals(conn: Connection, turn_ids: Collection[str]) -> tuple[int, int]:
    """Return the total input tokens and output tokens of these turns."""
    sums = (sa.func.coalesce(sa.func.sum(column), 0) for column in (usage.c.input_tokens, usage.c.output_tokens))
    input_tokens, output_tokens = conn.execute(sa.select(*sums).where(usage.c.turn_id.in_(turn_ids))).one()
    return int(input_tokens), int(output_tokens)


def cancel_event(conn: Connection, key: InboxKey) -> bool:
    """Withdraw an inbox event. Returns False if it has already been handled."""
    unhandled = inbox.update().filter_by(**values_of(key)).where(inbox.c.payload.is_not(None))
    return conn.execute(unhandled.values(payload=None)).rowcount == 1
