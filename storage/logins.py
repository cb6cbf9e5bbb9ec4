"""One-time login links and the cookies that they are traded for. Only hashes are stored."""

import hashlib
import secrets

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.tables import logins

LINK_SECONDS = 3600
COOKIE_SECONDS = 30 * 86400

_VALID = (
    logins.c.digest == bindparam("digest"),
    logins.c.kind == bindparam("kind"),
    logins.c.expires_at > bindparam("now"),
)
_FIND = sa.select(logins.c.person).where(*_VALID)
_SPEND = logins.delete().where(*_VALID).returning(logins.c.person)


def new_link(conn: Connection, person: str, now: float) -> str:
    conn.execute(logins.delete().where(logins.c.expires_at <= now))
    return _issue(conn, "link", person, now + LINK_SECONDS)


def redeem(conn: Connection, link: str, now: float) -> str | None:
    """Spend a link for a cookie. None if it is unknown, used or too old."""
    person = conn.scalar(_SPEND, {"digest": _digest(link), "kind": "link", "now": now})
    return _issue(conn, "cookie", person, now + COOKIE_SECONDS) if person else None


def owner(conn: Connection, cookie: str, now: float) -> str | None:
    return conn.execute(_FIND, {"digest": _digest(cookie), "kind": "cookie", "now": now}).scalar_one_or_none()


def _issue(conn: Connection, kind: str, person: str, expires_at: float) -> str:
    token = secrets.token_urlsafe(24)
    conn.execute(logins.insert().values(digest=_digest(token), kind=kind, person=person, expires_at=expires_at))
    return token


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
