"""Queries on people's 👍 and 👎 on answers.

Each reaction has its own row, so that taking back the later of two reactions leaves the earlier in force.
"""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import Person
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import feedback, sessions, turns


@dataclass(frozen=True, slots=True)
class Feedback:
    """One person's 👍 or 👎 on the answer of a turn."""

    turn_id: str
    person: Person
    person_key: str
    """A key that is the same for all of one person's identities."""
    value: int
    """1 or -1, and 0 once the reaction is taken back."""
    at: float


@dataclass(frozen=True, slots=True)
class TurnRating:
    """A person's current feedback on a turn, with the session and the place of that turn."""

    feedback: Feedback
    session_id: str
    account: str
    place: str


_same = [feedback.c[name] == bindparam(f"its_{name}") for name in ("account", "place", "source")]
_TIME = sa.select(feedback.c.at).where(*_same)
_INSERT = feedback.insert()
_UPDATE = feedback.update().where(*_same)
_DELETE = feedback.delete().where(*_same)
_SINCE = (
    sa.select(turns.c.session_id, sessions.c.account, sessions.c.place, *columns_of(Feedback, feedback))
    .select_from(feedback.join(turns).join(sessions))
    .where(feedback.c.value != 0, feedback.c.at >= bindparam("since"))
    .order_by(feedback.c.at)
)


def put(conn: Connection, account: str, place: str, source: str, reaction: Feedback) -> None:
    """Store a reaction. Events can arrive in any order, so the latest by the platform's clock wins."""
    key = _key(account, place, source)
    stored_at = conn.scalar(_TIME, key)
    if stored_at is None:
        conn.execute(_INSERT, values_of(reaction) | {"account": account, "place": place, "source": source})
    elif stored_at < reaction.at:
        conn.execute(_UPDATE, values_of(reaction) | key)


def remove(conn: Connection, account: str, place: str, source: str) -> None:
    conn.execute(_DELETE, _key(account, place, source))


def latest_ratings(conn: Connection, since: float) -> list[TurnRating]:
    """Return each person's latest feedback on each turn, oldest first."""
    ratings = (TurnRating(Feedback(*row[3:]), *row[:3]) for row in conn.execute(_SINCE, {"since": since}))
    latest = {(rating.feedback.turn_id, rating.feedback.person_key): rating for rating in ratings}
    return sorted(latest.values(), key=lambda rating: rating.feedback.at)


def _key(account: str, place: str, source: str) -> dict[str, str]:
    return {"its_account": account, "its_place": place, "its_source": source}
