"""Helpers that many commands share, both the built-in ones and those of features."""

from collections.abc import Callable

from sqlalchemy import Connection

from agent.profiles.registry import Agent, AgentRegistry
from agent.util.durations import format_duration
from agent.util.formatting import one_line
from bot.inbound.ordering import EventNotReadyError
from bot.runtime.message_context import MessageContext
from storage.queries import audit, inputs, runs, sessions, turns
from storage.records import AuditEvent, InputMode, Origin, Session, Thread

NO_SESSION = "There is no session here yet. Each new mention of me starts a fresh one."
SEND_IN_THREAD = "Send that in the thread whose session it is for."


def current_agent(ctx: MessageContext, agents: AgentRegistry) -> Agent:
    """Return the agent of the thread's session, or the place's agent if the thread has no session."""
    return agents.agent_for(ctx.sessions.current()) if ctx.binding else agents.agents[ctx.place.agent]


def sender_may_see(ctx: MessageContext, agents: AgentRegistry) -> Callable[[Origin], bool]:
    """Return a check of whether the sender may see stored content of a given origin."""
    return lambda origin: agents.visibility.may_see(ctx.conn, [ctx.person], origin)


def count_waiting_requests(conn: Connection, session_id: str) -> int:
    return sum(pending.mode is not InputMode.CONTEXT for pending in inputs.unread(conn, session_id))


def is_busy(conn: Connection, session_id: str) -> bool:
    """Whether the session has a turn, a subagent or a workflow at work, or a request that waits."""
    if turns.active(conn, session_id) or sessions.descendants(conn, session_id, at_work=True):
        return True
    has_workflow = any(run.workflows for run in runs.of_session(conn, session_id, unfinished=True))
    return has_workflow or count_waiting_requests(conn, session_id) > 0


def lock_idle_session(ctx: MessageContext) -> Session | None:
    """Lock and return the thread's session. If there is none, or it is busy, tell the sender and return None."""
    if not ctx.binding:
        ctx.reply(NO_SESSION)
        return None
    session = sessions.lock(ctx.conn, ctx.binding.session_id)
    if _is_stopping(ctx.conn, session):
        raise EventNotReadyError  # The turn ends in a moment, so `!stop` followed by `!new` must work.
    if is_busy(ctx.conn, session.id):
        ctx.reply("I am still working here. Wait for the answer, or `!stop` me first.")
        return None
    return session


def lock_session_for_change(ctx: MessageContext) -> Session | None:
    """Lock the thread's session, starting one if need be, so that a setting of it can be changed.

    A busy session is refused, because the change would affect another person's turn. The sender is then told, and the
    result is None.
    """
    if ctx.is_slash and not ctx.binding:
        ctx.reply(SEND_IN_THREAD)
        return None
    ctx.sessions.lock_or_start()
    return lock_idle_session(ctx)


def change_session(ctx: MessageContext, session: Session, **fields: object) -> None:
    """Change fields of a session, and record the command that did so in the audit trail."""
    sessions.change(ctx.conn, session.id, **fields)
    command = one_line(ctx.message.text, 200)
    event = AuditEvent(
        ctx.now, "session changed", ctx.person, session.account, session.place, session.id, detail=command
    )
    audit.add(ctx.conn, event)


def switchable_sessions(conn: Connection, thread: Thread) -> list[Session]:
    """Return the sessions that `!switch` offers: only the thread's own, so that nothing from elsewhere shows here."""
    return [
        session
        for session in sessions.in_thread(conn, thread)
        if not (session.aside_of or session.shown_in or session.private_to or session.parent_id or session.heading)
    ]


def time_ago(at: float, now: float) -> str:
    seconds = round(now - at)
    return f"{format_duration(seconds)} ago" if seconds > 0 else "just now"


def _is_stopping(conn: Connection, session: Session) -> bool:
    family = (session, *sessions.descendants(conn, session.id, at_work=True))
    active_turns = (turns.active(conn, member.id) for member in family)
    return any(turn and turn.stopped_by for turn in active_turns)
