"""When a job runs. It is told the time."""

from datetime import UTC, datetime
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim
from pydantic import AfterValidator, BaseModel, Field, model_validator

from agent.duration import Seconds, spoken_exactly
from bot.automation.cron import checked_cron
from storage.records import Person

LONGEST_INTERVAL = 3650 * 86400


def is_zone(name: str) -> bool:
    try:
        return bool(ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return False


def zone_of(person: Person, otherwise: str) -> ZoneInfo:
    return ZoneInfo(person.timezone if is_zone(person.timezone) else otherwise)


def _check_zone(name: str) -> str:
    if not is_zone(name):
        raise ValueError(f"{name!r} is not an IANA time zone such as Europe/Berlin")
    return name


def _check_moment(moment: datetime) -> datetime:
    if not 2000 <= moment.year <= 2200:
        raise ValueError('write it like "2030-01-31T09:00"')
    return moment


Zone = Annotated[str, AfterValidator(_check_zone)]


class Schedule(BaseModel, extra="forbid", frozen=True):
    cron: Annotated[str, AfterValidator(checked_cron)] | None = None
    every: Annotated[Seconds, Field(ge=1, le=LONGEST_INTERVAL)] | None = None
    at: Annotated[datetime, AfterValidator(_check_moment)] | None = None
    timezone: Zone = "UTC"

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(each is not None for each in (self.cron, self.every, self.at)) != 1:
            raise ValueError("set exactly one of cron, every and at")
        return self

    @property
    def timing(self) -> tuple[object, ...]:
        return self.cron, self.every, self.at, self.timezone

    @property
    def moment(self) -> float | None:
        """A one-off's time."""
        return self.at.replace(tzinfo=self.at.tzinfo or ZoneInfo(self.timezone)).timestamp() if self.at else None

    def next_after(self, now: float, last: float | None = None) -> float | None:
        """Its first time after `now`, however many have passed since `last`. An interval keeps to its grid."""
        zone = ZoneInfo(self.timezone)
        if self.every:
            return now + self.every - (0 if last is None else (now - last) % self.every)
        if moment := self.moment:
            return moment if moment > now else None
        # In the hour that comes twice, cronsim may offer a time from the first time round.
        times = (each.timestamp() for each in CronSim(self.cron or "", datetime.fromtimestamp(now, zone)))
        return next((each for each in times if each > now), None)

    def day_began(self, now: float) -> float:
        local = datetime.fromtimestamp(now, ZoneInfo(self.timezone))
        return local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0).timestamp()

    def local(self, moment: float) -> str:
        local = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        return f"{local:%a} {local.day} {local:%b %Y, %H:%M}"

    def in_words(self) -> str:
        if self.cron:
            words = CronSim(self.cron, datetime.now(UTC)).explain()
        else:
            words = f"Every {spoken_exactly(self.every)}" if self.every else "Once"
        return f"{words} ({self.timezone})"
