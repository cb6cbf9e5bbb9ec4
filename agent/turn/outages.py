"""Makes a turn wait while its models are down, stalled or rate-limited.

The turn is parked with a time to wake up, so the wait takes no memory and survives a restart.
"""

import random
from dataclasses import replace

from agent.llm.base import TemporaryFault
from agent.turn.steps import ModelUnavailable
from agent.turn.transaction import TurnTransaction
from agent.util.durations import format_duration
from agent.util.reply_texts import EMPTY_DRAFT
from storage.queries import outbox, sessions, turns
from storage.records import ModelOutage, PostContent, PostKind

MAX_BROKEN_ANSWERS = 5
MIN_PAUSE_SECONDS = 2.0
MAX_PAUSE_SECONDS = 30.0
NOTIFY_PEOPLE_AFTER = 3.0
"""A wait shorter than this many seconds is not worth a notice."""
NOTIFY_AUTOMATION_AFTER = 30.0
"""The same for the turn of a job or a webhook."""

_PROBLEMS = {
    TemporaryFault.DOWN: "The model's server is not answering",
    TemporaryFault.STALLED: "The model stopped responding",
    TemporaryFault.RATE_LIMITED: "The model's server is over its rate limit",
    TemporaryFault.CROWDED: "The model's server is over its rate limit",
}


def wait_or_give_up(tx: TurnTransaction, failure: ModelUnavailable) -> str | None:
    """Set the time of the turn's next try. If the turn must fail instead, return the cause."""
    now = tx.writer.now
    settings = tx.agent.settings
    people_are_waiting = not (tx.session.automation or tx.turn.requester.automatic)
    outage = tx.turn.outage or ModelOutage(since=now)
    outage = replace(outage, broken_answers=outage.broken_answers + failure.broke_off)
    timeout = settings.outage_timeout if people_are_waiting else settings.automation_outage_timeout
    deadline = outage.since + timeout
    if now >= deadline:
        return f"I waited {format_duration(now - outage.since)} for the model, and have given up. {failure.cause}"
    if outage.broken_answers >= MAX_BROKEN_ANSWERS:
        return f"The model's answer broke off on every try, so I have given up. {failure.cause}"

    retry_at = min(now + _pause_seconds(now - outage.since, failure.retry_after), deadline)
    tx.wait_for_model(outage, retry_at)
    notify_after = NOTIFY_PEOPLE_AFTER if people_are_waiting else NOTIFY_AUTOMATION_AFTER
    is_worth_a_notice = failure.fault is TemporaryFault.STALLED or retry_at - outage.since >= notify_after
    if is_worth_a_notice and _may_announce(tx):
        text = f"⏳ {_PROBLEMS[failure.fault]}. I am waiting, and will keep trying for {format_duration(timeout)}."
        # A quiet turn may end with nothing to post, so its notice says what silence will mean.
        _announce(tx, f"{text} I will say so if I give up." if tx.turn.quiet else text)
    elif _has_draft(tx):
        # Reset the draft, which may show the beginning of an answer that broke off.
        waiting = PostContent(tx.turn.reply_text or EMPTY_DRAFT, "Working… · waiting for the model")
        tx.writer.write_reply(tx.turn.reply, waiting, tx.turn, draft=True)
    return None


def _pause_seconds(waited: float, retry_after: float | None) -> float:
    """Return the pause that the server asked for, or else a tenth of the wait so far.

    The jitter keeps the waiting turns from all trying again at the same moment.
    """
    if retry_after and retry_after > MIN_PAUSE_SECONDS:
        return retry_after + random.uniform(0, 1)
    return min(max(waited / 10, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS) * random.uniform(0.8, 1.2)


def _may_announce(tx: TurnTransaction) -> bool:
    """False if nobody asked for the turn, or if this turn or another in the thread has announced the outage."""
    if tx.turn.told_of_outage or tx.turn.uninvited:
        return False
    if not tx.session.parent_id:
        return True
    root_id = tx.session.family
    session_ids = [root_id, *(child.id for child in sessions.descendants(tx.conn, root_id, at_work=True))]
    active_turns = (turns.active(tx.conn, session_id) for session_id in session_ids)
    return not any(turn and turn.told_of_outage for turn in active_turns)


def _announce(tx: TurnTransaction, text: str) -> None:
    """Post a notice, and close the reply so that the answer comes below it. An empty draft becomes the notice."""
    has_empty_draft = _has_draft(tx) and not tx.turn.reply_text
    tx.end_reply_early(text)
    if not has_empty_draft:
        tx.writer.post(PostKind.NOTICE, PostContent(text))
    tx.mark_outage_announced()


def _has_draft(tx: TurnTransaction) -> bool:
    return outbox.get(tx.conn, tx.turn.reply) is not None
