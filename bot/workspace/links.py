"""Brings in the threads that a request links to."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from agent.permissions.rules import Allow, Deny, Policy, Scene
from agent.profile import Roster
from agent.tools.contract import Partial
from agent.tools.provenance import Provenance
from agent.wording import TOOL, escape, one_line
from bot.automation.schedule import zone_of
from bot.workspace.audience import UNREADABLE, Audience
from bot.workspace.places import Places
from bot.workspace.reading import Reading
from channels.archive import Link
from channels.contract import ChannelError, Inbound, Refused
from storage.records import Copy, Input, Mode, Person, Session

READER = "read_channel"
MOST_LINKS = 3
THREAD_CHARS = 12_000
SECONDS = 20


@dataclass(frozen=True)
class Followed:
    context: Sequence[Input] = ()
    lacks: Sequence[str] = ()
    """What to tell the thread, in Markdown."""
    read: Sequence[str] = ()
    """For the audit trail."""
    copies: Sequence[Copy] = ()


@dataclass(frozen=True)
class Links:
    """Following a link is as much as calling `read_channel` with it, so the same rules hold."""

    places: Places
    account: str
    timezone: str
    roster: Roster
    policy: Policy

    def of(self, event: Inbound) -> dict[Link, list[str]]:
        return self.places.links_in("\n".join(each.text for each in (event, *event.quoted)), self.account)

    async def follow(self, event: Inbound, asker: Person, session: Session) -> Followed:
        """`session` is the one that will get the request, or one like it."""
        if not (links := list(self.of(event).items())):
            return Followed()
        audience = Audience(self.places, self.places.at(self.account, event.place), askers=[asker])
        texts, lacks, read, provenance = [], [], [], Provenance()
        for number, (link, accounts) in enumerate(links[:MOST_LINKS], 1):
            try:
                async with asyncio.timeout(SECONDS):
                    free = self._free(link, asker, session, provenance)
                    found = await self._read(audience, link, accounts, provenance) if free else None
            except (ChannelError, TimeoutError) as error:
                which = "the linked message" if len(links) == 1 else f"link {number}"
                lack = f"I could not read the thread of {which}: {one_line(str(error), 200) or 'it took too long'}."
                texts.append(f"Your answer comes with this notice: {lack}")
                lacks.append(escape(lack))
            else:
                if found is None:
                    texts.append(f"To read the thread of {link.written}, call {READER} with it. That will ask.")
                    continue
                texts.append(found.text)
                read.append(link.written)
                if gaps := "; ".join(dict.fromkeys(filter(None, found.caveats.values()))):
                    lacks.append(escape(f"I read only part of a linked thread. Not covered: {gaps}."))
        if len(links) > MOST_LINKS:
            lacks.append(lack := f"I followed only the first {MOST_LINKS} links.")
            texts.append(f"Your answer comes with this notice: {lack}")
        context = [Input(0, TOOL, text, Mode.CONTEXT, time.time(), origin=provenance.origin) for text in texts]
        return Followed(context, lacks, read, provenance.copies)

    def _free(self, link: Link, asker: Person, session: Session, provenance: Provenance) -> bool:
        """False if it needs an approval."""
        agent = self.roster.of(session)
        tool = agent.toolbox.switched(agent.toolbox.catalog(), agent.choices.tools).tools.get(READER)
        scene = Scene([asker], session.places, agent.name)
        verdict = self.policy.verdict(tool, {"place": link.written}, scene) if tool else None
        if tool is None or isinstance(verdict, Deny):
            raise Refused("I am not allowed to read chat here")
        provenance.inherit(self.policy.origin(tool, scene))
        return isinstance(verdict, Allow)

    async def _read(
        self, audience: Audience, link: Link, accounts: list[str], provenance: Provenance
    ) -> Partial | None:
        """None if it needs a person's consent."""
        place = await self.places.linked(link, accounts)
        if not (access := place and await audience.access(place)):
            raise Refused(UNREADABLE.replace("it is not open", "its place is not open", 1))
        if access.needs_consent:
            return None
        return await Reading(access, zone_of(audience.askers[0], self.timezone), THREAD_CHARS, provenance).thread(link)
