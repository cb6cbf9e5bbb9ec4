"""Commands that steer or stop a turn."""

from contextlib import suppress

from bot.bridge import addressing
from bot.bridge.arrivals import event_of
from bot.bridge.visit import Visit
from channels.contract import Inbound
from storage import inbox, turns
from storage.records import Mode


def now(visit: Visit, text: str) -> None:
    if text:
        visit.submit(text, Mode.NOW)
    else:
        visit.say("Say what I should do instead: `!now TEXT`.")


def queue(visit: Visit, text: str) -> None:
    if text:
        visit.submit(text, Mode.QUEUE)
    else:
        visit.say("Say what I should do next: `!queue TEXT`.")


def stop(visit: Visit, _: str) -> None:
    """In a thread, stop its turn. Outside one, stop the person's own turns in that place."""
    cancelled = _cancel_earlier_requests(visit)
    visit.refresh()
    session_ids = {visit.binding.session_id} if visit.binding else set()
    if visit.top_level:
        here = turns.active_in(visit.conn, visit.thread.account, visit.thread.place)
        session_ids |= {turn.session_id for turn in here if turn.requester.id == visit.person.id}
    stopped = [visit.services.steering.stop(visit.conn, each, visit.person) for each in sorted(session_ids)]

    if waiting := cancelled + sum(each.waiting for each in stopped):
        messages = f"{waiting} messages that were" if waiting > 1 else "message that was"
        visit.say(f"Stopped. I won't answer the {messages} waiting.")
    elif not any(each.turn for each in stopped):
        visit.say("There is nothing to stop here.")
    elif visit.top_level:
        visit.say("Stopped.")


def _cancel_earlier_requests(visit: Visit) -> int:
    """A stop overtakes the messages before it, which must not start a turn once it has passed."""
    cancelled = 0
    for arrival in inbox.unhandled(visit.conn, visit.thread.account):
        with suppress(ValueError, TypeError, KeyError):
            event = event_of(arrival)
            if arrival.id < visit.arrival_id and isinstance(event, Inbound) and _is_request_here(visit, event):
                cancelled += inbox.mark_handled(visit.conn, arrival.id)
    return cancelled


def _is_request_here(visit: Visit, event: Inbound) -> bool:
    here = event.thread == visit.event.thread and not event.slash
    own = visit.top_level and event.sender == visit.person.id
    if event.place != visit.event.place or not (here or own):
        return False
    if typed := addressing.typed(event):
        if typed.name in ("now", "queue"):
            return True
        if typed.certain or not typed.argument:
            return False
    return addressing.addressed(event, visit.binding if here else None)
