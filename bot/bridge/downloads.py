"""Fetches attachments into the blob store, within a limit that holds whatever size they claim."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import structlog

from agent.files.names import safe_name
from agent.files.reading import Reader
from agent.wording import one_line
from bot.bridge.settings import FileSettings
from channels.contract import Attachment, ChannelError, RateLimited, Refused, Unreachable, Workspace
from storage.records import File

log = structlog.get_logger()

T = TypeVar("T")
PAUSES = (0.5, 2.0)
LONGEST_PAUSE = 15.0


async def patiently(fetch: Callable[[], Awaitable[T]]) -> T:
    """Try again after a passing fault, but not for so long that a person would rather go without."""
    for pause in PAUSES:
        try:
            return await fetch()
        except (RateLimited, Unreachable) as error:
            if (error.seconds or 0) > LONGEST_PAUSE:
                raise
            await asyncio.sleep(error.seconds or pause)
    return await fetch()


def unread(attachment: Attachment, problem: str = "") -> File:
    plausible = re.fullmatch(r"[\w.+-]{1,40}/[\w.+-]{1,100}", attachment.media_type.partition(";")[0].strip())
    media_type = plausible[0].lower() if plausible else "application/octet-stream"
    return File(safe_name(attachment.name), media_type, problem=problem, source=attachment.id)


@dataclass(frozen=True)
class Downloads:
    reader: Reader
    settings: FileSettings

    async def fetch(self, channel: Workspace, attachment: Attachment) -> File:
        """A file that can't be had comes back with its `problem`."""
        try:
            self._check(attachment.size)
            return await self.reader.read(await patiently(lambda: self._store(channel, attachment)))
        except ChannelError as error:
            return unread(attachment, one_line(str(error), 200))
        except OSError as error:
            log.error("can't store a file", cause=str(error))
            return unread(attachment, "it could not be stored")

    async def _store(self, channel: Workspace, attachment: Attachment) -> File:
        with self.reader.blobs.upload() as upload:

            def write(chunk: bytes) -> None:
                self._check(upload.size + len(chunk))
                upload.write(chunk)

            await channel.download(attachment, write)
            return replace(unread(attachment), size=upload.size, blob=await asyncio.to_thread(upload.keep))

    def _check(self, size: int) -> None:
        if size > self.settings.max_megabytes * 1_000_000:
            raise Refused(f"it is over the limit of {self.settings.max_megabytes:g} MB")
