"""Looks up people and places on Matrix."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from channels.base import ChannelError, Profile
from channels.matrix.api import MatrixApi
from channels.matrix.device import MatrixDevice
from channels.matrix.direct_rooms import DirectRooms
from channels.matrix.upgrades import RoomUpgrades

PROFILE_SECONDS = 600


@dataclass(frozen=True)
class MatrixLookup:
    """Implements the look-ups of `GroupChannel` for Matrix. Profiles are cached for `PROFILE_SECONDS`."""

    api: MatrixApi
    device: MatrixDevice
    direct_rooms: DirectRooms
    upgrades: RoomUpgrades
    _profiles: dict[str, tuple[tuple[str, str], float]] = field(default_factory=dict)

    async def profile(self, place: str, person: str) -> Profile:
        room = self.device.room(place)
        user_id = person.removeprefix("matrix:")
        name, zone = await self._name_and_zone(user_id)
        # Where two members share a display name, nio adds their ids.
        return Profile((room.user_name(user_id) if room else name) or user_id, timezone=zone)

    async def _name_and_zone(self, user_id: str) -> tuple[str, str]:
        """Return a user's global name and time zone. Another server's profile can be slow, and is not worth a wait."""
        cached, until = self._profiles.get(user_id, (("", ""), 0))
        if time.monotonic() >= until:
            with suppress(ChannelError):
                fields = await self.api.call("GET", "profile", user_id, seconds=1)
                zone = str(fields.get("m.tz") or fields.get("us.cloke.msc4175.tz") or "")[:64]
                cached = str(fields.get("displayname") or ""), zone
            self._profiles[user_id] = cached, time.monotonic() + PROFILE_SECONDS
        return cached

    async def find_place(self, name: str) -> str:
        if name.startswith("@"):
            return await self.direct_rooms.room_with(name)
        room_id = (await self.api.call("GET", "directory", "room", name))["room_id"] if name[0] == "#" else name
        room_id = self.upgrades.successor(room_id) or room_id
        await self.device.joined_room(room_id)
        return str(room_id)

    async def place_names(self, place: str) -> tuple[str, ...]:
        names = self.upgrades.lineage(place)
        if self.direct_rooms.is_direct_with_anyone(place):
            names.append("dm")
        return tuple(f"matrix:{name}" for name in names)

    async def open_direct(self, person: str, unless_in: str) -> str | None:
        room = self.device.room(unless_in)
        user_id = person.removeprefix("matrix:")
        member = room and room.users.get(user_id)
        return None if member and not member.invited else await self.direct_rooms.room_with(user_id)
