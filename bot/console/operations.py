"""For admins: undelivered posts, the health of the connections, and the audit trail."""

from aiohttp import web
from sqlalchemy import Connection

from agent.dispatch.contract import Topic
from agent.permissions.directory import OPERATOR
from bot.console.pages import Refusal, Visitor
from storage import backups, outbox, overview, pauses, warnings

PAGE = 100


async def undelivered(visitor: Visitor) -> web.Response:
    found = await visitor.app.db.read(overview.undelivered, await visitor.sight(), visitor.now, PAGE)
    return await visitor.show("undelivered", found=found)


async def retry(visitor: Visitor) -> web.Response:
    marker, again = visitor.form.get("post", ""), visitor.form.get("verb") == "retry"

    def settle(conn: Connection) -> None:
        if not (account := outbox.settle_refusal(conn, marker, again=again)):
            raise Refusal("That post is not among the refused ones any more.", 409)
        visitor.app.dispatcher.signal(conn, Topic.OUTBOX, account)

    await visitor.app.db.write(settle)
    await visitor.record("post retried" if again else "post dismissed", marker)
    return visitor.go_to("undelivered")


async def health(visitor: Visitor) -> web.Response:
    app, services = visitor.app, visitor.app.services
    return await visitor.show(
        "health",
        connections=app.wiring.config.redactor.within(services.health.connections()),
        servers=services.health.servers,
        personal=app.wiring.personal,
        upstreams=services.roster.models.upstreams,
        libraries=app.wirer.knowledge.libraries,
        warnings=await app.db.read(warnings.latest, 20),
        backup=await app.db.read(backups.last),
        pauser=await app.db.read(pauses.paused_by),
        has_shell=visitor.viewer.person.id == OPERATOR.id,
    )


async def audit(visitor: Visitor) -> web.Response:
    lines = await visitor.app.db.read(overview.trail, await visitor.sight(), visitor.number("before"), PAGE + 1)
    return await visitor.show("audit", lines=lines[:PAGE], more=len(lines) > PAGE)
