"""The API operation that stops a session on any channel.

It writes directly instead of through the inbox, because the session of a job or a workflow may have no thread.
"""

import time

from sqlalchemy import Connection

from agent.dispatch.contract import Topic
from agent.outlet import Outlet
from agent.wording import escape
from bot.bridge.addressing import is_request
from bot.bridge.arrivals import event_of
from bot.bridge.visit import Services
from bot.http.api.operations import Caller, Operation
from bot.http.api.sessions import visible
from bot.http.api.shapes import Shape
from storage import inbox, runs, sessions
from storage.records import Content, Person, PostKind, Session


# The result of stopping a session.
class Stop(Shape):
    stopped: bool
    """Whether a turn, a subagent or a run was at work. It ends in a moment."""
    dropped: int
    """How many messages were waiting, and now get no answer."""


async def stop(ctx: Caller, session_id: str) -> Stop:
    """End a session's turn with its subagents and its runs, and drop the messages that wait."""
    session = (await visible(ctx, session_id)).session
    return await ctx.db.write(stop_session, ctx.app.services, session, ctx.viewer.person, time.time())


def stop_session(conn: Connection, services: Services, session: Session, by: Person, now: float) -> Stop:
    cancelled = _cancel_in_inbox(conn, services, session)
    halted = [services.controls.stop(conn, run, by, now) for run in runs.of_session(conn, session.id, unfinished=True)]
    ended = services.steering.stop(conn, session.id, by)
    if dropped := cancelled + ended.waiting:
        told = f"Stopped by {escape(by.name)}. I won't answer what was waiting."
        Outlet(conn, services.dispatcher, sessions.get(conn, session.id), now).post(PostKind.NOTICE, Content(told))
    services.dispatcher.signal(conn, Topic.WORK, session.account)
    return Stop(stopped=any(halted) or ended.turn or ended.children > 0, dropped=dropped)


def _cancel_in_inbox(conn: Connection, services: Services, session: Session) -> int:
    """What was asked before the stop must not begin a turn after it."""
    binding, cancelled = sessions.binding(conn, session.thread), 0
    for arrival in inbox.unhandled(conn, session.account) if binding and binding.session_id == session.id else ():
        event = event_of(arrival)
        here = event and (event.place, event.thread) == (session.place, session.root)
        if event and here and is_request(event, services.intent(event), binding):
            cancelled += inbox.mark_handled(conn, arrival.id)
    return cancelled


OPERATIONS = [Operation("POST", "/sessions/{session_id}/stop", stop, 202)]
