"""Lists the console's own pages, and turns them and the features' pages into routes."""

from collections.abc import Sequence
from functools import partial

from aiohttp import web

from bot.web.auth import Authenticator
from bot.web.console import account, admin_pages, chat, feedback, prompts, sessions, usage
from bot.web.console.layout import ConsoleLayout, MenuEntry
from bot.web.console.pages import ConsolePage
from bot.web.console.place_titles import PlaceTitleCache
from bot.web.console.renderer import MenuLink, PageRenderer

_CORE_PAGES = [
    ConsolePage(path="/", handler=chat.chat_page, menu=MenuEntry("Chat", 10)),
    ConsolePage(path="/sessions", handler=sessions.sessions_page, menu=MenuEntry("Sessions", 20)),
    ConsolePage(path="/sessions/{id}", handler=sessions.transcript_page),
    ConsolePage(path="/prompts", handler=prompts.prompts_page, menu=MenuEntry("Prompts", 30)),
    ConsolePage(path="/prompts", method="POST", handler=prompts.decide_prompt),
    ConsolePage(path="/usage", handler=usage.usage_page, menu=MenuEntry("Usage", 40)),
    ConsolePage(path="/feedback", handler=feedback.feedback_page, admin=True, menu=MenuEntry("Feedback", 60)),
    ConsolePage(
        path="/undelivered", handler=admin_pages.undelivered_page, admin=True, menu=MenuEntry("Undelivered", 70)
    ),
    ConsolePage(path="/undelivered", method="POST", handler=admin_pages.retry_or_dismiss_post, admin=True),
    ConsolePage(path="/health", handler=admin_pages.health_page, admin=True, menu=MenuEntry("Health", 80)),
    ConsolePage(path="/audit", handler=admin_pages.audit_page, admin=True, menu=MenuEntry("Audit", 90)),
    ConsolePage(path="/account", handler=account.account_page),
    ConsolePage(path="/account", method="POST", handler=account.change_logins),
]


def console_routes(
    auth: Authenticator, titles: PlaceTitleCache, feature_pages: Sequence[ConsolePage], layout: ConsoleLayout
) -> list[web.RouteDef]:
    """Return one route for each page and form of the console."""
    pages = [*_CORE_PAGES, *feature_pages]
    renderer = PageRenderer(layout, _build_menu(pages), titles)
    return [web.route(page.method, page.path, partial(page.handle, auth, renderer)) for page in pages]


def _build_menu(pages: Sequence[ConsolePage]) -> list[MenuLink]:
    listed = [(page.menu, page) for page in pages if page.menu]
    listed.sort(key=lambda pair: pair[0].position)
    return [MenuLink(entry.title, page.path.removeprefix("/"), page.admin) for entry, page in listed]
