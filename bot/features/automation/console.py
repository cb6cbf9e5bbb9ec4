"""Jobs, workflows and webhook deliveries."""

from typing import Any, cast, get_args

from aiohttp import web
from sqlalchemy import Connection

from agent.util.formatting import escape_markdown
from bot.config.accounts import WEB_ACCOUNT
from bot.features.automation.jobs.controls import JobAction, JobUnchangedError
from bot.features.automation.jobs.service import job_origin, load_spec
from bot.features.automation.webhooks import receiver
from bot.features.automation.webhooks.large_bodies import LARGE_BYTES
from bot.web.console.pages import PageError, PageRequest
from storage.queries import runs
from storage.reports import visible_sessions
from storage.reports.visible_sessions import AccessScope

MOST_RUNS = 50


async def page(visitor: PageRequest) -> web.Response:
    return await visitor.render("automation", **await visitor.app.db.read(_read, visitor, await visitor.access_scope()))


def _read(conn: Connection, visitor: PageRequest, sight: AccessScope) -> dict[str, Any]:
    settings, principal, controls = (
        visitor.app.wiring.config.settings,
        visitor.principal,
        visitor.app.services.job_controls(visitor.principal.person),
    )
    managed = controls.list_managed(conn)
    latest = {
        "job": runs.latest(conn, [job_origin(each) for each in managed if controls.may_read(each)], MOST_RUNS),
        "workflow": runs.latest(conn, [f"workflow:{name}" for name in settings.workflows], MOST_RUNS),
        "webhook": runs.latest(conn, [f"webhook:{name}" for name in settings.webhooks if principal.admin], MOST_RUNS),
    }
    every = [run for some in latest.values() for run in some]
    readable = visible_sessions.readable_runs(conn, sight, every)
    latest["workflow"] = [
        run for run in latest["workflow"] if run.id in readable and (run.session_id or principal.admin)
    ]
    directory = visitor.app.services.directory
    return {
        "jobs": [(each, load_spec(each), controls.may_read(each)) for each in managed],
        "workflows": {
            k: each for k, each in settings.workflows.items() if directory.matches(principal.person, each.users)
        },
        "runs": latest,
        "readable": readable,
    }


async def change_job(visitor: PageRequest) -> web.Response:
    if (verb := visitor.form.get("verb")) not in get_args(JobAction):
        raise PageError("A job can be run, paused, resumed or deleted.")
    asked = (visitor.form.get("job", ""), cast(JobAction, verb), (WEB_ACCOUNT, visitor.principal.place), visitor.now)
    try:
        await visitor.app.db.write(visitor.app.services.job_controls(visitor.principal.person).apply, *asked)
    except JobUnchangedError as cause:
        raise PageError(str(cause), 409) from None
    return visitor.redirect("automation")


async def delivery(visitor: PageRequest) -> web.Response:
    try:
        kept = await visitor.app.db.read(receiver.load_delivery, visitor.int_parameter("id"))
        body = receiver.read_body(kept, visitor.app.blobs, LARGE_BYTES)
    except LookupError as cause:
        raise PageError(escape_markdown(f"Nothing to show: {cause}."), 404) from None
    return await visitor.render("delivery", delivery=kept, body=body.decode(errors="replace"), shown_bytes=len(body))


async def replay(visitor: PageRequest) -> web.Response:
    try:
        new_id = await visitor.app.db.write(visitor.app.receiver.replay, visitor.int_parameter("id"), visitor.now)
    except LookupError as cause:
        raise PageError(escape_markdown(f"It was not replayed: {cause}."), 409) from None
    await visitor.audit("delivery replayed", f"{visitor.int_parameter('id')} as {new_id}")
    return visitor.redirect("automation#deliveries")
