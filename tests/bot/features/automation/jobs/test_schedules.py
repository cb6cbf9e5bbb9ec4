"""Jobs on an injected clock."""

import asyncio
from datetime import UTC, datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from hypothesis import given
from hypothesis import strategies as st

from agent.dispatch.local import LocalDispatcher
from bot.features.automation.jobs import store
from bot.features.automation.jobs.schedule import JobSchedule
from bot.features.automation.jobs.scheduler import JobScheduler
from bot.features.automation.jobs.service import JobService
from bot.features.automation.settings import JobSettings
from storage.queries import runs

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


class SimulatedScheduler:
    def __init__(self, db):
        self.db, self.jobs = db, JobService(LocalDispatcher(db, ()))
        self.scheduler = JobScheduler(db, self.jobs, {}, lambda: self.now)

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
    return SimulatedScheduler(db)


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
    assert 0 < JobSchedule(cron=cron, timezone=zone).next_after(now) - now <= 49 * 3600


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
    await clock.db.write(lambda conn: store.change(conn, "job", paused=True))
    await clock.start("2027-01-05T10:00", cron="0 9 * * *")
    await clock.tick("2027-01-05T10:00")
    await clock.db.write(clock.jobs.resume, await clock.db.read(store.get, "job"), clock.now)
    await clock.tick("2027-01-05T10:01")
    await clock.tick("2027-01-06T09:00")
    await clock.start("2027-01-06T10:00")
    await clock.tick("2027-01-07T09:00")
    assert await clock.history("%d") == ["06 done"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 6,0"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 * * 6-0", "0 9 * * 6,0"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * Fri-Mon", "0 9 * * 5,6,0,1"),
        ("0 9 * * fri-wed/2", "0 9 * * 5,0,2"),
        ("0 9 * * Monday \u2013 Friday", "0 9 * * 1-5"),
        (" 0  9 * * tues, thurs,sat-sun ", "0 9 * * 2,4,6,0"),
        ("0 9 1 November-Feb *", "0 9 1 11,12,1,2 *"),
        ("0 9 1 march,Sept *", "0 9 1 3,9 *"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 9 * * friL", "0 9 * * 5L"),
        ("0 9 * * monday#2", "0 9 * * 1#2"),
        ("0 0 9 ? * MON-FRI", "0 9 * * 1-5"),
        ("`0 9 L * ?`", "0 9 L * *"),
        ("@Yearly", "0 0 1 1 *"),
        ("@midnight", "0 0 * * *"),
    ],
)
def test_a_cron_schedule_is_read_as_people_write_it(written, meant):
    schedule, now = JobSchedule(cron=written), at("2030-01-01T12:00")
    for expected in islice(CronSim(meant, datetime.fromtimestamp(now, UTC)), 15):
        now = schedule.next_after(now)
        assert now == expected.timestamp()
    assert JobSchedule.model_validate_json(schedule.model_dump_json()) == schedule and schedule.in_words()


@pytest.mark.parametrize(
    "written",
    ["0 9 * * mo", "0 9 * * fri-8", "0 24-2 * * *", "0 9 * * month", "0 0 9 ? * 2-6", "0 9 * * ? *", "@reboot"],
)
def test_a_cron_schedule_with_no_sure_meaning_is_refused(written):
    with pytest.raises(ValueError, match="is no cron schedule"):
        JobSchedule(cron=written)


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (90, [90, "90", "90s", " 1m 30s ", "1.5 min", "90000ms", "00:01:30", "PT1M30S"]),
        (1200, ["20 minutes", "20 Mins", "20min.", "in 20 minutes", "20\u00a0min"]),
        (1800, ["half an hour", ".5h"]),
        (3600, ["an hour", "every hour", "hourly", "1hr", "one hour"]),
        (5400, ["1h30m", "1H30M", "1h30", "1 hour and 30 minutes", "1 hr, 30 min", "1,5 h"]),
        (7200, ["2 hours", "2hrs", "two hours"]),
        (7 * 86400, ["1w", "1 week", "a week", "7 days", "P1W", "6d24h"]),
        (180 * 86400, ["6 months", "6mo", "P6M"]),
    ],
)
def test_a_length_of_time_is_read_as_people_type_it(seconds, spellings):
    assert [JobSchedule(every=each).every for each in spellings] == [seconds] * len(spellings)


@pytest.mark.parametrize(
    "written", ["", "m", "-5m", "1:30", "1,500 s", "1h 1h", "30m 1h", "5 parsecs", "1h30m!", "P", "6M"]
)
def test_a_length_of_time_with_no_sure_meaning_is_refused(written):
    with pytest.raises(ValueError, match=r"not a length of time|minutes or months"):
        JobSchedule(every=written)


def test_an_interval_is_shown_without_rounding():
    assert JobSchedule(every="2h30m").in_words() == "Every 2 h 30 min (UTC)"
