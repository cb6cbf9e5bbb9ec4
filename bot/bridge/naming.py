"""Puts names in place of the ids of people and places. One that can't be had in time stays an id."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from agent.wording import one_line, without_tokens
from channels.contract import Channel, ChannelError, Inbound, Profile, Workspace
from storage.records import Person

MOST_NAMES = 20
NAME_SECONDS = 3.0


def stranger(person_id: str, alias: str = "") -> Person:
    """Whoever can't be looked up counts as a guest, and so gets in only if they are named."""
    return Person(person_id, one_line(alias, 80) or person_id.partition(":")[2], guest=True)


async def look_up(channel: Channel, place: str, person_id: str) -> Person:
    return person_of(person_id, await channel.profile(place, person_id))


def person_of(person_id: str, profile: Profile) -> Person:
    return Person(person_id, one_line(profile.name, 80) or stranger(person_id).name, profile.guest, profile.timezone)


def with_names(text: str, people: list[Person], titles: dict[str, str]) -> str:
    names = {f"@{each.id.partition(':')[2].lstrip('@')}": f"@{each.name}" for each in people}
    names |= {f"#{place}": title for place, title in titles.items()}
    return re.sub(rf"(?:{'|'.join(map(re.escape, names))})(?!\w)", lambda at: names[at[0]], text) if names else text


def with_quotes(event: Inbound) -> Inbound:
    """The message with its forwards and previews as part of its text, each under its author's name."""
    quotes = [each for each in event.quoted if not each.message]
    return replace(
        event,
        text=" ".join(filter(None, (event.text, *(f"[{each.alias}: {each.text}]" for each in quotes)))),
        people=tuple(dict.fromkeys(person for each in (event, *quotes) for person in each.people)),
        places=tuple(dict.fromkeys(place for each in (event, *quotes) for place in each.places)),
    )


@dataclass(frozen=True)
class Names:
    channel: Channel

    async def person(self, place: str, person_id: str, alias: str = "") -> Person:
        with suppress(ChannelError, TimeoutError):
            if not alias:
                async with asyncio.timeout(NAME_SECONDS):
                    return await look_up(self.channel, place, person_id)
        return stranger(person_id, alias)

    async def spelled_out(self, event: Inbound) -> tuple[str, list[Person]]:
        """Its text, and those whom it mentions."""
        people = [await self.person(event.place, each) for each in event.people[:MOST_NAMES]]
        titles = {place: await self._title(place) for place in event.places[:MOST_NAMES]}
        return with_names(without_tokens(event.text), people, titles), people

    async def _title(self, place: str) -> str:
        with suppress(ChannelError, TimeoutError):
            if isinstance(self.channel, Workspace):
                async with asyncio.timeout(NAME_SECONDS):
                    names = await self.channel.place_names(place, titles=True)
                return next((name.partition(":")[2] for name in names if ":#" in name), f"#{place}")
        return f"#{place}"
