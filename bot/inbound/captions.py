"""Joins a file that was posted outside any thread to the message that its sender writes next."""

from dataclasses import dataclass, replace

from bot.inbound.routing import is_addressed
from bot.runtime.message_context import CAPTION_SECONDS, is_top_level
from channels.base import ChannelEvent, Inbound, MessageDeletion

REMEMBER_SECONDS = 60.0
"""How long a file waits for a message that addresses the bot."""


@dataclass(frozen=True)
class _RecentUpload:
    event: Inbound
    seen_at: float


class CaptionMatcher:
    """Remembers recent top-level messages with files, and matches them with their senders' following messages.

    Such a file may not be for the bot, so it is neither downloaded nor stored yet. A crash therefore forgets it.
    """

    def __init__(self) -> None:
        self._uploads: dict[tuple[str, str], _RecentUpload] = {}
        """Each upload under its place and its message id."""

    def attach_files(self, event: ChannelEvent, now: float) -> ChannelEvent:
        """Return the event, joined to its sender's recent files. Must be given every event, in the order of arrival."""
        self._uploads = {key: held for key, held in self._uploads.items() if now < held.seen_at + REMEMBER_SECONDS}
        own_key = (event.place, event.message)
        if isinstance(event, MessageDeletion):
            self._uploads.pop(own_key, None)
        if not (isinstance(event, Inbound) and is_top_level(event)) or event.slash:
            return event

        earlier_keys = [
            key
            for key, held in self._uploads.items()
            if key != own_key and (held.event.place, held.event.sender) == (event.place, event.sender)
        ]
        is_for_bot = is_addressed(event, None)
        if event.files and not (event.text and is_for_bot):
            self._uploads[own_key] = _RecentUpload(event, now)

        for key in earlier_keys:
            upload = self._uploads[key]
            if is_addressed(upload.event, None):
                # That file mentioned the bot and has begun a thread. This message is the caption that it waits for.
                del self._uploads[key]
                if now < upload.seen_at + CAPTION_SECONDS and not event.revision:
                    return replace(event, thread=upload.event.thread, mentioned=True)
        if not is_for_bot:
            return event
        files = [self._uploads.pop(key).event for key in earlier_keys if key in self._uploads]
        return replace(event, quoted=(*files, *event.quoted))
