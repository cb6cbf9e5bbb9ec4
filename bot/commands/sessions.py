"""`!new`, `!fork`, `!list` and `!switch`, which choose the session that a thread is bound to."""

from dataclasses import dataclass

from agent.context import branches
from agent.util.formatting import escape_markdown, one_line
from bot.commands.common import NO_SESSION, lock_idle_session, switchable_sessions, time_ago
from bot.runtime.command_registry import CommandRegistry
from bot.runtime.message_context import MessageContext
from storage.queries import messages
from storage.records import Session

MAX_LISTED = 30


@dataclass(frozen=True)
class SessionCommands:
    """The `!new`, `!fork`, `!list` and `!switch` commands."""

    registry: CommandRegistry

    def new(self, ctx: MessageContext, _: str) -> None:
        is_first_in_dm = ctx.is_direct and not ctx.binding
        if not (is_first_in_dm or lock_idle_session(ctx)):
            return
        note = " The last one's worktree stays with it, and `!switch` goes back." if self._has_worktree(ctx) else ""
        ctx.sessions.start_new()
        ctx.reply(f"This is a new session. I have forgotten what came before, and what was approved.{note}")

    def fork(self, ctx: MessageContext, _: str) -> None:
        original = lock_idle_session(ctx)
        if not (original and ctx.binding):
            return
        note = " The two share one worktree." if self._has_worktree(ctx) else ""
        copy = branches.fork(ctx.conn, original, ctx.now, kind=original.kind, worktree=original.worktree_name)
        ctx.sessions.bind(copy.id, ctx.binding)
        number = [session.id for session in switchable_sessions(ctx.conn, ctx.thread)].index(original.id) + 1
        ctx.reply(
            f"We are now in a copy of the session. `!switch {number}` goes back to the original, as it is now.{note}"
        )

    def list(self, ctx: MessageContext, _: str) -> None:
        if not ctx.binding:
            ctx.reply(NO_SESSION)
            return
        numbered = list(enumerate(switchable_sessions(ctx.conn, ctx.thread), 1))
        lines = []
        for number, session in numbered[-MAX_LISTED:]:
            mark = " **(current)**" if session.id == ctx.binding.session_id else ""
            lines.append(f"{number}. {_describe(ctx, session)}{mark}")
        ctx.reply("\n".join([*lines, "", "`!switch N` goes on in one of them."]), visibility="private")

    def switch(self, ctx: MessageContext, argument: str) -> None:
        if not (lock_idle_session(ctx) and ctx.binding):
            return
        numbered = {str(number): session for number, session in enumerate(switchable_sessions(ctx.conn, ctx.thread), 1)}
        if session := numbered.get(argument):
            ctx.sessions.bind(session.id, ctx.binding)
            ctx.reply(f"We are now in session {argument}: {_describe(ctx, session)}")
        else:
            ctx.reply(f"Say which session, from 1 to {len(numbered)}: `!switch N`. `!list` shows them.")

    def _has_worktree(self, ctx: MessageContext) -> bool:
        if not ctx.binding:
            return False
        session = ctx.sessions.current()
        return bool(session.project) and self.registry.has_worktree(session)


def _describe(ctx: MessageContext, session: Session) -> str:
    """Name a session by its title or its first request, and say when that request was made."""
    first = messages.first_request(ctx.conn, session.id)
    if not first:
        return "a copy, with nothing new in it" if session.leaf_id else "nothing asked yet"
    title = one_line(session.title or first.text or ", ".join(file.name for file in first.files), 60)
    return f"“{escape_markdown(title)}”, {time_ago(first.created_at, ctx.now)}"
