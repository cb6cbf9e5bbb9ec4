"""The list of the console's pages and forms."""

from functools import partial

from aiohttp import web

from bot.features.automation import console as automation_console
from bot.features.mcp.console import add_server
from bot.web.auth import Authenticator
from bot.web.console import account, admin_pages, chat, feedback, prompts, sessions, usage
from bot.web.console.pages import page_route
from bot.web.console.place_titles import PlaceTitleCache


def routes(auth: Authenticator) -> list[web.RouteDef]:
    titles = PlaceTitleCache(auth.services.channels)
    get, post = partial(page_route, auth, titles, "GET"), partial(page_route, auth, titles, "POST")
    return [
        get("/", chat.chat_page),
        get("/sessions", sessions.sessions_page),
        get("/sessions/{id}", sessions.transcript_page),
        get("/sessions/{id}/{format}", sessions.export_session),
        get("/prompts", prompts.prompts_page),
        post("/prompts", prompts.decide_prompt),
        get("/usage", usage.usage_page),
        get("/automation", automation_console.page),
        post("/automation", automation_console.change_job),
        get("/deliveries/{id}", automation_console.delivery, admin=True),
        post("/deliveries/{id}", automation_console.replay, admin=True),
        get("/feedback", feedback.feedback_page, admin=True),
        get("/undelivered", admin_pages.undelivered_page, admin=True),
        post("/undelivered", admin_pages.retry_or_dismiss_post, admin=True),
        get("/health", admin_pages.health_page, admin=True),
        post("/health", add_server, admin=True),
        get("/audit", admin_pages.audit_page, admin=True),
        get("/account", account.account_page),
        post("/account", account.change_logins),
    ]
