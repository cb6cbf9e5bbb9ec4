"""A reply as it is closed: whether there is one, what it admits, its footer, and whom it mentions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from markdown_it import MarkdownIt
from sqlalchemy import Connection

from agent import silence, wording
from agent.context.history import MAX_MESSAGES
from agent.outlet import Outlet
from storage import messages, outbox
from storage.records import Call, CallState, Content, Message, Person, PostKind, Role, Turn, TurnState

LONG_SECONDS = 60.0
"""After this long, the requester has probably looked away."""
MOST_MENTIONS = 10
_MARKDOWN = MarkdownIt("commonmark", {"html": False})
_ADDRESS = re.compile(r"(?:://|\bwww\.)\S+|(?<=\w)@[\w-]+\.\w")
"""The part of a web or an email address in which a name could be found."""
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
    """Those of the conversation whom the text calls `@Name`, each under the name as it is written there.

    A first name or an id does too, in any case. A name that two share means the one who was tagged, or else neither.
    """
    heard_of = (each for message in history for each in (message.author, *message.mentions, *message.behalf))
    people = {each.id: each for each in heard_of if each and each.id and not each.automatic}
    tagged = {each.id for message in history if message.role is not Role.CONTEXT for each in message.mentions}
    bearers: defaultdict[str, list[Person]] = defaultdict(list)
    for form in (_bare_id, lambda person: person.name, lambda person: person.name.partition(" ")[0]):
        taken = set(bearers)
        for person in people.values():
            if (name := form(person).lower()) and name not in taken:
                bearers[name].append(person)
    if not bearers:
        return ()
    named: dict[str, Person] = {}
    longest_first = "|".join(map(re.escape, sorted(bearers, key=len, reverse=True)))
    for written in re.findall(rf"(?<![a-z0-9])@({longest_first})(?![\w-]|/\w)", _prose(text), re.IGNORECASE):
        meant = bearers[written.lower()]
        meant = [each for each in meant if each.id in tagged] or meant
        if len(meant) == 1:
            named.setdefault(written, replace(meant[0], name=written))
    return tuple(named.values())[:MOST_MENTIONS]


def _prose(markdown: str) -> str:
    """The text without its code, links and addresses."""
    kept, in_link = [], False
    for block in _MARKDOWN.parse(markdown):
        for token in block.children or ():
            if token.type in ("link_open", "link_close"):
                in_link = token.nesting > 0
            is_prose = not in_link and token.tag in ("", "em", "strong")
            # A name may hold what looks like emphasis.
            kept.append(token.content or token.markup if is_prose else "\n")
        kept.append("\n")
    return _ADDRESS.sub(" ", "".join(kept))


def _bare_id(person: Person) -> str:
    return person.id.partition(":")[2].removeprefix("@")


def keeps_silent(outlet: Outlet, turn: Turn, state: TurnState, calls: Iterable[Call]) -> bool:
    """Only a turn that nobody asked for, and not once it has done something or has shown itself."""
    if not turn.uninvited or state is TurnState.STOPPED or not silence.is_silent(turn.result):
        return False
    acted = any(call.state in (CallState.DONE, CallState.UNKNOWN) and not call.read_only for call in calls)
    return not (acted or outbox.get(outlet.conn, turn.reply))


def with_caveats(turn: Turn) -> Turn:
    if not turn.caveats or silence.is_silent(turn.result):
        return turn
    line = f"*Not covered: {wording.escape('; '.join(dict.fromkeys(text for _, text in turn.caveats)))}.*"
    return replace(turn, reply_text=f"{turn.reply_text}\n\n{line}", result=f"{turn.result}\n\n{line}")


def finish(outlet: Outlet, turn: Turn, content: Content, *, mentions: bool) -> None:
    """Write a turn's last reply. An edit notifies nobody, so whoever must hear of a streamed one gets a new post."""
    if not mentions:
        outlet.reply(turn.reply, content, turn)
        return
    requester = turn.requester
    stopped_it = turn.stopped_by is not None and turn.stopped_by.id == requester.id
    away = outlet.now - turn.started_at > LONG_SECONDS and not (stopped_it or requester.automatic)
    named = tuple({person.id: person for person in content.names if person.id != requester.id}.values())
    if not ((away or named) and (draft := outbox.get(outlet.conn, turn.reply)) and draft.parts):
        outlet.reply(turn.reply, replace(content, notify=(requester.id,)) if away else content, turn)
        return
    outlet.reply(turn.reply, content, turn)
    lines = [f"{_at([requester])} {_ENDINGS[turn.state]}"] if away else []
    lines += [f"{_at(named)} You are mentioned above."] if named else []
    outlet.post(PostKind.NOTICE, Content("\n".join(lines), names=(requester, *named)))


def _at(people: Sequence[Person]) -> str:
    return " ".join(f"@{wording.escape(person.name)}" for person in people)
