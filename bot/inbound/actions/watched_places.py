"""Handles messages in watched places: people's questions that mention nobody, and other apps' alerts.

Neither kind is promised an answer. The turn that reads such a message may stay silent.
"""

import zlib
from dataclasses import replace

import structlog

from agent.sessions.writer import SessionWriter
from agent.util.formatting import escape_markdown, one_line, without_warning_sign
from bot.inbound.actions import limits
from bot.inbound.actions.requests import ChatRequestService
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.message_context import MessageContext
from storage.queries import counters, inputs, outbox, sessions
from storage.records import ANYONE, InputMode, PendingMessage, ThreadBinding, Turn, TurnState

log = structlog.get_logger()


def submit(ctx: MessageContext, requests: ChatRequestService) -> None:
    """Give an unaddressed message to a turn. If a limit stops it, nobody is told, because nobody has asked."""
    if ctx.person.automatic:
        _submit_alert(ctx, requests)
    elif ctx.binding and ctx.binding.muted:
        requests.store_as_context(ctx)
    elif not limits.check_bot_loop(ctx) and not limits.check_rate_limit(ctx, "remarks"):
        requests.add_to_session(ctx, ctx.sessions.lock_or_start().id, _uninvited_message(ctx, InputMode.PLAIN))


def is_silently_watched(ctx: MessageContext) -> bool:
    """Whether the thread is in a watched place and has a session, but the bot has not posted in it yet."""
    if not (ctx.place.watched and ctx.binding):
        return False
    return not outbox.of_session(ctx.conn, ctx.binding.session_id, 1)


def warn_if_turn_failed(notifier: AdminNotifier, writer: SessionWriter, turn: Turn) -> None:
    """Tell the admins, and not the thread, that a turn which nobody asked for has failed. Called as each turn ends.

    During an outage, a warning under every "good morning" would help nobody.
    """
    if turn.uninvited and turn.quiet and turn.state is TurnState.FAILED:
        place = escape_markdown(writer.session.places[-1].partition(":")[2])
        text = f"I left a message in {place} unanswered. {without_warning_sign(turn.result)}"
        notifier.warn(writer.conn, f"watching {writer.session.place}", text, writer.now)


def _uninvited_message(ctx: MessageContext, mode: InputMode) -> PendingMessage:
    """Mark the message as unaddressed. Its notice is shown only if the turn chooses to answer."""
    return replace(ctx.message, mode=mode, uninvited=True, preface=ctx.content.notice)


def _submit_alert(ctx: MessageContext, requests: ChatRequestService) -> None:
    """Give an app one turn in each cooldown. Alerts that come in between share the next turn, in the first's thread."""
    counter = f"alert {ctx.thread.account} {ctx.thread.place} {ctx.person.id}"
    last_checksum, turn_at = counters.lock(ctx.conn, counter)
    checksum = _checksum(ctx.message)
    if checksum == last_checksum and ctx.now < turn_at + ctx.place.cooldown:
        log.info("passed over a repeated alert", bot=ctx.person.id, text=one_line(ctx.message.text, 80))
        return

    if ctx.now < turn_at:
        session_id = _find_waiting_session(ctx)
    else:
        session_id = None
        turn_at = max(ctx.now, turn_at + ctx.place.cooldown)
    if not session_id and not ctx.binding:
        session = ctx.sessions.create_unbound(automation=ctx.person.id)
        ctx.sessions.bind(session.id, ThreadBinding(session.id, ANYONE))
    counters.save(ctx.conn, counter, checksum, turn_at)

    session_id = session_id or ctx.sessions.lock_or_start().id
    not_before = turn_at if ctx.now < turn_at else None
    requests.add_to_session(ctx, session_id, _uninvited_message(ctx, InputMode.EVENT), not_before)


def _checksum(alert: PendingMessage) -> int:
    content = repr((alert.text, [file.blob for file in alert.files]))
    return zlib.crc32(content.encode()) // 2  # The column is a signed integer.


def _find_waiting_session(ctx: MessageContext) -> str | None:
    """Return the id of the session in which this app's alerts wait for the end of the cooldown."""
    askers = inputs.requesters_in(ctx.conn, ctx.thread.account, ctx.thread.place)
    session_ids = dict.fromkeys(session_id for session_id, author in askers if author.id == ctx.person.id)
    for session_id in session_ids:
        # A session with a history has been woken by a person, and must not be put back to sleep.
        if not sessions.lock(ctx.conn, session_id).leaf_id and sessions.is_sleeping(ctx.conn, session_id, ctx.now):
            return session_id
    return None
