"""The API operations that read sessions and their messages."""

from aiohttp import web

from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import ApiModel, Message, NumberCursorQuery, Page, Time, TimeCursorQuery, make_page
from bot.web.errors import json_error
from storage.reports import pagination, visible_sessions
from storage.reports.visible_sessions import VisibleSession


class Session(ApiModel):
    """A session, as the sender of the request may see it."""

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


def to_session_schema(listed: VisibleSession) -> Session:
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


async def require_visible_session(ctx: ApiContext, session_id: str) -> VisibleSession:
    """Return a session, or raise a 404 error. A hidden session looks the same as one that does not exist."""
    listed = await ctx.db.read(visible_sessions.get_session, ctx.principal.scope, session_id)
    if not listed:
        raise json_error(web.HTTPNotFound, "no_session", "There is no such session that you may see.")
    return listed


async def list_sessions(ctx: ApiContext, query: TimeCursorQuery) -> Page[Session]:
    """The sessions that you may see, the newest first."""
    found = await ctx.db.read(visible_sessions.list_sessions, await ctx.full_scope(), query.limit + 1, query.before)
    sessions = [to_session_schema(listed) for listed in found]
    return make_page(sessions, query, lambda last: f"{last.created_at}_{last.id}")


async def get_session(ctx: ApiContext, session_id: str) -> Session:
    """One session."""
    return to_session_schema(await require_visible_session(ctx, session_id))


async def list_messages(ctx: ApiContext, session_id: str, query: NumberCursorQuery) -> Page[Message]:
    """A session's messages on all of its branches, the newest first."""
    await require_visible_session(ctx, session_id)
    found = await ctx.db.read(pagination.messages_of, ctx.principal.scope, session_id, query.limit + 1, query.number)
    return make_page([Message.model_validate(message) for message in found], query, lambda last: last.id)


OPERATIONS = [
    ApiOperation("GET", "/sessions", list_sessions),
    ApiOperation("GET", "/sessions/{session_id}", get_session),
    ApiOperation("GET", "/sessions/{session_id}/messages", list_messages),
]
