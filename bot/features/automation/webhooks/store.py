"""Queries on the webhook deliveries that routes have accepted, and on their signatures."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.queries import counters
from storage.queries.counters import SIGNATURE_PREFIX
from storage.records import WebhookDelivery
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import deliveries, runs, tallies

_INSERT = deliveries.insert()
_GET = sa.select(*columns_of(WebhookDelivery, deliveries)).where(deliveries.c.run_id == bindparam("key"))
_LATEST_WITH_KEY = sa.select(sa.func.max(deliveries.c.run_id)).where(
    deliveries.c.route == bindparam("route"),
    deliveries.c.key == bindparam("key"),
    deliveries.c.received_at > bindparam("since"),
)
_WITH_UNFINISHED_RUN = sa.select(sa.func.coalesce(runs.c.replay_of, runs.c.id)).where(runs.c.ended_at.is_(None))
_FORGET_BODIES = (
    deliveries.update()
    .where(deliveries.c.route == bindparam("name"), deliveries.c.received_at < bindparam("before"))
    .where(deliveries.c.body.is_not(None), deliveries.c.run_id.not_in(_WITH_UNFINISHED_RUN))
    .values(body=None, headers=(), file=None)
)


def add(conn: Connection, delivery: WebhookDelivery) -> None:
    conn.execute(_INSERT, values_of(delivery))


def get(conn: Connection, run_id: int) -> WebhookDelivery | None:
    row = conn.execute(_GET, {"key": run_id}).first()
    return WebhookDelivery(*row) if row else None


def run_with_key(conn: Connection, route: str, key: str, since: float) -> int | None:
    """Return the run of the route's latest delivery with this key, if that was received after `since`."""
    return conn.execute(_LATEST_WITH_KEY, {"route": route, "key": key, "since": since}).scalar_one_or_none()


def add_signature(conn: Connection, route: str, signed: str, run_id: int, now: float) -> None:
    name = f"{SIGNATURE_PREFIX}{route} {signed}"
    counters.lock(conn, name)
    counters.save(conn, name, run_id, now)


def run_with_signature(conn: Connection, route: str, signed: str, since: float) -> int | None:
    conditions = (tallies.c.name == f"{SIGNATURE_PREFIX}{route} {signed}", tallies.c.at > since)
    return conn.execute(sa.select(tallies.c["count"]).where(*conditions)).scalar_one_or_none()


def forget_bodies(conn: Connection, route: str, before: float) -> None:
    """Drop the bodies and headers of a route's old deliveries, unless an unfinished run needs them.

    Their keys stay, so that a late retry is still recognised. A signature is deleted once its delivery's row is gone.
    """
    conn.execute(_FORGET_BODIES, {"name": route, "before": before})
    of_route = tallies.c.name.startswith(f"{SIGNATURE_PREFIX}{route} ", autoescape=True)
    delivery_is_kept = sa.exists().where(deliveries.c.run_id == tallies.c["count"])
    conn.execute(tallies.delete().where(of_route, ~delivery_is_kept))
