"""The requests that webhook routes have taken."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage import tallies
from storage.columns import columns_of, values_of
from storage.records import Delivery
from storage.tables import deliveries, runs
from storage.tables import tallies as tally_rows

SIGNATURES = "signed delivery "
"""How the tallies begin that hold a run's id under the hash of its delivery's signature."""

_INSERT = deliveries.insert()
_GET = sa.select(*columns_of(Delivery, deliveries)).where(deliveries.c.run_id == bindparam("key"))
_ALIKE = sa.select(sa.func.max(deliveries.c.run_id)).where(
    deliveries.c.route == bindparam("route"),
    deliveries.c.key == bindparam("key"),
    deliveries.c.received_at > bindparam("since"),
)
_needed = sa.select(sa.func.coalesce(runs.c.replay_of, runs.c.id)).where(runs.c.ended_at.is_(None))
_FORGET = (
    deliveries.update()
    .where(deliveries.c.route == bindparam("name"), deliveries.c.received_at < bindparam("before"))
    .where(deliveries.c.body.is_not(None), deliveries.c.run_id.not_in(_needed))
    .values(body=None, headers=(), file=None)
)


def add(conn: Connection, delivery: Delivery) -> None:
    conn.execute(_INSERT, values_of(delivery))


def get(conn: Connection, run_id: int) -> Delivery | None:
    row = conn.execute(_GET, {"key": run_id}).first()
    return Delivery(*row) if row else None


def run_of_twin(conn: Connection, route: str, key: str, since: float) -> int | None:
    return conn.execute(_ALIKE, {"route": route, "key": key, "since": since}).scalar_one_or_none()


def note_signature(conn: Connection, route: str, signed: str, run_id: int, now: float) -> None:
    name = f"{SIGNATURES}{route} {signed}"
    tallies.take(conn, name)
    tallies.save(conn, name, run_id, now)


def run_of_signature(conn: Connection, route: str, signed: str, since: float) -> int | None:
    this = (tally_rows.c.name == f"{SIGNATURES}{route} {signed}", tally_rows.c.at > since)
    return conn.execute(sa.select(tally_rows.c["count"]).where(*this)).scalar_one_or_none()


def forget_bodies(conn: Connection, route: str, before: float) -> None:
    """Their keys stay, so that a late retry is still known. A signature goes when its delivery has gone."""
    conn.execute(_FORGET, {"name": route, "before": before})
    of_route = tally_rows.c.name.startswith(f"{SIGNATURES}{route} ", autoescape=True)
    delivery_is_kept = sa.exists().where(deliveries.c.run_id == tally_rows.c["count"])
    conn.execute(tally_rows.delete().where(of_route, ~delivery_is_kept))
