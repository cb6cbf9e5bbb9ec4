"""The API operation that stops a session on any channel.

It writes directly instead of through the inbox, because the session of a job or a workflow may have no thread.
"""

import time

from sqlalchemy import Connection

from agent.dispatch.base import WakeupTopic
from agent.sessions.writer import SessionWriter
from agent.util.formatting import escape_markdown
from bot.bridge.addressing import is_request
from bot.bridge.visit import Services
from bot.inbound.stored_inbox import decode_event
from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import ApiModel
from bot.web.api.sessions import require_visible_session
from storage.queries import inbox, runs, sessions
from storage.records import Person, PostContent, PostKind, Session


# The result of stopping a session.
class Stop(ApiModel):
    stopped: bool
    """Whether a turn, a subagent or a run was at work. It ends in a moment."""
    dropped: int
    """How many messages were waiting, and now get no answer."""


async def stop(ctx: ApiContext, session_id: str) -> Stop:
    """End a session's turn with its subagents and its runs, and drop the messages that wait."""
    session = (await require_visible_session(ctx, session_id)).session
    return await ctx.db.write(stop_session, ctx.app.services, session, ctx.principal.person, time.time())


def stop_session(conn: Connection, services: Services, session: Session, by: Person, now: float) -> Stop:
    cancelled = _cancel_in_inbox(conn, services, session)
    halted = [services.controls.stop(conn, run, by, now) for run in runs.of_session(conn, session.id, unfinished=True)]
    ended = services.steering.stop(conn, session.id, by)
    if dropped := cancelled + ended.waiting:
        told = f"Stopped by {escape_markdown(by.name)}. I won't answer what was waiting."
        SessionWriter(conn, services.dispatcher, sessions.get(conn, session.id), now).post(
            PostKind.NOTICE, PostContent(told)
        )
    services.dispatcher.signal(conn, WakeupTopic.WORK, session.account)
    return Stop(stopped=any(halted) or ended.turn or ended.children > 0, dropped=dropped)


def _cancel_in_inbox(conn: Connection, services: Services, session: Session) -> int:
    """What was asked before the stop must not begin a turn after it."""
    binding, cancelled = sessions.get_binding(conn, session.thread), 0
    for arrival in inbox.unhandled(conn, session.account) if binding and binding.session_id == session.id else ():
        event = decode_event(arrival)
        here = event and (event.place, event.thread) == (session.place, session.root)
        if event and here and is_request(event, services.intent(event), binding):
            cancelled += inbox.mark_handled(conn, arrival.id)
    return cancelled


OPERATIONS = [ApiOperation("POST", "/sessions/{session_id}/stop", stop, 202)]
