"""Brings people's edits and deletions into the sessions that have their messages."""

from dataclasses import dataclass, replace

from agent.context import branches
from agent.context.history import MAX_MESSAGES
from agent.dispatch.base import WakeupTopic
from agent.files.names import safe_name
from agent.hooks.base import MessageIn
from agent.sessions.writer import SessionWriter
from agent.turn import chore_worker
from agent.util import formatting
from bot.bridge.visit import Visit
from bot.commands.table import Invocation
from bot.data import purge
from bot.data.older_copies import has_older_copies
from bot.inbound.enrichment.audio import VOICE_NOTE_PREFIX
from channels.base import Inbound, MessageDeletion
from storage.deletion.changes import MessageChange
from storage.deletion.remover import ContentRemover
from storage.queries import feedback, inbox, inputs, messages, runs, sessions, turns
from storage.records import (
    Chore,
    ChoreKind,
    InputMode,
    Message,
    MessageRole,
    PendingMessage,
    Person,
    PostContent,
    PostKind,
)
from storage.schema.columns import new_id

ANSWER = "answer"
UNSEEN_EDIT = "[This message was edited.]"


@dataclass(frozen=True)
class Copies:
    """What the sessions hold of one platform message, each with its session's id."""

    unread: list[tuple[str, PendingMessage]]
    read: list[tuple[str, Message]]

    def __bool__(self) -> bool:
        return bool(self.unread or self.read)

    @property
    def asked(self) -> bool:
        return any(each.mode is not InputMode.CONTEXT for _, each in self.unread) or any(
            each.role is not MessageRole.CONTEXT for _, each in self.read
        )


def note_effect(visit: Visit, effect: str) -> None:
    """For a command or a choice, which leaves no message behind: an edit of it must not have that effect again."""
    inbox.add(visit.conn, _effect_key(visit, effect), None, visit.now)


def _effect_key(visit: Visit, effect: str) -> inbox.InboxKey:
    return inbox.InboxKey(visit.thread.account, visit.thread.place, visit.event.message, "effect", effect)


def absorb(visit: Visit, event: Inbound, typed: Invocation | None) -> bool:
    """True if this is a message that was heard before. It can come again as an edit, or after its thread's history."""
    if not event.revision:
        found = _copies(visit) if visit.binding else None
        return bool(found and (found.asked or not (visit.addressed or typed)))

    found = _copies(visit)
    remove_edited_words(visit, event, typed)
    repeated = inbox.has(visit.conn, _effect_key(visit, typed.command.name if typed else ANSWER))
    if typed and typed.command.intent.urgent:
        return repeated and not typed.command.intent.decides  # A second decision changes nothing anyway.
    if event.mentioned and _was_passed_over(visit, found):
        return False
    if found.asked or (found and not event.mentioned):
        _edit(visit, found, typed.argument if typed and typed.argument else event.text)
        return True
    return repeated


def _was_passed_over(visit: Visit, found: Copies) -> bool:
    """Whether a watched place's turn has read it, and kept silent."""
    read_by = [turns.get(visit.conn, each.turn_id) for _, each in found.read if each.role is not MessageRole.CONTEXT]
    return bool(read_by) and not found.unread and all(turn.uninvited and turn.quiet for turn in read_by)


def _copies(visit: Visit) -> Copies:
    where = (visit.conn, visit.thread.account, visit.thread.place, visit.event.message)
    # Locked first, so that no turn reads an input between the two looks.
    for session_id in sorted({session_id for session_id, _ in inputs.from_source(*where)}):
        sessions.lock(visit.conn, session_id)
    return Copies(inputs.from_source(*where), messages.from_source(*where))


def remove_edited_words(visit: Visit, event: Inbound, typed: Invocation | None) -> None:
    """Every stored copy of the message gets its new words, and the old ones leave all that was made of it."""
    text = typed.argument if typed and typed.argument else event.text
    if not visit.prepared.composed and visit.services.agent_registry.hooks.for_stage(MessageIn):
        text = UNSEEN_EDIT  # No hook has looked at the new words.
    # As the platform gives them, and as they would be stored: with people's names, and revised by hooks.
    composed = visit.prepared.composed.quoted if visit.prepared.composed else ()
    quotes = tuple(dict.fromkeys([*(each.text for each in event.quoted), *(each.text for each in composed)]))
    _remove(visit, MessageChange(visit.thread.account, event.place, event.message, edited_to=text, quotes_left=quotes))


def _edit(visit: Visit, found: Copies, text: str) -> None:
    """An unread message has just changed. For one that was read, the edit steers its turn, or else waits as context."""
    if found.unread or not found.read:
        return
    session_id, message = found.read[-1]
    if formatting.strip_edit_marks(message.text) == text:
        return
    if visit.binding and visit.binding.session_id != session_id:
        leaf = sessions.get(visit.conn, visit.binding.session_id).leaf_id
        if any(each.id == message.id for each in messages.path(visit.conn, leaf, MAX_MESSAGES)):
            session_id = visit.binding.session_id  # A fork, which shares the message.
    turn = turns.active(visit.conn, session_id)
    steers = turn and turn.id == message.turn_id and message.role is not MessageRole.CONTEXT and visit.admitted
    note = replace(
        visit.said, text=formatting.mark_edited(text), mode=InputMode.PLAIN if steers else InputMode.CONTEXT, files=()
    )
    uninvited = bool(turn and turn.uninvited and isinstance(visit.event, Inbound) and not visit.event.mentioned)
    visit.services.steering.submit(visit.conn, session_id, replace(note, uninvited=uninvited))


def bar(visit: Visit) -> None:
    """The message that this event is about is ignored, should it yet arrive."""
    key = inbox.InboxKey(visit.thread.account, visit.thread.place, visit.event.message, "message")
    inbox.add(visit.conn, key, None, visit.now)


def delete(visit: Visit, event: MessageDeletion) -> None:
    """The message or its files leave every copy, for they may hold a secret. A turn that it began is stopped."""
    account, found = visit.thread.account, _copies(visit) if event.message else Copies([], [])
    # Of a voice note, the stored message has the words and not the file.
    texts = [each.text for _, each in found.unread] + [each.text for _, each in found.read]
    if event.files and not any(each.startswith(VOICE_NOTE_PREFIX) for each in texts):
        left = None if event.files_left is None else tuple(map(safe_name, event.files_left))
        change = MessageChange(account, event.place, event.message, files=event.files, files_left=left)
        _remove(visit, replace(change, quotes_left=event.quotes_left))
        return
    feedback.remove(visit.conn, account, event.place, event.message)
    for arrival_id, earlier, intent in visit.overtaken(event.place):
        if earlier.message == event.message and not intent.urgent:
            inbox.mark_handled(visit.conn, arrival_id)
    for run in runs.from_source(visit.conn, account, event.place, event.message):
        visit.services.controls.stop(visit.conn, run, run.authors[0], visit.now)
    _remove(visit, MessageChange(account, event.place, event.message))
    bar(visit)  # Only now, or a message that never reached the bot would seem too new for any old result to quote it.
    for session_id, message in found.read:
        if message.role is MessageRole.REQUEST and message.author:
            _stop_its_turn(visit, session_id, message.turn_id, message.author)


def _remove(visit: Visit, change: MessageChange) -> None:
    services, conn = visit.services, visit.conn
    remover = ContentRemover(conn, services.blobs, visit.now, on_platform=True)
    remover.apply(change)
    remover.finish()
    for account in remover.posts.accounts:
        services.dispatcher.signal(conn, WakeupTopic.OUTBOX, account)
    for thread in remover.cleaned:
        binding = sessions.get_binding(conn, thread.exposure.thread)
        for session in thread.sessions:
            writer, turn = SessionWriter(conn, services.dispatcher, session, visit.now), turns.last(conn, session.id)
            if turn and not turn.ended_at and thread.removed_calls:
                services.dispatcher.wake(conn, session)
            if turn and thread.had_summaries and binding and binding.session_id == session.id:
                chore_worker.queue_chore(writer, Chore(session.id, ChoreKind.TIDY, turn.requester, new_id()))
            if binding and binding.session_id == session.id and (lost := remover.lost.pop(session.thread, None)):
                told = f"I have deleted {' and '.join(lost)}, which repeated what was deleted here."
                writer.post(PostKind.NOTICE, PostContent(told))
    if remover.cleaned or has_older_copies(conn, services.blobs.folder.parent):
        purge.schedule_purge(conn, services.dispatcher, services.keyring, remover.leftovers)


def _stop_its_turn(visit: Visit, session_id: str, turn_id: str, author: Person) -> None:
    """What others said to that turn still gets its answer."""
    steering = visit.services.steering
    if steering.stop_turn(visit.conn, session_id, turn_id, author):
        for each in messages.latest(visit.conn, session_id, MAX_MESSAGES):
            if (
                each.turn_id == turn_id
                and each.role is MessageRole.STEER
                and each.author
                and each.author.id != author.id
            ):
                steering.submit(visit.conn, session_id, branches.as_input(each, InputMode.PLAIN))
