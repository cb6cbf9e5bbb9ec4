"""Queries on model usage: a row for each call, and daily totals from which a budget is read in constant time."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import BillingScope, ModelUsage, Spending
from storage.schema.columns import SafeText, columns_of, values_of
from storage.schema.tables import spending, usage

EVERYONE = "all"
LANES = 16
"""On PostgreSQL, a day's total is spread over this many rows. With one row, every turn would wait for its lock."""

_INSERT = usage.insert()
_SUMS = [column.name for column in columns_of(Spending, spending)]
_SCOPES = ("everyone", "place", "user")
# Rows are always updated in this order, so that two transactions cannot deadlock.
_ROWS = ", ".join(f"(:{scope}, :day, :lane, :{', :'.join(_SUMS)})" for scope in _SCOPES)
_COUNT = sa.text(
    f"INSERT INTO spending (scope, day, lane, {', '.join(_SUMS)}) VALUES {_ROWS}"
    " ON CONFLICT (scope, day, lane)"
    f" DO UPDATE SET {', '.join(f'{n} = spending.{n} + excluded.{n}' for n in _SUMS)}"
).bindparams(*(bindparam(scope, type_=SafeText) for scope in _SCOPES))
_SINCE = sa.select(*(sa.func.coalesce(sa.func.sum(spending.c[name]), 0) for name in _SUMS)).where(
    spending.c.scope == bindparam("scope"), spending.c.day >= bindparam("day")
)
_PAGE = sa.select(usage.c.id, *columns_of(BillingScope, usage), *columns_of(ModelUsage, usage)).order_by(usage.c.id)


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageTotal:
    """The total usage of one day, one person or one model."""

    key: str
    calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    usd: float
    """The cost of the calls whose price is known."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def scope_of(kind: str, name: str) -> str:
    return f"{kind} {name}"


def add(conn: Connection, payer: BillingScope, calls: Sequence[ModelUsage], day: str) -> None:
    """Store model calls, and add them to the day's totals for everyone, for the place and for the person."""
    conn.execute(_INSERT, [values_of(payer) | values_of(call) for call in calls])
    total = Spending(
        calls=len(calls),
        tokens=sum(call.input_tokens + call.output_tokens for call in calls),
        cached_tokens=sum(call.cached_tokens for call in calls),
        usd=sum(call.usd or 0 for call in calls),
        unpriced=sum(call.usd is None and call.input_tokens > 0 for call in calls),
    )
    scopes = {"everyone": EVERYONE, "place": scope_of("place", payer.place), "user": scope_of("user", payer.person)}
    lane = random.randrange(LANES) if conn.dialect.name == "postgresql" else 0
    conn.execute(_COUNT, values_of(total) | scopes | {"day": day, "lane": lane})


def spent(conn: Connection, scope: str, first_day: str) -> Spending:
    """Return the spending of a scope from `first_day` on."""
    calls, tokens, cached, usd, unpriced = conn.execute(_SINCE, {"scope": scope, "day": first_day}).one()
    return Spending(
        calls=int(calls), tokens=int(tokens), cached_tokens=int(cached), usd=float(usd), unpriced=int(unpriced)
    )


def page(conn: Connection, since: float, after_id: int, limit: int) -> list[tuple[int, BillingScope, ModelUsage]]:
    """Return (id, scope, usage) for the calls since a time whose ids are above `after_id`, oldest first."""
    rows = conn.execute(_PAGE.where(usage.c.at >= since, usage.c.id > after_id).limit(limit))
    return [(row[0], BillingScope(*row[1:5]), ModelUsage(*row[5:])) for row in rows]


def totals(
    conn: Connection, since: float, by: Literal["day", "person", "model"], person: str | None = None, offset: int = 0
) -> list[UsageTotal]:
    """Return the usage of everyone, or of one person, grouped by day, person or model.

    Days start `offset` seconds before UTC's days, and are returned in order. Other groups are sorted by tokens, most
    first.
    """
    # A cast rounds on PostgreSQL and truncates on SQLite. Half a second does not matter here.
    day = sa.cast(usage.c.at + offset, sa.BigInteger) // 86400
    key = {"day": day, "person": usage.c.person, "model": usage.c.upstream + "/" + usage.c.model}[by].label("key")
    counted = (usage.c.input_tokens, usage.c.cached_tokens, usage.c.output_tokens, usage.c.usd)
    query = sa.select(key, sa.func.count(), *(sa.func.coalesce(sa.func.sum(column), 0) for column in counted))
    query = query.where(usage.c.at >= since, usage.c.person == person if person else sa.true())
    found = [
        UsageTotal(
            key=str(date(1970, 1, 1) + timedelta(group) if by == "day" else group),
            calls=calls,
            input_tokens=int(input_tokens),
            cached_tokens=int(cached_tokens),
            output_tokens=int(output_tokens),
            usd=float(usd),
        )
        for group, calls, input_tokens, cached_tokens, output_tokens, usd in conn.execute(query.group_by(sa.text("1")))
    ]
    if by == "day":
        return sorted(found, key=lambda total: total.key)
    return sorted(found, key=lambda total: (-total.tokens, total.key))
