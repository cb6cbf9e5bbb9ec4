"""Decrypts and converts a room's events, and fetches the other events that they refer to."""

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
_MAX_PAGES = 10


@dataclass(frozen=True, kw_only=True)
class RoomEventReader:
    """Turns raw Matrix events into channel events, with the requests that this takes."""

    api: MatrixApi
    device: MatrixDevice
    direct_rooms: DirectRooms
    me: str
    """The bot's user id."""
    reactions_decide: bool
    """Whether a ✅ or ❌ reaction decides a prompt."""

    async def decrypt(self, room_id: str, raw: Json) -> RoomEvent | None:
        """Parse an event, and decrypt it first if it is encrypted. Return None while its key is missing."""
        if raw["type"] != "m.room.encrypted":
            return RoomEvent.model_validate(raw)
        if not (decrypted := await self.device.decrypt(room_id, raw)):
            return None
        if decrypted.get("type") == "m.room.redaction":
            raise ValueError("the server checks the right to redact, and can't see one that is encrypted")
        return RoomEvent.model_validate(decrypted)

    async def normalise(self, room_id: str, event: RoomEvent) -> ChannelEvent | None:
        """Convert a new event to what the inbox takes. Return None for an event that the bot has no use for."""
        if event.type == "m.room.redaction":
            redacted = event.redacts or event.content.redacts
            return (
                MessageDeletion(place=room_id, message=redacted, sender=f"matrix:{event.sender}") if redacted else None
            )
        if event.choice:
            return await self._read_decision(room_id, event) if self.reactions_decide else None
        if event.reaction:
            return events.to_rating(event, room_id)
        if event.replaces:
            message = await self._read_edit(room_id, event)
        else:
            message = await self._read_message(room_id, event)
        if message and event.origin_server_ts / 1000 < time.time() - TOO_OLD_SECONDS:
            return replace(message, too_old=True, overtaken=True)
        return message

    def to_undecryptable(self, room_id: str, raw: Json) -> UndecryptableMessage | None:
        """Describe a message whose key is missing. Its thread is known, because a relation is never encrypted."""
        event = RoomEvent.model_validate(raw)
        if event.type != "m.room.encrypted" or event.content.relation.rel_type not in ("", "m.thread"):
            return None
        direct = self.direct_rooms.is_direct(room_id, event.sender)
        return UndecryptableMessage(
            place=room_id,
            thread=event.thread_of_answer(direct=direct),
            message=event.event_id,
            sender=f"matrix:{event.sender}",
            direct=direct,
        )

    async def thread_history(self, event: Inbound, most: int) -> ThreadHistory:
        """Implement `GroupChannel.thread_history`, by paging backwards through the thread's replies."""
        path = ("rooms", event.place, "relations", event.thread, "m.thread")
        query = {"dir": "b", "limit": "100"}
        # A plain reply is not among the thread's events, so all of them count as earlier.
        is_earlier = not RoomEvent.model_validate(await self.fetch(event.place, event.message)).thread
        newest_first: list[Json] = []
        count = 0
        page = {}
        for _ in range(_MAX_PAGES):
            page = await self.api.call("GET", *path, query=query, base="client/v1")
            for raw in page["chunk"]:
                if is_earlier:
                    count += 1
                    if count <= most:
                        newest_first.append(raw)
                elif raw["event_id"] == event.message:
                    is_earlier = True
            if not page.get("next_batch"):
                break
            query["from"] = page["next_batch"]
        root = await self._read_past_by_id(event.place, event.thread)
        found = [root, *[await self.read_past_message(event.place, raw) for raw in reversed(newest_first)]]
        # `left_out` is reported only if it is exact, and if nothing else is missing.
        count_is_exact = is_earlier and all(found) and not page.get("next_batch")
        left_out = count - len(newest_first) if count_is_exact else 0
        return ThreadHistory(
            [message for message in found if message], complete=count_is_exact and not left_out, left_out=left_out
        )

    async def _read_decision(self, room_id: str, reaction: RoomEvent) -> ChannelEvent | None:
        # The prompt's id is in its event, so a reaction counts even if the send was never recorded.
        raw = await self.fetch(room_id, reaction.content.relation.event_id)
        if raw["sender"] != self.me:
            return None
        target = await self.decrypt(room_id, raw) or RoomEvent.model_validate(raw)
        return events.to_decision(reaction, target, room_id)

    async def _read_edit(self, room_id: str, edit: RoomEvent) -> Inbound | None:
        original = await self.fetch(room_id, edit.replaces)
        if not original["content"]:  # It was redacted.
            return None
        edited = RoomEvent.model_validate(original).edited_by(edit)
        message = await self._read_message(room_id, edited) if edited else None
        return replace(message, revision=edit.event_id) if message else None

    async def _read_message(self, room_id: str, event: RoomEvent) -> Inbound | None:
        """Convert a message, and quote the message that it replies to."""
        message = self._to_inbound(room_id, event)
        if not (message and event.replies_to):
            return message
        target = await self._read_past_by_id(room_id, event.replies_to)
        if not target:
            return message
        # A client that has no threads answers into a thread with a plain reply.
        joins_thread = target.thread not in ("", target.message) and not event.thread
        # An old client sends no `m.mentions` with a reply.
        replies_to_bot = target.sender == f"matrix:{self.me}" and not event.content.mentions
        return replace(
            message,
            thread=target.thread if joins_thread else message.thread,
            mentioned=message.mentioned or replies_to_bot,
            quoted=(target,),
            people=tuple(person for person in message.people if person != target.sender),
        )

    async def _read_past_by_id(self, room_id: str, event_id: str) -> Inbound | None:
        try:
            return await self.read_past_message(room_id, await self.fetch(room_id, event_id))
        except Refused:
            return None

    async def read_past_message(self, room_id: str, raw: Json) -> Inbound | None:
        """Return a message with its latest edit applied, or None if it can't be read."""
        with suppress(ValueError):
            if not (event := await self.decrypt(room_id, raw)):
                return None
            latest = raw.get("unsigned", {}).get("m.relations", {}).get("m.replace", {})
            edit = await self.decrypt(room_id, latest) if latest.get("type") == raw["type"] else None
            message = self._to_inbound(room_id, (edit and event.edited_by(edit)) or event)
            return replace(message, from_bot=True) if message and event.sender == self.me else message
        return None

    def _to_inbound(self, room_id: str, event: RoomEvent) -> Inbound | None:
        room = self.device.room(room_id)
        member = room.users.get(self.me) if room else None
        me = MatrixBotUser(self.me, (member and member.display_name) or self.me)
        return events.to_inbound(event, room_id, me, direct=self.direct_rooms.is_direct(room_id, event.sender))

    async def fetch(self, room_id: str, event_id: str) -> Json:
        return await self.api.call("GET", "rooms", room_id, "event", event_id)
