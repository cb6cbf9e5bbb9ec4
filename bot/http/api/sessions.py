"""The API operations that read sessions and their messages."""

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
    session = listed.session
    return Session(
        id=session.id,
        title=listed.title,
        account=session.account,
        place=session.place,
        parent_id=session.parent_id or None,
        whole=listed.whole,
        created_at=listed.created_at,
    )


async def visible(ctx: Caller, session_id: str) -> Listed:
    """Return a session, or raise a 404 error. A hidden session looks the same as one that does not exist."""
    if not (listed := await ctx.db.read(browsing.session, ctx.viewer.scope, session_id)):
        raise error(web.HTTPNotFound, "no_session", "There is no such session that you may see.")
    return listed


async def list_sessions(ctx: Caller, query: ByTime) -> Page[Session]:
    """The sessions that you may see, the newest first."""
    found = await ctx.db.read(browsing.page, await ctx.sight_of_all(), query.limit + 1, query.before)
    return paged([shown(listed) for listed in found], query, lambda last: f"{last.created_at}_{last.id}")


async def get_session(ctx: Caller, session_id: str) -> Session:
    """One session."""
    return shown(await visible(ctx, session_id))


async def list_messages(ctx: Caller, session_id: str, query: ByNumber) -> Page[Message]:
    """A session's messages on all of its branches, the newest first."""
    await visible(ctx, session_id)
    found = await ctx.db.read(history.messages_of, ctx.viewer.scope, session_id, query.limit + 1, query.number)
    return paged([Message.model_validate(message) for message in found], query, lambda last: last.id)


OPERATIONS = [
    Operation("GET", "/sessions", list_sessions),
    Operation("GET", "/sessions/{session_id}", get_session),
    Operation("GET", "/sessions/{session_id}/messages", list_messages),
]
