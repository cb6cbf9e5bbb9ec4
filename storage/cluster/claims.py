"""Queries on the slot claims of all replicas: the model calls that hold a slot or wait for a slot. PostgreSQL only."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.engine import postgres
from storage.records import ClaimState, SlotClaim
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import claims, leases

_ALL = sa.select(*columns_of(SlotClaim, claims)).order_by(claims.c.asked_at)
_named = claims.c.id == sa.any_(bindparam("ids"))
_DROP = claims.delete().where(
    sa.or_(
        (claims.c.replica == bindparam("me")) & ~_named,
        (claims.c.replica != bindparam("me")) & claims.c.replica.not_in(sa.select(leases.c.holder)),
    )
)
_SET = claims.update().where(_named)


def sync(conn: Connection, replica: str, own: Sequence[SlotClaim]) -> list[SlotClaim]:
    """Replace a replica's claims with `own`, and drop those of dead replicas.

    Return all claims, locked and oldest first.
    """
    postgres.advisory_lock(conn, "claims")
    conn.execute(_DROP, {"me": replica, "ids": [claim.id for claim in own]})
    stored = [SlotClaim(*row) for row in conn.execute(_ALL)]
    known = {claim.id for claim in stored}
    if new := [claim for claim in own if claim.id not in known]:
        conn.execute(claims.insert(), [values_of(claim) for claim in new])
    return stored + new


def set_state(conn: Connection, ids: Collection[str], state: ClaimState) -> None:
    if ids:
        conn.execute(_SET, {"ids": list(ids), "state": state})
