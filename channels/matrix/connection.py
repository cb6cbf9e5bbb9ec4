"""One logged-in stretch of the Matrix account, and what it can send."""

import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from channels.contract import Inbox, Post, Profile, RateLimited, Refused, Unreachable
from channels.matrix import content
from channels.matrix.api import Api, Json
from channels.matrix.cross_signing import cross_sign
from channels.matrix.device import Device
from channels.matrix.directs import Directs
from channels.matrix.login import log_in
from channels.matrix.settings import MatrixSettings
from channels.matrix.sync import Syncer


@dataclass(frozen=True)
class Connection:
    api: Api
    device: Device
    directs: Directs
    syncer: Syncer

    async def profile(self, place: str, person: str) -> Profile:
        room, user_id = self.device.room(place), person.removeprefix("matrix:")
        # Where two members share a display name, nio adds their ids.
        return Profile((room and room.user_name(user_id)) or user_id)

    async def create(self, post: Post) -> str:
        """The marker is the transaction id, so a second attempt yields the first one's event."""
        room_id = (
            await self.directs.room_with(post.private_to.removeprefix("matrix:")) if post.private_to else post.place
        )
        event_id = await self._send(room_id, content.message(post), post.marker)
        if post.prompt_id:
            await self._seed(room_id, event_id, "✅", f"{post.marker}-yes")
            await self._seed(room_id, event_id, "❌", f"{post.marker}-no")
        return event_id

    async def edit(self, ref: str, post: Post) -> None:
        await self._send(post.place, content.edit(ref, post), secrets.token_hex(8))

    async def delete(self, place: str, ref: str) -> None:
        await self.api.call("PUT", "rooms", place, "redact", ref, secrets.token_hex(8), json={})

    async def _send(self, room_id: str, body: Json, transaction: str) -> str:
        if not self.device.room(room_id):
            await self.api.call("GET", "rooms", room_id, "joined_members")  # Refused if the bot is not in it.
            await self.device.wait_for_room(room_id)
        if not (room := self.device.room(room_id)):
            raise Unreachable("the room has not shown up yet")
        kind = "m.room.message"
        if room.encrypted:
            kind, body = "m.room.encrypted", await self.device.encrypt(room_id, body)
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


@asynccontextmanager
async def connect(settings: MatrixSettings, folder: Path, inbox: Inbox) -> AsyncIterator[Connection]:
    async with AsyncExitStack() as stack:
        api = Api(str(settings.homeserver), await stack.enter_async_context(aiohttp.ClientSession()))
        for new_device in (False, True):
            credentials = await log_in(api, settings, folder, new_device=new_device)
            device = Device(api, settings.user_id, credentials, folder)
            stack.push_async_callback(device.close)
            if await device.owns_its_id():
                break
        await device.exchange_keys()
        await cross_sign(api, settings.user_id, credentials)
        directs = Directs(api, device, settings.user_id)
        await directs.load()
        yield Connection(api, device, directs, Syncer(api, device, directs, settings.user_id, inbox))
