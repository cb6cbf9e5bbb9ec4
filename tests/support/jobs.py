"""Settings and helpers for tests of scheduled jobs."""

from aiohttp import web

from storage.queries import runs
from tests.support.waiting import until

JOB = {"cron": "0 9 1 1 *", "prompt": "What is new?", "deliver_to": "slack:#ops"}
ADMINS = {"admins": ["slack:UBOSS"]}
MODEL_ERROR = web.Response(status=400)


async def slash_command(app, slack, text, user="UBOSS", channel="C1"):
    """Send a slash command, and return the private reply."""
    await slack.slash(text, user=user, channel=channel)
    await app.idle()
    return slack.whispered(user)[-1]


async def wait_for_ended_run(app, name="digest"):
    """Wait until the job's latest run has ended, and return that run."""

    async def last():
        return next((run for run in await app.db.read(runs.latest, [f"job:{name}"], 1) if run.ended_at), None)

    run = await until(last)
    await app.idle()
    return run
