"""Downloads attachments into the blob store. The size limit holds whatever size an attachment claims to have."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import structlog

from agent.files.file_reader import FileReader
from agent.files.names import safe_name
from agent.util.formatting import one_line
from bot.config.place_settings import FileSettings
from channels.base import Attachment, ChannelError, GroupChannel, RateLimited, Refused, Unreachable
from storage.records import StoredFile

log = structlog.get_logger()

T = TypeVar("T")
RETRY_PAUSES = (0.5, 2.0)
"""The seconds to wait before each further try, unless the platform names a time."""
MAX_PAUSE_SECONDS = 15.0


async def fetch_with_retries(fetch: Callable[[], Awaitable[T]]) -> T:
    """Call `fetch`, and retry after a temporary error, but only briefly, because a person is waiting."""
    for pause in RETRY_PAUSES:
        try:
            return await fetch()
        except (RateLimited, Unreachable) as error:
            if (error.seconds or 0) > MAX_PAUSE_SECONDS:
                raise
            await asyncio.sleep(error.seconds or pause)
    return await fetch()


def file_without_content(attachment: Attachment, problem: str = "") -> StoredFile:
    """Describe an attachment as a file that has no content, with its untrusted name and media type cleaned."""
    valid_type = re.fullmatch(r"[\w.+-]{1,40}/[\w.+-]{1,100}", attachment.media_type.partition(";")[0].strip())
    media_type = valid_type[0].lower() if valid_type else "application/octet-stream"
    return StoredFile(safe_name(attachment.name), media_type, problem=problem, source=attachment.id)


@dataclass(frozen=True)
class AttachmentDownloader:
    """Downloads a message's attachments, and extracts their text."""

    reader: FileReader
    settings: FileSettings

    async def fetch(self, channel: GroupChannel, attachment: Attachment) -> StoredFile:
        """Download and read one attachment. If that fails, the returned file has a `problem` in place of content."""
        try:
            self._check_size(attachment.size)
            stored = await fetch_with_retries(lambda: self._download(channel, attachment))
            return await self.reader.read(stored)
        except ChannelError as error:
            return file_without_content(attachment, one_line(str(error), 200))
        except OSError as error:
            log.error("can't store a file", cause=str(error))
            return file_without_content(attachment, "it could not be stored")

    async def _download(self, channel: GroupChannel, attachment: Attachment) -> StoredFile:
        with self.reader.blobs.upload() as upload:

            def write(chunk: bytes) -> None:
                self._check_size(upload.size + len(chunk))
                upload.write(chunk)

            await channel.download(attachment, write)
            blob = await asyncio.to_thread(upload.commit)
            return replace(file_without_content(attachment), size=upload.size, blob=blob)

    def _check_size(self, size: int) -> None:
        if size > self.settings.max_megabytes * 1_000_000:
            raise Refused(f"it is over the limit of {self.settings.max_megabytes:g} MB")
