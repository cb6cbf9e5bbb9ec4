"""Jobs on an injected clock."""

import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.dispatch.local import LocalDispatcher
from bot.automation.jobs import Jobs
from bot.automation.schedule import Schedule
from bot.automation.scheduler import Scheduler
from bot.automation.settings import JobSettings
from storage import jobs, runs

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


class Clockwork:
    def __init__(self, db):
        self.db, self.jobs = db, Jobs(LocalDispatcher(db, ()))
        self.scheduler = Scheduler(db, self.jobs, {}, lambda: self.now)

    async def start(self, now, **job):
        self.now = at(now)
        configured = {"job": JobSettings(prompt="go", timezone="Europe/Berlin", **job)} if job else {}
        await self.db.write(self.jobs.sync, configured, self.now)

    async def tick(self, now, finish=True):
        self.now = at(now) if isinstance(now, str) else now
        await self.scheduler.tick()
        for run in await self.runs() if finish else ():
            if not run.ended_at:
                await self.db.write(runs.change, run.id, state="done", ended_at=self.now)

    async def runs(self):
        return (await self.db.read(runs.latest, ["job:job"], 100))[::-1]

    async def history(self, shape="%d %H:%M%z"):
        return [f"{datetime.fromtimestamp(run.created_at, BERLIN):{shape}} {run.state}" for run in await self.runs()]


@pytest.fixture
def clock(db):
    return Clockwork(db)


@pytest.mark.parametrize(
    ("day", "cron", "times"),
    [
        ("2027-03-27", "30 2 * * *", ["27 02:30+0100", "28 03:00+0200", "29 02:30+0200"]),
        ("2027-10-30", "30 2 * * *", ["30 02:30+0200", "31 02:30+0200", "01 02:30+0100"]),
        ("2027-03-27", "0 9 * * *", ["27 09:00+0100", "28 09:00+0200", "29 09:00+0200"]),
        ("2027-10-30", "0 9 * * *", ["30 09:00+0200", "31 09:00+0100", "01 09:00+0100"]),
    ],
)
async def test_a_daily_job_runs_once_a_day_across_both_clock_changes(clock, day, cron, times):
    await clock.start(day, cron=cron)
    for half_hours in range(3 * 48 - 4):
        await clock.tick(at(day) + half_hours * 1800)
    assert await clock.history() == [f"{time} done" for time in times]


@pytest.mark.parametrize(
    ("start", "times"),
    [("2027-03-28T00:30", ["01+0100", "03+0200", "04+0200"]), ("2027-10-31T01:30", ["02+0200", "02+0100", "03+0100"])],
)
async def test_an_hourly_job_runs_every_real_hour_across_both(clock, start, times):
    await clock.start(start, cron="0 * * * *")
    for half_hours in range(6):
        await clock.tick(at(start) + half_hours * 1800)
    assert await clock.history("%H%z") == [f"{time} done" for time in times]


@given(
    st.sampled_from(["30 2 * * *", "*/20 * * * *", "0,30 1-3 * * *", "0 0 * * *", "0 30 2 * * *"]),
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]),
    st.sampled_from(["2027-03-28", "2027-10-31", "2027-04-04", "2027-09-05", "2027-10-03"]),
    st.integers(-86400, 86400),
)
def test_the_next_time_is_always_ahead_and_near(cron, zone, day, offset):
    now = at(day) + offset
    assert 0 < Schedule(cron=cron, timezone=zone).next_after(now) - now <= 49 * 3600


@pytest.mark.parametrize("schedule", [{"cron": "0 * * * *"}, {"every": "1h"}])
async def test_runs_missed_in_an_outage_become_one(clock, schedule):
    await clock.start("2027-01-04T08:00", **schedule)
    await clock.start("2027-01-06T12:20", **schedule)
    for now in ("12:20", "12:59", "13:00"):
        await clock.tick(f"2027-01-06T{now}")
    assert await clock.history("%H:%M") == ["12:20 done", "13:00 done"]


async def test_schedulers_that_race_claim_one_run_and_it_never_overlaps_itself(clock):
    await clock.start("2027-01-04T08:00", every="1m")
    await asyncio.gather(*(clock.tick("2027-01-04T08:01", finish=False) for _ in range(6)))
    await clock.tick("2027-01-04T08:02", finish=False)
    await clock.tick("2027-01-04T08:03")
    await clock.tick("2027-01-04T08:04")
    assert await clock.history("%M") == ["01 done", "02 skipped", "04 done"]


async def test_the_daily_cap_ends_at_local_midnight(clock):
    await clock.start("2027-01-04T19:30", cron="0 * * * *", runs_per_day=2)
    for hours in range(5):
        await clock.tick(at("2027-01-04T20:00") + hours * 3600)
    assert await clock.history("%H") == ["20 done", "21 done", "22 skipped", "00 done"]


async def test_a_one_off_runs_once_even_if_late_and_one_in_the_past_never(clock):
    for now in ("2027-01-04T08:00", "2027-01-05T08:00", "2027-01-06T08:00"):
        await clock.start(now, at="2027-01-04T09:00")
        await clock.tick(now)
    await clock.start("2027-01-07T08:00", at="2027-01-06T09:00")
    await clock.tick("2027-01-07T08:00")
    assert await clock.history("%d") == ["05 done"]


async def test_a_pause_outlasts_a_restart_and_what_it_missed_is_not_made_up(clock):
    await clock.start("2027-01-04T08:00", cron="0 9 * * *")
    await clock.db.write(lambda conn: jobs.change(conn, "job", paused=True))
    await clock.start("2027-01-05T10:00", cron="0 9 * * *")
    await clock.tick("2027-01-05T10:00")
    await clock.db.write(clock.jobs.resume, await clock.db.read(jobs.get, "job"), clock.now)
    await clock.tick("2027-01-05T10:01")
    await clock.tick("2027-01-06T09:00")
    await clock.start("2027-01-06T10:00")
    await clock.tick("2027-01-07T09:00")
    assert await clock.history("%d") == ["06 done"]
