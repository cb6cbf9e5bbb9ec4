"""Reads pages of a session's messages and of runs, newest first. `before` is an id, or 0 for the first page."""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.records import Message, Run
from storage.reports.visible_sessions import AccessScope, redact_messages
from storage.schema.columns import columns_of
from storage.schema.tables import messages, runs, sessions, turns

_MAX_ID = 2**63 - 1


def messages_of(conn: Connection, scope: AccessScope, session_id: str, limit: int, before: int) -> list[Message]:
    """Return a page of a session's messages from all branches, as far as the viewer may see them."""
    joined = messages.join(turns).join(sessions, sessions.c.id == turns.c.session_id)
    query = sa.select(*columns_of(Message, messages)).select_from(joined)
    query = query.where(messages.c.session_id == session_id, scope.turn, messages.c.id < (before or _MAX_ID))
    rows = conn.execute(query.order_by(messages.c.id.desc()).limit(limit))
    return redact_messages(conn, scope, session_id, [Message(*row) for row in rows])


def runs_of(conn: Connection, origin: str, limit: int, before: int) -> list[Run]:
    """Return a page of the runs of one webhook route, job or workflow."""
    query = sa.select(*columns_of(Run, runs)).where(runs.c.origin == origin, runs.c.id < (before or _MAX_ID))
    return [Run(*row) for row in conn.execute(query.order_by(runs.c.id.desc()).limit(limit))]
