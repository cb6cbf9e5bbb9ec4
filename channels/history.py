"""The interface for reading a platform's places: who can see them, and what was said there.

A history reader only reports facts. `bot.runtime.places` decides who may read what.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Protocol, runtime_checkable

from channels.base import Inbound


class PlaceVisibility(IntEnum):
    """How widely a place can be read. A greater value means more people."""

    MEMBERS = auto()
    ORGANISATION = auto()
    """The place's members, and everyone in the organisation who is not a guest."""
    WORLD = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class PlaceInfo:
    """A place's title, topic and visibility."""

    title: str
    open_to: PlaceVisibility
    """Who can certainly read what has been said in the place."""
    seen_by: PlaceVisibility
    """Who might come to read what is said in the place now."""
    direct: bool = False
    guarded_until: float = 0
    """A message from before this time is only for the people who had joined when it was written."""
    known_since: float = 0
    """A message from before this time may be hidden from the bot."""
    topic: str = ""
    """The place's topic or purpose, as its members wrote it."""


@dataclass(frozen=True, slots=True)
class Permalink:
    """A link to a message, as found in a text."""

    place: str
    """Any name that `GroupChannel.find_place` accepts, without the platform's prefix."""
    message: str
    written: str = field(compare=False)
    """The link exactly as it stands in the text."""
    thread: str = ""


@dataclass(frozen=True, slots=True)
class TimeRange:
    """A period between two Unix times."""

    since: float
    until: float = math.inf


@dataclass(frozen=True, slots=True)
class HistoryMessage:
    """A past message, with its time and its permalink."""

    message: Inbound
    at: float
    link: str


@dataclass(frozen=True, slots=True)
class HistoryExcerpt:
    """The messages that were read from a place, and what is missing from them."""

    messages: Sequence[HistoryMessage]
    """In any order. The root of each message's thread is included where it could be fetched."""
    cut_at: float | None = None
    """The time at which the reading stopped, if that was before it reached the start of the period."""
    gaps: Sequence[str] = ()
    """What else is missing. Each is a phrase that follows "Not covered:"."""


class HistoryReader(Protocol):
    """Reads the places of one account. Nothing that decides who may read a place is cached here.

    In a cluster, the async methods are called across replicas by name: see `bot.cluster.leader_rpc`.
    """

    def links_in(self, text: str) -> list[Permalink]:
        """Return this platform's permalinks that occur in the text."""

    async def link(self, place: str, message: str) -> str:
        """Return the permalink of one of the bot's messages."""

    async def places(self) -> Mapping[str, Sequence[str]]:
        """Return the bot's places, except DMs. Each comes with the names that people use for it, without a `#`."""

    async def public_places(self) -> set[str]:
        """Return the places that everyone but a guest can read, as far as a single request can tell.

        For any other place, ask `place_info`.
        """

    async def place_info(self, place: str) -> PlaceInfo: ...

    async def members(self, place: str, *, invited: bool) -> set[str]:
        """Return the place's members, without the bot. `invited` includes people who have not joined yet."""

    async def guests(self, people: Collection[str]) -> set[str]:
        """Return those of the people who are not known to belong to the organisation."""

    async def last_joined(self, place: str, people: Collection[str]) -> float:
        """Return when the last of these members joined the place."""

    async def read(self, place: str, span: TimeRange, most: int, threads: int) -> HistoryExcerpt:
        """Read roughly the latest `most` messages of the period.

        Where replies cost one request for each thread, at most `threads` threads are opened.
        """

    async def thread(self, place: str, link: Permalink, most: int) -> HistoryExcerpt:
        """Read the linked message, the root of its thread, and the latest `most` replies."""


@runtime_checkable
class HasHistory(Protocol):
    """A channel whose places can be read."""

    @property
    def history_reader(self) -> HistoryReader: ...
