"""Makes a session's inputs of a message: with its names, its files, and what came before it in its thread."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog

from agent.permissions.directory import UserDirectory
from agent.util.formatting import escape_markdown, one_line, paragraphs
from bot.features.chat_tools.links import Followed, LinkExpander
from bot.inbound.enrichment.audio import AttachmentTranscriber, transcript_quotes, voice_note_as_text
from bot.inbound.enrichment.downloads import AttachmentDownloader, fetch_with_retries, file_without_content
from bot.runtime.display_names import NameResolver, inline_quotes
from channels.base import ChannelError, GroupChannel, Inbound, ThreadHistory
from channels.web import GatewayMessage
from storage.deletion.changes import quote_source
from storage.records import CopiedContent, InputMode, PendingMessage, Person, Session

log = structlog.get_logger()

MOST_EARLIER = 100
MOST_FILES = 10
"""For one message, and again for all that it brings along as context."""
MOST_NAMED = 5
MOST_HEARD = 3
"""Of the messages before it, so many of the last have their audio transcribed."""

SYSTEM = Person("", "System")


@dataclass(frozen=True)
class Composed:
    said: PendingMessage
    quoted: Sequence[PendingMessage] = ()
    earlier: Sequence[PendingMessage] = ()
    lacks: Sequence[str] = ()
    """What to tell the thread, in Markdown."""
    alone: bool = False
    """Whether the thread so far is known to hold no other person."""
    quotes: Sequence[str] = ()
    """What was heard in its audio, in Markdown."""

    inaudible: bool = False
    """Whether it is only a voice note, which was not heard."""
    followed: Sequence[str] = ()
    """The links whose threads were read."""
    copies: Sequence[CopiedContent] = ()
    """The messages of those threads."""

    @property
    def notice(self) -> str:
        return paragraphs(*self.quotes, f"⚠️ {' '.join(self.lacks)}" if self.lacks else "")


def as_written(event: Inbound, author: Person) -> PendingMessage:
    files = tuple(file_without_content(each, "it was not downloaded") for each in event.files)
    return PendingMessage(0, author, event.text, InputMode.CONTEXT, time.time(), event.message, files)


def as_claimed(event: Inbound, author: Person) -> list[PendingMessage]:
    """The history that a client has sent along. Whatever role it gives a message, that is only context."""
    return [
        PendingMessage(
            0, author if role == "user" else Person("", f"The client's {role}"), text, InputMode.CONTEXT, time.time()
        )
        for role, text in (event.history if isinstance(event, GatewayMessage) else ())
    ]


@dataclass(frozen=True)
class Composer:
    """Nothing here fails a message. What can't be had is left out, and named in `lacks`."""

    names: NameResolver
    workspace: GroupChannel
    directory: UserDirectory
    downloads: AttachmentDownloader
    listener: AttachmentTranscriber
    links: LinkExpander

    async def compose(self, event: Inbound, author: Person, *, with_thread: bool, asks: Session | None) -> Composed:
        """Only for a message that `asks` something of a session are links followed and audio heard."""
        said, lacks = await self._input(event, author, MOST_FILES), []
        thread = ThreadHistory((), complete=True)
        if with_thread:
            try:
                thread = await fetch_with_retries(lambda: self.workspace.thread_history(event, MOST_EARLIER))
                lacks += _left_out(thread)
            except ChannelError as error:
                log.warning("can't read a thread's earlier messages", place=event.place, cause=str(error))
                lacks.append(
                    f"I could not read this thread's earlier messages ({escape_markdown(one_line(str(error), 100))})."
                )
                thread = ThreadHistory((), complete=False)

        known = {each.message for each in thread.messages}
        brought = (
            each if each.message else replace(each, message=quote_source(event.message)) for each in event.quoted
        )
        context = await self._context(
            [*map(inline_quotes, thread.messages), *(q for q in brought if q.message not in known)]
        )
        # A voice note can mention nobody, so the request often comes in a reply to it.
        if asks:
            context[-MOST_HEARD:] = [await self.listener.transcribe(each) for each in context[-MOST_HEARD:]]
            said = await self.listener.transcribe(said)
        quotes = transcript_quotes([*context, said])
        earlier, quoted = context[: len(thread.messages)], context[len(thread.messages) :]
        spoken = not (event.from_bot or event.text) and [each.voice for each in event.files] == [True]
        said = voice_note_as_text(said) if spoken else said
        linked = await self.links.follow(event, author, asks) if asks else Followed()

        lacks = [*_unread([said]), *lacks, *_unread([q for q in quoted if q.author.id == author.id]), *linked.lacks]
        lacks += [f"I could not read {escape_markdown(each)} in your message." for each in event.unreadable]
        lacks += _unread_context([*earlier, *(q for q in quoted if q.author.id != author.id)], thread.messages)
        if not thread.complete:
            missing = f"{thread.left_out or 'Some'} of this thread's earlier messages are missing."
            earlier.insert(0, PendingMessage(0, SYSTEM, missing, InputMode.CONTEXT, 0))
        alone = with_thread and thread.complete and all(m.from_bot or m.sender == author.id for m in thread.messages)
        inaudible = spoken and any(each.problem for each in said.files)
        return Composed(
            said, [*quoted, *linked.context], earlier, lacks, alone, quotes, inaudible, linked.read, linked.copies
        )

    async def _context(self, messages: Sequence[Inbound]) -> list[PendingMessage]:
        """The latest files are the ones that get downloaded."""
        authors = await asyncio.gather(
            *(self.names.resolve_person(each.place, each.sender, each.alias) for each in messages)
        )
        inputs, files_left = [], MOST_FILES
        for message, author in reversed(list(zip(messages, authors, strict=True))):
            inputs.append(await self._input(message, author, files_left))
            files_left = max(0, files_left - len(message.files))
        return inputs[::-1]

    async def _input(self, event: Inbound, author: Person, most_files: int) -> PendingMessage:
        text, people = await self.names.resolve_text(event)
        said = as_written(event, author)
        # Someone without access must not be able to fill the disk.
        wanted = event.files[:most_files] if event.from_bot or self.directory.admits(author) else ()
        files = (*[await self.downloads.fetch(self.workspace, each) for each in wanted], *said.files[len(wanted) :])
        return replace(said, text=text, files=files, mentions=tuple(people))


def _unread(messages: Sequence[PendingMessage]) -> list[str]:
    files = (file for message in messages for file in message.files if file.problem)
    return [f"I could not read {escape_markdown(file.name)}: {escape_markdown(file.problem)}." for file in files]


def _left_out(thread: ThreadHistory) -> list[str]:
    if thread.left_out:
        return [f"This thread is long, so I left out its oldest replies ({thread.left_out:,}) and read the rest."]
    return [] if thread.complete else ["I could not read all of this thread's earlier messages."]


def _unread_context(context: Sequence[PendingMessage], messages: Sequence[Inbound]) -> list[str]:
    """One sentence for all that can't be read in the messages around a request."""
    unread_parts = [file.name for each in context for file in each.files if file.problem]
    unread_parts += [part for each in messages for part in each.unreadable]
    if not unread_parts:
        return []
    named, more = ", ".join(map(escape_markdown, unread_parts[:MOST_NAMED])), len(unread_parts) - MOST_NAMED
    return [f"In earlier messages, I could not read {named}{f' and {more} more' if more > 0 else ''}."]
