"""Reads the state and history of Matrix rooms. There is no search, because a server can't search an encrypted room."""

import json
import math
import re
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from channels.base import ChannelError, Refused
from channels.history import HistoryExcerpt, HistoryMessage, Permalink, PlaceInfo, PlaceVisibility, TimeRange
from channels.matrix.api import Json
from channels.matrix.connection import MatrixConnection
from channels.matrix.events import RoomEvent
from channels.matrix.sender import parse_ref

PAGE_SIZE = 100
EVENTS_PER_MESSAGE = 4
"""How many events are fetched for each message that is wanted, since edits are events too."""
MAX_THREAD_ROOTS = 25
MAX_PROFILE_CHANGES = 20

_MESSAGE_FILTER = json.dumps({"types": ["m.room.message", "m.room.encrypted"]})
_PART = r"[^\s/?()<>\[\]]+"
_WEB_LINK = re.compile(rf"https?://[^\s#]+#/(?:room/)?((?:[!#]|%2[13]){_PART})/((?:\$|%24){_PART})")
_URI = re.compile(rf"\bmatrix:(r|roomid)/({_PART})/e/({_PART})")
_SIGILS = {"r": "#", "roomid": "!"}
_TRAILING_PUNCTUATION = ".,;:!\"'*"
_FOR_ALL_MEMBERS = ("shared", "world_readable")


@dataclass(frozen=True)
class MatrixHistoryReader:
    """The `HistoryReader` for a Matrix account."""

    user_id: str
    call: Callable[[Callable[[MatrixConnection], Awaitable[Any]]], Awaitable[Any]]
    """Runs a function on the Matrix thread, and passes it the current connection."""

    def links_in(self, text: str) -> list[Permalink]:
        found = [(match[1], match[2], match[0]) for match in _WEB_LINK.finditer(text)]
        found += [(_SIGILS[match[1]] + match[2], f"${match[3]}", match[0]) for match in _URI.finditer(text)]
        return [
            Permalink(
                place=unquote(room),
                message=unquote(event).rstrip(_TRAILING_PUNCTUATION),
                written=written.rstrip(_TRAILING_PUNCTUATION),
            )
            for room, event, written in found
        ]

    async def link(self, place: str, message: str) -> str:
        return _permalink(self.user_id, *parse_ref(place, message))

    async def places(self) -> dict[str, list[str]]:
        async def list_rooms(connection: MatrixConnection) -> dict[str, list[str]]:
            names = {}
            for room_id, room in connection.device.rooms.items():
                if connection.direct_rooms.is_direct_with_anyone(room_id) or connection.upgrades.successor(room_id):
                    continue
                alias = (room.canonical_alias or "")[1:]
                names[room_id] = [name for name in (room.name, alias, alias.split(":")[0]) if name]
            return names

        return dict(await self.call(list_rooms))

    async def public_places(self) -> set[str]:
        return set()  # That would take a request for each room's state.

    async def place_info(self, place: str) -> PlaceInfo:
        events = await self._state(place)
        state = _RoomState({event["type"]: event for event in events if event.get("state_key") == ""})

        async def is_direct(connection: MatrixConnection) -> bool:
            return connection.direct_rooms.is_direct_with_anyone(place)

        own_membership = ("m.room.member", self.user_id)
        own_events = [event for event in events if (event["type"], event.get("state_key")) == own_membership]
        joined_at = max(map(_sent_at, own_events), default=0)
        return PlaceInfo(
            title=str(state.value("name", "name") or state.value("canonical_alias", "alias") or place),
            open_to=state.open_to,
            seen_by=state.seen_by,
            direct=await self.call(is_direct),
            guarded_until=state.guarded_until,
            known_since=min(state.guarded_until, joined_at),
            topic=str(state.value("topic", "topic") or ""),
        )

    async def members(self, place: str, *, invited: bool) -> set[str]:
        wanted = ("join", "invite") if invited else ("join",)
        events = await self._member_events(place)
        return {person for person, event in events.items() if event["content"].get("membership") in wanted}

    async def guests(self, people: Collection[str]) -> set[str]:
        """Return the people whose accounts are on another homeserver than the bot's."""
        return {person for person in people if person.split(":", 2)[-1] != self.user_id.partition(":")[2]}

    async def last_joined(self, place: str, people: Collection[str]) -> float:
        """A change of name or picture is a member event too, so each event is followed back to the actual join."""
        events = await self._member_events(place)
        last = 0.0
        steps = 0
        for event in sorted((events[person] for person in people if person in events), key=_sent_at, reverse=True):
            with suppress(Refused):
                while _sent_at(event) > last and steps < MAX_PROFILE_CHANGES:
                    previous = _previous_join(event)
                    if not previous:
                        break
                    event = await self._get(place, "event", previous)
                    steps += 1
            last = max(last, _sent_at(event))
        return last

    async def read(self, place: str, span: TimeRange, most: int, threads: int) -> HistoryExcerpt:
        found: HistoryExcerpt = await self.call(
            lambda connection: _MessageCollector(connection, place).latest(span, most)
        )
        return found

    async def thread(self, place: str, link: Permalink, most: int) -> HistoryExcerpt:
        found: HistoryExcerpt = await self.call(
            lambda connection: _MessageCollector(connection, place).thread(link.message, most)
        )
        return found

    async def _member_events(self, place: str) -> dict[str, Json]:
        events = (await self._get(place, "members"))["chunk"]
        return {f"matrix:{event['state_key']}": event for event in events if event["state_key"] != self.user_id}

    async def _state(self, place: str) -> list[Json]:
        async def fetch(connection: MatrixConnection) -> list[Json]:
            if not connection.device.room(place):
                # The server would return the state as it was when the bot left.
                raise Refused("the bot is not in the room")
            return await connection.api.get_list("rooms", place, "state")

        return list(await self.call(fetch))

    async def _get(self, place: str, *path: str) -> Json:
        return dict(await self.call(lambda connection: connection.api.call("GET", "rooms", place, *path)))


@dataclass(frozen=True)
class _RoomState:
    """A room's settings, and what follows from them about who can read the room."""

    events: dict[str, Json]
    """The state events that have an empty state key, by their type."""

    def value(self, event_type: str, key: str, default: object = "") -> Any:
        return self.events.get(f"m.room.{event_type}", {}).get("content", {}).get(key, default)

    @property
    def open_to(self) -> PlaceVisibility:
        is_public = self.value("join_rules", "join_rule") == "public"
        return self._who_could_join if is_public and self._shows_past else PlaceVisibility.MEMBERS

    @property
    def seen_by(self) -> PlaceVisibility:
        if self._history_visibility == "world_readable":
            return PlaceVisibility.WORLD
        # Any member of a space can join its restricted rooms, and the bot can't tell who those members are.
        if self.value("join_rules", "join_rule") in ("public", "restricted", "knock_restricted"):
            return self._who_could_join
        return PlaceVisibility.MEMBERS

    @property
    def guarded_until(self) -> float:
        if not self._shows_past:
            return math.inf
        setting = self.events.get("m.room.history_visibility", {})
        was_changed = "prev_content" in setting.get("unsigned", {})
        return _sent_at(setting) if was_changed else 0

    @property
    def _history_visibility(self) -> Any:
        return self.value("history_visibility", "history_visibility", "shared")

    @property
    def _shows_past(self) -> bool:
        # In an encrypted room, only the members at the time got the keys, whatever the setting says.
        return self._history_visibility in _FOR_ALL_MEMBERS and "m.room.encryption" not in self.events

    @property
    def _who_could_join(self) -> PlaceVisibility:
        return PlaceVisibility.ORGANISATION if self.value("create", "m.federate") is False else PlaceVisibility.WORLD


@dataclass
class _MessageCollector:
    """Collects the messages of one reading of a room."""

    connection: MatrixConnection
    room_id: str
    found: dict[str, HistoryMessage] = field(default_factory=dict)
    undecryptable: int = 0

    async def latest(self, span: TimeRange, most: int) -> HistoryExcerpt:
        """Page backwards through the period until it, or the room, is exhausted, or `most` messages are found."""
        query = {"dir": "b", "limit": str(PAGE_SIZE), "filter": _MESSAGE_FILTER}
        query |= await self._start_position(span.until)
        reached = None
        gaps = []
        complete = False
        try:
            for _ in range(math.ceil(most * EVENTS_PER_MESSAGE / PAGE_SIZE)):
                page = await self._get("messages", query=query)
                for raw in page["chunk"]:
                    if len(self.found) < most and span.since < _sent_at(raw) < span.until:
                        await self._collect(raw)
                        reached = _sent_at(raw)
                if len(self.found) >= most:
                    break
                # Another server's clock may be behind, so only the page's last event decides.
                passed_start = page["chunk"] and _sent_at(page["chunk"][-1]) <= span.since
                if passed_start or not page.get("end"):
                    complete = True
                    break
                query["from"] = page["end"]
        except ChannelError as error:
            if reached is None:
                raise
            gaps.append(f"anything older ({error})")
        await self._collect_thread_roots()
        if complete and not passed_start and len(self.connection.upgrades.lineage(self.room_id)) > 1:
            gaps.append("what was said before the room was upgraded")
        return self._excerpt(None if complete else reached or span.since, gaps)

    async def thread(self, event_id: str, most: int) -> HistoryExcerpt:
        raw = await self._get("event", event_id)
        if edited := _parse_relation(raw).replaces:
            raw = await self._get("event", edited)
        root = _parse_relation(raw).thread or raw["event_id"]
        query = {"dir": "b", "limit": str(most)}
        page = await self._get("relations", root, "m.thread", query=query, base="client/v1")
        for event in (raw, *page["chunk"]):
            await self._collect(event)
        with suppress(Refused):
            await self._collect(await self._get("event", root))
        if not self.found:
            raise Refused("I have no key for it" if self.undecryptable else "it was deleted")
        return self._excerpt(None, ["the thread's earlier replies"] if page.get("next_batch") else [])

    async def _collect_thread_roots(self) -> None:
        threads = dict.fromkeys(entry.message.thread for entry in self.found.values())
        missing = [root for root in threads if root and root not in self.found]
        for root in missing[:MAX_THREAD_ROOTS]:
            with suppress(ChannelError):
                await self._collect(await self._get("event", root))

    async def _start_position(self, until: float) -> dict[str, str]:
        """Return the query that starts paging at `until`.

        If the server can't find that time, start at the room's end.
        """
        if until < math.inf:
            with suppress(Refused):
                query = {"ts": str(math.ceil(until * 1000)), "dir": "b"}
                nearest = await self._get("timestamp_to_event", query=query, base="client/v1")
                return {"from": (await self._get("context", nearest["event_id"], query={"limit": "0"}))["end"]}
        return {}

    async def _collect(self, raw: Json) -> None:
        if _parse_relation(raw).replaces or raw["event_id"] in self.found or not raw.get("content"):
            return
        reader = self.connection.reader
        if message := await reader.read_past_message(self.room_id, raw):
            link = _permalink(reader.me, self.room_id, message.message)
            self.found[message.message] = HistoryMessage(message, _sent_at(raw), link)
        elif raw["type"] == "m.room.encrypted":
            self.undecryptable += 1

    def _excerpt(self, cut_at: float | None, gaps: list[str]) -> HistoryExcerpt:
        if self.undecryptable:
            gaps = [*gaps, f"encrypted messages for which I have no key ({self.undecryptable})"]
        return HistoryExcerpt(list(self.found.values()), cut_at, gaps)

    async def _get(self, *path: str, **options: Any) -> Json:
        return await self.connection.api.call("GET", "rooms", self.room_id, *path, **options)


def _parse_relation(raw: Json) -> RoomEvent:
    """Parse an event for its relation, which is never encrypted. A malformed relation counts as none."""
    try:
        return RoomEvent.model_validate(raw)
    except ValueError:
        return RoomEvent.model_validate(raw | {"content": {}})


def _previous_join(member: Json) -> str | None:
    """Return the id of the member event that this one replaced, if both say that the person is in the room."""
    unsigned = member.get("unsigned", {})
    both_joined = member["content"].get("membership") == unsigned.get("prev_content", {}).get("membership") == "join"
    return unsigned.get("replaces_state") if both_joined else None


def _sent_at(raw: Json) -> float:
    return float(raw["origin_server_ts"]) / 1000


def _permalink(me: str, room_id: str, event_id: str) -> str:
    room, event = (quote(part, safe="!$:") for part in (room_id, event_id))
    return f"https://matrix.to/#/{room}/{event}?via={quote(me.partition(':')[2], safe=':')}"
