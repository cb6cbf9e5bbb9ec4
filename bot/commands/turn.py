"""Commands that steer or stop a turn, or ask beside it."""

from agent.dispatch.base import WakeupTopic
from bot.bridge import requests
from bot.bridge.addressing import is_request
from bot.bridge.visit import Visit
from bot.commands.stop_all import stop_all
from storage.queries import inbox, inputs, runs, sessions, turns
from storage.records import InputMode, family_of


def now(visit: Visit, text: str) -> None:
    if text:
        requests.submit(visit, text, InputMode.NOW)
    else:
        visit.say("Say what I should do instead: `!now TEXT`.")


def queue(visit: Visit, text: str) -> None:
    if text:
        requests.submit(visit, text, InputMode.QUEUE)
    else:
        visit.say("Say what I should do next: `!queue TEXT`.")


def btw(visit: Visit, text: str) -> None:
    if text:
        requests.ask_aside(visit, text)
    else:
        visit.say("Say what you would like to know: `!btw QUESTION`.")


def stop(visit: Visit, argument: str) -> None:
    """In a thread, stop the turns of all its sessions. Outside a thread, stop the person's own turns in that place."""
    if argument.lower().rstrip(".!") == "all":
        stop_all(visit)
        return
    cancelled = _cancel_earlier_requests(visit)
    visit.refresh()
    session_ids: set[str] = set()
    if visit.thread.root:  # Grouped deliveries share a thread, which is bound to only one of their sessions.
        session_ids |= {each.id for each in sessions.in_thread(visit.conn, visit.thread)}
    if visit.binding:
        asides = (each.id for each in sessions.in_thread(visit.conn, visit.thread) if each.aside_of or each.shown_in)
        session_ids |= {visit.binding.session_id, *asides}
    if visit.top_level:
        where = (visit.conn, visit.thread.account, visit.thread.place)
        asked = [
            *inputs.requesters_in(*where),
            *((turn.session_id, turn.requester) for turn in turns.active_in(*where)),
        ]
        asked += [(run.session_id, run.authors[0]) for run in runs.unfinished_in(*where) if run.session_id]
        session_ids |= {session_id for session_id, person in asked if person.id == visit.person.id}
    visit.services.dispatcher.signal(visit.conn, WakeupTopic.WORK, visit.thread.account)
    families = sorted({family_of(each) for each in session_ids})
    halted = [
        visit.services.controls.stop(visit.conn, run, visit.person, visit.now)
        for family in families
        for run in runs.of_session(visit.conn, family, unfinished=True)
    ]
    stopped = [visit.services.steering.stop(visit.conn, each, visit.person) for each in families]
    # A turn says itself that it was stopped, unless it is quiet.
    speaks = any(turn and not turn.quiet for turn in (turns.active(visit.conn, each) for each in families))

    if waiting := cancelled + sum(each.waiting for each in stopped):
        messages = f"{waiting} messages that were" if waiting > 1 else "message that was"
        visit.say(f"Stopped. I won't answer the {messages} waiting.")
    elif not (any(halted) or any(each.turn or each.children for each in stopped)):
        visit.say("There is nothing to stop here.")
    elif visit.top_level or not speaks:
        visit.say("Stopped.")


def _cancel_earlier_requests(visit: Visit) -> int:
    """A stop overtakes the requests before it, which must not start a turn once it has passed."""
    cancelled = 0
    for arrival_id, event, intent in visit.overtaken(visit.event.place):
        here = event.thread == visit.event.thread and (visit.direct or not visit.top_level)
        own = visit.top_level and event.sender == visit.person.id
        if (here or own) and is_request(event, intent, visit.binding if here else None):
            cancelled += inbox.mark_handled(visit.conn, arrival_id)
    return cancelled
