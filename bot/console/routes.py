"""The list of the console's pages and forms."""

from functools import partial

from aiohttp import web

from bot.console import account, automation, chat, operations, prompts, quality, servers, sessions, usage
from bot.console.pages import route
from bot.console.titles import Titles
from bot.http.door import Door


def routes(auth: Door) -> list[web.RouteDef]:
    titles = Titles(auth.services.channels)
    get, post = partial(route, auth, titles, "GET"), partial(route, auth, titles, "POST")
    return [
        get("/", chat.page),
        get("/sessions", sessions.listing),
        get("/sessions/{id}", sessions.transcript),
        get("/sessions/{id}/{format}", sessions.export),
        get("/prompts", prompts.listing),
        post("/prompts", prompts.decide),
        get("/usage", usage.page),
        get("/automation", automation.page),
        post("/automation", automation.change_job),
        get("/deliveries/{id}", automation.delivery, admin=True),
        post("/deliveries/{id}", automation.replay, admin=True),
        get("/feedback", quality.page, admin=True),
        get("/undelivered", operations.undelivered, admin=True),
        post("/undelivered", operations.retry, admin=True),
        get("/health", operations.health, admin=True),
        post("/health", servers.add, admin=True),
        get("/audit", operations.audit, admin=True),
        get("/account", account.page),
        post("/account", account.change),
    ]
