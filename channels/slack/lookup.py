"""Looks up people, user groups and places on Slack, and caches the answers."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from channels.base import Profile, RateLimited, Refused, Unreachable
from channels.slack.api import Json, SlackApi, SlackBotIdentity
from channels.slack.conversations import is_direct, joined_channels, list_members

KEEP_SECONDS = 600
REFRESH_SECONDS = 1.0
"""How long a caller waits for a fresh answer when an expired one could be used."""
MEMBERS_SECONDS = 30

T = TypeVar("T")


class _Cache(Generic[T]):
    """Caches the results of `fetch` for `seconds`. While Slack is slow or down, an expired result is used."""

    def __init__(
        self, fetch: Callable[[str], Awaitable[T]], seconds: float, refresh_seconds: float | None = REFRESH_SECONDS
    ) -> None:
        self._refresh_seconds = refresh_seconds
        self._fetch = fetch
        self._seconds = seconds
        self._known: dict[str, tuple[T, float]] = {}
        self._fetching: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: str) -> T:
        async with self._fetching.setdefault(key, asyncio.Lock()):
            cached = self._known.get(key)
            if cached and time.monotonic() < cached[1]:
                return cached[0]
            try:
                async with asyncio.timeout(self._refresh_seconds if cached else None):
                    self._known[key] = await self._fetch(key), time.monotonic() + self._seconds
            except (TimeoutError, RateLimited, Unreachable):
                if not cached:
                    raise
                self._known[key] = cached[0], time.monotonic() + self._seconds / 10
            return self._known[key][0]


class SlackLookup:
    """Implements the look-ups of `GroupChannel` for Slack."""

    def __init__(self, api: SlackApi) -> None:
        self.places: dict[str, str] = {}
        """The id of each `#name` that has been looked up."""
        self._api = api
        self._users = _Cache(self._fetch_user, KEEP_SECONDS)
        self._is_person = _Cache(self._fetch_is_person, math.inf)
        self._titles = _Cache(self._fetch_title, KEEP_SECONDS)
        self._members = _Cache(self._fetch_members, MEMBERS_SECONDS)
        self._ids = _Cache(self._fetch_channel_id, KEEP_SECONDS)
        self._full_members = _Cache(self._fetch_full_members, KEEP_SECONDS, refresh_seconds=None)

    async def profile(self, person: str) -> Profile:
        return (await self._users.get(person.removeprefix("slack:")))[0]

    async def is_person(self, user: str) -> bool:
        """Return False for an app's user, and for an id that Slack does not know."""
        return await self._is_person.get(user)

    async def full_members(self) -> set[str]:
        """Return everyone in the organisation who is not a guest."""
        return await self._full_members.get("")

    async def team_of(self, person: str) -> str:
        return (await self._users.get(person.removeprefix("slack:")))[1]

    async def place_names(self, place: str, *, titles: bool) -> tuple[str, ...]:
        if is_direct(place):
            return f"slack:{place}", "slack:dm"
        title = await self._titles.get(place) if titles else None
        return (f"slack:{place}", f"slack:#{title}") if title else (f"slack:{place}",)

    async def find_place(self, name: str, *, sure: bool) -> str | None:
        if name.startswith(("U", "W")):
            return await self.open_direct(name)
        if name.startswith("#"):
            return await self._ids.get(name)
        return name if sure or await self._titles.get(name) else None

    async def open_direct(self, person: str, unless_in: str = "") -> str | None:
        user = person.removeprefix("slack:")
        if unless_in and user in await self._members.get(unless_in):
            return None
        return str((await self._api.call("conversations_open", users=user))["channel"]["id"])

    async def groups(self) -> dict[str, list[str]]:
        listed = await self._api.list_all("usergroups_list", "usergroups", include_users=True)
        return {
            f"slack:@{name.lower()}": [f"slack:{user}" for user in group.get("users") or ()]
            for group in listed
            if not group.get("date_delete")
            for name in (group["handle"], group["id"])
        }

    async def _fetch_user(self, user_id: str) -> tuple[Profile, str]:
        """Return a user's profile and the id of their workspace."""
        me = await self._api.identity()
        user = (await self._api.call("users_info", user=user_id))["user"]
        names = user.get("profile") or {}
        name = names.get("display_name") or names.get("real_name") or user.get("real_name") or user.get("name")
        guest = _is_guest(user, me, await self._api.org_teams())
        profile = Profile(name or user_id, guest, str(user.get("tz") or ""), bool(user.get("deleted")))
        return profile, user.get("team_id") or me.team

    async def _fetch_is_person(self, user_id: str) -> bool:
        try:
            user = (await self._api.call("users_info", user=user_id))["user"]
        except Refused:
            return False
        return not (user.get("is_bot") or user.get("is_workflow_bot"))

    async def _fetch_full_members(self, _: str) -> set[str]:
        me = await self._api.identity()
        teams = await self._api.org_teams()
        users = await self._api.list_all("users_list", "members", limit=1000)
        return {f"slack:{user['id']}" for user in users if not _is_guest(user, me, teams)}

    async def _fetch_channel_id(self, name: str) -> str:
        for place, title in (await joined_channels(self._api)).items():
            if f"#{title}" == name:
                return place
        raise Refused(f"the bot is in no channel {name}; invite it")

    async def _fetch_title(self, place: str) -> str | None:
        try:
            title = (await self._api.call("conversations_info", channel=place))["channel"].get("name")
        except Refused as refusal:
            if str(refusal) != "channel_not_found":
                raise
            return None  # A private channel that the bot is not in.
        if title:
            self.places = {name: place_id for name, place_id in self.places.items() if place_id != place} | {
                f"#{title}": place
            }
        return title and str(title).lower()

    async def _fetch_members(self, place: str) -> set[str]:
        try:
            return await list_members(self._api.call, place)
        except Refused:
            return set()  # A needless DM is better than an approver who is never notified.


def _is_guest(user: Json, me: SlackBotIdentity, org_teams: Sequence[str]) -> bool:
    same_org = me.enterprise and (user.get("enterprise_user") or {}).get("enterprise_id") == me.enterprise
    outsider = user.get("is_stranger") or (
        (user.get("team_id") or me.team) not in (me.team, *org_teams) and not same_org
    )
    return bool(outsider or user.get("is_restricted") or user.get("is_ultra_restricted"))
