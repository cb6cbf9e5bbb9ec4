"""Hands a person's words to a session: as a request, as a side question, or as context."""

from dataclasses import replace

from agent.context import branches
from agent.util.formatting import escape_markdown
from bot.bridge import limits
from bot.bridge.visit import Visit
from channels.base import Inbound
from storage.queries import copies, inputs, sessions
from storage.records import InputMode, PendingMessage

NO_TEXT = "(no text)"
CAPTION_SECONDS = 3.0
"""How long a file with no words waits for its caption."""


def take_on(visit: Visit) -> bool:
    """Counts a request against its limit, and says what stands in its way. False if it is turned down."""
    if visit.binding and visit.binding.muted:
        if isinstance(visit.event, Inbound) and (visit.event.mentioned or visit.event.text.startswith("!")):
            visit.tell("I am muted in this thread. `!mute off` brings me back.")
        overhear(visit)
        return False
    if refusal := limits.over_rate(visit):
        visit.tell(refusal)
        return False
    visit.say_if_paused()
    if (composed := visit.prepared.composed) and composed.notice:
        visit.say(composed.notice)
        if composed.inaudible:
            return False
    limits.tell_if_queued(visit)
    visit.taken = True
    return True


def submit(visit: Visit, text: str, mode: InputMode, *, plans: bool = False) -> None:
    if not take_on(visit):
        return None
    request = replace(visit.said, text=text or ("" if visit.said.files else NO_TEXT), mode=mode, plans=plans)
    if visit.slash and not visit.binding:
        # There is no turn to interrupt or to wait for, so in "/hand queue depth?" the first word is no command.
        return _open_thread(visit, request if plans else replace(visit.said, mode=InputMode.PLAIN))
    session_id = visit.own_session().id
    if visit.slash:
        visit.post(_asked(request), session_id)
    return hand_over(visit, session_id, request)


def _open_thread(visit: Visit, request: PendingMessage) -> None:
    """The publisher binds and wakes the session once its question is posted, and so has a thread."""
    session = visit.create_session()
    for each in (*(visit.prepared.composed.quoted if visit.prepared.composed else ()), request):
        inputs.add(visit.conn, session.id, each)
    _note_copies(visit, session.id)
    visit.post(_asked(request), session.id, opens_thread=True)


def _asked(request: PendingMessage) -> str:
    """Nobody sees a slash command, so its question is repeated."""
    return f"**{escape_markdown(request.author.name)}** asked: {request.text}"


def ask_aside(visit: Visit, text: str) -> None:
    """The question gets a session of its own, which shares the history so far and to which no thread is bound."""
    if not take_on(visit):
        return
    if visit.slash:
        aside_of = visit.binding.session_id if visit.binding else visit.create_session().id
        handle = getattr(visit.event, "handle", None)
        private: dict[str, object] = {"private_to": visit.person.id, "handle": handle}
    else:
        aside_of, private = (visit.binding or visit.new_session()).session_id, {}
    main = replace(sessions.lock(visit.conn, aside_of), direct_with=visit.direct_with)
    aside = branches.fork(visit.conn, main, visit.now, aside_of=aside_of, planning=False, **private)
    hand_over(visit, aside.id, replace(visit.said, text=text, mode=InputMode.PLAIN))


def overhear(visit: Visit) -> None:
    """Keep a message as context, if it is in one of the bot's threads."""
    if visit.binding and visit.prepared.composed and not visit.slash:
        said = visit.said
        if visit.prepared.composed.quoted and not (said.text or said.files):
            said = replace(said, text=NO_TEXT)  # Erasing a person finds their forwards through their own messages.
        hand_over(visit, visit.binding.session_id, said)


def hand_over(visit: Visit, session_id: str, said: PendingMessage, not_before: float | None = None) -> None:
    for each in (*(visit.prepared.composed.quoted if visit.prepared.composed else ()), said):
        if each.text or each.files:
            wake_at = not_before or (None if each.text else visit.now + CAPTION_SECONDS)
            visit.services.steering.submit(visit.conn, session_id, each, wake_at)
    _note_copies(visit, session_id)


def _note_copies(visit: Visit, session_id: str) -> None:
    """The messages of the threads that the request links to."""
    if composed := visit.prepared.composed:
        copies.add(visit.conn, session_id, None, composed.copies, visit.now)
