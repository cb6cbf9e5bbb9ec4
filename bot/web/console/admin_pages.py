"""The console's pages for admins: undelivered posts, health, and the audit trail."""

from aiohttp import web
from sqlalchemy import Connection

from agent.dispatch.base import WakeupTopic
from agent.permissions.directory import OPERATOR
from bot.web.console.pages import PageError, PageRequest
from storage.queries import backups, outbox, pauses, warnings
from storage.reports import overview

PAGE_SIZE = 100


async def undelivered_page(request: PageRequest) -> web.Response:
    posts = await request.db.read(overview.undelivered, await request.access_scope(), request.now, PAGE_SIZE)
    return await request.render("undelivered", found=posts)


async def retry_or_dismiss_post(request: PageRequest) -> web.Response:
    """Send a post again that its platform refused, or give it up."""
    marker = request.form.get("post", "")
    again = request.form.get("verb") == "retry"

    def settle(conn: Connection) -> None:
        account = outbox.clear_refusal(conn, marker, again=again)
        if not account:
            raise PageError("That post is not among the refused ones any more.", 409)
        request.services.dispatcher.signal(conn, WakeupTopic.OUTBOX, account)

    await request.db.write(settle)
    await request.audit("post retried" if again else "post dismissed", marker)
    return request.redirect("undelivered")


async def health_page(request: PageRequest) -> web.Response:
    app, services = request.app, request.app.services
    return await request.render(
        "health",
        connections=app.wiring.config.redactor.redact_json(services.health.connection_problems()),
        servers=services.health.servers,
        personal=app.wiring.personal,
        upstreams=services.agent_registry.models.upstreams,
        libraries=app.wirer.knowledge.libraries,
        warnings=await app.db.read(warnings.latest, 20),
        backup=await app.db.read(backups.last_backup_at),
        pauser=await app.db.read(pauses.paused_by),
        has_shell=request.principal.person.id == OPERATOR.id,
    )


async def audit_page(request: PageRequest) -> web.Response:
    lines = await request.db.read(
        overview.audit_trail, await request.access_scope(), request.int_parameter("before"), PAGE_SIZE + 1
    )
    return await request.render("audit", lines=lines[:PAGE_SIZE], more=len(lines) > PAGE_SIZE)
