"""The tools that read and search chat."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from agent.tools.contract import Caller, Partial, Question, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape, one_line
from bot.automation.schedule import zone_of
from bot.workspace import times
from bot.workspace.audience import UNREADABLE, Access, Audience
from bot.workspace.places import Place, Places
from bot.workspace.reading import Reading
from bot.workspace.searching import Search
from channels.archive import Span
from channels.contract import ChannelError, RateLimited, Refused

MOST_SEARCHED = 10
MOST_CONSIDERED = 20

Time = Annotated[str, Field(description="Such as 24h, 3d, yesterday, monday or 2030-01-31T09:00")]


@dataclass(frozen=True)
class ReadingTools:
    places: Places
    timezone: str
    """For people whose own is unknown."""
    overheard: Collection[str]
    """The webhooks whose answers also go back to whoever called them."""

    def tools(self) -> list[Tool]:
        @tool(read_only=True)
        async def read_channel(
            caller: Caller,
            place: Annotated[str, Field(description="#name, matrix:#name, here, or a link for its thread")] = "here",
            since: Time = "24h",
            until: str = "",
        ) -> Partial:
            """Read a chat channel's messages, with their threads."""
            zone, now = zone_of(caller.authors[0], self.timezone), time.time()
            with _telling(place):
                if links := self.places.links_in(place, caller.session.account):
                    link, accounts = next(iter(links.items()))
                    found = await self.places.linked(link, accounts)
                    access = await self._one(caller, [found] if found else [])
                    return await Reading(access, zone, caller.max_chars, caller.provenance).thread(link)
                span = Span(times.moment(since, now, zone), times.moment(until, now, zone) if until else math.inf)
                if span.since >= min(now, span.until):
                    raise ToolError(f"since must be before until and before now, which is {times.shown(now, zone)}.")
                access = await self._one(caller, await self._named(caller, place))
                return await Reading(access, zone, caller.max_chars, caller.provenance).recent(span, now)

        @tool(read_only=True)
        async def search_messages(
            caller: Caller,
            query: Annotated[str, Field(max_length=500)],
            place: Annotated[str, Field(description="#name or here. Leave it out for all that you can read.")] = "",
            since: Time = "30d",
        ) -> Partial:
            """Search what people have recently said in chat channels, by keywords."""
            zone = zone_of(caller.authors[0], self.timezone)
            search = Search(
                query, Span(times.moment(since, time.time(), zone)), zone, caller.session.thread, caller.provenance
            )
            with _telling(place or "the channels"):
                if place.strip():
                    return await search.run([await self._one(caller, await self._named(caller, place))])
                readable, unsearched = await self._readable(caller)
                elsewhere = len(self.places.accounts(caller.session.account)) > 1
                return await search.run(readable, unsearched=unsearched, other_workspaces=elsewhere)

        return [read_channel, search_messages]

    def _audience(self, caller: Caller) -> Audience:
        session = caller.session
        if not session.place or any(each.id in self.overheard for each in caller.authors):
            raise ToolError("Chat can't be read for an answer that goes to a webhook's sender, or nowhere.")
        here = self.places.at(session.account, session.place)
        return Audience(self.places, here, session.private_to or ("" if here else session.direct_with), caller.authors)

    async def _named(self, caller: Caller, name: str) -> list[Place]:
        session = caller.session
        if name.strip().lower() in ("", "here", "this channel"):
            return [here] if (here := self.places.at(session.account, session.place)) else []
        return await self.places.named(name, session.account)

    async def _one(self, caller: Caller, meant: list[Place]) -> Access:
        audience = self._audience(caller)
        readable = [access for each in meant[:MOST_CONSIDERED] if (access := await audience.access(each))]
        if len(readable) > 1:
            raise Refused(f"several have that name; give one of {', '.join(each.place.name for each in readable)}")
        if not readable or (readable[0].needs_consent and not await _consents(caller, readable[0])):
            raise Refused(UNREADABLE)
        return readable[0]

    async def _readable(self, caller: Caller) -> tuple[list[Access], bool]:
        """This place first. Also gives whether further places were left out for their number."""
        audience, accounts = self._audience(caller), self.places.accounts(caller.session.account)
        others = [each for each in await self.places.every(accounts[0]) if each != audience.here]
        waiting, found = [*filter(None, [audience.here]), *others], list[Access]()
        for _ in range(MOST_CONSIDERED):
            if waiting and len(found) < MOST_SEARCHED:
                access = await audience.access(waiting.pop(0))
                found += [access] if access and not (access.needs_consent or access.venue.direct) else []
        if not found:
            raise Refused("none is open to everyone who can see my answer here")
        return found, bool(waiting)


async def _consents(caller: Caller, access: Access) -> bool:
    question = (
        f"**{escape(one_line(access.venue.title, 80))}** is private. Everyone here is in it, but whoever joins here "
        "later will see what I quote from it. Shall I read it?"
    )
    return await caller.people.ask(Question(question, ("Read it", "No"))) == "Read it"


@contextmanager
def _telling(place: str) -> Iterator[None]:
    try:
        yield
    except RateLimited as limited:
        raise ToolError(f"The platform's rate limit is used up. Try again in {limited.seconds:.0f} s.") from None
    except ChannelError as error:
        raise ToolError(f"I can't read {one_line(place, 200)}: {error}.") from None
