"""Matrix rooms as a reader finds them. The server can't search an encrypted room, so there is only the history."""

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
"""Edits are events too, so a reading looks at so many for each message that it may take."""
MAX_THREAD_ROOTS = 25
MAX_PROFILE_CHANGES = 20

_MESSAGES = json.dumps({"types": ["m.room.message", "m.room.encrypted"]})
_PART = r"[^\s/?()<>\[\]]+"
_WEB_LINK = re.compile(rf"https?://[^\s#]+#/(?:room/)?((?:[!#]|%2[13]){_PART})/((?:\$|%24){_PART})")
_URI = re.compile(rf"\bmatrix:(r|roomid)/({_PART})/e/({_PART})")
_SIGILS = {"r": "#", "roomid": "!"}
_STOPS = ".,;:!\"'*"
_FOR_ALL_MEMBERS = ("shared", "world_readable")


@dataclass(frozen=True)
class MatrixHistoryReader:
    user_id: str
    call: Callable[[Callable[[MatrixConnection], Awaitable[Any]]], Awaitable[Any]]
    """Runs its argument on the Matrix thread."""

    def links_in(self, text: str) -> list[Permalink]:
        found = [(at[1], at[2], at[0]) for at in _WEB_LINK.finditer(text)]
        found += [(_SIGILS[at[1]] + at[2], f"${at[3]}", at[0]) for at in _URI.finditer(text)]
        return [
            Permalink(unquote(room), unquote(event).rstrip(_STOPS), all_.rstrip(_STOPS)) for room, event, all_ in found
        ]

    async def link(self, place: str, message: str) -> str:
        return _permalink(self.user_id, *parse_ref(place, message))

    async def places(self) -> dict[str, list[str]]:
        async def listed(connection: MatrixConnection) -> dict[str, list[str]]:
            return {
                room_id: [*filter(None, (room.name, alias := (room.canonical_alias or "")[1:], alias.split(":")[0]))]
                for room_id, room in connection.device.rooms.items()
                if not (
                    connection.direct_rooms.is_direct_with_anyone(room_id) or connection.upgrades.successor(room_id)
                )
            }

        return dict(await self.call(listed))

    async def public_places(self) -> set[str]:
        return set()  # Only each room's own state tells.

    async def place_info(self, place: str) -> PlaceInfo:
        events = await self._state(place)
        state = {each["type"]: each for each in events if each.get("state_key") == ""}

        def said(kind: str, key: str, otherwise: object = "") -> Any:
            return state.get(f"m.room.{kind}", {}).get("content", {}).get(key, otherwise)

        rule, visibility = said("join_rules", "join_rule"), said("history_visibility", "history_visibility", "shared")
        anyone = PlaceVisibility.ORGANISATION if said("create", "m.federate") is False else PlaceVisibility.WORLD
        # Whatever an encrypted room's setting says, only those who were in it got the keys.
        shows_past = visibility in _FOR_ALL_MEMBERS and "m.room.encryption" not in state
        open_to = anyone if rule == "public" and shows_past else PlaceVisibility.MEMBERS
        # Whoever is in a space can walk into its rooms, and who that is can't be told from here.
        walk_in = rule in ("public", "restricted", "knock_restricted")
        seen_by = (
            PlaceVisibility.WORLD if visibility == "world_readable" else anyone if walk_in else PlaceVisibility.MEMBERS
        )
        setting = state.get("m.room.history_visibility", {})
        changed_at = _time(setting) if "prev_content" in setting.get("unsigned", {}) else 0

        async def is_direct(connection: MatrixConnection) -> bool:
            return connection.direct_rooms.is_direct_with_anyone(place)

        title = str(said("name", "name") or said("canonical_alias", "alias") or place)
        guarded_until = changed_at if shows_past else math.inf
        ours = (each for each in events if (each["type"], each.get("state_key")) == ("m.room.member", self.user_id))
        known_since = min(guarded_until, max(map(_time, ours), default=0))
        topic = str(said("topic", "topic") or "")
        return PlaceInfo(title, open_to, seen_by, await self.call(is_direct), guarded_until, known_since, topic)

    async def members(self, place: str, *, invited: bool) -> set[str]:
        wanted = ("join", "invite") if invited else ("join",)
        events = await self._member_events(place)
        return {person for person, event in events.items() if event["content"].get("membership") in wanted}

    async def guests(self, people: Collection[str]) -> set[str]:
        return {each for each in people if each.split(":", 2)[-1] != self.user_id.partition(":")[2]}

    async def last_joined(self, place: str, people: Collection[str]) -> float:
        """A new name or picture is a member event too, so each is followed back to the joining."""
        events, last, steps = await self._member_events(place), 0.0, 0
        for event in sorted((events[each] for each in people if each in events), key=_time, reverse=True):
            with suppress(Refused):
                while _time(event) > last and (earlier := _renames(event)) and steps < MAX_PROFILE_CHANGES:
                    event, steps = await self._get(place, "event", earlier), steps + 1
            last = max(last, _time(event))
        return last

    async def read(self, place: str, span: TimeRange, most: int, threads: int) -> HistoryExcerpt:
        found: HistoryExcerpt = await self.call(lambda connection: _Reading(connection, place).latest(span, most))
        return found

    async def thread(self, place: str, link: Permalink, most: int) -> HistoryExcerpt:
        found: HistoryExcerpt = await self.call(
            lambda connection: _Reading(connection, place).thread(link.message, most)
        )
        return found

    async def _member_events(self, place: str) -> dict[str, Json]:
        events = (await self._get(place, "members"))["chunk"]
        return {f"matrix:{each['state_key']}": each for each in events if each["state_key"] != self.user_id}

    async def _state(self, place: str) -> list[Json]:
        async def while_in_it(connection: MatrixConnection) -> list[Json]:
            if not connection.device.room(place):
                raise Refused("the bot is not in the room")  # The server would give the state as it was when it left.
            return await connection.api.get_list("rooms", place, "state")

        return list(await self.call(while_in_it))

    async def _get(self, place: str, *path: str) -> Json:
        return dict(await self.call(lambda connection: connection.api.call("GET", "rooms", place, *path)))


@dataclass
class _Reading:
    connection: MatrixConnection
    room_id: str
    found: dict[str, HistoryMessage] = field(default_factory=dict)
    sealed: int = 0

    async def latest(self, span: TimeRange, most: int) -> HistoryExcerpt:
        query = {"dir": "b", "limit": str(PAGE_SIZE), "filter": _MESSAGES} | await self._start(span.until)
        reached, gaps, whole = None, [], False
        try:
            for _ in range(math.ceil(most * EVENTS_PER_MESSAGE / PAGE_SIZE)):
                page = await self._get("messages", query=query)
                within = [raw for raw in page["chunk"] if _time(raw) > span.since]
                for raw in within:
                    if len(self.found) < most and _time(raw) < span.until:
                        await self._keep(raw)
                        reached = _time(raw)
                # Another server's clock may be behind, so a few old-looking events do not end the reading.
                past = page["chunk"] and _time(page["chunk"][-1]) <= span.since
                if (whole := len(self.found) < most and bool(past or not page.get("end"))) or len(self.found) >= most:
                    break
                query["from"] = page["end"]
        except ChannelError as error:
            if reached is None:
                raise
            gaps.append(f"anything older ({error})")
        threads = dict.fromkeys(each.message.thread for each in self.found.values())
        for root in [each for each in threads if each and each not in self.found][:MAX_THREAD_ROOTS]:
            with suppress(ChannelError):
                await self._keep(await self._get("event", root))
        if whole and not past and len(self.connection.upgrades.lineage(self.room_id)) > 1:
            gaps.append("what was said before the room was upgraded")
        return self._excerpt(None if whole else reached or span.since, gaps)

    async def thread(self, event_id: str, most: int) -> HistoryExcerpt:
        raw = await self._get("event", event_id)
        if edited := _relation(raw).replaces:
            raw = await self._get("event", edited)
        root = _relation(raw).thread or raw["event_id"]
        query = {"dir": "b", "limit": str(most)}
        page = await self._get("relations", root, "m.thread", query=query, base="client/v1")
        for each in (raw, *page["chunk"]):
            await self._keep(each)
        with suppress(Refused):
            await self._keep(await self._get("event", root))
        if not self.found:
            raise Refused("I have no key for it" if self.sealed else "it was deleted")
        return self._excerpt(None, ["the thread's earlier replies"] * bool(page.get("next_batch")))

    async def _start(self, until: float) -> dict[str, str]:
        """Where the server can't say, the reading begins at the room's end."""
        if until < math.inf:
            with suppress(Refused):
                asked = {"ts": str(math.ceil(until * 1000)), "dir": "b"}
                nearest = await self._get("timestamp_to_event", query=asked, base="client/v1")
                return {"from": (await self._get("context", nearest["event_id"], query={"limit": "0"}))["end"]}
        return {}

    async def _keep(self, raw: Json) -> None:
        reader, relation = self.connection.reader, _relation(raw)
        if raw["event_id"] in self.found or relation.replaces or not raw.get("content"):
            return
        if said := await reader.read_past_message(self.room_id, raw):
            self.found[said.message] = HistoryMessage(
                said, _time(raw), _permalink(reader.me, self.room_id, said.message)
            )
        else:
            self.sealed += raw["type"] == "m.room.encrypted"

    def _excerpt(self, cut_at: float | None, gaps: list[str]) -> HistoryExcerpt:
        sealed = [f"encrypted messages for which I have no key ({self.sealed})"] * bool(self.sealed)
        return HistoryExcerpt(list(self.found.values()), cut_at, [*gaps, *sealed])

    async def _get(self, *path: str, **options: Any) -> Json:
        return await self.connection.api.call("GET", "rooms", self.room_id, *path, **options)


def _relation(raw: Json) -> RoomEvent:
    """It is in the clear. One that is malformed counts as none."""
    try:
        return RoomEvent.model_validate(raw)
    except ValueError:
        return RoomEvent.model_validate(raw | {"content": {}})


def _renames(member: Json) -> str | None:
    """The event that this one replaced, if both say that the person is in the room."""
    unsigned = member.get("unsigned", {})
    both = member["content"].get("membership") == unsigned.get("prev_content", {}).get("membership") == "join"
    return unsigned.get("replaces_state") if both else None


def _time(raw: Json) -> float:
    return float(raw["origin_server_ts"]) / 1000


def _permalink(me: str, room_id: str, event_id: str) -> str:
    room, event = (quote(each, safe="!$:") for each in (room_id, event_id))
    return f"https://matrix.to/#/{room}/{event}?via={quote(me.partition(':')[2], safe=':')}"
