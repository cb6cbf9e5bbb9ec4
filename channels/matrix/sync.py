"""Follows the account's sync stream. The cursor moves only in the same commit that stores a batch's events."""

import json
import secrets
import time
from contextlib import suppress

import structlog
from pydantic import BaseModel

from channels.base import ChannelError, ChannelEvent, Inbox, RateLimited, Refused, UndecryptableMessage, Unreachable
from channels.matrix.api import Json
from channels.matrix.event_reader import RoomEventReader
from channels.matrix.timeline import new_events
from channels.matrix.upgrades import RoomUpgrades

log = structlog.get_logger()

POLL_SECONDS = 10
"""How long a sync waits for news.

A homeserver does not end a waiting sync when it revokes the token, so this is also how soon a revocation is noticed.
"""
MAX_HELD = 200
HELD_SECONDS = 3600
SILENT_SECONDS = 20
"""How long a key may be late before the message's author is told."""
JOIN_TRIES = 16
"""How often joining a room is tried. The pause between two tries doubles, so all of them take most of a day."""
_NO_EVENTS: Json = {"types": []}
_FILTER = json.dumps(
    {
        "presence": _NO_EVENTS,
        "account_data": _NO_EVENTS,
        "room": {"timeline": {"limit": 50}, "ephemeral": _NO_EVENTS, "account_data": _NO_EVENTS},
    }
)


class _HeldEvent(BaseModel):
    """An event that can't be read yet, mostly because its key has not arrived. It is retried at each sync."""

    room_id: str
    event: Json
    until: float
    reported: bool = False


class _Invite(BaseModel):
    room_id: str
    sender: str
    direct: bool
    tries: int = 0
    not_before: float = 0


class _Cursor(BaseModel):
    """The sync position, with the work that is left from earlier batches. The inbox stores it as JSON."""

    user_id: str
    since: str | None = None
    held: list[_HeldEvent] = []
    invites: list[_Invite] = []


class MatrixSyncer:
    """Fetches sync batches, answers invites, and puts new messages into the inbox."""

    def __init__(self, reader: RoomEventReader, upgrades: RoomUpgrades, inbox: Inbox) -> None:
        self._reader = reader
        self._api = reader.api
        self._device = reader.device
        self._direct_rooms = reader.direct_rooms
        self._me = reader.me
        self._upgrades = upgrades
        self._inbox = inbox
        self._cursor: _Cursor | None = None

    async def sync_once(self, *, wait: bool = True) -> None:
        """Fetch and store one batch, and `wait` for news if there is none. After a failure, the batch comes again."""
        cursor = self._cursor or await self._load_cursor()
        sync = await self._fetch_batch(cursor, wait=wait)
        await self._device.apply_sync(sync)
        with suppress(Unreachable):  # What is left undone is tried again with the next batch.
            await self._device.exchange_keys()

        rooms = sync.get("rooms", {})
        invites = [*cursor.invites, *self._parse_invites(rooms.get("invite", {}))]
        next_cursor = _Cursor(user_id=self._me, since=sync["next_batch"])
        next_cursor.invites = [invite for invite in invites if not await self._answer_invite(invite)]
        await self._upgrades.follow()

        unread = list(cursor.held)
        if cursor.since:  # The very first sync holds only history.
            for room_id, room in rooms.get("join", {}).items():
                events = await self._new_events_of(room_id, room.get("timeline", {}), cursor.since)
                until = time.time() + HELD_SECONDS
                unread += [_HeldEvent(room_id=room_id, event=event, until=until) for event in events]
        found: list[ChannelEvent] = []
        still_held: list[_HeldEvent] = []
        for held in unread:
            if event := await self._read(held, still_held):
                found.append(event)
        next_cursor.held = still_held[-MAX_HELD:]
        found += self._give_up_on(still_held[:-MAX_HELD])
        if found or next_cursor != cursor:
            await self._inbox.accept(found, json.dumps(next_cursor.model_dump()))
        self._cursor = next_cursor

    async def _fetch_batch(self, cursor: _Cursor, *, wait: bool) -> Json:
        is_first = self._cursor is None
        if is_first or not wait:
            seconds = 0
        elif cursor.invites or not all(held.reported for held in cursor.held):
            seconds = 3
        else:
            seconds = POLL_SECONDS
        # nio keeps no room state on disk, so the first sync of a connection asks for all of it.
        query = {"filter": _FILTER, "timeout": str(seconds * 1000), "full_state": "true" if is_first else "false"}
        if cursor.since:
            query["since"] = cursor.since
        else:
            # Synapse caches an initial sync by its query. A cached answer would make a restored bot repeat old events.
            query["timeout"] = str(secrets.randbelow(10_000))
        return await self._api.call("GET", "sync", query=query, seconds=300 if is_first else seconds + 20)

    async def _load_cursor(self) -> _Cursor:
        stored = await self._inbox.cursor()
        cursor = _Cursor.model_validate(json.loads(stored)) if stored else None
        return cursor if cursor and cursor.user_id == self._me else _Cursor(user_id=self._me)

    async def _new_events_of(self, room_id: str, timeline: Json, since: str) -> list[Json]:
        """Return other people's new messages, reactions and redactions in one room."""
        try:
            new = await new_events(self._api, self._me, room_id, timeline, since)
        except Refused as refusal:
            log.warning("can't read a Matrix room's missed events", room=room_id, cause=str(refusal))
            new = await new_events(self._api, self._me, room_id, timeline | {"limited": False}, since)
        # Once a room is encrypted, an unencrypted message could have been forged by the homeserver.
        room = self._device.room(room_id)
        encrypted = room and room.encrypted and not any(map(_turns_on_encryption, new))
        kept = []
        for event in new:
            encrypted = encrypted or _turns_on_encryption(event)
            wanted_types = ("m.room.encrypted", "m.reaction") + (() if encrypted else ("m.room.message",))
            is_wanted = event.get("type") in wanted_types and event.get("content")
            if event.get("sender") != self._me and (is_wanted or event.get("type") == "m.room.redaction"):
                kept.append(event)
        return kept

    async def _read(self, held: _HeldEvent, still_held: list[_HeldEvent]) -> ChannelEvent | None:
        """Convert an event, or add it to `still_held` if it can't be read yet."""
        log_fields = {"room": held.room_id, "event_id": held.event.get("event_id")}
        try:
            if event := await self._reader.decrypt(held.room_id, held.event):
                return await self._reader.normalise(held.room_id, event)
            if not held.reported and time.time() > held.until - HELD_SECONDS + SILENT_SECONDS:
                undecryptable = self._reader.to_undecryptable(held.room_id, held.event)
                still_held.append(held.model_copy(update={"reported": True}))
                return undecryptable
        except (RateLimited, Unreachable) as error:
            log.warning("a Matrix event has to wait", **log_fields, cause=str(error))
        except Exception as error:
            log.warning("skipped a malformed Matrix event", **log_fields, cause=type(error).__name__)
            return None
        if time.time() < held.until:
            still_held.append(held)
        else:
            log.warning("gave up on a Matrix event that stayed unreadable", **log_fields)
        return None

    def _give_up_on(self, dropped: list[_HeldEvent]) -> list[UndecryptableMessage]:
        """Report the events that exceed `MAX_HELD`, so that their authors are asked to send them again."""
        if dropped:
            log.warning("gave up on Matrix events, because too many are unreadable", count=len(dropped))
        messages = []
        for held in dropped:
            if held.reported:
                continue
            with suppress(ValueError):
                if message := self._reader.to_undecryptable(held.room_id, held.event):
                    messages.append(message)
        return messages

    def _parse_invites(self, rooms: Json) -> list[_Invite]:
        invites = []
        for room_id, room in rooms.items():
            # The invite itself comes last. The events before it are only what the inviter's server claims.
            for event in reversed(room.get("invite_state", {}).get("events", ())):
                match event:
                    case {
                        "type": "m.room.member",
                        "state_key": self._me,
                        "sender": str(sender),
                        "content": dict(content),
                    }:
                        invites.append(_Invite(room_id=room_id, sender=sender, direct=content.get("is_direct") is True))
                        break
        return invites

    async def _answer_invite(self, invite: _Invite) -> bool:
        """Join the room if the inviter may use the bot, or else decline. Return False if this should be tried again."""
        if time.time() < invite.not_before:
            return False
        welcome = self._inbox.admits(f"matrix:{invite.sender}")
        try:
            if welcome and invite.direct:
                await self._direct_rooms.add(invite.sender, invite.room_id)
            await self._api.call("POST", "rooms", invite.room_id, "join" if welcome else "leave", json={}, seconds=10)
            outcome = "joined a Matrix room" if welcome else "declined a Matrix invite from someone not in access.users"
            log.info(outcome, room=invite.room_id, inviter=invite.sender)
        except RateLimited as limited:
            # Synapse allows ten joins at once. A rate limit is no failed try, however many invites piled up in a
            # downtime.
            invite.not_before = time.time() + limited.seconds
            return False
        except ChannelError as error:
            log.warning("can't answer a Matrix invite", room=invite.room_id, cause=str(error))
            invite.tries += 1
            invite.not_before = time.time() + 2**invite.tries
            return isinstance(error, Refused) or invite.tries >= JOIN_TRIES
        return True


def _turns_on_encryption(event: Json) -> bool:
    first = "prev_content" not in event.get("unsigned", {})
    return event.get("type") == "m.room.encryption" and event.get("state_key") == "" and first
