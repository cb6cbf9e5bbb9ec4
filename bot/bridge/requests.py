"""Hands a person's words to a session: as a request, as a side question, or as context."""

from dataclasses import replace

from agent import branching
from agent.wording import escape
from bot.bridge import limits
from bot.bridge.visit import Visit
from storage import inputs, pauses, sessions
from storage.records import Input, Mode

CAPTION_SECONDS = 3.0
"""How long a file with no words waits for its caption."""


def may_ask(visit: Visit) -> bool:
    """If not, the person is told why."""
    if visit.binding and visit.binding.muted and not visit.slash:
        visit.tell("I am muted in this thread. `!mute off` brings me back.")
        overhear(visit)
        return False
    if refusal := limits.over_rate(visit):
        visit.tell(refusal)
        return False
    if pauser := pauses.paused_by(visit.conn):
        visit.say(f"{escape(pauser.name)} has paused me. I will take this up once an admin lets me go on.")
    if visit.prepared.composed and (lacks := visit.prepared.composed.lacks):
        visit.say("⚠️ " + " ".join(lacks))
    visit.taken = True
    return True


def submit(visit: Visit, text: str, mode: Mode, **session_fields: object) -> None:
    if not may_ask(visit):
        return
    request = replace(visit.said, text=text or ("" if visit.said.files else "(no text)"), mode=mode)
    if visit.slash:
        # The publisher binds and wakes this session once its question is posted, and so has a thread.
        session = visit.create_session(**session_fields)
        inputs.add(visit.conn, session.id, request)
        visit.post(f"**{escape(visit.person.name)}** asked: {text}", session.id, opens_thread=True)
        return
    session_id = (visit.binding or visit.new_session()).session_id
    sessions.change(visit.conn, session_id, places=visit.prepared.places, **session_fields)
    _hand_over(visit, session_id, request)


def ask_aside(visit: Visit, text: str) -> None:
    """The question gets a session of its own, which shares the history so far and to which no thread is bound."""
    if not may_ask(visit):
        return
    if visit.slash:
        aside_of = visit.binding.session_id if visit.binding else visit.create_session().id
        handle = getattr(visit.event, "handle", None)
        private: dict[str, object] = {"private_to": visit.person.id, "handle": handle}
    else:
        aside_of, private = (visit.binding or visit.new_session()).session_id, {}
    main = sessions.lock(visit.conn, aside_of)
    aside = branching.fork(visit.conn, main, visit.now, aside_of=aside_of, planning=False, **private)
    _hand_over(visit, aside.id, replace(visit.said, text=text, mode=Mode.PLAIN))


def overhear(visit: Visit) -> None:
    """Keep a message as context, if it is in one of the bot's threads."""
    if visit.binding and visit.prepared.composed and not visit.slash:
        _hand_over(visit, visit.binding.session_id, visit.said)


def _hand_over(visit: Visit, session_id: str, said: Input) -> None:
    for each in (*(visit.prepared.composed.quoted if visit.prepared.composed else ()), said):
        if each.text or each.files:
            wake_at = None if each.text else visit.now + CAPTION_SECONDS
            visit.services.steering.submit(visit.conn, session_id, each, wake_at)
