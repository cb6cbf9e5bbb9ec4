"""The bot's Matrix device, built on nio: its keys, its view of the rooms, and encryption and decryption."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import nio
import structlog
from nio.store import SqliteStore

from channels.base import Refused, Unreachable
from channels.matrix.api import Json, MatrixApi
from channels.matrix.credentials import MatrixCredentials
from channels.matrix.key_revision import KeyStoreRevision
from channels.matrix.login import DEVICE_NAME
from channels.matrix.old_stores import read_old_stores

log = structlog.get_logger()

_MAX_ONE_TIME_KEYS = 500


class _NioClient(nio.AsyncClient):  # type: ignore[misc]
    """nio's client, using the HTTP session and the current token of a `MatrixApi`.

    It counts failed requests, because nio hides a failure to share a room key, and then encrypts for nobody.
    """

    def __init__(self, api: MatrixApi, *arguments: Any) -> None:
        super().__init__(api.homeserver, *arguments)
        self.client_session = api.http
        self.failures = 0
        self._api = api

    async def send(self, method: str, path: str, data: Any, headers: dict[str, str], *rest: Any) -> Any:
        send = super().send
        self.failures += 1  # Counted in advance, so that an exception counts too.
        response = await self._api.send_with_token(
            lambda token: send(method, path, data, headers | {"Authorization": f"Bearer {token}"}, *rest)
        )
        self.failures -= response.ok
        return response


class MatrixDevice:
    """Holds the device's keys and the state of its rooms, and encrypts and decrypts events."""

    def __init__(self, api: MatrixApi, user_id: str, credentials: MatrixCredentials, folder: Path) -> None:
        self._api = api
        config = nio.AsyncClientConfig(
            store=SqliteStore, pickle_key=credentials.pickle_key, max_limit_exceeded=0, max_timeouts=0
        )
        self._nio = _NioClient(api, user_id, credentials.device_id, str(folder), config)
        self._nio.restore_login(user_id, credentials.device_id, credentials.token)
        for store in folder.glob("*.db"):  # nio creates its store with the umask's mode.
            store.chmod(0o600)
        self._key_lock = asyncio.Lock()
        self._synced = asyncio.Condition()
        self.revision = KeyStoreRevision(api, user_id, credentials.device_id, folder)
        self._keys_changed = False
        self._own_keys = {self._nio.olm.account.identity_keys["curve25519"]}
        """The identity keys of this device and of the bot's earlier devices."""
        olm = self._nio.olm
        for old in read_old_stores(folder, user_id, credentials, with_room_keys=not olm.account.shared):
            self._own_keys.add(old.identity_key)
            for room_key in old.room_keys:
                if olm.inbound_group_store.add(room_key):
                    olm.save_inbound_group_session(room_key)

    @property
    def rooms(self) -> Mapping[str, Any]:
        return dict(self._nio.rooms)

    def room(self, room_id: str) -> Any | None:
        """Return nio's `MatrixRoom`, if the bot is in the room."""
        return self._nio.rooms.get(room_id)

    async def joined_room(self, room_id: str) -> Any:
        """Work like `room`, but wait for a room that was only just joined. Raise `Refused` if the bot is not in it."""
        if not self.room(room_id):
            await self._api.call("GET", "rooms", room_id, "joined_members")
            if not await self.wait_for_room(room_id):
                raise Unreachable("the room has not shown up yet")
        return self.room(room_id)

    def replacements(self) -> dict[str, str]:
        """Return the successor that each upgraded room names."""
        return {room_id: room.replacement_room for room_id, room in self._nio.rooms.items() if room.replacement_room}

    async def wait_for_room(self, room_id: str, ready: Callable[[Any], bool] = bool) -> bool:
        """Wait up to ten seconds for a sync after which the room is known and `ready`. Return whether one came."""
        try:
            async with asyncio.timeout(10), self._synced:
                await self._synced.wait_for(lambda: (room := self.room(room_id)) and ready(room))
        except TimeoutError:
            return False
        return True

    def public_keys(self) -> dict[str, str]:
        return {f"{kind}:{self._nio.device_id}": key for kind, key in self._nio.olm.account.identity_keys.items()}

    async def owns_its_id(self) -> bool:
        """Return False if the server knows this device by other keys, as it does after the key store was lost."""
        me = self._nio.user_id
        device_id = self._nio.device_id
        known = await self._api.call("POST", "keys", "query", json={"device_keys": {me: [device_id]}})
        published = known["device_keys"].get(me, {}).get(device_id)
        return not published or self._nio.olm.account.identity_keys["ed25519"] in published["keys"].values()

    async def discard_outdated_keys(self) -> None:
        """Make an older copy of the store usable again, for a bot that can't become a new device."""
        olm = self._nio.olm
        me = self._nio.user_id
        device_id = self._nio.device_id
        # The homeserver offers one-time keys whose private halves are lost. Only a claim removes such a key.
        claim = {"one_time_keys": {me: {device_id: "signed_curve25519"}}}
        for _ in range(_MAX_ONE_TIME_KEYS):
            if not (await self._api.call("POST", "keys", "claim", json=claim))["one_time_keys"].get(me):
                break
        olm.uploaded_key_count = 0
        # The Olm sessions are out of date too. nio starts a new session with each device that is marked as wedged.
        olm.wedged_devices += [other for other in olm.device_store if not other.deleted and other.id != device_id]
        await self.exchange_keys()
        with suppress(Refused):  # Clients that are built on nio change their room keys when a device is renamed.
            name = f"{DEVICE_NAME}, restored {time.strftime('%Y-%m-%d %H:%M:%S')}"
            await self._api.call("PUT", "devices", device_id, json={"display_name": name})
        await self.revision.catch_up()

    async def apply_sync(self, sync: Json) -> None:
        """Give nio the keys and room state of a sync. nio sees no messages, so a malformed one can't break it."""
        joined = {room_id: _state_for_nio(room) for room_id, room in sync.get("rooms", {}).get("join", {}).items()}
        async with self._key_lock:
            # nio drops a whole sync because of one garbled to-device message, which anyone can send. So each is passed
            # separately.
            for event in sync.get("to_device", {}).get("events", ()):
                await self._receive({"next_batch": sync["next_batch"], "to_device": {"events": [event]}})
                self._keys_changed = True
            await self._receive(sync | {"rooms": {"join": joined}, "to_device": {"events": []}})
            for room_id in sync.get("rooms", {}).get("leave", {}).keys() - joined.keys():
                self._nio.rooms.pop(room_id, None)
            # nio reads a count of zero as "unchanged", and would never publish another one-time key.
            if "device_one_time_keys_count" in sync and not sync["device_one_time_keys_count"].get("signed_curve25519"):
                self._nio.olm.uploaded_key_count = 0
        async with self._synced:
            self._synced.notify_all()

    async def exchange_keys(self) -> None:
        """Upload, query and claim whichever keys nio needs, and send its pending to-device messages."""
        async with self._key_exchange():
            if self._nio.should_upload_keys:
                self._keys_changed = True
                await self._nio.keys_upload()
            if self._nio.should_query_keys:
                await self._nio.keys_query()
            if self._nio.should_claim_keys:
                self._keys_changed = True
                await self._nio.keys_claim(self._nio.get_users_for_key_claiming())
            await self._nio.send_to_device_messages()
            if self._keys_changed:
                await self.revision.advance()
                self._keys_changed = False

    async def decrypt(self, room_id: str, event: Json) -> Json | None:
        """Decrypt an event. Return None while its key is missing, or is not known to be from a device of the sender."""
        encrypted = nio.Event.parse_event(self._with_origin(room_id, event))
        if not isinstance(encrypted, nio.MegolmEvent):
            raise ValueError("not a Megolm event")
        try:
            decrypted = self._nio.olm.decrypt_megolm_event(encrypted, room_id)
        except nio.EncryptionError:
            return None
        if not self._is_from_senders_device(encrypted):
            self._nio.olm.users_for_key_query.add(encrypted.sender)
            await self.exchange_keys()
        return dict(decrypted.source) if self._is_from_senders_device(encrypted) else None

    async def encrypt(self, room_id: str, content: Json) -> Json:
        """Encrypt a message's content, after sharing the room's key with every member's devices if that is due."""
        async with self._key_exchange():
            if not self._nio.rooms[room_id].members_synced:
                await self._nio.joined_members(room_id)
            if self._nio.should_query_keys:
                await self._nio.keys_query()
        async with self._key_exchange():
            if self._nio.olm.should_share_group_session(room_id):
                await self._share_room_key(room_id)
            return dict(self._nio.encrypt(room_id, "m.room.message", content)[1])

    async def _share_room_key(self, room_id: str) -> None:
        """Share a new key for the room. If any request fails, the key is discarded, so that it is never used."""
        self._keys_changed = True
        failures_before = self._nio.failures
        shared = False
        try:
            await self._nio.share_group_session(room_id, ignore_unverified_devices=True)
            shared = self._nio.failures == failures_before
        finally:
            if not shared:
                self._nio.sharing_session.pop(room_id, None)
                self._nio.olm.outbound_group_sessions.pop(room_id, None)
        if not shared:
            raise Unreachable("the room's key could not be shared")

    async def _receive(self, sync: Json) -> None:
        self._nio.next_batch = None  # nio would ignore a batch that has the same token as the previous one.
        try:
            await self._nio.receive_response(nio.SyncResponse.from_dict(sync))
        except Exception as error:
            log.warning("skipped a malformed part of a Matrix sync", cause=type(error).__name__)

    def _with_origin(self, room_id: str, event: Json) -> Json:
        """Fill in the sending device's key and id. The specification has deprecated them, but nio needs them."""
        content = {"device_id": ""} | event.get("content", {})
        if "sender_key" not in content:
            known = self._nio.olm.inbound_group_store[room_id]
            holders = (key for key, sessions in known.items() if str(content.get("session_id")) in sessions)
            content["sender_key"] = next(holders, "unknown")
        return event | {"content": content}

    def _is_from_senders_device(self, encrypted: Any) -> bool:
        keys = {device.curve25519 for device in self._nio.device_store[encrypted.sender].values()}
        return encrypted.sender_key in (keys | self._own_keys if encrypted.sender == self._nio.user_id else keys)

    @asynccontextmanager
    async def _key_exchange(self) -> AsyncIterator[None]:
        """Hold the key lock, and raise `Unreachable` if any of nio's requests failed meanwhile."""
        async with self._key_lock:
            failures = self._nio.failures
            try:
                yield
            except (aiohttp.ClientError, TimeoutError, nio.LocalProtocolError) as error:
                raise Unreachable(f"keys could not be exchanged ({type(error).__name__})") from None
            if self._nio.failures != failures:
                raise Unreachable("the homeserver refused to exchange keys")


def _state_for_nio(room: Json) -> Json:
    """Return one room's state events from a sync, in a form that nio accepts.

    nio skips an event that was redacted or has an odd field. That would hide a member, or that the room is encrypted.
    """
    state = []
    for event in (*room.get("state", {}).get("events", ()), *room.get("timeline", {}).get("events", ())):
        stripped = {name: value for name, value in event.items() if name not in ("unsigned", "prev_content")}
        if event.get("type") == "m.room.member" and "state_key" in event:
            texts = {name: value for name, value in event.get("content", {}).items() if isinstance(value, str)}
            state.append(stripped | {"content": {"displayname": None} | texts})
        elif event.get("state_key") == "":
            state.append(stripped)
    return {"state": {"events": state}}
