"""Makes, changes and deletes the bot's messages, and follows a room's upgrade with them."""

import secrets
import time
from dataclasses import dataclass, replace

from channels.base import Post, RateLimited, Refused, UneditableError, Unreachable
from channels.matrix import media, render
from channels.matrix.api import Json, MatrixApi
from channels.matrix.device import MatrixDevice
from channels.matrix.direct_rooms import DirectRooms
from channels.matrix.event_reader import RoomEventReader
from channels.matrix.upgrades import RoomUpgrades

INVITE_SECONDS = 86400
"""How long a post for an upgraded room waits for the bot to be let into the new one."""


@dataclass(frozen=True)
class MatrixSender:
    api: MatrixApi
    device: MatrixDevice
    direct_rooms: DirectRooms
    upgrades: RoomUpgrades
    reader: RoomEventReader

    async def create(self, post: Post) -> str:
        if post.private_to:
            room_id = await self.direct_rooms.room_with(post.private_to.removeprefix("matrix:"))
        elif room_id := self.upgrades.successor(post.place) or "":
            post = replace(post, thread="")
        try:
            return f"{room_id} {await self._create_in(room_id or post.place, post)}".strip()
        except Refused:
            if (
                not room_id
                and time.time() < post.created_at + INVITE_SECONDS
                and await self.upgrades.is_closed(post.place)
            ):
                raise Unreachable("the room was upgraded, and the bot is not in the new one yet", 5) from None
            raise

    async def edit(self, ref: str, post: Post) -> None:
        room_id, event_id = parse_ref(post.place, ref)
        # The server takes an edit of a redacted event, but no client shows it.
        if not (post.draft or (await self.reader.fetch(room_id, event_id))["content"]):
            raise UneditableError("the message was redacted")
        try:
            await self._send(room_id, render.edit_content(event_id, post), secrets.token_hex(8))
        except Refused:
            if await self.upgrades.is_closed(room_id):
                raise UneditableError("the room was upgraded") from None
            raise

    async def delete(self, place: str, ref: str) -> None:
        room_id, event_id = parse_ref(place, ref)
        await self.api.call("PUT", "rooms", room_id, "redact", event_id, secrets.token_hex(8), json={})

    async def _create_in(self, room_id: str, post: Post) -> str:
        """The marker is the transaction id, so a second attempt yields the first one's event."""
        encrypted = (await self.device.joined_room(room_id)).encrypted
        shared = await media.upload(self.api, post.file, encrypted=encrypted) if post.file else None
        event_id = await self._send(room_id, render.message_content(post, shared), post.marker)
        if self.reader.reactions_decide and render.is_decided_by_reaction(post):
            await self._seed(room_id, event_id, "✅", f"{post.marker}-yes")
            await self._seed(room_id, event_id, "❌", f"{post.marker}-no")
        return event_id

    async def _send(self, room_id: str, body: Json, transaction: str) -> str:
        kind = "m.room.message"
        if (await self.device.joined_room(room_id)).encrypted:
            # A prompt's id is repeated in the clear, so that a device which lacks the key can match a reaction to it.
            prompt = {render.PROMPT_FIELD: body[render.PROMPT_FIELD]} if render.PROMPT_FIELD in body else {}
            clear = prompt if self.reader.reactions_decide else {}
            kind, body = "m.room.encrypted", await self.device.encrypt(room_id, body) | clear
        return str((await self.api.call("PUT", "rooms", room_id, "send", kind, transaction, json=body))["event_id"])

    async def _seed(self, room_id: str, event_id: str, key: str, transaction: str) -> None:
        reaction = {"m.relates_to": {"rel_type": "m.annotation", "event_id": event_id, "key": key}}
        try:
            await self.api.call("PUT", "rooms", room_id, "send", "m.reaction", transaction, json=reaction)
        except RateLimited as limited:
            # The prompt itself is out, and `RateLimited` would claim that nothing is.
            raise Unreachable("the prompt's reactions are rate limited", limited.seconds) from None
        except Refused:
            return  # Already there, or not allowed in this room. The prompt can still be decided by typing.


def parse_ref(place: str, ref: str) -> tuple[str, str]:
    """A ref is an event's id. If the event is not in the post's own place, its room comes before it."""
    room_id, _, event_id = ref.rpartition(" ")
    return room_id or place, event_id
