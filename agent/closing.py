"""Whom a finished reply mentions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from agent import wording
from agent.outlet import Outlet
from storage import outbox
from storage.records import Content, Message, Person, PostKind, Turn, TurnState

LONG_SECONDS = 60.0
"""After this long, the requester has probably looked away."""
MOST_MENTIONS = 10


def named_in(text: str, history: Sequence[Message]) -> tuple[Person, ...]:
    """Those of the conversation whom the text calls `@Name`. A name that two of them share mentions neither."""
    people = {each.id: each for message in history for each in (message.author, *message.mentions) if each and each.id}
    bearers = Counter(person.name for person in people.values())
    return tuple(p for p in people.values() if bearers[p.name] == 1 and f"@{p.name}" in text)[:MOST_MENTIONS]


def finish(outlet: Outlet, turn: Turn, content: Content) -> None:
    """Write a turn's last reply. An edit notifies nobody, so a long turn that streamed ends in a post of its own."""
    requester = turn.requester
    watching = outlet.now - turn.started_at <= LONG_SECONDS or (turn.stopped_by and turn.stopped_by.id == requester.id)
    if watching:
        outlet.reply(turn.reply, content, requester)
    elif (draft := outbox.get(outlet.conn, turn.reply)) and draft.parts:
        outlet.reply(turn.reply, content, requester)
        ending = {TurnState.DONE: "I have finished.", TurnState.STOPPED: "I was stopped."}
        text = f"@{wording.escape(requester.name)} {ending.get(turn.state, 'I could not finish.')}"
        outlet.post(PostKind.NOTICE, Content(text, names=(requester,)))
    else:
        outlet.reply(turn.reply, replace(content, notify=(requester.id,)), requester)
