"""The slow work on an event, between its acknowledgement and the transaction that gives it its effect."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

import structlog

from agent.hooks.contract import MessageIn
from agent.hooks.running import Hooks
from agent.permissions.directory import Directory
from bot.bridge.addressing import Intent, addressed, is_edit, top_level
from bot.bridge.composing import Composed, Composer, as_written, look_up, stranger
from channels.contract import Channel, ChannelError, Decision, Deletion, Event, Inbound, Refused, Sealed
from storage import sessions, turns
from storage.database import Database
from storage.records import Input, Person, Thread

log = structlog.get_logger()


@dataclass(frozen=True)
class Prepared:
    person: Person
    places: tuple[str, ...] = ()
    """Empty if they were not needed, or if the platform would not tell."""
    composed: Composed | None = None


def for_bot_anywhere(event: Event, intent: Intent) -> bool:
    """Whether it matters even outside the bot's threads."""
    match event:
        case Inbound():
            return addressed(event, None) or intent is not Intent.TEXT
        case Sealed():
            return event.direct
    return isinstance(event, Decision)


@dataclass(frozen=True)
class Preparer:
    channel: Channel
    db: Database
    directory: Directory
    composer: Composer | None
    """None for a channel that is no workspace."""
    titles: bool
    """Whether the config names any place by its title."""
    hooks: Hooks

    async def prepare(self, event: Event, intent: Intent, may_take_long: Callable[[], None]) -> Prepared:
        prepared = await self._gather(event, intent, may_take_long)
        if intent not in (Intent.TEXT, Intent.REQUEST) or not (
            self.hooks.at(MessageIn) and (composed := prepared.composed)
        ):
            return prepared

        async def revised(each: Input) -> Input:
            return replace(each, text=await self.hooks.revised(MessageIn(each.author, prepared.places, each.text)))

        earlier, quoted = [await asyncio.gather(*map(revised, some)) for some in (composed.earlier, composed.quoted)]
        composed = replace(composed, said=await revised(composed.said), earlier=earlier, quoted=quoted)
        return replace(prepared, composed=composed)

    async def _gather(self, event: Event, intent: Intent, may_take_long: Callable[[], None]) -> Prepared:
        thread, for_bot = Thread(self.channel.account, event.place, event.thread), for_bot_anywhere(event, intent)
        if isinstance(event, Deletion):
            return Prepared(stranger(event.sender))
        # Most requests are a DM's or begin a thread, and are spared this read.
        spared = intent.urgent or (for_bot and not event.thread) or (top_level(event) and not is_edit(event))
        bound = not spared and await self.db.read(sessions.binding, thread) is not None
        if not (for_bot or bound):
            return Prepared(stranger(event.sender))

        await self.directory.groups.refresh()
        person = await self._sender(event)
        if not isinstance(event, Inbound):
            return Prepared(person)
        places = () if intent.urgent and self.composer else await self._places(event)
        if not (self.composer and places and self.directory.allows_place(places)):
            return Prepared(person, places, Composed(as_written(event, person)))
        asks = for_bot and self.directory.admits(person)
        with_thread = asks and not bound and bool(event.thread) and not top_level(event)
        if asks and (with_thread or event.files or event.quoted):
            may_take_long()
        return Prepared(person, places, await self.composer.compose(event, person, with_thread=with_thread))

    async def _places(self, event: Inbound) -> tuple[str, ...]:
        if not self.composer:
            return (event.place,)
        try:
            return await self.composer.workspace.place_names(event.place, titles=self.titles)
        except Refused as refusal:
            log.error("can't look up a place's name, which the config goes by", place=event.place, cause=str(refusal))
            return ()

    async def _sender(self, event: Event) -> Person:
        unknown = stranger(event.sender, event.alias if isinstance(event, Inbound) else "")
        if isinstance(event, Inbound) and event.alias:
            return unknown
        try:
            return await look_up(self.channel, event.place, event.sender)
        except ChannelError as error:
            if isinstance(event, Inbound) and event.from_bot:
                return unknown
            # An outage must not keep anyone from stopping or deciding their own turn.
            running = await self.db.read(turns.active_in, self.channel.account, event.place)
            known = next((author for turn in running for author in turn.authors if author.id == event.sender), None)
            if not (known or isinstance(error, Refused) or self.directory.admits(unknown)):
                raise
            log.warning("can't look a person up", person=event.sender, cause=str(error))
            return known or unknown
