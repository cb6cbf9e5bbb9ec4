"""Follows Matrix rooms through upgrades, in which a room is closed and replaced by a new one."""

from collections import Counter
from contextlib import suppress

import structlog

from channels.base import ChannelError, Refused
from channels.matrix.api import MatrixApi
from channels.matrix.device import MatrixDevice
from channels.matrix.direct_rooms import DirectRooms

log = structlog.get_logger()

JOIN_TRIES = 3


class RoomUpgrades:
    """Joins the successor of an upgraded room, and records in the account's data which room replaced which."""

    def __init__(self, api: MatrixApi, device: MatrixDevice, direct_rooms: DirectRooms, user_id: str) -> None:
        self._api = api
        self._device = device
        self._direct_rooms = direct_rooms
        self._path = ("user", user_id, "account_data", "org.threadhand.upgrades")
        self._predecessors: dict[str, str] = {}
        self._checked: set[str] = set()
        self._join_tries: Counter[str] = Counter()

    async def load(self) -> None:
        with suppress(Refused):
            self._predecessors = await self._api.call("GET", *self._path)

    def lineage(self, room_id: str) -> list[str]:
        """Return the room, followed by the rooms that it replaced, the newest first."""
        rooms = [room_id]
        while (older := self._predecessors.get(rooms[-1])) and older not in rooms:
            rooms.append(older)
        return rooms

    def successor(self, room_id: str) -> str | None:
        """Return the newest replacement of the room that the bot has joined, if there is one."""
        later = [room for room in self._predecessors if room_id in self.lineage(room)[1:]]
        return max(later, key=lambda room: len(self.lineage(room)), default=None)

    async def is_closed(self, room_id: str) -> bool:
        """Return whether the room has been upgraded, even if the bot is not in the new room."""
        try:
            return bool(await self._api.call("GET", "rooms", room_id, "state", "m.room.tombstone", ""))
        except Refused:
            return False

    async def follow(self) -> None:
        """Join and record any new upgrade. Call this after each sync, before its messages are stored."""
        for old, new in self._device.replacements().items():
            if new in self._predecessors or new in self._checked:
                continue
            if self._device.room(new):
                await self._link(old, new)
                self._checked.add(new)
            elif self._join_tries[new] < JOIN_TRIES:
                await self._join(old, new)

    async def _join(self, old: str, new: str) -> None:
        # A room's id names no server, so a join across federation goes through the servers of the old room's members.
        servers = Counter(user.partition(":")[2] for user in getattr(self._device.room(old), "users", ()))
        via = [("via", server) for server, _ in servers.most_common(3)]
        self._join_tries[new] += 1
        try:
            await self._api.call("POST", "join", new, json={}, query=via, seconds=10)
        except ChannelError as error:
            log.warning("a Matrix room was upgraded; invite the bot to the new one", room=new, cause=str(error))
            if isinstance(error, Refused):
                self._join_tries[new] = JOIN_TRIES

    async def _link(self, old: str, new: str) -> None:
        # Anyone can claim either end of an upgrade, so both must agree before the old room's rules carry over.
        with suppress(Refused):
            match await self._api.call("GET", "rooms", new, "state", "m.room.create", ""):
                case {"predecessor": {"room_id": claimed}} if claimed == old:
                    await self._direct_rooms.carry_over(old, new)
                    await self._api.call("PUT", *self._path, json=self._predecessors | {new: old})
                    self._predecessors[new] = old
