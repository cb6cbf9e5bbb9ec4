"""Finds the places that a person or a model means by a name."""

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
"""A Matrix alias stands for one room as surely as an id."""


@dataclass(frozen=True)
class ChatPlace:
    channel: Channel
    id: str

    @property
    def account(self) -> str:
        return self.channel.account

    @property
    def archive(self) -> HistoryReader:
        assert isinstance(self.channel, HasHistory)
        return self.channel.archive

    @property
    def group_channel(self) -> GroupChannel:
        assert isinstance(self.channel, GroupChannel)
        return self.channel

    @property
    def name(self) -> str:
        return f"{self.account}:{self.id}"


def split_name(name: str) -> tuple[str, str]:
    """Its platform or account, such as `slack.eu`, if it begins with one, and the rest."""
    platform, _, rest = name.strip().partition(":")
    return (platform, rest) if platform_of(platform) in PLATFORMS else ("", name.strip())


@dataclass(frozen=True)
class PlaceFinder:
    """`own` is the account on which the question was asked. It is looked at first."""

    channels: Mapping[str, Channel]
    directory: UserDirectory
    titles: bool
    """Whether the config names any place by its title."""

    @cached_property
    def archives(self) -> dict[str, HistoryReader]:
        return {account: each.archive for account, each in self.channels.items() if isinstance(each, HasHistory)}

    def at(self, account: str, place: str) -> ChatPlace | None:
        return ChatPlace(self.channels[account], place) if place and account in self.archives else None

    async def find_by_name(self, name: str, own: str) -> list[ChatPlace]:
        """On Matrix, several rooms can have one title."""
        if not (account := self.account_for(name, own)):
            return []
        wanted = split_name(name)[1]
        if _ID.fullmatch(wanted) and (place := await self.find_by_id(account, wanted)):
            return [place]
        title, listed = wanted.removeprefix("#").casefold(), await self.archives[account].places()
        found = (key for key, names in listed.items() if title in (each.casefold() for each in names))
        return [ChatPlace(self.channels[account], each) for each in found]

    def account_for(self, name: str, own: str) -> str | None:
        """The name alone decides, so that what an approver reads can't turn out to be another workspace's."""
        prefix, rest = split_name(name)
        if "." in prefix:
            return prefix if prefix in self.archives else None
        platform = prefix or ("matrix" if _ID.fullmatch(rest) and rest[0] in "!#" else "")
        return next(iter(self.accounts(own, platform)), None)

    async def list_places(self, account: str) -> list[ChatPlace]:
        return [ChatPlace(self.channels[account], each) for each in await self.archives[account].places()]

    def links_in(self, text: str, own: str) -> dict[Permalink, list[str]]:
        """Each with the accounts that it could be of."""
        found: dict[Permalink, list[str]] = {}
        for account in self.accounts(own):
            for link in dict.fromkeys(self.archives[account].links_in(text)):
                found.setdefault(link, []).append(account)
        return found

    async def find_by_link(self, link: Permalink, accounts: list[str]) -> ChatPlace | None:
        """An upgraded room's messages stay where they are, so an id is taken as it is."""
        for account in accounts:
            with suppress(Refused):
                place = (
                    await self.find_by_id(account, link.place) if link.place[0] == "#" else self.at(account, link.place)
                )
                if place and (len(accounts) == 1 or await place.archive.place_info(place.id)):
                    return place
        return None

    async def find_by_id(self, account: str, name: str) -> ChatPlace | None:
        channel, platform = self.channels[account], platform_of(account)
        with suppress(Refused):
            if isinstance(channel, GroupChannel) and (name[0] in "!#") == (platform == "matrix"):
                return self.at(account, await channel.find_place(f"{platform}:{name}", sure=False) or "")
        return None

    async def is_allowed(self, place: ChatPlace) -> bool:
        """By `access.places`."""
        if self.directory.access.places is None:
            return True
        return self.directory.allows_place(await place.group_channel.place_names(place.id, titles=self.titles))

    def accounts(self, own: str, platform: str = "") -> list[str]:
        fitting = (each for each in self.archives if platform in ("", platform_of(each)))
        return sorted(fitting, key=lambda each: each != own)
