"""Queries on the audit trail. Only retention and erasure delete from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.records import AuditEvent
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import audit, calls

_INSERT = audit.insert()
_ALL = (
    sa.select(audit.c.id, calls.c.tool, calls.c.arguments, *columns_of(AuditEvent, audit))
    .outerjoin_from(audit, calls)
    .order_by(audit.c.id)
)


@dataclass(frozen=True, slots=True)
class AuditRow:
    """An audit event as it is read back, with the tool and the arguments of the call that it is about."""

    id: int
    tool: str | None
    arguments: str | None
    event: AuditEvent


def add(conn: Connection, event: AuditEvent) -> None:
    conn.execute(_INSERT, values_of(event))


def page(conn: Connection, since: float, after_id: int, limit: int) -> list[AuditRow]:
    """Return the events since a time whose ids are above `after_id`, oldest first."""
    rows = conn.execute(_ALL.where(audit.c.at >= since, audit.c.id > after_id).limit(limit))
    return [AuditRow(row.id, row.tool, row.arguments, AuditEvent(*row[3:])) for row in rows]


def of_calls(conn: Connection, call_ids: Sequence[int]) -> list[AuditEvent]:
    return [AuditEvent(*row[3:]) for row in conn.execute(_ALL.where(audit.c.call_id.in_(call_ids)))]
