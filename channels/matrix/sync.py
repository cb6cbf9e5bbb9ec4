"""Follows the account's sync stream. The cursor moves only in the commit that stores a batch's events."""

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
"""A homeserver does not end a waiting sync when it revokes the token, so this is how soon that is noticed."""
MAX_HELD = 200
HELD_SECONDS = 3600
SILENT_SECONDS = 20
"""How long a key may be late before the message's author is told."""
JOIN_TRIES = 16
"""The pause between two tries doubles, so these take most of a day."""
_NONE: Json = {"types": []}
_FILTER = json.dumps(
    {
        "presence": _NONE,
        "account_data": _NONE,
        "room": {"timeline": {"limit": 50}, "ephemeral": _NONE, "account_data": _NONE},
    }
)


class _Held(BaseModel):
    """An event that can't be read yet, mostly because its key has not come."""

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
    user_id: str
    since: str | None = None
    held: list[_Held] = []
    invites: list[_Invite] = []


class MatrixSyncer:
    def __init__(self, reader: RoomEventReader, upgrades: RoomUpgrades, inbox: Inbox) -> None:
        self._reader = reader
        self._api, self._device, self._directs, self._me = reader.api, reader.device, reader.direct_rooms, reader.me
        self._upgrades = upgrades
        self._inbox = inbox
        self._cursor: _Cursor | None = None

    async def sync_once(self, *, wait: bool = True) -> None:
        """Fetch and store one batch, and `wait` for news if there is none. After a failure, the batch comes again."""
        cursor = self._cursor or await self._stored_cursor()
        # nio keeps no room state on disk, so the first sync of a process asks for all of it.
        pending = cursor.invites or not all(each.reported for each in cursor.held)
        seconds = 0 if not (self._cursor and wait) else 3 if pending else POLL_SECONDS
        query = {"filter": _FILTER, "timeout": str(seconds * 1000), "full_state": "false" if self._cursor else "true"}
        # Synapse caches a first sync by its query. An old answer would have a restored bot hear things again.
        query |= {"since": cursor.since} if cursor.since else {"timeout": str(secrets.randbelow(10_000))}
        sync = await self._api.call("GET", "sync", query=query, seconds=seconds + 20 if self._cursor else 300)
        await self._device.apply_sync(sync)
        with suppress(Unreachable):  # What is left undone is tried again with the next batch.
            await self._device.exchange_keys()

        rooms = sync.get("rooms", {})
        invites = [*cursor.invites, *self._invites(rooms.get("invite", {}))]
        moved = _Cursor(user_id=self._me, since=sync["next_batch"])
        moved.invites = [invite for invite in invites if not await self._answer(invite)]
        await self._upgrades.follow()

        waiting = list(cursor.held)
        # The very first sync holds only history.
        for room_id, room in rooms.get("join", {}).items() if cursor.since else ():
            timeline = await self._timeline(room_id, room.get("timeline", {}), cursor.since or "")
            waiting += [_Held(room_id=room_id, event=e, until=time.time() + HELD_SECONDS) for e in timeline]
        found = [event for each in waiting if (event := await self._read(each, moved.held))]
        dropped, moved.held = moved.held[:-MAX_HELD], moved.held[-MAX_HELD:]
        found += self._give_up_on(dropped)
        if found or moved != cursor:
            await self._inbox.accept(found, json.dumps(moved.model_dump()))
        self._cursor = moved

    async def _stored_cursor(self) -> _Cursor:
        stored = await self._inbox.cursor()
        cursor = _Cursor.model_validate(json.loads(stored)) if stored else None
        return cursor if cursor and cursor.user_id == self._me else _Cursor(user_id=self._me)

    async def _timeline(self, room_id: str, timeline: Json, since: str) -> list[Json]:
        """Other people's messages, reactions and redactions."""
        try:
            new = await new_events(self._api, self._me, room_id, timeline, since)
        except Refused as refusal:
            log.warning("can't read a Matrix room's missed events", room=room_id, cause=str(refusal))
            new = await new_events(self._api, self._me, room_id, timeline | {"limited": False}, since)
        # Once a room is encrypted, a message in the clear could have come from the homeserver.
        room = self._device.room(room_id)
        encrypted = room and room.encrypted and not any(map(_turns_on_encryption, new))
        kept = []
        for event in new:
            encrypted = encrypted or _turns_on_encryption(event)
            wanted = ("m.room.encrypted", "m.reaction") + (() if encrypted else ("m.room.message",))
            said = event.get("type") in wanted and event.get("content")
            if event.get("sender") != self._me and (said or event.get("type") == "m.room.redaction"):
                kept.append(event)
        return kept

    async def _read(self, each: _Held, still_held: list[_Held]) -> ChannelEvent | None:
        where = {"room": each.room_id, "event_id": each.event.get("event_id")}
        try:
            if event := await self._reader.decrypt(each.room_id, each.event):
                return await self._reader.normalise(each.room_id, event)
            if not each.reported and time.time() > each.until - HELD_SECONDS + SILENT_SECONDS:
                sealed = self._reader.to_undecryptable(each.room_id, each.event)
                still_held.append(each.model_copy(update={"reported": True}))
                return sealed
        except (RateLimited, Unreachable) as error:
            log.warning("a Matrix event has to wait", **where, cause=str(error))
        except Exception as error:
            log.warning("skipped a malformed Matrix event", **where, cause=type(error).__name__)
            return None
        if time.time() < each.until:
            still_held.append(each)
        else:
            log.warning("gave up on a Matrix event that stayed unreadable", **where)
        return None

    def _give_up_on(self, dropped: list[_Held]) -> list[UndecryptableMessage]:
        """The events that no longer fit among those held, so that their authors are asked to send them again."""
        if dropped:
            log.warning("gave up on Matrix events, because too many are unreadable", count=len(dropped))
        sealed = []
        for each in dropped:
            with suppress(ValueError):
                sealed.append(None if each.reported else self._reader.to_undecryptable(each.room_id, each.event))
        return [each for each in sealed if each]

    def _invites(self, rooms: Json) -> list[_Invite]:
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

    async def _answer(self, invite: _Invite) -> bool:
        """Join or decline. False if it should be tried again."""
        if time.time() < invite.not_before:
            return False
        welcome = self._inbox.admits(f"matrix:{invite.sender}")
        try:
            if welcome and invite.direct:
                await self._directs.add(invite.sender, invite.room_id)
            await self._api.call("POST", "rooms", invite.room_id, "join" if welcome else "leave", json={}, seconds=10)
            what = "joined a Matrix room" if welcome else "declined a Matrix invite from someone not in access.users"
            log.info(what, room=invite.room_id, inviter=invite.sender)
        except RateLimited as limited:
            # Synapse allows ten joins at once. The invites of a long downtime wait their turn, however many.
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
