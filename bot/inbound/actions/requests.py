"""Stores a person's message in a session: as a request, as a side question, or as context."""

from dataclasses import dataclass, replace

from agent.context import branches
from agent.dispatch.backlog import BacklogLimit
from agent.sessions.steering import SteeringService
from agent.util.formatting import escape_markdown
from bot.inbound.actions import limits
from bot.runtime.message_context import CAPTION_SECONDS, MessageContext, post_notice
from channels.base import Inbound
from storage.queries import copies, inputs, pauses, sessions, turns
from storage.records import InputMode, MessageAnnotation, PendingMessage, PostContent

NO_TEXT = "(no text)"


@dataclass(frozen=True, kw_only=True)
class ChatRequestService:
    """Submits chat messages to sessions. This is the last stop of a mention before `agent.turn` takes over."""

    steering: SteeringService
    backlog: BacklogLimit

    def submit(
        self,
        ctx: MessageContext,
        text: str,
        mode: InputMode,
        *,
        plans: bool = False,
        annotation: MessageAnnotation | None = None,
    ) -> None:
        """Submit the message, with this text, as a request to the thread's session. `plans` turns plan mode on."""
        if not self.accept(ctx):
            return
        if not (text or ctx.message.files):
            text = NO_TEXT
        request = replace(
            ctx.message, text=text, mode=mode, plans=plans, annotation=annotation or ctx.message.annotation
        )
        if ctx.is_slash and not ctx.binding:
            # There is no turn to interrupt or to wait for, so in "/hand queue depth?" the first word is no command.
            _open_thread(ctx, request if plans else replace(ctx.message, mode=InputMode.PLAIN))
            return
        session = ctx.sessions.lock_or_start()
        if ctx.is_slash:
            post_notice(ctx, _repeat_question(request), session.id)
        self.add_to_session(ctx, session.id, request)

    def accept(self, ctx: MessageContext) -> bool:
        """Decide whether the bot takes on a request, and tell the sender of anything that stands in its way.

        The request is counted against the sender's rate limit. Return False if it is turned down.
        """
        if ctx.binding and ctx.binding.muted:
            if isinstance(ctx.event, Inbound) and (ctx.event.mentioned or ctx.event.text.startswith("!")):
                ctx.reply("I am muted in this thread. `!mute off` brings me back.", visibility="prefer_private")
            self.store_as_context(ctx)
            return False
        if refusal := limits.check_rate_limit(ctx):
            ctx.reply(refusal, visibility="prefer_private")
            return False
        reply_if_paused(ctx)
        if ctx.content.notice:
            ctx.reply(ctx.content.notice)
            if ctx.content.is_inaudible:
                return False
        self._reply_if_queued(ctx)
        ctx.accepted = True
        return True

    def submit_side_question(self, ctx: MessageContext, text: str) -> None:
        """Submit a question to a session of its own, which shares the history so far and is bound to no thread."""
        if not self.accept(ctx):
            return
        private_fields: dict[str, object] = {}
        if ctx.is_slash and isinstance(ctx.event, Inbound):
            main_id = ctx.binding.session_id if ctx.binding else ctx.sessions.create_unbound().id
            private_fields = {"private_to": ctx.person.id, "handle": ctx.event.handle}
        else:
            main_id = (ctx.binding or ctx.sessions.start_new()).session_id
        main = replace(sessions.lock(ctx.conn, main_id), direct_with=ctx.direct_with)
        side = branches.fork(ctx.conn, main, ctx.now, aside_of=main_id, planning=False, **private_fields)
        self.add_to_session(ctx, side.id, replace(ctx.message, text=text, mode=InputMode.PLAIN))

    def store_as_context(self, ctx: MessageContext) -> None:
        """Keep the message for the session's next turn to read, if the thread has a session."""
        if not ctx.binding or ctx.is_slash:
            return
        message = ctx.message
        if ctx.content.quoted and not (message.text or message.files):
            # Erasing a person finds their forwards through their own messages, so an empty one is stored too.
            message = replace(message, text=NO_TEXT)
        self.add_to_session(ctx, ctx.binding.session_id, message)

    def add_to_session(
        self, ctx: MessageContext, session_id: str, message: PendingMessage, not_before: float | None = None
    ) -> None:
        """Store a message, after what it quotes, with no further check. Unless it is context, the session is woken."""
        for item in (*ctx.content.quoted, message):
            if item.text:
                self.steering.submit(ctx.conn, session_id, item, not_before)
            elif item.files:
                self.steering.submit(ctx.conn, session_id, item, not_before or ctx.now + CAPTION_SECONDS)
        _record_linked_messages(ctx, session_id)

    def _reply_if_queued(self, ctx: MessageContext) -> None:
        """Tell a person when the backlog is long. A message that steers a running turn does not wait in it."""
        if ctx.person.automatic:
            return
        waiting = self.backlog.waiting_if_full(ctx.conn, ctx.now)
        if waiting and not (ctx.binding and turns.active(ctx.conn, ctx.binding.session_id)):
            ctx.reply(
                f"You are in the queue, with {waiting:,} more waiting. "
                "I will answer, so there is no need to ask again.",
                visibility="prefer_private",
            )


def reply_if_paused(ctx: MessageContext, promise: str = "I will take this up") -> None:
    """If an admin has paused the bot, say so, and say what the bot will do afterwards."""
    if pauser := pauses.paused_by(ctx.conn):
        ctx.reply(f"{escape_markdown(pauser.name)} has paused me. {promise} once an admin lets me go on.")


def _open_thread(ctx: MessageContext, request: PendingMessage) -> None:
    """Start a session for a slash command, which has no thread.

    The session is not woken here. `ThreadOpener` binds and wakes it once the repeated question has been posted.
    """
    session = ctx.sessions.create_unbound()
    for item in (*ctx.content.quoted, request):
        inputs.add(ctx.conn, session.id, item)
    _record_linked_messages(ctx, session.id)
    post_notice(ctx, _repeat_question(request), session.id, opens_thread=True)


def _repeat_question(request: PendingMessage) -> PostContent:
    """Make the post that shows a slash command's question, which nobody else has seen."""
    return PostContent(f"**{escape_markdown(request.author.name)}** asked: {request.text}")


def _record_linked_messages(ctx: MessageContext, session_id: str) -> None:
    """Record that the session holds copies of the messages in the threads that the request links to."""
    copies.add(ctx.conn, session_id, None, ctx.content.copies, ctx.now)
