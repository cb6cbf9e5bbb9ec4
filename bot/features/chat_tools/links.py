"""Brings in the threads that a request links to."""

import asyncio
import time
from dataclasses import dataclass

from agent.permissions.policy import AllowVerdict, DenyVerdict, PolicyContext, ToolPolicy
from agent.profiles.registry import AgentRegistry
from agent.tools.base import PartialResult, ResultProvenance
from agent.util.formatting import escape_markdown, one_line
from agent.util.model_texts import TOOL_AUTHOR
from agent.util.time_zones import time_zone_of
from bot.features.chat_tools.reader import ChatReader
from bot.runtime.message_context import MessageExpansion
from bot.runtime.places.audience import UNREADABLE_CAUSE, AnswerAudience
from bot.runtime.places.finder import PlaceFinder
from channels.base import ChannelError, Inbound, Refused
from channels.history import Permalink
from storage.records import InputMode, PendingMessage, Person, Session

READ_TOOL = "read_channel"
MAX_LINKS = 3
THREAD_CHARS = 12_000
TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class LinkExpander:
    """Following a link is as much as calling `read_channel` with it, so the same rules hold."""

    places: PlaceFinder
    timezone: str
    agent_registry: AgentRegistry
    policy: ToolPolicy

    def applies_to(self, account: str, event: Inbound) -> bool:
        return bool(self._links_in(account, event))

    def _links_in(self, account: str, event: Inbound) -> dict[Permalink, list[str]]:
        return self.places.links_in("\n".join(each.text for each in (event, *event.quoted)), account)

    async def expand(self, account: str, event: Inbound, asker: Person, session: Session) -> MessageExpansion:
        """`session` is the one that will get the request, or one like it."""
        if not (links := list(self._links_in(account, event).items())):
            return MessageExpansion()
        audience = AnswerAudience(self.places, self.places.at(account, event.place), askers=[asker])
        texts, lacks, read, provenance = [], [], [], ResultProvenance()
        for number, (link, accounts) in enumerate(links[:MAX_LINKS], 1):
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    free = self._free(link, asker, session, provenance)
                    found = await self._read(audience, link, accounts, provenance) if free else None
            except (ChannelError, TimeoutError) as error:
                which = "the linked message" if len(links) == 1 else f"link {number}"
                lack = f"I could not read the thread of {which}: {one_line(str(error), 200) or 'it took too long'}."
                texts.append(f"Your answer comes with this notice: {lack}")
                lacks.append(escape_markdown(lack))
            else:
                if found is None:
                    texts.append(f"To read the thread of {link.written}, call {READ_TOOL} with it. That will ask.")
                    continue
                texts.append(found.text)
                read.append(link.written)
                if gaps := "; ".join(dict.fromkeys(filter(None, found.caveats.values()))):
                    lacks.append(escape_markdown(f"I read only part of a linked thread. Not covered: {gaps}."))
        if len(links) > MAX_LINKS:
            lacks.append(lack := f"I followed only the first {MAX_LINKS} links.")
            texts.append(f"Your answer comes with this notice: {lack}")
        context = [
            PendingMessage(0, TOOL_AUTHOR, text, InputMode.CONTEXT, time.time(), origin=provenance.origin)
            for text in texts
        ]
        return MessageExpansion(inputs=context, warnings=lacks, links_read=read, copies=provenance.copies)

    def _free(self, link: Permalink, asker: Person, session: Session, provenance: ResultProvenance) -> bool:
        """False if it needs an approval."""
        agent = self.agent_registry.agent_for(session)
        tool = agent.toolbox.apply_switches(agent.toolbox.catalog(), agent.choices.tools).tools.get(READ_TOOL)
        policy_context = PolicyContext([asker], session.places, agent.name)
        verdict = self.policy.verdict(tool, {"place": link.written}, policy_context) if tool else None
        if tool is None or isinstance(verdict, DenyVerdict):
            raise Refused("I am not allowed to read chat here")
        provenance.inherit(self.policy.result_origin(tool, policy_context))
        return isinstance(verdict, AllowVerdict)

    async def _read(
        self, audience: AnswerAudience, link: Permalink, accounts: list[str], provenance: ResultProvenance
    ) -> PartialResult | None:
        """None if it needs a person's consent."""
        place = await self.places.find_by_link(link, accounts)
        if not (access := place and await audience.access_to(place)):
            raise Refused(UNREADABLE_CAUSE.replace("it is not open", "its place is not open", 1))
        if access.needs_consent:
            return None
        return await ChatReader(
            access, time_zone_of(audience.askers[0], self.timezone), THREAD_CHARS, provenance
        ).read_thread(link)
