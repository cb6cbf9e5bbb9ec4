"""Listing and changing jobs from chat."""

import pytest

from bot.features.automation.jobs import store
from bot.features.automation.jobs.service import load_spec
from tests.support.fakes.model import Use
from tests.support.jobs import ADMINS, JOB

ALLOW = [{"action": "allow"}]
DIGEST = Use("schedule", name="digest", prompt="Sum up the day.", cron="0 9 * * *", timezone="Asia/Tokyo")
MOVE = Use("schedule", name="digest", cron="30 9 * * *")


async def stored_jobs(app):
    return await app.db.read(store.list_all)


@pytest.mark.parametrize("prompt", [{}, {"prompt": "Sum up the day."}])
async def test_moving_a_job_changes_it_after_an_approval(start, use, slack, database_url, prompt):
    app = await start(database=database_url)
    await use(app, DIGEST)
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    [before] = await stored_jobs(app)

    await use(app, Use("schedule", name="Digest", cron="30 9 * * *", **prompt))
    asked = slack.prompt(use.thread)
    assert f"job `{before.name}`, which posts here: **At 09:30 every day (Asia/Tokyo)**" in asked.text
    assert "Until now: At 09:00" in asked.text and await stored_jobs(app) == [before]
    await slack.click(asked, "Approve")
    await app.idle()
    [after] = await stored_jobs(app)
    assert (after.name, after.next_at % 86400, load_spec(after).prompt) == (before.name, 1800, "Sum up the day.")


async def test_a_job_is_changed_at_the_limit_and_keeps_its_pause_and_its_time(start, use, slack):
    app = await start(rules=ALLOW, automation={"jobs_per_person": 1})
    await use(app, Use("schedule", name="digest", prompt="Sum up.", every="2 hours"))
    await slack.mention("!jobs pause digest")
    await app.idle()
    [before] = await stored_jobs(app)
    [result] = await use(app, Use("schedule", name=before.name, prompt="Sum up, briefly."))
    [after] = await stored_jobs(app)
    assert "but paused" in result and load_spec(after).prompt == "Sum up, briefly."
    assert (after.next_at, after.paused, after.authors) == (before.next_at, True, before.authors)


async def test_only_the_owner_or_an_admin_changes_a_job_and_a_new_task_narrows_its_rights(start, use):
    app = await start(rules=ALLOW, access=ADMINS, jobs={"weekly": JOB})
    await use(app, DIGEST, channel="COPS")
    before = await stored_jobs(app)
    theirs, configured = await use(app, MOVE, Use("schedule", name="weekly", every="1w"), user="UBEN", channel="COPS")
    assert "Only Ana or an admin" in theirs and "is in the config" in configured and await stored_jobs(app) == before

    await use(app, Use("schedule", name="digest", prompt="Read the payroll."), user="UBOSS", channel="COPS")
    assert [each.id for each in (await stored_jobs(app))[0].authors] == ["slack:UANA", "slack:UBOSS"]


async def test_a_job_from_a_dm_is_not_shown_in_a_channel_and_one_from_a_channel_is_moved_in_a_dm(start, use):
    app = await start(rules=ALLOW)
    await use(app, Use("schedule", name="salary", prompt="Check my salary.", every="1d"), channel="DUANA")
    await use(app, DIGEST)
    [private] = [job for job in await stored_jobs(app) if job.name.startswith("salary")]
    listed, unknown = await use(app, Use("list_jobs"), Use("schedule", name=private.name, every="2d"))
    assert "cron 0 9 * * *" in listed and "There is no job" in unknown and "my salary" not in listed + unknown

    listed, moved = await use(app, Use("list_jobs"), MOVE, channel="DUANA")
    assert "my salary" in listed and moved.startswith("Changed digest.") and len(await stored_jobs(app)) == 2
    assert load_spec((await stored_jobs(app))[0]).deliver_to == "slack:C1"


async def test_a_reminder_is_moved(start, use):
    app = await start(rules=ALLOW)
    await use(app, Use("remind", text="Check the deploy.", after="1h30m"))
    [before] = await stored_jobs(app)
    await use(app, Use("schedule", name=before.name, after="1 week"))
    [after] = await stored_jobs(app)
    assert after.next_at > before.next_at + 6 * 86400 and load_spec(after).post == "Check the deploy."
