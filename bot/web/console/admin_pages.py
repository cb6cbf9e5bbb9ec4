"""The console's pages for admins: undelivered posts, health, and the audit trail."""

from aiohttp import web
from sqlalchemy import Connection

from agent.dispatch.base import WakeupTopic
from bot.web.console.pages import PageError, PageRequest
from storage.queries import backups, outbox, pauses, warnings
from storage.reports import overview

PAGE_SIZE = 100


async def undelivered_page(request: PageRequest) -> web.Response:
    posts = await request.db.read(overview.undelivered, await request.access_scope(), request.now, PAGE_SIZE)
    return await request.render("undelivered", posts=posts)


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
    services = request.services
    return await request.render(
        "health",
        connections=services.config.redactor.redact_json(services.health.connection_problems()),
        upstreams=services.agents.models.upstreams,
        warnings=await services.db.read(warnings.latest, 20),
        backup_at=await services.db.read(backups.last_backup_at),
        paused_by=await services.db.read(pauses.paused_by),
    )


async def audit_page(request: PageRequest) -> web.Response:
    scope = await request.access_scope()
    lines = await request.db.read(overview.audit_trail, scope, request.int_parameter("before"), PAGE_SIZE + 1)
    return await request.render("audit", lines=lines[:PAGE_SIZE], more=len(lines) > PAGE_SIZE)
