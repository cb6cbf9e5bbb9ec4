"""`!undo` and `!retry`, which take back the session's last exchange: a request and the bot's answer to it."""

from dataclasses import dataclass, replace

from agent.context import branches
from agent.context.branches import TurnHistory
from agent.sessions.steering import SteeringService
from agent.util import formatting
from bot.commands.common import lock_idle_session
from bot.inbound.actions.requests import ChatRequestService
from bot.runtime.message_context import MessageContext
from storage.queries import inputs, messages, runs, sessions, turns
from storage.records import (
    AnnotationKind,
    InputMode,
    Message,
    MessageAnnotation,
    MessageRole,
    PendingMessage,
    RunState,
    Session,
)

_ASK_AGAIN = "(Please answer this again.)"


@dataclass(frozen=True)
class UndoCommands:
    """The `!undo` and `!retry` commands."""

    requests: ChatRequestService
    steering: SteeringService

    def undo(self, ctx: MessageContext, _: str) -> None:
        last = _lock_last_exchange(ctx)
        if not last:
            return
        session, exchange = last
        branches.undo_turn(ctx.conn, session, exchange)
        tools = ", ".join(dict.fromkeys(f"`{call.tool}`" for call in exchange.effects))
        caveat = f" What {tools} did is not undone, and I will ask before I repeat it." if tools else ""
        request = formatting.escape_markdown(formatting.one_line(_first_request(exchange).text, 60))
        ctx.reply(f"I have forgotten “{request}” and my answer to it.{caveat}")

    def retry(self, ctx: MessageContext, _: str) -> None:
        """Ask the last request again. Whoever retries another's request joins its authors, and so gains no rights."""
        if _workflow_came_last(ctx):
            ctx.reply("The last thing here was a workflow. `!workflow resume` goes on with it.")
            return
        last = _lock_last_exchange(ctx)
        if not last:
            return
        session, exchange = last
        if _first_request(exchange).is_annotated(AnnotationKind.DELETED):
            ctx.reply("The last request was deleted, so there is nothing to ask again.")
            return
        if not self.requests.accept(ctx):
            return

        branches.undo_turn(ctx.conn, session, exchange)
        sessions.change(ctx.conn, session.id, places=ctx.places)
        asked = [message for message in exchange.messages if message.role in (MessageRole.REQUEST, MessageRole.STEER)]
        originals = [branches.as_input(message, InputMode.PLAIN) for message in asked]
        repeated = [
            _take_latest_edit(ctx, request) for request in originals if not request.is_annotated(AnnotationKind.DELETED)
        ]
        if not any(author.id == ctx.person.id for request in repeated for author in request.authors):
            # It goes first, because the first message's author is the requester, who decides the prompts.
            annotation = MessageAnnotation(AnnotationKind.RETRY_REQUEST)
            note = PendingMessage(0, ctx.person, _ASK_AGAIN, InputMode.PLAIN, ctx.now, annotation=annotation)
            repeated.insert(0, note)
        for request in repeated:
            self.steering.submit(ctx.conn, session.id, request)


def _lock_last_exchange(ctx: MessageContext) -> tuple[Session, TurnHistory] | None:
    """Lock the thread's idle session and return it with its last exchange. If that fails, tell the sender why."""
    session = lock_idle_session(ctx)
    if not session:
        return None
    exchange = branches.last_turn(ctx.conn, session)
    if not exchange:
        ctx.reply("Nothing has been asked in this session yet.")
        return None
    return session, exchange


def _workflow_came_last(ctx: MessageContext) -> bool:
    """Whether the latest thing in the session is a workflow that has failed or was stopped."""
    if not ctx.binding:
        return False
    session_runs = runs.of_session(ctx.conn, ctx.binding.session_id)
    if not session_runs:
        return False
    run = session_runs[-1]
    if not run.workflows or run.state not in (RunState.FAILED, RunState.STOPPED):
        return False
    turn = turns.last(ctx.conn, ctx.binding.session_id)
    return not turn or turn.started_at < run.created_at


def _first_request(exchange: TurnHistory) -> Message:
    """Return the message that began the exchange, passing over context and the note that `!retry` adds."""
    asked = (message for message in exchange.messages if message.role is not MessageRole.CONTEXT)
    return next(
        (message for message in asked if not message.is_annotated(AnnotationKind.RETRY_REQUEST)), exchange.messages[0]
    )


def _take_latest_edit(ctx: MessageContext, request: PendingMessage) -> PendingMessage:
    """Return the request with the text of its latest edit, and remove the unread notes about its edits."""
    if not request.source or request.is_annotated(AnnotationKind.EDIT_NOTE):
        return request
    source = (ctx.thread.account, ctx.thread.place, request.source)
    versions: list[Message | PendingMessage] = [message for _, message in messages.from_source(ctx.conn, *source)]
    for _, note in inputs.from_source(ctx.conn, *source):
        versions.append(note)
        inputs.remove(ctx.conn, note.id)
    latest = versions[-1]
    was_edited = latest.is_annotated(AnnotationKind.EDITED, AnnotationKind.EDIT_NOTE)
    return replace(request, text=latest.unmarked_text, annotation=None if was_edited else latest.annotation)
