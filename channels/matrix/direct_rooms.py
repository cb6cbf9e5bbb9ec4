"""Keeps track of which Matrix rooms are DMs."""

import asyncio

from channels.base import RateLimited, Refused, Unreachable
from channels.matrix.api import MatrixApi
from channels.matrix.device import MatrixDevice


class DirectRooms:
    """The account's DM rooms, by person. The list is the `m.direct` account data, which the server does not fill in."""

    def __init__(self, api: MatrixApi, device: MatrixDevice, user_id: str) -> None:
        self._api = api
        self._device = device
        self._user_id = user_id
        self._path = ("user", user_id, "account_data", "m.direct")
        self._rooms: dict[str, list[str]] = {}
        self._opening = asyncio.Lock()

    async def load(self) -> None:
        try:
            self._rooms = await self._api.call("GET", *self._path)
        except Refused:
            self._rooms = {}

    async def add(self, person: str, room_id: str) -> None:
        self._rooms[person] = list(dict.fromkeys([*self._rooms.get(person, ()), room_id]))
        await self._api.call("PUT", *self._path, json=self._rooms)

    async def carry_over(self, old: str, new: str) -> None:
        """Mark the new room as a DM in place of the old one, after an upgrade."""
        for person in [person for person, rooms in self._rooms.items() if old in rooms]:
            self._rooms[person].remove(old)
            await self.add(person, new)

    def is_direct_with_anyone(self, room_id: str) -> bool:
        return any(self.is_direct(room_id, person) for person in self._rooms)

    def is_direct(self, room_id: str, person: str) -> bool:
        """Return whether the room is a DM with this person. It stops being one when a third person is invited."""
        room = self._device.room(room_id)
        return room_id in self._rooms.get(person, ()) and bool(room and set(room.users) == {person, self._user_id})

    async def room_with(self, person: str) -> str:
        """Return a DM with this person. If there is none, create an encrypted one."""
        async with self._opening:
            for room_id in self._rooms.get(person, ()):
                if self.is_direct(room_id, person):
                    return room_id
            encryption = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
            options = {"preset": "private_chat", "is_direct": True, "invite": [person], "initial_state": [encryption]}
            try:
                room_id = str((await self._api.call("POST", "createRoom", json=options))["room_id"])
            except RateLimited as limited:
                # New rooms and invites have limits of their own, which must not hold other posts back.
                raise Unreachable("no new DM can be opened yet", limited.seconds) from None
            except Unreachable as error:
                raise Unreachable(f"a DM can't be opened: {error}", lasting=True) from None
            await self.add(person, room_id)
            if not await self._device.wait_for_room(room_id, lambda room: room.encrypted and person in room.users):
                raise Unreachable("the new DM has not shown up yet")
            return room_id
