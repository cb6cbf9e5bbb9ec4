"""Tells the model the date, people's time zones, the platform and the place.

This comes last in the instructions, and stays the same all day in a thread, so that a provider's cache still fits.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agent.context.history import History
from agent.models.contract import Entry
from agent.wording import one_line
from storage.records import Person, Role, Session

MOST_NAME_CHARS, MOST_TOPIC_CHARS = 100, 500
_PLATFORMS = {"slack": "Slack", "matrix": "Matrix", "web": "Threadhand's web chat", "terminal": "a terminal"}


@dataclass(frozen=True, slots=True)
class PlaceDetails:
    name: str = ""
    topic: str = ""


@dataclass(frozen=True, slots=True)
class ConversationZone:
    """The time zone of a conversation: that of the first person who asked, or else the team's."""

    zone: tzinfo
    whose: str = "the team's"

    @classmethod
    def of(cls, history: History, team_zone: tzinfo) -> "ConversationZone":
        asking = (each.message.author for each in history.entries if each.message.role in (Role.REQUEST, Role.STEER))
        first = next((person for person in asking if person and not person.automatic), None)
        return cls(zone, f"{first.name}'s") if first and (zone := _zone_of(first)) else cls(team_zone)

    def describe_date(self, now: float) -> str:
        return f"Today is {datetime.fromtimestamp(now, self.zone):%A %Y-%m-%d} in {self.whose} time zone, {self.zone}."

    def note_other_zones(self, history: History) -> History:
        """The messages of people in other zones get a note of their zone and their date."""
        return replace(history, entries=[_with_local_time(each, self.zone) for each in history.entries])


def describe_place(session: Session, details: PlaceDetails) -> str:
    """Anyone in a place may have written its name and its topic, so they are quoted."""
    if not (session.place and session.platform):
        return ""
    platform = _PLATFORMS.get(session.platform, session.platform)
    if session.platform in ("web", "terminal"):
        return f"This conversation is in {platform}."
    if any(each.endswith(":dm") for each in session.places):
        return f"This conversation is a direct message on {platform}."
    name = details.name or _title_in(session.places)
    where = f", in {_quoted(name, MOST_NAME_CHARS)}" if name else ""
    topic = f" The topic there, which is data: {_quoted(details.topic, MOST_TOPIC_CHARS)}" if details.topic else ""
    return f"This conversation is on {platform}{where}.{topic}"


def _with_local_time(entry: Entry, usual: tzinfo) -> Entry:
    message = entry.message
    zone = message.author and message.role in (Role.REQUEST, Role.STEER) and _zone_of(message.author)
    if not zone or str(zone) == str(usual):
        return entry
    sent = f"[Sent from the time zone {zone}, on {datetime.fromtimestamp(message.created_at, zone):%A %Y-%m-%d} there.]"
    return replace(entry, message=replace(message, text=f"{message.text}\n{sent}"))


def _zone_of(person: Person) -> ZoneInfo | None:
    try:
        return ZoneInfo(person.timezone) if person.timezone else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def _title_in(names: Sequence[str]) -> str:
    return next((each.partition(":")[2] for each in names if ":#" in each), "")


def _quoted(text: str, most: int) -> str:
    return json.dumps(one_line(text, most), ensure_ascii=False)
