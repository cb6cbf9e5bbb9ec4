"""Tells the model the date, people's time zones, the platform and the place.

This text comes last in the system prompt, and stays the same all day in a thread, so that prompt caches stay valid.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo

from agent.context.history import SessionHistory
from agent.llm.base import HistoryEntry
from agent.util.formatting import one_line
from agent.util.time_zones import find_time_zone
from storage.records import MessageRole, Session

MAX_NAME_CHARS = 100
MAX_TOPIC_CHARS = 500
_PLATFORMS = {"slack": "Slack", "matrix": "Matrix", "web": "Threadhand's web chat", "terminal": "a terminal"}
_ADDRESSED_TO_BOT = (MessageRole.REQUEST, MessageRole.STEER)


@dataclass(frozen=True, slots=True)
class PlaceDetails:
    """The name and the topic of a channel or a room, as its platform reports them."""

    name: str = ""
    topic: str = ""


@dataclass(frozen=True, slots=True)
class ConversationZone:
    """The time zone of a conversation: that of the first person who wrote to the bot, or else the team's."""

    zone: tzinfo
    whose: str = "the team's"

    @classmethod
    def of(cls, history: SessionHistory, team_zone: tzinfo) -> "ConversationZone":
        authors = (entry.message.author for entry in history.entries if entry.message.role in _ADDRESSED_TO_BOT)
        first = next((person for person in authors if person and not person.automatic), None)
        zone = find_time_zone(first.timezone) if first else None
        return cls(zone, f"{first.name}'s") if first and zone else cls(team_zone)

    def describe_date(self, now: float) -> str:
        return f"Today is {datetime.fromtimestamp(now, self.zone):%A %Y-%m-%d} in {self.whose} time zone, {self.zone}."

    def note_other_zones(self, history: SessionHistory) -> SessionHistory:
        """Add the author's time zone and local date to each message from a person in another zone."""
        return replace(history, entries=[_with_local_time(entry, self.zone) for entry in history.entries])


def describe_place(session: Session, details: PlaceDetails) -> str:
    """Say where the conversation takes place. Anyone there may have written the name and topic, so both are quoted."""
    if not (session.place and session.platform):
        return ""
    platform = _PLATFORMS.get(session.platform, session.platform)
    if session.platform in ("web", "terminal"):
        return f"This conversation is in {platform}."
    if any(name.endswith(":dm") for name in session.places):
        return f"This conversation is a direct message on {platform}."
    name = details.name or _channel_name(session.places)
    where = f", in {_quote(name, MAX_NAME_CHARS)}" if name else ""
    topic = f" The topic there, which is data: {_quote(details.topic, MAX_TOPIC_CHARS)}" if details.topic else ""
    return f"This conversation is on {platform}{where}.{topic}"


def _with_local_time(entry: HistoryEntry, conversation_zone: tzinfo) -> HistoryEntry:
    message = entry.message
    zone = message.author and message.role in _ADDRESSED_TO_BOT and find_time_zone(message.author.timezone)
    if not zone or str(zone) == str(conversation_zone):
        return entry
    sent = f"[Sent from the time zone {zone}, on {datetime.fromtimestamp(message.created_at, zone):%A %Y-%m-%d} there.]"
    return replace(entry, message=replace(message, text=f"{message.text}\n{sent}"))


def _channel_name(names: Sequence[str]) -> str:
    return next((name.partition(":")[2] for name in names if ":#" in name), "")


def _quote(text: str, max_chars: int) -> str:
    return json.dumps(one_line(text, max_chars), ensure_ascii=False)
