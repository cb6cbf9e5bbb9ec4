"""The `read_channel` and `search_messages` tools."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field

from agent.tools.base import Caller, PartialResult, Question, Tool, ToolError
from agent.tools.decorator import tool
from agent.util.formatting import escape_markdown, one_line
from agent.util.time_zones import time_zone_of
from bot.features.chat_tools import times
from bot.features.chat_tools.reader import ChatReader
from bot.features.chat_tools.search import ChatSearch
from bot.runtime.places.audience import UNREADABLE_CAUSE, AnswerAudience, ReadAccess
from bot.runtime.places.finder import ChatPlace, PlaceFinder
from channels.base import ChannelError, RateLimited, Refused
from channels.history import TimeRange

MAX_PLACES_SEARCHED = 10
MAX_PLACES_CHECKED = 20

Time = Annotated[str, Field(description="Such as 24h, 3d, yesterday, monday or 2030-01-31T09:00")]


@dataclass(frozen=True)
class ChatReadTools:
    """Builds the tools that read chat. Each call first checks that the answer's audience may read the place."""

    places: PlaceFinder
    timezone: str
    """The time zone for people whose own is not known."""
    answer_receiving_senders: Collection[str]
    """The senders outside chat, such as webhooks, who get the answer too. Nothing is read for them."""

    def tools(self) -> list[Tool]:
        @tool(read_only=True)
        async def read_channel(
            caller: Caller,
            place: Annotated[str, Field(description="#name, matrix:#name, here, or a link for its thread")] = "here",
            since: Time = "24h",
            until: str = "",
        ) -> PartialResult:
            """Read a chat channel's messages, with their threads."""
            zone = time_zone_of(caller.authors[0], self.timezone)
            now = time.time()
            with _as_tool_error(place):
                if links := self.places.links_in(place, caller.session.account):
                    link, accounts = next(iter(links.items()))
                    found = await self.places.find_by_link(link, accounts)
                    access = await self._choose_readable(caller, [found] if found else [])
                    return await ChatReader(access, zone, caller.max_chars, caller.provenance).read_thread(link)
                span = _parse_period(since, until, now, zone)
                access = await self._choose_readable(caller, await self._find_places(caller, place))
                return await ChatReader(access, zone, caller.max_chars, caller.provenance).read_period(span, now)

        @tool(read_only=True)
        async def search_messages(
            caller: Caller,
            query: Annotated[str, Field(max_length=500)],
            place: Annotated[str, Field(description="#name or here. Leave it out for all that you can read.")] = "",
            since: Time = "30d",
        ) -> PartialResult:
            """Search what people have recently said in chat channels, by keywords."""
            zone = time_zone_of(caller.authors[0], self.timezone)
            search = ChatSearch(
                query=query,
                span=TimeRange(times.parse_time(since, time.time(), zone)),
                zone=zone,
                asked_in=caller.session.thread,
                provenance=caller.provenance,
            )
            with _as_tool_error(place or "the channels"):
                if place.strip():
                    access = await self._choose_readable(caller, await self._find_places(caller, place))
                    return await search.run([access])
                readable, unsearched = await self._searchable_places(caller)
                elsewhere = len(self.places.accounts(caller.session.account)) > 1
                return await search.run(readable, unsearched=unsearched, other_workspaces=elsewhere)

        return [read_channel, search_messages]

    def _audience(self, caller: Caller) -> AnswerAudience:
        session = caller.session
        if not session.place or any(author.id in self.answer_receiving_senders for author in caller.authors):
            raise ToolError("Chat can't be read for an answer that goes to a webhook's sender, or nowhere.")
        here = self.places.at(session.account, session.place)
        only_reader = session.private_to or ("" if here else session.direct_with)
        return AnswerAudience(places=self.places, here=here, reader=only_reader, askers=caller.authors)

    async def _find_places(self, caller: Caller, name: str) -> list[ChatPlace]:
        session = caller.session
        if name.strip().lower() in ("", "here", "this channel"):
            return [here] if (here := self.places.at(session.account, session.place)) else []
        return await self.places.find_by_name(name, session.account)

    async def _choose_readable(self, caller: Caller, candidates: list[ChatPlace]) -> ReadAccess:
        """Return access to the one candidate that the audience may read, asking for consent if that is needed."""
        audience = self._audience(caller)
        readable = [
            access for option in candidates[:MAX_PLACES_CHECKED] if (access := await audience.access_to(option))
        ]
        if len(readable) > 1:
            raise Refused(f"several have that name; give one of {', '.join(option.place.name for option in readable)}")
        if not readable or (readable[0].needs_consent and not await _ask_consent(caller, readable[0])):
            raise Refused(UNREADABLE_CAUSE)
        return readable[0]

    async def _searchable_places(self, caller: Caller) -> tuple[list[ReadAccess], bool]:
        """Return the places to search, the current one first, and whether the limits left any out."""
        audience = self._audience(caller)
        account = self.places.accounts(caller.session.account)[0]
        others = [place for place in await self.places.list_places(account) if place != audience.here]
        unchecked = [audience.here, *others] if audience.here else others
        searchable: list[ReadAccess] = []
        for _ in range(MAX_PLACES_CHECKED):
            if not unchecked or len(searchable) == MAX_PLACES_SEARCHED:
                break
            access = await audience.access_to(unchecked.pop(0))
            if access and not (access.needs_consent or access.place_info.direct):
                searchable.append(access)
        if not searchable:
            raise Refused("none is open to everyone who can see my answer here")
        return searchable, bool(unchecked)


def _parse_period(since: str, until: str, now: float, zone: ZoneInfo) -> TimeRange:
    start = times.parse_time(since, now, zone)
    end = times.parse_time(until, now, zone) if until else math.inf
    if start >= min(now, end):
        raise ToolError(f"since must be before until and before now, which is {times.format_time(now, zone)}.")
    return TimeRange(start, end)


async def _ask_consent(caller: Caller, access: ReadAccess) -> bool:
    title = escape_markdown(one_line(access.place_info.title, 80))
    question = (
        f"**{title}** is private. Everyone here is in it, but whoever joins here later will see what I quote from it. "
        "Shall I read it?"
    )
    consent = "Read it"
    return await caller.people.ask(Question(question, (consent, "No"))) == consent


@contextmanager
def _as_tool_error(place: str) -> Iterator[None]:
    try:
        yield
    except RateLimited as limited:
        raise ToolError(f"The platform's rate limit is used up. Try again in {limited.seconds:.0f} s.") from None
    except ChannelError as error:
        raise ToolError(f"I can't read {one_line(place, 200)}: {error}.") from None
