"""Budgets: how much a person, a place or the whole team may spend on models, and how much they have spent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Literal, Self

import structlog
from pydantic import BaseModel, Field, model_validator
from sqlalchemy import Connection

from agent.llm.base import UsageTracker
from agent.matching.patterns import PlacePattern, place_matches
from agent.permissions.directory import PersonPattern, UserDirectory
from agent.util.durations import format_duration
from agent.util.formatting import escape_markdown
from storage.queries import counters, usage
from storage.records import BillingScope, Person, Session

log = structlog.get_logger()

WARNING_SHARE = 0.8
"""The share of a limit at which people are warned."""

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_LIMIT_KEYS = ("tokens_per_day", "tokens_per_month", "usd_per_day", "usd_per_month")

# The levels of warning. The highest one given in a period is stored, so that each is given only once.
_NO_WARNING = 0
_RUNNING_OUT = 1
_ON_CHEAPER_MODEL = 2


class Budget(BaseModel, extra="forbid", frozen=True):
    """One `[[budgets]]` entry: daily or monthly limits, in tokens or dollars, per user, per place or for everyone."""

    per: Literal["user", "place", "all"]
    name: str = ""
    users: tuple[PersonPattern, ...] | None = Field(default=None, min_length=1)
    places: tuple[PlacePattern, ...] | None = Field(default=None, min_length=1)
    tokens_per_day: int | None = Field(default=None, ge=0)
    tokens_per_month: int | None = Field(default=None, ge=0)
    usd_per_day: Dollars | None = None
    usd_per_month: Dollars | None = None
    cheaper_model: str | None = None

    @model_validator(mode="after")
    def _check_limits_and_owner(self) -> Self:
        if all(getattr(self, key) is None for key in _LIMIT_KEYS):
            raise ValueError(f"set at least one of {', '.join(_LIMIT_KEYS)}")
        for key, per in (("users", "user"), ("places", "place")):
            if getattr(self, key) and self.per != per:
                raise ValueError(f'{key} says whose budget it is, so it needs per = "{per}"')
        return self

    @property
    def in_money(self) -> bool:
        """Whether the budget has a limit in dollars."""
        return self.usd_per_day is not None or self.usd_per_month is not None


@dataclass(frozen=True, kw_only=True)
class BudgetStatus:
    """How much of one limit of a budget has been used, by one person, one place or everyone."""

    budget: Budget
    key: str
    """The name of the limit, such as `usd_per_day`."""
    scope: str
    """The key under which the owner's usage is stored."""
    whose: str
    """The owner as people read it, such as "Ana's"."""
    used: float
    resets: datetime

    @property
    def limit(self) -> float:
        return float(getattr(self.budget, self.key))

    @property
    def share(self) -> float:
        """The used share of the limit. From 1 on, the budget is used up."""
        return self.used / self.limit if self.limit else 1.0

    @property
    def title(self) -> str:
        period = "daily" if self.key.endswith("day") else "monthly"
        size = format_dollars(self.limit) if self.key.startswith("usd") else f"{self.limit:,.0f} tokens"
        name = f" “{self.budget.name}”" if self.budget.name else ""
        return f"{self.whose} {period} budget{name} of {size}"

    def describe_reset(self, now: float) -> str:
        at = self.resets
        return f"It resets on {at.day} {at:%b at %H:%M %Z}, in {format_duration(round(at.timestamp() - now))}."


def format_dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


@dataclass(frozen=True)
class BudgetService:
    """Records model usage, and compares it with the configured budgets."""

    directory: UserDirectory
    budgets: Sequence[Budget] = ()
    zone: tzinfo = UTC
    _warned_unpriced: set[str] = field(default_factory=set)

    def payer(self, person: Person, session: Session, turn_id: str = "") -> BillingScope:
        """Return the person, place, session and turn that a model call is counted against."""
        return BillingScope(
            self.directory.person_key(person), session.places[0] if session.places else "", session.id, turn_id
        )

    def today(self, now: float) -> date:
        return datetime.fromtimestamp(now, self.zone).date()

    def record_usage(self, conn: Connection, tracker: UsageTracker, now: float) -> None:
        """Store the usage that a tracker has collected."""
        if not tracker.records:
            return
        usage.add(conn, tracker.payer, tracker.records, self.today(now).isoformat())
        if not any(budget.in_money for budget in self.budgets):
            return
        unpriced = {used.model for used in tracker.records if used.usd is None and used.input_tokens}
        for model in unpriced - self._warned_unpriced:
            self._warned_unpriced.add(model)
            log.warning("a model has no prices, so it counts as free in budgets of money", model=model)

    def statuses(self, conn: Connection, person: Person, places: Sequence[str], now: float) -> Iterator[BudgetStatus]:
        """Yield the status of each limit that applies to this person in this place."""
        today = self.today(now)
        for budget in self.budgets:
            owner = self._owner(budget, person, places)
            if not owner:
                continue
            scope, whose = owner
            for key in _LIMIT_KEYS:
                if getattr(budget, key) is None:
                    continue
                first_day, next_period = _period(key, today)
                spent = usage.spent(conn, scope, first_day.isoformat())
                yield BudgetStatus(
                    budget=budget,
                    key=key,
                    scope=scope,
                    whose=whose,
                    used=spent.usd if key.startswith("usd") else spent.tokens,
                    resets=datetime.combine(next_period, time(), self.zone),
                )

    def exhausted_budget(
        self, conn: Connection, person: Person, places: Sequence[str], now: float
    ) -> BudgetStatus | None:
        """Return the strictest limit that is used up: first one with no cheaper model, then the last to reset."""
        exhausted = [status for status in self.statuses(conn, person, places, now) if status.share >= 1]
        return max(exhausted, key=lambda status: (not status.budget.cheaper_model, status.resets), default=None)

    def take_warnings(
        self, conn: Connection, person: Person, places: Sequence[str], now: float, *, aloud: bool
    ) -> list[str]:
        """Return the warnings that are due, in Markdown. Each is returned once in a period, and is also logged.

        `aloud` says whether the caller will post them. Posted and unposted warnings are counted separately.
        """
        warnings = []
        for status in self.statuses(conn, person, places, now):
            level = _warning_level(status)
            if level == _NO_WARNING:
                continue
            counter = f"budget {status.scope} {status.key} {status.limit} {aloud}"
            warned_level, warned_period = counters.lock(conn, counter)
            if warned_period == status.resets.timestamp() and warned_level >= level:
                continue
            counters.save(conn, counter, level, status.resets.timestamp())
            log.warning("a budget is running out", budget=status.title, scope=status.scope, used=f"{status.share:.0%}")
            state = "is used up" if status.share >= 1 else f"is {int(status.share * 100)}% used"
            consequence = f", so I go on with {status.budget.cheaper_model}" if level == _ON_CHEAPER_MODEL else ""
            warnings.append(escape_markdown(f"{status.title} {state}{consequence}. {status.describe_reset(now)}"))
        return warnings

    def _owner(self, budget: Budget, person: Person, places: Sequence[str]) -> tuple[str, str] | None:
        """Return the usage scope and its description, or None if the budget does not apply. In doubt it applies."""
        if budget.per == "all":
            return usage.EVERYONE, "The team's"
        if budget.per == "place":
            applies = places and (budget.places is None or place_matches(places, budget.places))
            return (usage.scope_of("place", places[0]), "This place's") if applies else None
        if budget.users is None or self.directory.match(person, budget.users):
            return usage.scope_of("user", self.directory.person_key(person)), f"{person.name}'s"
        return None


def _period(limit_key: str, today: date) -> tuple[date, date]:
    """Return the first day of a limit's current period, and the first day of the next."""
    if limit_key.endswith("day"):
        return today, today + timedelta(1)
    first_day = today.replace(day=1)
    return first_day, (first_day + timedelta(32)).replace(day=1)


def _warning_level(status: BudgetStatus) -> int:
    if status.share >= 1 and status.budget.cheaper_model:
        return _ON_CHEAPER_MODEL
    return _RUNNING_OUT if status.share >= WARNING_SHARE else _NO_WARNING


def refusal_text(status: BudgetStatus, now: float) -> str:
    """Return the Markdown that tells a person that a budget is used up."""
    return escape_markdown(f"{status.title} is used up. {status.describe_reset(now)}")
