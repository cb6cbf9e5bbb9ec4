"""Sends, edits and deletes the bot's Matrix messages."""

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
"""How long a post for an upgraded room waits for the bot to be invited to the new room."""


@dataclass(frozen=True, kw_only=True)
class MatrixSender:
    """Implements `create`, `edit` and `delete` of `Channel` for Matrix."""

    api: MatrixApi
    device: MatrixDevice
    direct_rooms: DirectRooms
    upgrades: RoomUpgrades
    reader: RoomEventReader

    async def create(self, post: Post) -> str:
        """Send a post and return its ref. A private post goes to a DM, and one for an upgraded room to the new room."""
        if post.private_to:
            other_room = await self.direct_rooms.room_with(post.private_to.removeprefix("matrix:"))
        else:
            other_room = self.upgrades.successor(post.place) or ""
            if other_room:
                post = replace(post, thread="")
        if other_room:
            return f"{other_room} {await self._create_in(other_room, post)}"
        try:
            return await self._create_in(post.place, post)
        except Refused:
            if time.time() < post.created_at + INVITE_SECONDS and await self.upgrades.is_closed(post.place):
                raise Unreachable("the room was upgraded, and the bot is not in the new one yet", 5) from None
            raise

    async def edit(self, ref: str, post: Post) -> None:
        room_id, event_id = parse_ref(post.place, ref)
        # The server accepts an edit of a redacted event, but no client shows it.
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
        """Send the post with its marker as the transaction id, so that a repeat returns the first attempt's event."""
        encrypted = (await self.device.joined_room(room_id)).encrypted
        file_content = await media.upload(self.api, post.file, encrypted=encrypted) if post.file else None
        event_id = await self._send(room_id, render.message_content(post, file_content), post.marker)
        if self.reader.reactions_decide and render.is_decided_by_reaction(post):
            await self._add_reaction(room_id, event_id, "✅", f"{post.marker}-yes")
            await self._add_reaction(room_id, event_id, "❌", f"{post.marker}-no")
        return event_id

    async def _send(self, room_id: str, body: Json, transaction: str) -> str:
        event_type = "m.room.message"
        if (await self.device.joined_room(room_id)).encrypted:
            # A prompt's id is repeated unencrypted, so that a device which lacks the key can match a reaction to it.
            prompt = {render.PROMPT_FIELD: body[render.PROMPT_FIELD]} if render.PROMPT_FIELD in body else {}
            unencrypted = prompt if self.reader.reactions_decide else {}
            event_type = "m.room.encrypted"
            body = await self.device.encrypt(room_id, body) | unencrypted
        return str(
            (await self.api.call("PUT", "rooms", room_id, "send", event_type, transaction, json=body))["event_id"]
        )

    async def _add_reaction(self, room_id: str, event_id: str, key: str, transaction: str) -> None:
        """React to the bot's own prompt, so that people only have to click the reaction."""
        reaction = {"m.relates_to": {"rel_type": "m.annotation", "event_id": event_id, "key": key}}
        try:
            await self.api.call("PUT", "rooms", room_id, "send", "m.reaction", transaction, json=reaction)
        except RateLimited as limited:
            # The prompt itself has been sent, and `RateLimited` would mean that nothing was.
            raise Unreachable("the prompt's reactions are rate limited", limited.seconds) from None
        except Refused:
            return  # The reaction exists, or the room forbids it. People can still decide by typing.


def parse_ref(place: str, ref: str) -> tuple[str, str]:
    """Return a ref's room and event id.

    A ref is the event's id, after its room's id if that is not the post's place.
    """
    room_id, _, event_id = ref.rpartition(" ")
    return room_id or place, event_id
