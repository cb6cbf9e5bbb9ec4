"""Reads the threads that a request links to, and adds them to the request as context."""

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


class _ExpansionBuilder:
    """Collects the texts for the model and the warnings for the thread, while one message's links are followed."""

    def __init__(self) -> None:
        self.provenance = ResultProvenance()
        self.texts: list[str] = []
        self._warnings: list[str] = []
        self._links_read: list[str] = []

    def add_thread(self, link: Permalink, thread: PartialResult) -> None:
        self.texts.append(thread.text)
        self._links_read.append(link.written)
        gaps = "; ".join(dict.fromkeys(filter(None, thread.caveats.values())))
        if gaps:
            self._warnings.append(escape_markdown(f"I read only part of a linked thread. Not covered: {gaps}."))

    def add_notice(self, notice: str) -> None:
        """Tell both the model and the thread about something that was not read."""
        self.texts.append(f"Your answer comes with this notice: {notice}")
        self._warnings.append(escape_markdown(notice))

    def build(self) -> MessageExpansion:
        inputs = [
            PendingMessage(
                id=0,
                author=TOOL_AUTHOR,
                text=text,
                mode=InputMode.CONTEXT,
                created_at=time.time(),
                origin=self.provenance.origin,
            )
            for text in self.texts
        ]
        return MessageExpansion(
            inputs=inputs, warnings=self._warnings, links_read=self._links_read, copies=self.provenance.copies
        )


@dataclass(frozen=True)
class LinkExpander:
    """Follows the permalinks in a message. That amounts to calling `read_channel`, so the tool's rules apply."""

    places: PlaceFinder
    timezone: str
    agent_registry: AgentRegistry
    policy: ToolPolicy

    def applies_to(self, account: str, event: Inbound) -> bool:
        return bool(self._links_in(account, event))

    def _links_in(self, account: str, event: Inbound) -> dict[Permalink, list[str]]:
        return self.places.links_in("\n".join(message.text for message in (event, *event.quoted)), account)

    async def expand(self, account: str, event: Inbound, asker: Person, session: Session) -> MessageExpansion:
        """Read the linked threads. `session` is the one that will get the request, or one like it."""
        links = list(self._links_in(account, event).items())
        if not links:
            return MessageExpansion()
        audience = AnswerAudience(places=self.places, here=self.places.at(account, event.place), askers=[asker])
        result = _ExpansionBuilder()
        for number, (link, accounts) in enumerate(links[:MAX_LINKS], 1):
            thread = None
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    if self._may_read_unasked(link, asker, session, result.provenance):
                        thread = await self._read_thread(audience, link, accounts, result.provenance)
            except (ChannelError, TimeoutError) as error:
                which = "the linked message" if len(links) == 1 else f"link {number}"
                cause = one_line(str(error), 200) or "it took too long"
                result.add_notice(f"I could not read the thread of {which}: {cause}.")
                continue
            if thread is None:
                result.texts.append(f"To read the thread of {link.written}, call {READ_TOOL} with it. That will ask.")
            else:
                result.add_thread(link, thread)
        if len(links) > MAX_LINKS:
            result.add_notice(f"I followed only the first {MAX_LINKS} links.")
        return result.build()

    def _may_read_unasked(self, link: Permalink, asker: Person, session: Session, provenance: ResultProvenance) -> bool:
        """Return False if the rules want an approval for reading the link. Raise `Refused` if they deny it."""
        agent = self.agent_registry.agent_for(session)
        tool = agent.toolbox.apply_switches(agent.toolbox.catalog(), agent.choices.tools).tools.get(READ_TOOL)
        policy_context = PolicyContext([asker], session.places, agent.name)
        verdict = self.policy.verdict(tool, {"place": link.written}, policy_context) if tool else None
        if tool is None or isinstance(verdict, DenyVerdict):
            raise Refused("I am not allowed to read chat here")
        provenance.inherit(self.policy.result_origin(tool, policy_context))
        return isinstance(verdict, AllowVerdict)

    async def _read_thread(
        self, audience: AnswerAudience, link: Permalink, accounts: list[str], provenance: ResultProvenance
    ) -> PartialResult | None:
        """Read a link's thread. Return None if that needs a person's consent."""
        place = await self.places.find_by_link(link, accounts)
        access = await audience.access_to(place) if place else None
        if not access:
            raise Refused(UNREADABLE_CAUSE.replace("it is not open", "its place is not open", 1))
        if access.needs_consent:
            return None
        zone = time_zone_of(audience.askers[0], self.timezone)
        return await ChatReader(access, zone, THREAD_CHARS, provenance).read_thread(link)
