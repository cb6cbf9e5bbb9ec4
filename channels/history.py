"""What a channel can tell of its places: who can see them, and what was said there."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Protocol, runtime_checkable

from channels.base import Inbound


class PlaceVisibility(IntEnum):
    MEMBERS = auto()
    ORGANISATION = auto()
    """Its members, and whoever is no guest."""
    WORLD = auto()


@dataclass(frozen=True, slots=True)
class PlaceInfo:
    title: str
    open_to: PlaceVisibility
    """Who can certainly read what has been said there."""
    seen_by: PlaceVisibility
    """Who might come to read what is said there now."""
    direct: bool = False
    guarded_until: float = 0
    """What was said before this time is only for those who had joined."""
    known_since: float = 0
    """What was said before this time may be hidden from the bot."""
    topic: str = ""
    """What the place says that it is for, as its members wrote it."""


@dataclass(frozen=True, slots=True)
class Permalink:
    """A permalink. Its `place` may be any name that `GroupChannel.find_place` takes, without the platform."""

    place: str
    message: str
    written: str = field(compare=False)
    thread: str = ""


@dataclass(frozen=True, slots=True)
class TimeRange:
    since: float
    until: float = math.inf


@dataclass(frozen=True, slots=True)
class HistoryMessage:
    message: Inbound
    at: float
    link: str


@dataclass(frozen=True, slots=True)
class HistoryExcerpt:
    messages: Sequence[HistoryMessage]
    """In any order, with the first message of each one's thread where that could be had."""
    cut_at: float | None = None
    """Set if the reading stopped here, short of the span's beginning."""
    gaps: Sequence[str] = ()
    """What else is missing, each as plain words that follow "Not covered:"."""


class HistoryReader(Protocol):
    """Nothing here is cached that decides who may read."""

    def links_in(self, text: str) -> list[Permalink]: ...

    async def link(self, place: str, message: str) -> str: ...

    async def places(self) -> Mapping[str, Sequence[str]]:
        """The bot's places but for its DMs, each with the names that people have for it, without a `#`."""

    async def public_places(self) -> set[str]:
        """Places that everyone but a guest can read, as far as one request can tell. `venue` knows of the others."""

    async def place_info(self, place: str) -> PlaceInfo: ...

    async def members(self, place: str, *, invited: bool) -> set[str]:
        """Without the bot."""

    async def guests(self, people: Collection[str]) -> set[str]:
        """Those who are not known to be of the organisation."""

    async def last_joined(self, place: str, people: Collection[str]) -> float:
        """When the last of these members joined."""

    async def read(self, place: str, span: TimeRange, most: int, threads: int) -> HistoryExcerpt:
        """About the latest `most` messages. Where replies cost a request for each thread, so many `threads`."""

    async def thread(self, place: str, link: Permalink, most: int) -> HistoryExcerpt:
        """The linked message, the first of its thread, and the latest `most` replies."""


@runtime_checkable
class HasHistory(Protocol):
    @property
    def archive(self) -> HistoryReader: ...
