"""Jobs, workflows and webhook deliveries."""

from typing import Any, cast, get_args

from aiohttp import web
from sqlalchemy import Connection

from agent.wording import escape
from bot.accounts import WEB
from bot.automation import receiving
from bot.automation.job_controls import Unchanged, Verb
from bot.automation.jobs import origin_of, spec_of
from bot.automation.large_bodies import LARGE_BYTES
from bot.console.pages import Refusal, Visitor
from storage import browsing, runs
from storage.browsing import Sight

MOST_RUNS = 50


async def page(visitor: Visitor) -> web.Response:
    return await visitor.show("automation", **await visitor.app.db.read(_read, visitor, await visitor.sight()))


def _read(conn: Connection, visitor: Visitor, sight: Sight) -> dict[str, Any]:
    settings, viewer, controls = (
        visitor.app.wiring.config.settings,
        visitor.viewer,
        visitor.app.services.job_controls(visitor.viewer.person),
    )
    managed = controls.list_managed(conn)
    latest = {
        "job": runs.latest(conn, [origin_of(each) for each in managed if controls.may_read(each)], MOST_RUNS),
        "workflow": runs.latest(conn, [f"workflow:{name}" for name in settings.workflows], MOST_RUNS),
        "webhook": runs.latest(conn, [f"webhook:{name}" for name in settings.webhooks if viewer.admin], MOST_RUNS),
    }
    every = [run for some in latest.values() for run in some]
    readable = browsing.readable_runs(conn, sight, every)
    latest["workflow"] = [run for run in latest["workflow"] if run.id in readable and (run.session_id or viewer.admin)]
    directory = visitor.app.services.directory
    return {
        "jobs": [(each, spec_of(each), controls.may_read(each)) for each in managed],
        "workflows": {
            k: each for k, each in settings.workflows.items() if directory.matches(viewer.person, each.users)
        },
        "runs": latest,
        "readable": readable,
    }


async def change_job(visitor: Visitor) -> web.Response:
    if (verb := visitor.form.get("verb")) not in get_args(Verb):
        raise Refusal("A job can be run, paused, resumed or deleted.")
    asked = (visitor.form.get("job", ""), cast(Verb, verb), (WEB, visitor.viewer.place), visitor.now)
    try:
        await visitor.app.db.write(visitor.app.services.job_controls(visitor.viewer.person).apply, *asked)
    except Unchanged as cause:
        raise Refusal(str(cause), 409) from None
    return visitor.go_to("automation")


async def delivery(visitor: Visitor) -> web.Response:
    try:
        kept = await visitor.app.db.read(receiving.kept, visitor.number("id"))
        body = receiving.body_of(kept, visitor.app.blobs, LARGE_BYTES)
    except LookupError as cause:
        raise Refusal(escape(f"Nothing to show: {cause}."), 404) from None
    return await visitor.show("delivery", delivery=kept, body=body.decode(errors="replace"), shown_bytes=len(body))


async def replay(visitor: Visitor) -> web.Response:
    try:
        new_id = await visitor.app.db.write(visitor.app.receiver.replay, visitor.number("id"), visitor.now)
    except LookupError as cause:
        raise Refusal(escape(f"It was not replayed: {cause}."), 409) from None
    await visitor.record("delivery replayed", f"{visitor.number('id')} as {new_id}")
    return visitor.go_to("automation#deliveries")
