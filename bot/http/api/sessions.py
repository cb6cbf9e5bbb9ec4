"""Reads sessions and their messages."""

from aiohttp import web

from bot.http.api.operations import Caller, Operation
from bot.http.api.shapes import ByNumber, ByTime, Message, Page, Shape, Time, paged
from bot.http.errors import error
from storage import browsing, history
from storage.browsing import Listed


class Session(Shape):
    id: str
    title: str
    account: str
    """The channel that it is on, such as `slack`, `matrix` or `web`."""
    place: str
    parent_id: str | None
    """Set for a subagent and for a workflow's step."""
    whole: bool
    """False if you see only the turns that you asked for."""
    created_at: Time


def shown(listed: Listed) -> Session:
    of = listed.session
    return Session(
        id=of.id,
        title=listed.title,
        account=of.account,
        place=of.place,
        parent_id=of.parent_id or None,
        whole=listed.whole,
        created_at=listed.created_at,
    )


async def visible(caller: Caller, session_id: str) -> Listed:
    """One that the caller may not see can't be told from one that does not exist."""
    if not (listed := await caller.app.db.read(browsing.session, caller.viewer.sight, session_id)):
        raise error(web.HTTPNotFound, "no_session", "There is no such session that you may see.")
    return listed


async def list_sessions(caller: Caller, query: ByTime) -> Page[Session]:
    """The sessions that you may see, the newest first."""
    found = await caller.app.db.read(browsing.page, await caller.sight_of_all(), query.limit + 1, query.before)
    return paged([shown(each) for each in found], query, lambda last: f"{last.created_at}_{last.id}")


async def get_session(caller: Caller, session_id: str) -> Session:
    """One session."""
    return shown(await visible(caller, session_id))


async def list_messages(caller: Caller, session_id: str, query: ByNumber) -> Page[Message]:
    """A session's messages on all of its branches, the newest first."""
    await visible(caller, session_id)
    found = await caller.app.db.read(
        history.messages_of, caller.viewer.sight, session_id, query.limit + 1, query.number
    )
    return paged([Message.model_validate(each) for each in found], query, lambda last: last.id)


OPERATIONS = [
    Operation("GET", "/sessions", list_sessions),
    Operation("GET", "/sessions/{session_id}", get_session),
    Operation("GET", "/sessions/{session_id}/messages", list_messages),
]
