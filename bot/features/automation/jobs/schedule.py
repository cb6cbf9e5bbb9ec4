"""`JobSchedule`: when a job runs. Its calculations are given the current time, and read no clock."""

from datetime import UTC, datetime
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim
from pydantic import AfterValidator, BaseModel, Field, model_validator

from agent.util.durations import Seconds, format_exact_duration
from bot.config.field_types import TimeZoneName
from bot.features.automation.jobs.cron import normalise_cron

MAX_INTERVAL_SECONDS = 3650 * 86400


def _check_moment(moment: datetime) -> datetime:
    if not 2000 <= moment.year <= 2200:
        raise ValueError('write it like "2030-01-31T09:00"')
    return moment


class JobSchedule(BaseModel, extra="forbid", frozen=True):
    """The timing of a job in a time zone: a cron expression, a fixed interval, or a single time (a one-off)."""

    cron: Annotated[str, AfterValidator(normalise_cron)] | None = None
    every: Annotated[Seconds, Field(ge=1, le=MAX_INTERVAL_SECONDS)] | None = None
    at: Annotated[datetime, AfterValidator(_check_moment)] | None = None
    timezone: TimeZoneName = "UTC"

    @model_validator(mode="after")
    def _check_one_kind_of_timing(self) -> Self:
        if sum(value is not None for value in (self.cron, self.every, self.at)) != 1:
            raise ValueError("set exactly one of cron, every and at")
        return self

    @property
    def timing(self) -> tuple[object, ...]:
        """The fields that decide when the job runs, for comparing two schedules."""
        return self.cron, self.every, self.at, self.timezone

    @property
    def one_off_time(self) -> float | None:
        """`at` as a timestamp, or None if the job repeats."""
        return self.at.replace(tzinfo=self.at.tzinfo or ZoneInfo(self.timezone)).timestamp() if self.at else None

    def next_after(self, now: float, last: float | None = None) -> float | None:
        """Return the first time after `now`, or None if there is none. Missed times are skipped.

        An interval stays aligned with `last`, the time at which the job was last due.
        """
        zone = ZoneInfo(self.timezone)
        if self.every:
            return now + self.every - (0 if last is None else (now - last) % self.every)
        if one_off_time := self.one_off_time:
            return one_off_time if one_off_time > now else None
        # In the hour that is repeated when daylight saving time ends, cronsim may offer a time from its first pass.
        times = (moment.timestamp() for moment in CronSim(self.cron or "", datetime.fromtimestamp(now, zone)))
        return next((time for time in times if time > now), None)

    def start_of_day(self, now: float) -> float:
        """Return the last midnight in the schedule's time zone."""
        local = datetime.fromtimestamp(now, ZoneInfo(self.timezone))
        return local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0).timestamp()

    def format_local(self, moment: float) -> str:
        """Format a timestamp in the schedule's time zone, as in "Mon 4 Jan 2027, 09:00"."""
        local = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        return f"{local:%a} {local.day} {local:%b %Y, %H:%M}"

    def in_words(self) -> str:
        """Describe the schedule for people, as in "Every 2 h 30 min (UTC)"."""
        if self.cron:
            words = CronSim(self.cron, datetime.now(UTC)).explain()
        else:
            words = f"Every {format_exact_duration(self.every)}" if self.every else "Once"
        return f"{words} ({self.timezone})"
