"""The web chat's page, with its list of sessions. Its script loads the conversation from `bot.web.chat`."""

from dataclasses import dataclass

from aiohttp import web
from sqlalchemy import Connection

from bot.accounts import WEB
from bot.commands.session import switchable
from bot.console.pages import Visitor
from storage import messages, overview, sessions
from storage.records import Thread

MOST_LISTED = 50


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One session in the web chat's sidebar."""

    number: int
    """The number that `!switch` takes."""
    id: str
    title: str
    current: bool
    branch_of: int | None
    """The number of the session that it was branched from."""


async def page(request: Visitor) -> web.Response:
    entries = await request.db.read(_read_entries, Thread(WEB, request.viewer.place))
    return await request.show("chat", entries=entries)


def _read_entries(conn: Connection, thread: Thread) -> list[Entry]:
    binding = sessions.binding(conn, thread)
    thread_sessions = switchable(conn, thread)
    numbers = {session.id: number for number, session in enumerate(thread_sessions, 1)}
    entries = []
    for session in reversed(thread_sessions[-MOST_LISTED:]):
        first_request = messages.first_request(conn, session.id)
        first_words = first_request.text[:100] if first_request else ""
        entry = Entry(
            number=numbers[session.id],
            id=session.id,
            title=session.title or first_words,
            current=bool(binding and binding.session_id == session.id),
            branch_of=numbers.get(overview.branched_from(conn, session) or ""),
        )
        entries.append(entry)
    return entries
