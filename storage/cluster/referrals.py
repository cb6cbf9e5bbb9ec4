"""Queries on the requests that a replica sends to the replica that is connected to a platform, and on their answers."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.schema.columns import columns_of, values_of
from storage.schema.tables import referrals


@dataclass(frozen=True, slots=True)
class LeaderRequest:
    """A method call that one replica asks of the replica that holds an account, with its answer once there is one."""

    id: str
    account: str
    method: str
    arguments: str
    asked_at: float
    answer: str | None = None


_ALL = sa.select(*columns_of(LeaderRequest, referrals))


def add(conn: Connection, referral: LeaderRequest) -> None:
    conn.execute(referrals.insert(), values_of(referral))


def get(conn: Connection, key: str) -> LeaderRequest | None:
    row = conn.execute(_ALL.where(referrals.c.id == key)).first()
    return LeaderRequest(*row) if row else None


def unanswered(conn: Connection, account: str) -> list[LeaderRequest]:
    rows = conn.execute(_ALL.where(referrals.c.account == account, referrals.c.answer.is_(None)))
    return [LeaderRequest(*row) for row in rows]


def answer(conn: Connection, key: str, text: str) -> None:
    conn.execute(referrals.update().where(referrals.c.id == key).values(answer=text))


def remove(conn: Connection, key: str) -> None:
    conn.execute(referrals.delete().where(referrals.c.id == key))


def prune(conn: Connection, before: float) -> None:
    conn.execute(referrals.delete().where(referrals.c.asked_at < before))
