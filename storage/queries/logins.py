"""Queries on one-time login links, the cookies that they are exchanged for, and API tokens. Only hashes are stored."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import Person
from storage.schema.columns import columns_of, new_id, values_of
from storage.schema.tables import logins

LINK_SECONDS = 3600
COOKIE_SECONDS = 30 * 86400
TOKEN_PREFIX = "th_"

LoginKind = Literal["link", "cookie", "token"]


@dataclass(frozen=True, slots=True)
class StoredLogin:
    """A login link, a browser's cookie or an API token, without its secret."""

    id: str
    """Names the login in lists. It grants no access."""
    kind: LoginKind
    person: Person
    label: str
    created_at: float
    expires_at: float


_unexpired = logins.c.expires_at > bindparam("now")
_valid = (logins.c.digest == bindparam("digest"), logins.c.kind == bindparam("kind"), _unexpired)
_ALL = sa.select(*columns_of(StoredLogin, logins)).order_by(logins.c.created_at.desc())
_FIND = _ALL.where(*_valid)
_USE_UP = logins.delete().where(*_valid).returning(logins.c.person)


def new_link(conn: Connection, person: Person, now: float) -> str:
    """Create a one-time login link, and return its secret."""
    conn.execute(logins.delete().where(logins.c.expires_at <= now))
    return _issue(conn, StoredLogin(new_id(), "link", person, "", now, now + LINK_SECONDS))


def new_token(conn: Connection, person: Person, label: str, now: float, seconds: float) -> str:
    """Create an API token, and return its secret."""
    return _issue(conn, StoredLogin(new_id(), "token", person, label, now, now + seconds))


def redeem(conn: Connection, link: str, now: float, label: str = "") -> str | None:
    """Exchange a link's secret for a cookie's secret. Return None if the link is unknown, used or too old."""
    person = conn.scalar(_USE_UP, {"digest": _digest(link), "kind": "link", "now": now})
    return _issue(conn, StoredLogin(new_id(), "cookie", person, label, now, now + COOKIE_SECONDS)) if person else None


def find(conn: Connection, kind: LoginKind, secret: str, now: float) -> StoredLogin | None:
    row = conn.execute(_FIND, {"digest": _digest(secret), "kind": kind, "now": now}).first()
    return StoredLogin(*row) if row else None


def list_active(conn: Connection, now: float, people: Collection[str] | None = None) -> list[StoredLogin]:
    """Return the unexpired logins of everyone, or of these people, newest first."""
    query = _ALL.where(_unexpired) if people is None else _ALL.where(_unexpired, logins.c.person_id.in_(people))
    return [StoredLogin(*row) for row in conn.execute(query, {"now": now})]


def revoke(conn: Connection, login_ids: Collection[str]) -> int:
    return conn.execute(logins.delete().where(logins.c.id.in_(login_ids))).rowcount


def _issue(conn: Connection, login: StoredLogin) -> str:
    # Only letters and digits, which no chat client mistakes for markup.
    secret = (TOKEN_PREFIX if login.kind == "token" else "") + secrets.token_hex(24)
    conn.execute(logins.insert(), values_of(login) | {"digest": _digest(secret), "person_id": login.person.id})
    return secret


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
