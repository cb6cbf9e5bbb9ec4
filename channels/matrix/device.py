"""The bot's device: nio keeps its keys and its view of the rooms, and encrypts and decrypts for it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
import nio
import structlog
from nio.store import SqliteStore

from channels.contract import Unreachable
from channels.matrix.api import Api, Json
from channels.matrix.login import Credentials

log = structlog.get_logger()


class _Client(nio.AsyncClient):  # type: ignore[misc]
    """Counts failed requests. nio hides those that share a room key, and then encrypts for nobody."""

    failures = 0

    async def send(self, *args: Any, **kwargs: Any) -> Any:
        self.failures += 1
        response = await super().send(*args, **kwargs)
        self.failures -= response.ok
        return response


class Device:
    def __init__(self, api: Api, user_id: str, credentials: Credentials, folder: Path) -> None:
        self._api = api
        config = nio.AsyncClientConfig(
            store=SqliteStore, pickle_key=credentials.pickle_key, max_limit_exceeded=0, max_timeouts=0
        )
        self._nio = _Client(api.homeserver, user_id, credentials.device_id, str(folder), config)
        self._nio.restore_login(user_id, credentials.device_id, credentials.token)
        for store in folder.glob("*.db"):  # nio creates its store with the umask's mode.
            store.chmod(0o600)
        self._exchanging = asyncio.Lock()
        self._synced = asyncio.Condition()

    async def close(self) -> None:
        await self._nio.close()

    @property
    def rooms(self) -> Mapping[str, Any]:
        return dict(self._nio.rooms)

    def room(self, room_id: str) -> Any | None:
        """nio's `MatrixRoom`, if the bot is in it."""
        return self._nio.rooms.get(room_id)

    async def joined_room(self, room_id: str) -> Any:
        """As `room`, but it waits for one that was only just joined. Refused if the bot is not in it."""
        if not self.room(room_id):
            await self._api.call("GET", "rooms", room_id, "joined_members")
            if not await self.wait_for_room(room_id):
                raise Unreachable("the room has not shown up yet")
        return self.room(room_id)

    def replacements(self) -> dict[str, str]:
        """For each room that was upgraded, the room that it names as its successor."""
        return {room_id: room.replacement_room for room_id, room in self._nio.rooms.items() if room.replacement_room}

    async def wait_for_room(self, room_id: str, ready: Callable[[Any], bool] = bool) -> bool:
        try:
            async with asyncio.timeout(10), self._synced:
                await self._synced.wait_for(lambda: (room := self.room(room_id)) and ready(room))
        except TimeoutError:
            return False
        return True

    def public_keys(self) -> dict[str, str]:
        return {f"{kind}:{self._nio.device_id}": key for kind, key in self._nio.olm.account.identity_keys.items()}

    async def owns_its_id(self) -> bool:
        """False if the server knows this device by other keys, as after a lost store."""
        me, device_id = self._nio.user_id, self._nio.device_id
        known = await self._api.call("POST", "keys", "query", json={"device_keys": {me: [device_id]}})
        published = known["device_keys"].get(me, {}).get(device_id)
        return not published or self._nio.olm.account.identity_keys["ed25519"] in published["keys"].values()

    async def absorb(self, sync: Json) -> None:
        """Give nio a sync's keys and room state. It sees no messages, so none can make it stumble."""
        joined = {room_id: _state_of(room) for room_id, room in sync.get("rooms", {}).get("join", {}).items()}
        async with self._exchanging:
            # nio gives up on a whole sync at a garbled message to the device, which anyone can send.
            for event in sync.get("to_device", {}).get("events", ()):
                await self._receive({"next_batch": sync["next_batch"], "to_device": {"events": [event]}})
            await self._receive(sync | {"rooms": {"join": joined}, "to_device": {"events": []}})
            for room_id in sync.get("rooms", {}).get("leave", {}).keys() - joined.keys():
                self._nio.rooms.pop(room_id, None)
            # nio takes a count of zero for no news, and would never publish another one-time key.
            if "device_one_time_keys_count" in sync and not sync["device_one_time_keys_count"].get("signed_curve25519"):
                self._nio.olm.uploaded_key_count = 0
        async with self._synced:
            self._synced.notify_all()

    async def exchange_keys(self) -> None:
        async with self._exchange():
            if self._nio.should_upload_keys:
                await self._nio.keys_upload()
            if self._nio.should_query_keys:
                await self._nio.keys_query()
            if self._nio.should_claim_keys:
                await self._nio.keys_claim(self._nio.get_users_for_key_claiming())
            await self._nio.send_to_device_messages()

    async def decrypt(self, room_id: str, event: Json) -> Json | None:
        """None while the key is missing, or is not known to be from a device of the event's sender."""
        sealed = nio.Event.parse_event(self._with_origin(room_id, event))
        if not isinstance(sealed, nio.MegolmEvent):
            raise ValueError("not a Megolm event")
        try:
            opened = self._nio.olm.decrypt_megolm_event(sealed, room_id)
        except nio.EncryptionError:
            return None
        if not self._sent_by_its_sender(sealed):
            self._nio.olm.users_for_key_query.add(sealed.sender)
            await self.exchange_keys()
        return dict(opened.source) if self._sent_by_its_sender(sealed) else None

    async def encrypt(self, room_id: str, content: Json) -> Json:
        async with self._exchange():
            if not self._nio.rooms[room_id].members_synced:
                await self._nio.joined_members(room_id)
            if self._nio.should_query_keys:
                await self._nio.keys_query()
        async with self._exchange():
            if self._nio.olm.should_share_group_session(room_id):
                failures, shared = self._nio.failures, False
                try:
                    await self._nio.share_group_session(room_id, ignore_unverified_devices=True)
                    shared = self._nio.failures == failures
                finally:
                    if not shared:
                        self._nio.sharing_session.pop(room_id, None)
                        self._nio.olm.outbound_group_sessions.pop(room_id, None)
                if not shared:
                    raise Unreachable("the room's key could not be shared")
            return dict(self._nio.encrypt(room_id, "m.room.message", content)[1])

    async def _receive(self, sync: Json) -> None:
        self._nio.next_batch = None  # nio ignores a batch that it takes for the last one again.
        try:
            await self._nio.receive_response(nio.SyncResponse.from_dict(sync))
        except Exception as error:
            log.warning("skipped a malformed part of a Matrix sync", cause=type(error).__name__)

    def _with_origin(self, room_id: str, event: Json) -> Json:
        """nio needs the sending device's key and id, which the specification has deprecated."""
        content = {"device_id": ""} | event.get("content", {})
        if "sender_key" not in content:
            known = self._nio.olm.inbound_group_store[room_id]
            holders = (key for key, sessions in known.items() if str(content.get("session_id")) in sessions)
            content["sender_key"] = next(holders, "unknown")
        return event | {"content": content}

    def _sent_by_its_sender(self, sealed: Any) -> bool:
        keys = {device.curve25519 for device in self._nio.device_store[sealed.sender].values()}
        if sealed.sender == self._nio.user_id:
            keys.add(self._nio.olm.account.identity_keys["curve25519"])
        return sealed.sender_key in keys

    @asynccontextmanager
    async def _exchange(self) -> AsyncIterator[None]:
        async with self._exchanging:
            failures = self._nio.failures
            try:
                yield
            except (aiohttp.ClientError, TimeoutError, nio.LocalProtocolError) as error:
                raise Unreachable(f"keys could not be exchanged ({type(error).__name__})") from None
            if self._nio.failures != failures:
                raise Unreachable("the homeserver refused to exchange keys")


def _state_of(room: Json) -> Json:
    """A sync's state events for one room, in a form that nio takes.

    It skips one that was redacted or that has an odd field. That would hide a member, or that the room is encrypted.
    """
    state = []
    for event in (*room.get("state", {}).get("events", ()), *room.get("timeline", {}).get("events", ())):
        bare = {name: value for name, value in event.items() if name not in ("unsigned", "prev_content")}
        if event.get("type") == "m.room.member" and "state_key" in event:
            texts = {name: value for name, value in event.get("content", {}).items() if isinstance(value, str)}
            state.append(bare | {"content": {"displayname": None} | texts})
        elif event.get("state_key") == "":
            state.append(bare)
    return {"state": {"events": state}}
