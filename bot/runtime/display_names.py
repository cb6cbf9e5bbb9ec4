"""Replaces the ids of people and places with their names. An id stays if its name cannot be looked up in time."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from agent.util.formatting import one_line, strip_sign_in_tokens
from channels.base import Channel, ChannelError, GroupChannel, Inbound, Profile
from storage.records import Person

MAX_NAMES = 20
"""How many people are looked up for one message, and again how many places."""
LOOKUP_SECONDS = 3.0


def unknown_person(person_id: str, alias: str = "") -> Person:
    """Make a person who could not be looked up. They count as a guest, who has access only if the config names them."""
    return Person(person_id, one_line(alias, 80) or person_id.partition(":")[2], guest=True)


async def look_up_person(channel: Channel, place: str, person_id: str) -> Person:
    return person_from_profile(person_id, await channel.profile(place, person_id))


def person_from_profile(person_id: str, profile: Profile) -> Person:
    name = one_line(profile.name, 80) or unknown_person(person_id).name
    return Person(person_id, name, profile.guest, profile.timezone)


def replace_ids_with_names(text: str, people: list[Person], titles: dict[str, str]) -> str:
    """Replace each `@id` of these people with `@Name`, and each `#id` of these places with the place's title."""
    names = {f"@{person.id.partition(':')[2].lstrip('@')}": f"@{person.name}" for person in people}
    names |= {f"#{place}": title for place, title in titles.items()}
    if not names:
        return text
    any_id = "|".join(map(re.escape, names))
    return re.sub(rf"(?:{any_id})(?!\w)", lambda match: names[match[0]], text)


def inline_quotes(event: Inbound) -> Inbound:
    """Return the message with its forwards and link previews appended to its text, each under its author's name."""
    quotes = [quote for quote in event.quoted if not quote.message]
    quote_texts = (f"[{quote.alias}: {quote.text}]" for quote in quotes)
    return replace(
        event,
        text=" ".join(filter(None, (event.text, *quote_texts))),
        people=tuple(dict.fromkeys(person for part in (event, *quotes) for person in part.people)),
        places=tuple(dict.fromkeys(place for part in (event, *quotes) for place in part.places)),
    )


@dataclass(frozen=True)
class NameResolver:
    """Looks up the display names of people and places on one channel. A look-up never fails, and never takes long."""

    channel: Channel

    async def resolve_person(self, place: str, person_id: str, alias: str = "") -> Person:
        """Look a person up. A sender with an `alias`, such as an integration, has no profile to look up."""
        with suppress(ChannelError, TimeoutError):
            if not alias:
                async with asyncio.timeout(LOOKUP_SECONDS):
                    return await look_up_person(self.channel, place, person_id)
        return unknown_person(person_id, alias)

    async def resolve_text(self, event: Inbound) -> tuple[str, list[Person]]:
        """Return the message's text with names in place of ids, and the people whom the message mentions."""
        people = [await self.resolve_person(event.place, person_id) for person_id in event.people[:MAX_NAMES]]
        titles = {place: await self._place_title(place) for place in event.places[:MAX_NAMES]}
        return replace_ids_with_names(strip_sign_in_tokens(event.text), people, titles), people

    async def _place_title(self, place: str) -> str:
        with suppress(ChannelError, TimeoutError):
            if isinstance(self.channel, GroupChannel):
                async with asyncio.timeout(LOOKUP_SECONDS):
                    names = await self.channel.place_names(place, titles=True)
                return next((name.partition(":")[2] for name in names if ":#" in name), f"#{place}")
        return f"#{place}"
