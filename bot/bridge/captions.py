"""Joins a file that was posted in a place at large to the mention that follows it."""

from dataclasses import replace

from bot.bridge.addressing import addressed, top_level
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
        if not addressed(event, None):
            if event.files:
                self._loose[event.place, event.message] = event, now
            return event
        own = [
            key for key, (each, _) in self._loose.items() if (each.place, each.sender) == (event.place, event.sender)
        ]
        earlier = [self._loose.pop(key)[0] for key in own]
        return replace(event, quoted=(*(each for each in earlier if each.message != event.message), *event.quoted))
