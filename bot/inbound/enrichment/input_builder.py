"""Turns a chat message into a session's inputs, with names, attachments, quotes and the thread's earlier messages."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import structlog

from agent.permissions.directory import Directory
from agent.wording import escape, one_line
from bot.bridge.downloads import Downloads, patiently, unread
from bot.bridge.listening import Listener, as_words, quotes_of
from bot.bridge.naming import Names, with_quotes
from bot.runtime.message_context import MessageContent, MessageExpansion
from channels.contract import ChannelError, Earlier, Inbound, Workspace
from channels.web import Petition
from storage.deletion.changes import quoted_in
from storage.records import Input, Mode, Person, Session

log = structlog.get_logger()

MAX_HISTORY_MESSAGES = 100
MAX_DOWNLOADS = 10
"""How many files are downloaded for a message. Its context gets as many again."""
MAX_NAMED_IN_WARNING = 5
MAX_TRANSCRIBED_CONTEXT = 3
"""How many of the last messages before a request have their audio transcribed."""

SYSTEM = Person("", "System")


class MessageExpander(Protocol):
    """A feature that adds context to a request, for example by reading the threads that the request links to."""

    def applies_to(self, account: str, event: Inbound) -> bool:
        """Whether there is anything to add. This must be quick."""
        ...

    async def expand(self, account: str, event: Inbound, asker: Person, session: Session) -> MessageExpansion:
        """Fetch the context. `session` is the session that will get the request, or an unsaved stand-in."""
        ...


def plain_input(event: Inbound, author: Person) -> Input:
    """Convert a message as it was written, with no look-up and no download."""
    files = tuple(unread(attachment, "it was not downloaded") for attachment in event.files)
    return Input(0, author, event.text, Mode.CONTEXT, time.time(), event.message, files)


def client_history(event: Inbound, author: Person) -> list[Input]:
    """Convert the history that a gateway's client has sent along. Whatever its roles, all of it is only context."""
    if not isinstance(event, Petition):
        return []
    return [
        Input(0, author if role == "user" else Person("", f"The client's {role}"), text, Mode.CONTEXT, time.time())
        for role, text in event.history
    ]


@dataclass(frozen=True, kw_only=True)
class InputBuilder:
    """Builds the `MessageContent` of a chat message.

    A failed look-up never fails the message. What cannot be read is left out, and named in the content's warnings.
    """

    account: str
    workspace: Workspace
    names: Names
    directory: Directory
    downloader: Downloads
    transcriber: Listener
    expanders: Sequence[MessageExpander] = ()

    def will_expand(self, event: Inbound) -> bool:
        """Whether a feature would add context to this message, if it is a request."""
        return any(expander.applies_to(self.account, event) for expander in self.expanders)

    async def build(
        self, event: Inbound, author: Person, *, with_history: bool, request_to: Session | None
    ) -> MessageContent:
        """Build the content. Links are followed and audio is transcribed only for a `request_to` some session."""
        message = await self._build_input(event, author, MAX_DOWNLOADS)
        thread, history_warnings = await self._read_thread(event) if with_history else (Earlier((), complete=True), [])
        context = await self._build_context([*map(with_quotes, thread.messages), *_quotes_outside(thread, event)])

        if request_to:
            # A voice note cannot mention anyone, so the request often comes in a reply to the note.
            latest = context[-MAX_TRANSCRIBED_CONTEXT:]
            context[-MAX_TRANSCRIBED_CONTEXT:] = [await self.transcriber.listen(earlier) for earlier in latest]
            message = await self.transcriber.listen(message)
        transcripts = quotes_of([*context, message])
        is_voice_note = not (event.from_bot or event.text) and len(event.files) == 1 and event.files[0].voice
        if is_voice_note:
            message = as_words(message)
        expansion = await self._expand(event, author, request_to) if request_to else MessageExpansion()

        history = context[: len(thread.messages)]
        quoted = context[len(thread.messages) :]
        own_quotes = [quote for quote in quoted if quote.author.id == author.id]
        other_quotes = [quote for quote in quoted if quote.author.id != author.id]
        warnings = [
            *_unreadable_file_warnings([message]),
            *history_warnings,
            *_unreadable_file_warnings(own_quotes),
            *expansion.warnings,
            *(f"I could not read {escape(part)} in your message." for part in event.unreadable),
            *_unreadable_context_warning([*history, *other_quotes], thread.messages),
        ]
        if not thread.complete:
            gap = f"{thread.left_out or 'Some'} of this thread's earlier messages are missing."
            history.insert(0, Input(0, SYSTEM, gap, Mode.CONTEXT, 0))
        has_no_other_person = all(earlier.from_bot or earlier.sender == author.id for earlier in thread.messages)
        return MessageContent(
            message=message,
            quoted=[*quoted, *expansion.inputs],
            history=history,
            sender_is_alone=with_history and thread.complete and has_no_other_person,
            transcripts=transcripts,
            is_inaudible=is_voice_note and any(file.problem for file in message.files),
            warnings=warnings,
            links_read=expansion.links_read,
            copies=expansion.copies,
        )

    async def _read_thread(self, event: Inbound) -> tuple[Earlier, list[str]]:
        """Return the thread's earlier messages, and a warning if some are missing."""
        try:
            thread = await patiently(lambda: self.workspace.earlier(event, MAX_HISTORY_MESSAGES))
        except ChannelError as error:
            log.warning("can't read a thread's earlier messages", place=event.place, cause=str(error))
            warning = f"I could not read this thread's earlier messages ({escape(one_line(str(error), 100))})."
            return Earlier((), complete=False), [warning]
        if thread.left_out:
            warning = f"This thread is long, so I left out its oldest replies ({thread.left_out:,}) and read the rest."
            return thread, [warning]
        return thread, [] if thread.complete else ["I could not read all of this thread's earlier messages."]

    async def _expand(self, event: Inbound, author: Person, session: Session) -> MessageExpansion:
        parts = [await expander.expand(self.account, event, author, session) for expander in self.expanders]
        return MessageExpansion(
            inputs=[message for part in parts for message in part.inputs],
            warnings=[warning for part in parts for warning in part.warnings],
            links_read=[link for part in parts for link in part.links_read],
            copies=[copy for part in parts for copy in part.copies],
        )

    async def _build_context(self, messages: Sequence[Inbound]) -> list[Input]:
        """Convert the messages around a request, oldest first. Of too many files, the latest are downloaded."""
        authors = await asyncio.gather(*(self.names.person(m.place, m.sender, m.alias) for m in messages))
        newest_first = []
        downloads_left = MAX_DOWNLOADS
        for message, author in reversed(list(zip(messages, authors, strict=True))):
            newest_first.append(await self._build_input(message, author, downloads_left))
            downloads_left = max(0, downloads_left - len(message.files))
        return newest_first[::-1]

    async def _build_input(self, event: Inbound, author: Person, max_downloads: int) -> Input:
        text, mentioned = await self.names.spelled_out(event)
        message = plain_input(event, author)
        # Someone without access must not be able to fill the disk.
        may_download = event.from_bot or self.directory.admits(author)
        wanted = event.files[:max_downloads] if may_download else ()
        downloaded = [await self.downloader.fetch(self.workspace, attachment) for attachment in wanted]
        files = (*downloaded, *message.files[len(downloaded) :])
        return replace(message, text=text, files=files, mentions=tuple(mentioned))


def _quotes_outside(thread: Earlier, event: Inbound) -> list[Inbound]:
    """Return what the message quotes, except messages of the history. A quote with no id gets one from the message."""
    history_ids = {earlier.message for earlier in thread.messages}
    quotes = (replace(quote, message=quote.message or quoted_in(event.message)) for quote in event.quoted)
    return [quote for quote in quotes if quote.message not in history_ids]


def _unreadable_file_warnings(messages: Sequence[Input]) -> list[str]:
    files = (file for message in messages for file in message.files if file.problem)
    return [f"I could not read {escape(file.name)}: {escape(file.problem)}." for file in files]


def _unreadable_context_warning(context: Sequence[Input], history: Sequence[Inbound]) -> list[str]:
    """Return one sentence for all that cannot be read in the messages around a request, or none."""
    unreadable = [file.name for message in context for file in message.files if file.problem]
    unreadable += [part for message in history for part in message.unreadable]
    if not unreadable:
        return []
    named = ", ".join(map(escape, unreadable[:MAX_NAMED_IN_WARNING]))
    unnamed_count = len(unreadable) - MAX_NAMED_IN_WARNING
    more = f" and {unnamed_count} more" if unnamed_count > 0 else ""
    return [f"In earlier messages, I could not read {named}{more}."]
