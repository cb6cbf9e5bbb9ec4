"""Makes a turn wait while its models are down, stalled or rate-limited.

The turn is parked with a time to wake up, so the wait takes no memory and survives a restart.
"""

import random
from dataclasses import replace

from agent.duration import spoken
from agent.journal import Journal
from agent.models.contract import Fault
from agent.steps import Delayed
from storage import outbox, sessions, turns
from storage.records import Content, Outage, PostKind

MOST_BROKEN_ANSWERS = 5
SHORTEST_PAUSE, LONGEST_PAUSE = 2.0, 30.0
TELL_PEOPLE_AFTER, TELL_AUTOMATION_AFTER = 3.0, 30.0
"""A shorter wait than this is not worth a message."""

_PROBLEMS = {
    Fault.DOWN: "The model's server is not answering",
    Fault.STALLED: "The model stopped responding",
    Fault.RATE_LIMITED: "The model's server is over its rate limit",
    Fault.CROWDED: "The model's server is over its rate limit",
}


def wait_or_give_up(journal: Journal, delayed: Delayed) -> str | None:
    """Set the time of the turn's next try. If the turn must fail instead, returns the cause."""
    now, settings, for_people = journal.outlet.now, journal.agent.settings, _people_are_waiting(journal)
    outage = journal.turn.outage or Outage(since=now)
    outage = replace(outage, broken_answers=outage.broken_answers + delayed.broke_off)
    timeout = settings.outage_timeout if for_people else settings.automation_outage_timeout
    deadline = outage.since + timeout
    if now >= deadline:
        return f"I waited {spoken(now - outage.since)} for the model, and have given up. {delayed.cause}"
    if outage.broken_answers >= MOST_BROKEN_ANSWERS:
        return f"The model's answer broke off on every try, so I have given up. {delayed.cause}"

    journal.turn = replace(journal.turn, outage=outage)
    journal.retry_at = min(now + _pause(now - outage.since, delayed.wait), deadline)
    tell_after = TELL_PEOPLE_AFTER if for_people else TELL_AUTOMATION_AFTER
    worth_telling = delayed.fault is Fault.STALLED or journal.retry_at - outage.since >= tell_after
    if worth_telling and _may_tell(journal):
        text = f"⏳ {_PROBLEMS[delayed.fault]}. I am waiting, and will keep trying for {spoken(timeout)}."
        # A quiet turn may end with nothing to post.
        _tell(journal, f"{text} I will say so if I give up." if journal.turn.quiet else text)
    elif _has_draft(journal):
        # The draft may show the beginning of an answer that broke off.
        waiting = Content(journal.turn.reply_text or "…", "Working… · waiting for the model")
        journal.outlet.reply(journal.turn.reply, waiting, journal.turn, draft=True)
    return None


def _pause(waited: float, asked_for: float | None) -> float:
    """A tenth of the wait so far. The jitter keeps waiting turns from all trying at the same moment."""
    if asked_for and asked_for > SHORTEST_PAUSE:
        return asked_for + random.uniform(0, 1)
    return min(max(waited / 10, SHORTEST_PAUSE), LONGEST_PAUSE) * random.uniform(0.8, 1.2)


def _people_are_waiting(journal: Journal) -> bool:
    return not (journal.session.automation or journal.turn.requester.automatic)


def _may_tell(journal: Journal) -> bool:
    """Not if nobody asked for the turn, or if it or another subagent of the thread has told already."""
    turn, session = journal.turn, journal.session
    if turn.told_of_outage or turn.uninvited:
        return False
    if not session.parent_id:
        return True
    family = [session.family, *(each.id for each in sessions.descendants(journal.conn, session.family, at_work=True))]
    running = (turns.active(journal.conn, session_id) for session_id in family)
    return not any(each and each.told_of_outage for each in running)


def _tell(journal: Journal, text: str) -> None:
    """Closes the reply so far, so that the answer comes below the notice. An empty draft becomes the notice."""
    in_the_draft = _has_draft(journal) and not journal.turn.reply_text
    journal.end_reply_early(text)
    if not in_the_draft:
        journal.outlet.post(PostKind.NOTICE, Content(text))
    journal.turn = replace(journal.turn, told_of_outage=True)


def _has_draft(journal: Journal) -> bool:
    return outbox.get(journal.conn, journal.turn.reply) is not None
