"""Applies people's edits and deletions to the sessions that have stored their messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agent.context import branches
from agent.context.history import MAX_MESSAGES
from agent.dispatch.base import WakeupTopic
from agent.files.names import safe_name
from agent.hooks.base import MessageIn
from agent.hooks.executor import HookExecutor
from agent.sessions.steering import SteeringService
from agent.sessions.writer import SessionWriter
from agent.turn import chore_worker
from bot.inbound.ordering import earlier_unhandled_events
from bot.inbound.routing import is_addressed
from bot.runtime.command_registry import CommandRegistry, ParsedCommand
from bot.runtime.message_context import MessageContext
from bot.runtime.purge_queue import schedule_purge
from channels.base import Inbound, MessageDeletion
from storage.deletion.changes import MessageChange
from storage.deletion.markers import EDITED
from storage.deletion.remover import ContentRemover
from storage.files.blobs import BlobStore
from storage.files.keyring import Keyring
from storage.lifecycle.set_aside import has_older_copies
from storage.queries import feedback, inbox, inputs, messages, sessions, turns
from storage.records import (
    AnnotationKind,
    Chore,
    ChoreKind,
    InputMode,
    Message,
    MessageAnnotation,
    MessageRole,
    PendingMessage,
    Person,
    PostContent,
    PostKind,
)
from storage.schema.columns import new_id

ANSWER_EFFECT = "answer"
"""The effect that is recorded for a message which has answered a question."""
UNCHECKED_EDIT = "[This message was edited.]"
"""Is stored in place of a new text that the `MessageIn` hooks have not seen."""

DeletionListener = Callable[[MessageContext, MessageDeletion], None]
"""A feature's reaction to a deleted message. It is called in the transaction, before the message's text is removed."""


@dataclass(frozen=True)
class StoredMessageCopies:
    """The copies of one platform message that sessions hold, each paired with its session's id."""

    unread: Sequence[tuple[str, PendingMessage]] = ()
    read: Sequence[tuple[str, Message]] = ()

    def __bool__(self) -> bool:
        return bool(self.unread or self.read)

    @property
    def has_request(self) -> bool:
        """Whether any copy asked something of the bot, and was not mere context."""
        if any(pending.mode is not InputMode.CONTEXT for _, pending in self.unread):
            return True
        return any(message.role is not MessageRole.CONTEXT for _, message in self.read)


@dataclass(frozen=True, kw_only=True)
class MessageEditService:
    """Applies an edit or a deletion of a chat message to every stored copy of that message."""

    steering: SteeringService
    commands: CommandRegistry
    hooks: HookExecutor
    blobs: BlobStore
    keyring: Keyring
    deletion_listeners: Sequence[DeletionListener] = ()

    def handle_known_message(self, ctx: MessageContext, event: Inbound, command: ParsedCommand | None) -> bool:
        """Apply an edit, if the message is one. Return True if the message must not be routed as a new one.

        A message can also come twice without an edit: first in its thread's history, and then as an event.
        """
        stored = _lock_copies(ctx) if event.revision or ctx.binding else StoredMessageCopies()
        if event.revision:
            self.replace_stored_text(ctx, event, command)
            if _only_updates_copies(ctx, event, command, stored):
                self._tell_session_of_edit(ctx, event, stored, _stored_text(event, command))
                return True
        return _is_repeat(ctx, event, command, stored)

    def replace_stored_text(self, ctx: MessageContext, event: Inbound, command: ParsedCommand | None) -> None:
        """Give every copy of an edited message its new text, and remove the old text from all that derives from it."""
        content = ctx.details.content
        is_unchecked = not content and self.hooks.for_stage(MessageIn)
        text = UNCHECKED_EDIT if is_unchecked else _stored_text(event, command)
        # The quotes that remain, both as the platform gives them and as they are stored: with names, revised by hooks.
        quotes = [quote.text for quote in event.quoted]
        quotes += [quote.text for quote in content.quoted] if content else []
        quotes_left = tuple(dict.fromkeys(quotes))
        change = MessageChange(ctx.thread.account, event.place, event.message, edited_to=text, quotes_left=quotes_left)
        self._remove_content(ctx, change)

    def handle_deletion(self, ctx: MessageContext, event: MessageDeletion) -> None:
        """Remove a message or its files from every copy, since they may hold a secret. Stop a turn that it began."""
        account = ctx.thread.account
        stored = _lock_copies(ctx) if event.message else StoredMessageCopies()
        # A voice note is stored as its transcript, so the deletion of its file removes the whole message.
        if event.files and not _is_voice_note(stored):
            self._remove_files(ctx, event)
            return

        feedback.remove(ctx.conn, account, event.place, event.message)
        for earlier in earlier_unhandled_events(ctx, event.place, self.commands):
            if earlier.event.message == event.message and not earlier.intent.is_urgent:
                inbox.mark_handled(ctx.conn, earlier.inbox_id)
        for on_deletion in self.deletion_listeners:
            on_deletion(ctx, event)
        self._remove_content(ctx, MessageChange(account, event.place, event.message))
        # This comes after the removal. Otherwise a message that never reached the bot would seem to have arrived just
        # now, which is too late for any stored tool result to have quoted it.
        ignore_if_it_arrives(ctx)
        for session_id, message in stored.read:
            if message.role is MessageRole.REQUEST and message.author:
                self._stop_turn(ctx, session_id, message.turn_id, message.author)

    def _tell_session_of_edit(
        self, ctx: MessageContext, event: Inbound, stored: StoredMessageCopies, text: str
    ) -> None:
        """Add a note about the edit of a message that the model has read. An unread copy has the new text already.

        The note steers the message's own turn if that is still running. Otherwise it waits as context.
        """
        if stored.unread or not stored.read:
            return
        session_id, message = stored.read[-1]
        if message.unmarked_text == text:
            return
        if ctx.binding and ctx.binding.session_id != session_id and _has_message(ctx, ctx.binding.session_id, message):
            session_id = ctx.binding.session_id  # The thread is now in a fork, which shares the message.

        turn = turns.active(ctx.conn, session_id)
        steers = turn and turn.id == message.turn_id and message.role is not MessageRole.CONTEXT and ctx.is_admitted
        note = replace(
            ctx.message,
            text=EDITED + text,
            annotation=MessageAnnotation(AnnotationKind.EDIT_NOTE, prefix=EDITED),
            mode=InputMode.PLAIN if steers else InputMode.CONTEXT,
            files=(),
            uninvited=bool(turn and turn.uninvited and not event.mentioned),
        )
        self.steering.submit(ctx.conn, session_id, note)

    def _remove_files(self, ctx: MessageContext, event: MessageDeletion) -> None:
        files_left = None if event.files_left is None else tuple(map(safe_name, event.files_left))
        change = MessageChange(
            ctx.thread.account,
            event.place,
            event.message,
            files=event.files,
            files_left=files_left,
            quotes_left=event.quotes_left,
        )
        self._remove_content(ctx, change)

    def _remove_content(self, ctx: MessageContext, change: MessageChange) -> None:
        """Remove the deleted text from the database, and schedule its removal from files and from the bot's posts."""
        remover = ContentRemover(ctx.conn, self.blobs, ctx.now, on_platform=True)
        remover.apply(change)
        remover.finish()
        for account in remover.posts.accounts:
            ctx.dispatcher.signal(ctx.conn, WakeupTopic.OUTBOX, account)
        _update_cleaned_sessions(ctx, remover)
        if remover.cleaned or has_older_copies(ctx.conn, self.blobs.folder.parent):
            schedule_purge(ctx.conn, ctx.dispatcher, self.keyring, remover.leftovers)

    def _stop_turn(self, ctx: MessageContext, session_id: str, turn_id: str, author: Person) -> None:
        """Stop the turn of a deleted request. What other people said to that turn is submitted again."""
        if not self.steering.stop_turn(ctx.conn, session_id, turn_id, author):
            return
        for message in messages.latest(ctx.conn, session_id, MAX_MESSAGES):
            is_from_other = message.author and message.author.id != author.id
            if message.turn_id == turn_id and message.role is MessageRole.STEER and is_from_other:
                self.steering.submit(ctx.conn, session_id, branches.as_input(message, InputMode.PLAIN))


def is_known_message(ctx: MessageContext, event: Inbound, command: ParsedCommand) -> bool:
    """Predict the result of `MessageEditService.handle_known_message`, without taking a lock or changing anything."""
    stored = _read_copies(ctx) if event.revision or ctx.binding else StoredMessageCopies()
    if event.revision and _only_updates_copies(ctx, event, command, stored):
        return True
    return _is_repeat(ctx, event, command, stored)


def record_effect(ctx: MessageContext, effect: str) -> None:
    """Record that a message has had an effect, such as a command's, so that an edit does not have that effect again.

    This is needed for messages that no session stores.
    """
    inbox.add(ctx.conn, _effect_key(ctx, effect), None, ctx.now)


def ignore_if_it_arrives(ctx: MessageContext) -> None:
    """Store the inbox key of the message that this event is about, so that the message counts as a duplicate."""
    key = inbox.InboxKey(ctx.thread.account, ctx.thread.place, ctx.event.message, "message")
    inbox.add(ctx.conn, key, None, ctx.now)


def _effect_key(ctx: MessageContext, effect: str) -> inbox.InboxKey:
    return inbox.InboxKey(ctx.thread.account, ctx.thread.place, ctx.event.message, "effect", effect)


def _only_updates_copies(
    ctx: MessageContext, event: Inbound, command: ParsedCommand | None, stored: StoredMessageCopies
) -> bool:
    """Whether an edit only changes a stored message. It does more if it makes an urgent command or a new request."""
    if (command and command.intent.is_urgent) or _mentions_bot_after_silence(ctx, event, stored):
        return False
    return stored.has_request or (bool(stored) and not event.mentioned)


def _is_repeat(ctx: MessageContext, event: Inbound, command: ParsedCommand | None, stored: StoredMessageCopies) -> bool:
    """Whether routing the message would repeat what the message has done before."""
    if not event.revision:
        is_for_bot = bool(command) or is_addressed(event, ctx.binding, ctx.place)
        return bool(stored) and (stored.has_request or not is_for_bot)
    had_effect = inbox.has(ctx.conn, _effect_key(ctx, command.name if command else ANSWER_EFFECT))
    if command and command.intent.is_urgent:
        return had_effect and not command.intent.is_decision  # A second decision changes nothing anyway.
    return had_effect and not _mentions_bot_after_silence(ctx, event, stored)


def _mentions_bot_after_silence(ctx: MessageContext, event: Inbound, stored: StoredMessageCopies) -> bool:
    """Whether the edited message mentions the bot, after a turn in a watched place has read it and stayed silent."""
    if not event.mentioned or stored.unread:
        return False
    readers = [
        turns.get(ctx.conn, message.turn_id) for _, message in stored.read if message.role is not MessageRole.CONTEXT
    ]
    return bool(readers) and all(turn.uninvited and turn.quiet for turn in readers)


def _stored_text(event: Inbound, command: ParsedCommand | None) -> str:
    """Return the text that a session stores for a message. Of `!now TEXT`, that is only the argument."""
    return command.argument if command and command.argument else event.text


def _is_voice_note(stored: StoredMessageCopies) -> bool:
    copies: list[tuple[str, PendingMessage | Message]] = [*stored.unread, *stored.read]
    return any(copy.is_annotated(AnnotationKind.VOICE_NOTE) for _, copy in copies)


def _has_message(ctx: MessageContext, session_id: str, message: Message) -> bool:
    leaf_id = sessions.get(ctx.conn, session_id).leaf_id
    return any(earlier.id == message.id for earlier in messages.path(ctx.conn, leaf_id, MAX_MESSAGES))


def _lock_copies(ctx: MessageContext) -> StoredMessageCopies:
    """Read the message's copies under their sessions' locks, so that no turn reads a copy between the two queries."""
    unread = inputs.from_source(ctx.conn, ctx.thread.account, ctx.thread.place, ctx.event.message)
    for session_id in sorted({session_id for session_id, _ in unread}):
        sessions.lock(ctx.conn, session_id)
    return _read_copies(ctx)


def _read_copies(ctx: MessageContext) -> StoredMessageCopies:
    source = (ctx.thread.account, ctx.thread.place, ctx.event.message)
    return StoredMessageCopies(inputs.from_source(ctx.conn, *source), messages.from_source(ctx.conn, *source))


def _update_cleaned_sessions(ctx: MessageContext, remover: ContentRemover) -> None:
    """Wake turns that have lost tool calls, have summaries rewritten, and tell each thread what else was deleted."""
    for thread in remover.cleaned:
        binding = sessions.get_binding(ctx.conn, thread.exposure.thread)
        for session in thread.sessions:
            turn = turns.last(ctx.conn, session.id)
            if turn and not turn.ended_at and thread.removed_calls:
                ctx.dispatcher.wake(ctx.conn, session)
            if not binding or binding.session_id != session.id:
                continue
            writer = SessionWriter(ctx.conn, ctx.dispatcher, session, ctx.now)
            if turn and thread.had_summaries:
                chore_worker.queue_chore(writer, Chore(session.id, ChoreKind.TIDY, turn.requester, new_id()))
            if lost := remover.lost.pop(session.thread, None):
                text = f"I have deleted {' and '.join(lost)}, which repeated what was deleted here."
                writer.post(PostKind.NOTICE, PostContent(text))
