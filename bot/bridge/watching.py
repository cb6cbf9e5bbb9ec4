"""Watched places: questions that mention nobody, and other apps' alerts. Neither is promised an answer."""

import zlib
from dataclasses import replace

import structlog

from agent.sessions.writer import SessionWriter
from agent.util.formatting import escape_markdown, one_line
from bot.bridge import limits, requests
from bot.bridge.visit import Visit
from bot.runtime.admin_notifier import AdminNotifier
from channels.base import Inbound
from storage.queries import counters, inputs, outbox, sessions
from storage.records import ANYONE, InputMode, ThreadBinding, Turn, TurnState

log = structlog.get_logger()


def take(visit: Visit) -> None:
    """Nobody is told why a message is passed over."""
    if visit.person.automatic:
        _alert(visit)
    elif visit.binding and visit.binding.muted:
        requests.overhear(visit)
    elif not limits.count_comeback(visit) and not limits.over_rate(visit, "remarks"):
        _hand_over(visit, InputMode.PLAIN)


def adds_to_silent_thread(visit: Visit, event: Inbound) -> bool:
    """Until the bot has spoken in a thread, whoever writes there without a mention is not talking to it."""
    if not visit.place.watched or event.mentioned or event.direct or event.revision or event.overtaken or event.late:
        return False
    silent = visit.addressed and visit.binding and not outbox.of_session(visit.conn, visit.binding.session_id, 1)
    return bool(silent and visit.admitted and visit.services.directory.allows_place(visit.prepared.places))


def turn_ended(operators: AdminNotifier, writer: SessionWriter, turn: Turn) -> None:
    """In an outage, a warning under every "good morning" would help nobody."""
    if turn.uninvited and turn.quiet and turn.state is TurnState.FAILED:
        place = escape_markdown(writer.session.places[-1].partition(":")[2])
        text = f"I left a message in {place} unanswered. {turn.result.removeprefix('⚠️ ')}"
        operators.warn(writer.conn, f"watching {writer.session.place}", text, writer.now)


def _hand_over(visit: Visit, mode: InputMode, session_id: str | None = None, not_before: float | None = None) -> None:
    assert visit.prepared.composed
    said = replace(visit.said, mode=mode, uninvited=True, preface=visit.prepared.composed.notice)
    requests.hand_over(visit, session_id or visit.own_session().id, said, not_before)


def _alert(visit: Visit) -> None:
    """An app gets one turn in each cooldown. The alerts that come meanwhile share the next, in the first's thread."""
    name = f"alert {visit.thread.account} {visit.thread.place} {visit.person.id}"
    last_checksum, turn_at = counters.lock(visit.conn, name)
    content = repr((visit.said.text, [file.blob for file in visit.said.files]))
    checksum = zlib.crc32(content.encode()) // 2  # The column is a signed integer.
    if checksum == last_checksum and visit.now < turn_at + visit.place.cooldown:
        log.info("passed over a repeated alert", bot=visit.person.id, text=one_line(visit.said.text, 80))
        return
    session_id = _session_that_waits(visit) if visit.now < turn_at else None
    if not session_id:
        turn_at = turn_at if visit.now < turn_at else max(visit.now, turn_at + visit.place.cooldown)
        if not visit.binding:
            visit.bind(visit.create_session(automation=visit.person.id).id, ThreadBinding("", ANYONE))
    counters.save(visit.conn, name, checksum, turn_at)
    _hand_over(visit, InputMode.EVENT, session_id, turn_at if visit.now < turn_at else None)


def _session_that_waits(visit: Visit) -> str | None:
    """The session in which this app's alerts wait for the end of the cooldown."""
    askers = inputs.requesters_in(visit.conn, visit.thread.account, visit.thread.place)
    for session_id in dict.fromkeys(each for each, author in askers if author.id == visit.person.id):
        # A session with a history has been woken by a person, and must not be put back to sleep.
        if not sessions.lock(visit.conn, session_id).leaf_id and sessions.is_sleeping(
            visit.conn, session_id, visit.now
        ):
            return session_id
    return None
