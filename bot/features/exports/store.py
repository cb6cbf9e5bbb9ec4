"""The queries with which an export reads many turns at once."""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.records import Message, MessageRole, ModelUsage, Session, Thread, Turn
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import feedback, messages, sessions, turns, usage


def find_session(conn: Connection, session_id: str) -> Session | None:
    row = conn.execute(sa.select(*columns_of(Session, sessions)).where(sessions.c.id == session_id)).first()
    return Session(*row) if row else None


def turns_by_id(conn: Connection, turn_ids: Collection[str]) -> dict[str, Turn]:
    rows = conn.execute(sa.select(*columns_of(Turn, turns)).where(turns.c.id.in_(turn_ids)))
    return {row.id: Turn(*row) for row in rows}


def usage_of(conn: Connection, turn_ids: Collection[str]) -> dict[str, list[ModelUsage]]:
    found: dict[str, list[ModelUsage]] = {turn_id: [] for turn_id in turn_ids}
    query = sa.select(usage.c.turn_id, *columns_of(ModelUsage, usage)).where(usage.c.turn_id.in_(turn_ids))
    for row in conn.execute(query.order_by(usage.c.id)):
        found[row[0]].append(ModelUsage(*row[1:]))
    return found


def scores_of(conn: Connection, turn_ids: Collection[str]) -> dict[str, int]:
    """Return each turn's 👍 minus its 👎, counting only each person's latest reaction."""
    query = sa.select(feedback.c.turn_id, feedback.c.person_key, feedback.c.value).order_by(feedback.c.at)
    rows = conn.execute(query.where(feedback.c.turn_id.in_(turn_ids), feedback.c.value != 0))
    scores = dict.fromkeys(turn_ids, 0)
    latest = {(turn_id, person): value for turn_id, person, value in rows}
    for (turn_id, _), value in latest.items():
        scores[turn_id] += value
    return scores


def earlier_tries(conn: Connection, requests: Collection[Message], thread: Thread) -> dict[str, list[int]]:
    """Find the earlier turns that answered the same requests.

    The result maps each request's turn id to the ids of those turns' last messages, the latest first. A request that is
    retried keeps its source and its time. Its first turn may belong to the session that a fork came from.
    """
    by_source = {(request.source, request.created_at): request for request in requests if request.source}
    same_turn = messages.alias()
    last = sa.select(sa.func.max(same_turn.c.id)).where(same_turn.c.turn_id == messages.c.turn_id).scalar_subquery()
    query = (
        sa.select(messages.c.source, messages.c.created_at, last)
        .join_from(messages, sessions)
        .where(
            messages.c.source.in_({source for source, _ in by_source}),
            messages.c.role != MessageRole.CONTEXT,
            *(sessions.c[name] == value for name, value in values_of(thread).items()),
        )
    )
    found: dict[str, set[int]] = {}
    for source, at, last_id in conn.execute(query):
        message = by_source.get((source, at))
        if message and last_id < message.id:
            found.setdefault(message.turn_id, set()).add(last_id)
    return {turn_id: sorted(last_ids, reverse=True) for turn_id, last_ids in found.items()}
