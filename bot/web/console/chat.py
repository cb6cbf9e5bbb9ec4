"""The web chat's page, with its list of sessions. Its script loads the conversation from `bot.web.chat`."""

from dataclasses import dataclass

from aiohttp import web
from sqlalchemy import Connection

from bot.commands.common import switchable_sessions
from bot.config.accounts import WEB_ACCOUNT
from bot.web.console.pages import PageRequest
from storage.queries import messages, sessions
from storage.records import Thread
from storage.reports import overview

MAX_LISTED_SESSIONS = 50


@dataclass(frozen=True, kw_only=True)
class SessionListEntry:
    """One session in the web chat's sidebar."""

    number: int
    """The number that `!switch` takes."""
    id: str
    title: str
    current: bool
    branch_of: int | None
    """The number of the session that it was branched from."""


async def chat_page(request: PageRequest) -> web.Response:
    entries = await request.db.read(_read_entries, Thread(WEB_ACCOUNT, request.principal.place))
    return await request.render("chat", entries=entries)


def _read_entries(conn: Connection, thread: Thread) -> list[SessionListEntry]:
    binding = sessions.get_binding(conn, thread)
    thread_sessions = switchable_sessions(conn, thread)
    numbers = {session.id: number for number, session in enumerate(thread_sessions, 1)}
    entries = []
    for session in reversed(thread_sessions[-MAX_LISTED_SESSIONS:]):
        first_request = messages.first_request(conn, session.id)
        first_words = first_request.text[:100] if first_request else ""
        entry = SessionListEntry(
            number=numbers[session.id],
            id=session.id,
            title=session.title or first_words,
            current=bool(binding and binding.session_id == session.id),
            branch_of=numbers.get(overview.branched_from(conn, session) or ""),
        )
        entries.append(entry)
    return entries
