"""The console's pages for admins: undelivered posts, health, and the audit trail."""

from aiohttp import web
from sqlalchemy import Connection

from agent.dispatch.contract import Topic
from agent.permissions.directory import OPERATOR
from bot.console.pages import Refusal, Visitor
from storage import backups, outbox, overview, pauses, warnings

PAGE = 100


async def undelivered(request: Visitor) -> web.Response:
    posts = await request.db.read(overview.undelivered, await request.sight(), request.now, PAGE)
    return await request.show("undelivered", found=posts)


async def retry(request: Visitor) -> web.Response:
    """Send a post again that its platform refused, or give it up."""
    marker = request.form.get("post", "")
    again = request.form.get("verb") == "retry"

    def settle(conn: Connection) -> None:
        account = outbox.settle_refusal(conn, marker, again=again)
        if not account:
            raise Refusal("That post is not among the refused ones any more.", 409)
        request.services.dispatcher.signal(conn, Topic.OUTBOX, account)

    await request.db.write(settle)
    await request.record("post retried" if again else "post dismissed", marker)
    return request.go_to("undelivered")


async def health(request: Visitor) -> web.Response:
    app, services = request.app, request.app.services
    return await request.show(
        "health",
        connections=app.wiring.config.redactor.within(services.health.connections()),
        servers=services.health.servers,
        personal=app.wiring.personal,
        upstreams=services.roster.models.upstreams,
        libraries=app.wirer.knowledge.libraries,
        warnings=await app.db.read(warnings.latest, 20),
        backup=await app.db.read(backups.last),
        pauser=await app.db.read(pauses.paused_by),
        has_shell=request.viewer.person.id == OPERATOR.id,
    )


async def audit(request: Visitor) -> web.Response:
    lines = await request.db.read(overview.trail, await request.sight(), request.number("before"), PAGE + 1)
    return await request.show("audit", lines=lines[:PAGE], more=len(lines) > PAGE)
