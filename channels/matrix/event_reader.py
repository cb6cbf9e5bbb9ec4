"""Reads a room's events, fetching those that they refer to."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from channels.base import ChannelEvent, Inbound, MessageDeletion, Refused, ThreadHistory, UndecryptableMessage
from channels.matrix import events
from channels.matrix.api import Json, MatrixApi
from channels.matrix.device import MatrixDevice
from channels.matrix.direct_rooms import DirectRooms
from channels.matrix.events import MatrixBotUser, RoomEvent

TOO_OLD_SECONDS = 86400
_MOST_PAGES = 10


@dataclass(frozen=True)
class RoomEventReader:
    api: MatrixApi
    device: MatrixDevice
    direct_rooms: DirectRooms
    me: str
    reactions_decide: bool

    async def decrypt(self, room_id: str, raw: Json) -> RoomEvent | None:
        """None while its key is missing."""
        if raw["type"] != "m.room.encrypted":
            return RoomEvent.model_validate(raw)
        if not (clear := await self.device.decrypt(room_id, raw)):
            return None
        if clear.get("type") == "m.room.redaction":
            raise ValueError("the server checks the right to redact, and can't see one that is encrypted")
        return RoomEvent.model_validate(clear)

    async def normalise(self, room_id: str, event: RoomEvent) -> ChannelEvent | None:
        if event.type == "m.room.redaction":
            gone = event.redacts or event.content.redacts
            return MessageDeletion(room_id, "", gone, f"matrix:{event.sender}") if gone else None
        if event.choice:
            return await self._decision(room_id, event) if self.reactions_decide else None
        if event.reaction:
            return events.to_rating(event, room_id)
        if event.replaces:
            original = await self.fetch(room_id, event.replaces)
            # One with no content was redacted.
            edited = original["content"] and RoomEvent.model_validate(original).edited_by(event)
            said = await self._message(room_id, edited) if edited else None
            said = said and replace(said, revision=event.event_id)
        else:
            said = await self._message(room_id, event)
        if said and event.origin_server_ts / 1000 < time.time() - TOO_OLD_SECONDS:
            return replace(said, too_old=True, overtaken=True)
        return said

    def to_undecryptable(self, room_id: str, raw: Json) -> UndecryptableMessage | None:
        """An event's relation is in the clear, so its thread is known without its key."""
        event = RoomEvent.model_validate(raw)
        if event.type != "m.room.encrypted" or event.content.relation.rel_type not in ("", "m.thread"):
            return None
        direct = self.direct_rooms.is_direct(room_id, event.sender)
        return UndecryptableMessage(
            room_id, event.thread_of_answer(direct=direct), event.event_id, f"matrix:{event.sender}", direct
        )

    async def thread_history(self, event: Inbound, most: int) -> ThreadHistory:
        path = ("rooms", event.place, "relations", event.thread, "m.thread")
        query = {"dir": "b", "limit": "100"}
        # A plain reply is not among the thread's events, so all of them count as earlier.
        reached = not RoomEvent.model_validate(await self.fetch(event.place, event.message)).thread
        newest_first: list[Json] = []
        count, page = 0, {}
        for _ in range(_MOST_PAGES):
            page = await self.api.call("GET", *path, query=query, base="client/v1")
            for raw in page["chunk"]:
                newest_first += [raw] if reached and count < most else []
                count += reached
                reached = reached or raw["event_id"] == event.message
            if not page.get("next_batch"):
                break
            query["from"] = page["next_batch"]
        root = await self._past_by_id(event.place, event.thread)
        found = [root, *[await self.read_past_message(event.place, raw) for raw in reversed(newest_first)]]
        # The count is given only if it is exact, and is all that is missing.
        accounted = reached and all(found) and not page.get("next_batch")
        left_out = count - len(newest_first) if accounted else 0
        return ThreadHistory([each for each in found if each], complete=accounted and not left_out, left_out=left_out)

    async def _decision(self, room_id: str, reaction: RoomEvent) -> ChannelEvent | None:
        # The prompt's id is in its event, so a reaction counts even if the send was never recorded.
        raw = await self.fetch(room_id, reaction.content.relation.event_id)
        if raw["sender"] != self.me:
            return None
        target = await self.decrypt(room_id, raw) or RoomEvent.model_validate(raw)
        return events.to_decision(reaction, target, room_id)

    async def _message(self, room_id: str, event: RoomEvent) -> Inbound | None:
        said = self._inbound(room_id, event)
        if not (said and event.replies_to and (target := await self._past_by_id(room_id, event.replies_to))):
            return said
        # A client that knows no threads answers into one by a plain reply, and an old one mentions nobody by it.
        in_thread = target.thread not in ("", target.message) and not event.thread
        to_us = target.sender == f"matrix:{self.me}" and not event.content.mentions
        return replace(
            said,
            thread=target.thread if in_thread else said.thread,
            mentioned=said.mentioned or to_us,
            quoted=(target,),
            people=tuple(each for each in said.people if each != target.sender),
        )

    async def _past_by_id(self, room_id: str, event_id: str) -> Inbound | None:
        try:
            return await self.read_past_message(room_id, await self.fetch(room_id, event_id))
        except Refused:
            return None

    async def read_past_message(self, room_id: str, raw: Json) -> Inbound | None:
        """A message as it now reads, if it can be read."""
        with suppress(ValueError):
            if not (event := await self.decrypt(room_id, raw)):
                return None
            latest = raw.get("unsigned", {}).get("m.relations", {}).get("m.replace", {})
            edit = await self.decrypt(room_id, latest) if latest.get("type") == raw["type"] else None
            said = self._inbound(room_id, (edit and event.edited_by(edit)) or event)
            return replace(said, from_bot=True) if said and event.sender == self.me else said
        return None

    def _inbound(self, room_id: str, event: RoomEvent) -> Inbound | None:
        room = self.device.room(room_id)
        member = room.users.get(self.me) if room else None
        me = MatrixBotUser(self.me, (member and member.display_name) or self.me)
        return events.to_inbound(event, room_id, me, direct=self.direct_rooms.is_direct(room_id, event.sender))

    async def fetch(self, room_id: str, event_id: str) -> Json:
        return await self.api.call("GET", "rooms", room_id, "event", event_id)
