"""Finds the place that a person or a model means by a name, an id or a link."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from agent.permissions.directory import UserDirectory
from bot.config.accounts import platform_of
from channels.base import Channel, GroupChannel, Refused
from channels.history import HasHistory, HistoryReader, Permalink

PLATFORMS = ("slack", "matrix")
_ID = re.compile(r"[CG][A-Z0-9]+|![^\s/]+|#[^\s:]+:\S+")
"""Matches a place's id. A Matrix alias counts too, since it stands for one room as surely as an id."""


@dataclass(frozen=True)
class ChatPlace:
    """A place on a platform whose history can be read, together with the channel that reaches it."""

    channel: Channel
    id: str

    @property
    def account(self) -> str:
        return self.channel.account

    @property
    def history(self) -> HistoryReader:
        assert isinstance(self.channel, HasHistory)
        return self.channel.history_reader

    @property
    def group_channel(self) -> GroupChannel:
        assert isinstance(self.channel, GroupChannel)
        return self.channel

    @property
    def name(self) -> str:
        return f"{self.account}:{self.id}"


def split_name(name: str) -> tuple[str, str]:
    """Split `slack.eu:#ops` into its platform or account and the rest. The prefix is empty if the name has none."""
    platform, _, rest = name.strip().partition(":")
    return (platform, rest) if platform_of(platform) in PLATFORMS else ("", name.strip())


@dataclass(frozen=True)
class PlaceFinder:
    """Resolves places across all accounts.

    A parameter `own` is the account on which the request was made, which is tried first.
    """

    channels: Mapping[str, Channel]
    directory: UserDirectory
    titles: bool
    """Whether the config names any place by its title."""

    @cached_property
    def history_readers(self) -> dict[str, HistoryReader]:
        return {
            account: channel.history_reader
            for account, channel in self.channels.items()
            if isinstance(channel, HasHistory)
        }

    def at(self, account: str, place: str) -> ChatPlace | None:
        """Return the place with this id without checking that it exists, or None if the account has no history."""
        return ChatPlace(self.channels[account], place) if place and account in self.history_readers else None

    async def find_by_name(self, name: str, own: str) -> list[ChatPlace]:
        """Return the places that have this id or title. On Matrix, several rooms can have one title."""
        account = self.account_for(name, own)
        if not account:
            return []
        wanted = split_name(name)[1]
        if _ID.fullmatch(wanted) and (place := await self.find_by_id(account, wanted)):
            return [place]
        title = wanted.removeprefix("#").casefold()
        listed = await self.history_readers[account].places()
        place_ids = [place_id for place_id, names in listed.items() if title in map(str.casefold, names)]
        return [ChatPlace(self.channels[account], place_id) for place_id in place_ids]

    def account_for(self, name: str, own: str) -> str | None:
        """Return the account that a place's name refers to.

        Nothing is looked up, so the name that an approver reads can't turn out to be another workspace's place.
        """
        prefix, rest = split_name(name)
        if "." in prefix:
            return prefix if prefix in self.history_readers else None
        platform = prefix or ("matrix" if _ID.fullmatch(rest) and rest[0] in "!#" else "")
        return next(iter(self.accounts(own, platform)), None)

    async def list_places(self, account: str) -> list[ChatPlace]:
        return [
            ChatPlace(self.channels[account], place_id) for place_id in await self.history_readers[account].places()
        ]

    def links_in(self, text: str, own: str) -> dict[Permalink, list[str]]:
        """Return the permalinks in the text, each with the accounts that it could belong to."""
        found: dict[Permalink, list[str]] = {}
        for account in self.accounts(own):
            for link in dict.fromkeys(self.history_readers[account].links_in(text)):
                found.setdefault(link, []).append(account)
        return found

    async def find_by_link(self, link: Permalink, accounts: list[str]) -> ChatPlace | None:
        """Return a link's place.

        An id is not followed through a room's upgrade, because old messages stay where they are.
        """
        for account in accounts:
            with suppress(Refused):
                place = (
                    await self.find_by_id(account, link.place) if link.place[0] == "#" else self.at(account, link.place)
                )
                if place and (len(accounts) == 1 or await place.history.place_info(place.id)):
                    return place
        return None

    async def find_by_id(self, account: str, name: str) -> ChatPlace | None:
        channel = self.channels[account]
        platform = platform_of(account)
        with suppress(Refused):
            if isinstance(channel, GroupChannel) and (name[0] in "!#") == (platform == "matrix"):
                return self.at(account, await channel.find_place(f"{platform}:{name}", sure=False) or "")
        return None

    async def is_allowed(self, place: ChatPlace) -> bool:
        """Return whether the config's `access.places` lets the bot be used in the place."""
        if self.directory.access.places is None:
            return True
        return self.directory.allows_place(await place.group_channel.place_names(place.id, titles=self.titles))

    def accounts(self, own: str, platform: str = "") -> list[str]:
        """Return the accounts whose history can be read, `own` first, optionally only those of one platform."""
        fitting = (account for account in self.history_readers if platform in ("", platform_of(account)))
        return sorted(fitting, key=lambda account: account != own)
