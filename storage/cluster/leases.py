"""Queries on leases, which say which replica holds what and until when, by the database's clock. PostgreSQL only."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.schema.columns import SafeText

_NOW = "extract(epoch FROM clock_timestamp())"
# Nobody could renew while the server was down, so every lease gets its full time again from the server's start.
_EXPIRED = f"greatest(expires_at, extract(epoch FROM pg_postmaster_start_time()) + :seconds) < {_NOW}"
_RENEW = sa.text(f"UPDATE leases SET expires_at = {_NOW} + :seconds WHERE holder = :holder")
_REPORT = sa.text("UPDATE leases SET problem = :problem WHERE holder = :holder AND name = :name").bindparams(
    bindparam("problem", type_=SafeText)
)
_ALL = sa.text(f"SELECT name, holder, problem, {_EXPIRED} FROM leases")
_DISCONNECT = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user"
    f" AND application_name IN (SELECT holder FROM leases WHERE {_EXPIRED})"
)
_DROP = sa.text(f"DELETE FROM leases WHERE name IN (SELECT name FROM leases WHERE {_EXPIRED} FOR UPDATE SKIP LOCKED)")
_TAKE = sa.text(
    f"INSERT INTO leases SELECT wanted, :holder, {_NOW} + :seconds, 'connecting' FROM unnest(CAST(:names AS text[]))"
    " wanted WHERE wanted NOT IN (SELECT name FROM leases) ORDER BY wanted ON CONFLICT DO NOTHING"
)
_PIN = sa.text("SELECT 1 FROM leases WHERE name = :name AND holder = :holder FOR KEY SHARE")
_GIVE_UP = sa.text("DELETE FROM leases WHERE holder = :holder")


@dataclass(frozen=True, slots=True)
class Lease:
    """The state of one lease: which replica holds it, and whether it has expired."""

    holder: str
    problem: str | None
    """The problem with the account that the holder last reported."""
    expired: bool


def renew(conn: Connection, holder: str, seconds: float, problems: Mapping[str, str | None]) -> dict[str, Lease]:
    """Extend a holder's leases and store the problems that it reports. Return everyone's leases by name."""
    conn.execute(_RENEW, {"holder": holder, "seconds": seconds})
    found = _all(conn, seconds)
    for name, problem in problems.items():
        if name in found and found[name].holder == holder and found[name].problem != problem:
            conn.execute(_REPORT, {"holder": holder, "name": name, "problem": problem})
    return found


def take(conn: Connection, holder: str, seconds: float, names: Collection[str], *, evicts: bool) -> dict[str, Lease]:
    """Take those of the named leases that are free, and return everyone's leases by name.

    With `evicts`, expired leases are dropped first. Their frozen holders lose their connections, and so their locks.
    """
    conn.exec_driver_sql("SET LOCAL lock_timeout = '250ms'")
    if evicts:
        conn.execute(_DISCONNECT, {"seconds": seconds})
        conn.execute(_DROP, {"seconds": seconds})
    conn.execute(_TAKE, {"holder": holder, "seconds": seconds, "names": list(names)})
    return _all(conn, seconds)


def pin(conn: Connection, name: str, holder: str) -> bool:
    """Return whether the holder has the lease. If so, the lease cannot change hands before this write ends."""
    return conn.scalar(_PIN, {"name": name, "holder": holder}) is not None


def release_all(conn: Connection, holder: str) -> None:
    conn.execute(_GIVE_UP, {"holder": holder})


def _all(conn: Connection, seconds: float) -> dict[str, Lease]:
    return {name: Lease(*rest) for name, *rest in conn.execute(_ALL, {"seconds": seconds})}
