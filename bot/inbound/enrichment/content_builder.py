"""Converts a chat message for a session, with names, attachments, quotes and the thread's earlier messages."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import structlog

from agent.permissions.directory import UserDirectory
from agent.util.formatting import escape_markdown, one_line
from bot.inbound.enrichment.audio import AttachmentTranscriber, transcript_quotes, voice_note_as_text
from bot.inbound.enrichment.downloads import AttachmentDownloader, fetch_with_retries, file_without_content
from bot.runtime.display_names import NameResolver, inline_quotes
from bot.runtime.message_context import MessageContent, MessageExpansion
from channels.base import ChannelError, GroupChannel, Inbound, ThreadHistory
from channels.web import GatewayMessage
from storage.deletion.changes import quote_source
from storage.records import InputMode, PendingMessage, Person, Session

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


def message_as_written(event: Inbound, author: Person) -> PendingMessage:
    """Convert a message as it was written, with no look-up and no download."""
    files = tuple(file_without_content(attachment, "it was not downloaded") for attachment in event.files)
    return PendingMessage(0, author, event.text, InputMode.CONTEXT, time.time(), event.message, files)


def client_history(event: Inbound, author: Person) -> list[PendingMessage]:
    """Convert the history that a gateway's client has sent along. Whatever its roles, all of it is only context."""
    if not isinstance(event, GatewayMessage):
        return []
    history = []
    for role, text in event.history:
        speaker = author if role == "user" else Person("", f"The client's {role}")
        history.append(PendingMessage(0, speaker, text, InputMode.CONTEXT, time.time()))
    return history


@dataclass(frozen=True, kw_only=True)
class MessageContentBuilder:
    """Builds the `MessageContent` of a chat message.

    A failed look-up never fails the message. What cannot be read is left out, and named in the content's warnings.
    """

    account: str
    workspace: GroupChannel
    names: NameResolver
    directory: UserDirectory
    downloader: AttachmentDownloader
    transcriber: AttachmentTranscriber
    expanders: Sequence[MessageExpander] = ()

    def will_expand(self, event: Inbound) -> bool:
        """Whether a feature would add context to this message, if it is a request."""
        return any(expander.applies_to(self.account, event) for expander in self.expanders)

    async def build(
        self, event: Inbound, author: Person, *, with_history: bool, request_to: Session | None
    ) -> MessageContent:
        """Build the content of a message, with the thread's earlier messages if `with_history`.

        `request_to` is the session that the message asks something of, or None if the message is mere context. Links
        are followed and audio is transcribed only for a request.
        """
        message = await self._build_input(event, author, MAX_DOWNLOADS)
        if with_history:
            thread, history_warnings = await self._read_thread(event)
        else:
            thread, history_warnings = ThreadHistory((), complete=True), []
        context = await self._build_context([*map(inline_quotes, thread.messages), *_quotes_outside(thread, event)])

        if request_to:
            # A voice note cannot mention anyone, so the request often comes in a reply to the note.
            latest = context[-MAX_TRANSCRIBED_CONTEXT:]
            context[-MAX_TRANSCRIBED_CONTEXT:] = [await self.transcriber.transcribe(earlier) for earlier in latest]
            message = await self.transcriber.transcribe(message)
        transcripts = transcript_quotes([*context, message])
        is_voice_note = not (event.from_bot or event.text) and len(event.files) == 1 and event.files[0].voice
        if is_voice_note:
            message = voice_note_as_text(message)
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
            *(f"I could not read {escape_markdown(part)} in your message." for part in event.unreadable),
            *_unreadable_context_warning([*history, *other_quotes], thread.messages),
        ]
        if not thread.complete:
            gap = f"{thread.left_out or 'Some'} of this thread's earlier messages are missing."
            history.insert(0, PendingMessage(0, SYSTEM, gap, InputMode.CONTEXT, 0))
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

    async def _read_thread(self, event: Inbound) -> tuple[ThreadHistory, list[str]]:
        """Return the thread's earlier messages, and a warning if some are missing."""
        try:
            thread = await fetch_with_retries(lambda: self.workspace.thread_history(event, MAX_HISTORY_MESSAGES))
        except ChannelError as error:
            log.warning("can't read a thread's earlier messages", place=event.place, cause=str(error))
            warning = f"I could not read this thread's earlier messages ({escape_markdown(one_line(str(error), 100))})."
            return ThreadHistory((), complete=False), [warning]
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

    async def _build_context(self, messages: Sequence[Inbound]) -> list[PendingMessage]:
        """Convert the messages around a request, oldest first. Of too many files, the latest are downloaded."""
        lookups = (self.names.resolve_person(message.place, message.sender, message.alias) for message in messages)
        authors = await asyncio.gather(*lookups)
        newest_first = []
        downloads_left = MAX_DOWNLOADS
        for message, author in reversed(list(zip(messages, authors, strict=True))):
            newest_first.append(await self._build_input(message, author, downloads_left))
            downloads_left = max(0, downloads_left - len(message.files))
        return newest_first[::-1]

    async def _build_input(self, event: Inbound, author: Person, max_downloads: int) -> PendingMessage:
        text, mentioned = await self.names.resolve_text(event)
        message = message_as_written(event, author)
        # Someone without access must not be able to fill the disk.
        may_download = event.from_bot or self.directory.admits(author)
        wanted = event.files[:max_downloads] if may_download else ()
        downloaded = [await self.downloader.fetch(self.workspace, attachment) for attachment in wanted]
        files = (*downloaded, *message.files[len(downloaded) :])
        return replace(message, text=text, files=files, mentions=tuple(mentioned))


def _quotes_outside(thread: ThreadHistory, event: Inbound) -> list[Inbound]:
    """Return what the message quotes, except messages of the history. A quote with no id gets one from the message."""
    history_ids = {earlier.message for earlier in thread.messages}
    quotes = (replace(quote, message=quote.message or quote_source(event.message)) for quote in event.quoted)
    return [quote for quote in quotes if quote.message not in history_ids]


def _unreadable_file_warnings(messages: Sequence[PendingMessage]) -> list[str]:
    files = (file for message in messages for file in message.files if file.problem)
    return [f"I could not read {escape_markdown(file.name)}: {escape_markdown(file.problem)}." for file in files]


def _unreadable_context_warning(context: Sequence[PendingMessage], history: Sequence[Inbound]) -> list[str]:
    """Return one sentence for all that cannot be read in the messages around a request, or none."""
    unreadable = [file.name for message in context for file in message.files if file.problem]
    unreadable += [part for message in history for part in message.unreadable]
    if not unreadable:
        return []
    named = ", ".join(map(escape_markdown, unreadable[:MAX_NAMED_IN_WARNING]))
    unnamed_count = len(unreadable) - MAX_NAMED_IN_WARNING
    more = f" and {unnamed_count} more" if unnamed_count > 0 else ""
    return [f"In earlier messages, I could not read {named}{more}."]
