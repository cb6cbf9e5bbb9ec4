"""Queries on stored credentials, such as OAuth tokens. Values are encrypted before they reach the database."""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.files.keyring import Keyring
from storage.schema.tables import credentials

_ADD = sa.text(
    "INSERT INTO credentials (name, sealed, expires_at) VALUES (:name, :sealed, :expires_at) ON CONFLICT DO NOTHING"
)


def get(conn: Connection, keys: Keyring, name: str, now: float) -> str | None:
    """Return a value that has not expired. A value that no key opens counts as absent, so its owner can sign in."""
    row = conn.execute(sa.select(credentials).where(credentials.c.name == name)).first()
    if not row or (row.expires_at is not None and row.expires_at <= now):
        return None
    return keys.open(name, row.sealed)


def compare_and_swap(
    conn: Connection, keys: Keyring, name: str, old: str | None, new: str | None, now: float, ttl: float | None = None
) -> bool:
    """Store `new`, or delete the value if `new` is None, provided that the value is still `old`.

    Return whether it was.
    """
    conn.execute(credentials.delete().where(credentials.c.expires_at <= now))
    has_name = credentials.c.name == name
    sealed = conn.scalar(sa.select(credentials.c.sealed).where(has_name).with_for_update())
    current = keys.open(name, sealed) if sealed else None
    if current != old:
        return False
    if new is None:
        conn.execute(credentials.delete().where(has_name))
        return True
    values = {"name": name, "sealed": keys.seal(name, new), "expires_at": now + ttl if ttl else None}
    return conn.execute(credentials.update().where(has_name) if sealed else _ADD, values).rowcount == 1


def put(conn: Connection, keys: Keyring, name: str, value: str | None, now: float, ttl: float | None = None) -> None:
    """Store a value, or delete it if `value` is None, whatever it was before."""
    conn.execute(credentials.delete().where(credentials.c.name == name))
    if value is not None:
        compare_and_swap(conn, keys, name, None, value, now, ttl)


def lock_matching(conn: Connection, keys: Keyring, pattern: str, now: float) -> dict[str, str]:
    """Return the expiring values whose names match a LIKE pattern, locked until the transaction ends."""
    query = sa.select(credentials.c.name, credentials.c.sealed).order_by(credentials.c.name).with_for_update()
    rows = conn.execute(query.where(credentials.c.name.like(pattern), credentials.c.expires_at > now)).all()
    return {name: value for name, sealed in rows if (value := keys.open(name, sealed)) is not None}


def count_locked_tokens(conn: Connection, keys: Keyring) -> int:
    """Count people's sign-ins to MCP servers that no key opens."""
    rows = conn.execute(
        sa.select(credentials.c.name, credentials.c.sealed).where(credentials.c.name.like("%/tokens/%"))
    )
    return sum(keys.open(name, sealed) is None for name, sealed in rows)


def reseal(conn: Connection, keys: Keyring) -> tuple[int, int]:
    """Encrypt every value again with the first key. Return how many were encrypted, and how many no key opens."""
    rows = conn.execute(sa.select(credentials.c.name, credentials.c.sealed).with_for_update()).all()
    opened = {name: value for name, sealed in rows if (value := keys.open(name, sealed)) is not None}
    for name, value in opened.items():
        conn.execute(credentials.update().where(credentials.c.name == name), {"sealed": keys.seal(name, value)})
    return len(opened), len(rows) - len(opened)
