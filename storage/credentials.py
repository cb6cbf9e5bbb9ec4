"""Tokens and the like. They are sealed before they reach the database."""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.keyring import Keyring
from storage.tables import credentials

_ADD = sa.text(
    "INSERT INTO credentials (name, sealed, expires_at) VALUES (:name, :sealed, :expires_at) ON CONFLICT DO NOTHING"
)


def get(conn: Connection, keys: Keyring, name: str, now: float) -> str | None:
    """One that no key opens counts as absent, so that its owner can sign in again."""
    row = conn.execute(sa.select(credentials).where(credentials.c.name == name)).first()
    return keys.open(name, row.sealed) if row and (row.expires_at is None or row.expires_at > now) else None


def swap(
    conn: Connection, keys: Keyring, name: str, old: str | None, new: str | None, now: float, ttl: float | None = None
) -> bool:
    """Store or delete a value, if it still is `old`."""
    conn.execute(credentials.delete().where(credentials.c.expires_at <= now))
    this = credentials.c.name == name
    sealed = conn.scalar(sa.select(credentials.c.sealed).where(this).with_for_update())
    if (keys.open(name, sealed) if sealed else None) != old:
        return False
    if new is None:
        conn.execute(credentials.delete().where(this))
        return True
    values = {"name": name, "sealed": keys.seal(name, new), "expires_at": now + ttl if ttl else None}
    return conn.execute(credentials.update().where(this) if sealed else _ADD, values).rowcount == 1


def put(conn: Connection, keys: Keyring, name: str, value: str | None, now: float, ttl: float | None = None) -> None:
    """Store or delete a value, whatever it was."""
    conn.execute(credentials.delete().where(credentials.c.name == name))
    if value is not None:
        swap(conn, keys, name, None, value, now, ttl)


def lock_matching(conn: Connection, keys: Keyring, pattern: str, now: float) -> dict[str, str]:
    """The expiring values whose names match a LIKE pattern, locked until the transaction ends."""
    query = sa.select(credentials.c.name, credentials.c.sealed).order_by(credentials.c.name).with_for_update()
    rows = conn.execute(query.where(credentials.c.name.like(pattern), credentials.c.expires_at > now)).all()
    return {name: value for name, sealed in rows if (value := keys.open(name, sealed)) is not None}


def count_locked_tokens(conn: Connection, keys: Keyring) -> int:
    """How many of people's sign-ins to MCP servers no key opens."""
    rows = conn.execute(
        sa.select(credentials.c.name, credentials.c.sealed).where(credentials.c.name.like("%/tokens/%"))
    )
    return sum(keys.open(name, sealed) is None for name, sealed in rows)


def reseal(conn: Connection, keys: Keyring) -> tuple[int, int]:
    """Put all under the first key. Gives how many that were, and how many no key opens."""
    rows = conn.execute(sa.select(credentials.c.name, credentials.c.sealed).with_for_update()).all()
    opened = {name: value for name, sealed in rows if (value := keys.open(name, sealed)) is not None}
    for name, value in opened.items():
        conn.execute(credentials.update().where(credentials.c.name == name), {"sealed": keys.seal(name, value)})
    return len(opened), len(rows) - len(opened)
