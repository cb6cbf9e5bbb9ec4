"""Makes a session's inputs of a message: with its names, its files, and what came before it in its thread."""

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog

from agent.permissions.directory import Directory
from agent.wording import escape, one_line
from bot.bridge.downloads import Downloads, patiently, unread
from channels.contract import Channel, ChannelError, Earlier, Inbound, Profile, Workspace
from storage.records import Input, Mode, Person

log = structlog.get_logger()

MOST_EARLIER = 100
MOST_FILES = 10
"""For one message, and again for all that it brings along as context."""
MOST_NAMES = 20
NAME_SECONDS = 3.0

SYSTEM = Person("", "System")


@dataclass(frozen=True)
class Composed:
    said: Input
    quoted: Sequence[Input] = ()
    earlier: Sequence[Input] = ()
    lacks: Sequence[str] = ()
    """What to tell the thread, in Markdown."""
    alone: bool = False
    """Whether the thread so far is known to hold no other person."""


def stranger(person_id: str, alias: str = "") -> Person:
    """Whoever can't be looked up counts as a guest, and so gets in only if they are named."""
    return Person(person_id, one_line(alias, 80) or person_id.partition(":")[2], guest=True)


async def look_up(channel: Channel, place: str, person_id: str) -> Person:
    return person_of(person_id, await channel.profile(place, person_id))


def person_of(person_id: str, profile: Profile) -> Person:
    return Person(person_id, one_line(profile.name, 80) or stranger(person_id).name, profile.guest, profile.timezone)


def as_written(event: Inbound, author: Person) -> Input:
    files = tuple(unread(each, "it was not downloaded") for each in event.files)
    return Input(0, author, event.text, Mode.CONTEXT, time.time(), event.message, files)


@dataclass(frozen=True)
class Composer:
    """Nothing here fails a message. What can't be had is left out, and named in `lacks`."""

    channel: Channel
    workspace: Workspace
    directory: Directory
    downloads: Downloads

    async def compose(self, event: Inbound, author: Person, *, with_thread: bool) -> Composed:
        said = await self._input(event, author, MOST_FILES)
        lacks = _unread([said])
        thread = Earlier((), complete=True)
        if with_thread:
            try:
                thread = await patiently(lambda: self.workspace.earlier(event, MOST_EARLIER))
            except ChannelError as error:
                log.warning("can't read a thread's earlier messages", place=event.place, cause=str(error))
                lacks.append(f"I could not read this thread's earlier messages ({escape(one_line(str(error), 100))}).")
                thread = Earlier((), complete=False)

        known = {each.message for each in thread.messages}
        context = await self._context([*thread.messages, *(q for q in event.quoted if q.message not in known)])
        earlier, quoted = context[: len(thread.messages)], context[len(thread.messages) :]
        lacks += _unread([each for each in quoted if each.author.id == author.id])
        if not thread.complete:
            earlier.insert(0, Input(0, SYSTEM, "Some of this thread's earlier messages are missing.", Mode.CONTEXT, 0))
        alone = with_thread and thread.complete and all(m.from_bot or m.sender == author.id for m in thread.messages)
        return Composed(said, quoted, earlier, lacks, alone)

    async def _context(self, messages: Sequence[Inbound]) -> list[Input]:
        """The latest files are the ones that get downloaded."""
        authors = await asyncio.gather(*(self._person(each.place, each.sender, each.alias) for each in messages))
        inputs, files_left = [], MOST_FILES
        for message, author in reversed(list(zip(messages, authors, strict=True))):
            inputs.append(await self._input(message, author, files_left))
            files_left = max(0, files_left - len(message.files))
        return inputs[::-1]

    async def _input(self, event: Inbound, author: Person, most_files: int) -> Input:
        people = [await self._person(event.place, each) for each in event.people[:MOST_NAMES]]
        names = {f"@{each.id.partition(':')[2].lstrip('@')}": f"@{each.name}" for each in people}
        names |= {f"#{place}": await self._title(place) for place in event.places[:MOST_NAMES]}
        text = event.text
        if names:
            text = re.sub(rf"(?:{'|'.join(map(re.escape, names))})(?!\w)", lambda match: names[match[0]], text)

        said = as_written(event, author)
        # Someone without access must not be able to fill the disk.
        wanted = event.files[:most_files] if event.from_bot or self.directory.admits(author) else ()
        files = (*[await self.downloads.fetch(self.workspace, each) for each in wanted], *said.files[len(wanted) :])
        return replace(said, text=text, files=files, mentions=tuple(people))

    async def _person(self, place: str, person_id: str, alias: str = "") -> Person:
        with suppress(ChannelError, TimeoutError):
            if not alias:
                return await asyncio.wait_for(look_up(self.channel, place, person_id), NAME_SECONDS)
        return stranger(person_id, alias)

    async def _title(self, place: str) -> str:
        with suppress(ChannelError, TimeoutError):
            names = await asyncio.wait_for(self.workspace.place_names(place, titles=True), NAME_SECONDS)
            return next((name.partition(":")[2] for name in names if ":#" in name), f"#{place}")
        return f"#{place}"


def _unread(messages: Sequence[Input]) -> list[str]:
    files = (file for message in messages for file in message.files if file.problem)
    return [f"I could not read {escape(file.name)}: {escape(file.problem)}." for file in files]
