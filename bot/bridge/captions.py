"""Joins a file that was posted in a place at large to the words that follow it."""

from dataclasses import replace

from bot.bridge.addressing import addressed, top_level
from bot.bridge.requests import CAPTION_SECONDS
from channels.contract import Deletion, Event, Inbound

LOOSE_SECONDS = 60.0


class Captions:
    """Such a file is not for the bot yet, so it is neither downloaded nor stored, and a crash forgets it."""

    def __init__(self) -> None:
        self._loose: dict[tuple[str, str], tuple[Inbound, float]] = {}

    def joined(self, event: Event, now: float) -> Event:
        """To be given every event, in the order of arrival."""
        self._loose = {key: held for key, held in self._loose.items() if now < held[1] + LOOSE_SECONDS}
        if isinstance(event, Deletion):
            self._loose.pop((event.place, event.message), None)
        if not (isinstance(event, Inbound) and top_level(event)) or event.slash:
            return event
        own = {
            key: held
            for key, held in self._loose.items()
            if (held[0].place, held[0].sender) == (event.place, event.sender)
        }
        own.pop((event.place, event.message), None)
        if event.files and not (event.text and addressed(event, None)):
            self._loose[event.place, event.message] = event, now

        for key, (asked, at) in own.items():
            if addressed(asked, None):
                # That file has begun a thread already, and these words are what it waits for.
                del self._loose[key]
                if now < at + CAPTION_SECONDS and not event.revision:
                    return replace(event, thread=asked.thread, mentioned=True)
        if not addressed(event, None):
            return event
        earlier = [self._loose.pop(key)[0] for key in own if key in self._loose]
        return replace(event, quoted=(*earlier, *event.quoted))
