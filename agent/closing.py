"""A reply as it is closed: whether there is one, what it admits, its footer, and whom it mentions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from agent import silence, wording
from agent.context.history import MAX_MESSAGES
from agent.outlet import Outlet
from storage import messages, outbox
from storage.records import Call, CallState, Content, Message, Person, PostKind, Turn, TurnState

LONG_SECONDS = 60.0
"""After this long, the requester has probably looked away."""
MOST_MENTIONS = 10
_ENDINGS = {
    TurnState.DONE: "I have finished.",
    TurnState.STOPPED: "I was stopped.",
    TurnState.FAILED: "I could not finish.",
}


def content_of(
    conn: Connection, leaf_id: int | None, calls: Sequence[Call], model: str, text: str, note: str
) -> Content:
    """A note goes in the footer, unless it is all that there is to say."""
    footer = wording.reply_footer(calls, model, "" if note == text else note)
    path = messages.path(conn, leaf_id, MAX_MESSAGES) if "@" in text else ()
    return Content(wording.escape(note) if note == text else text, footer, names=named_in(text, path))


def named_in(text: str, history: Sequence[Message]) -> tuple[Person, ...]:
    """Those of the conversation whom the text calls `@Name`. A name that two of them share mentions neither."""
    heard_of = (each for message in history for each in (message.author, *message.mentions, *message.behalf))
    people = {each.id: each for each in heard_of if each and each.id and not each.automatic}
    bearers = Counter(person.name for person in people.values())
    return tuple(p for p in people.values() if bearers[p.name] == 1 and f"@{p.name}" in text)[:MOST_MENTIONS]


def keeps_silent(outlet: Outlet, turn: Turn, state: TurnState, calls: Iterable[Call]) -> bool:
    """Only a turn that nobody asked for, and not once it has done something or has shown itself."""
    if not turn.uninvited or state is TurnState.STOPPED or not silence.is_silent(turn.result):
        return False
    acted = any(call.state in (CallState.DONE, CallState.UNKNOWN) and not call.read_only for call in calls)
    return not (acted or outbox.get(outlet.conn, turn.reply))


def with_caveats(turn: Turn) -> Turn:
    if not turn.caveats or silence.is_silent(turn.result):
        return turn
    line = f"*Not covered: {wording.escape('; '.join(text for _, text in turn.caveats))}.*"
    return replace(turn, reply_text=f"{turn.reply_text}\n\n{line}", result=f"{turn.result}\n\n{line}")


def finish(outlet: Outlet, turn: Turn, content: Content, *, mentions: bool) -> None:
    """Write a turn's last reply. An edit notifies nobody, so whoever must hear of a streamed one gets a new post."""
    if not mentions:
        outlet.reply(turn.reply, content, turn)
        return
    requester = turn.requester
    stopped_it = turn.stopped_by is not None and turn.stopped_by.id == requester.id
    away = outlet.now - turn.started_at > LONG_SECONDS and not (stopped_it or requester.automatic)
    named = tuple(person for person in content.names if person.id != requester.id)
    if not ((away or named) and (draft := outbox.get(outlet.conn, turn.reply)) and draft.parts):
        outlet.reply(turn.reply, replace(content, notify=(requester.id,)) if away else content, turn)
        return
    outlet.reply(turn.reply, content, turn)
    lines = [f"{_at([requester])} {_ENDINGS[turn.state]}"] if away else []
    lines += [f"{_at(named)} You are mentioned above."] if named else []
    outlet.post(PostKind.NOTICE, Content("\n".join(lines), names=(requester, *named)))


def _at(people: Sequence[Person]) -> str:
    return " ".join(f"@{wording.escape(person.name)}" for person in people)
