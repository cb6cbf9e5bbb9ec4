"""The slow work on an event, between its acknowledgement and the transaction that gives it its effect."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import structlog

from agent.hooks.base import MessageIn
from agent.hooks.runner import HookRunner
from agent.permissions.directory import UserDirectory
from bot.bridge.addressing import Intent, addressed, top_level
from bot.bridge.composing import Composed, Composer, as_claimed, as_written
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.runtime.display_names import look_up_person, unknown_person
from channels.base import (
    Channel,
    ChannelError,
    ChannelEvent,
    Decision,
    Inbound,
    MessageDeletion,
    Rating,
    Refused,
    UndecryptableMessage,
)
from storage.engine.database import Database
from storage.queries import outbox, sessions, turns
from storage.records import PendingMessage, Person, Session, Thread, ThreadBinding

log = structlog.get_logger()


@dataclass(frozen=True)
class Prepared:
    person: Person
    places: tuple[str, ...] = ()
    """Empty if they were not needed, or if the platform would not tell."""
    composed: Composed | None = None
    watched: bool = False
    """Whether it begins a thread that the bot should look at, though nobody has addressed it."""
    awaited: tuple[object, ...] = ()
    """What a command had to wait for, once it is there."""


def for_bot_anywhere(event: ChannelEvent, intent: Intent) -> bool:
    """Whether it matters even outside the bot's threads."""
    match event:
        case Inbound():
            return addressed(event, None) or intent is not Intent.TEXT
        case UndecryptableMessage():
            return event.direct
    return isinstance(event, Decision)


@dataclass(frozen=True)
class Preparer:
    channel: Channel
    db: Database
    directory: UserDirectory
    composer: Composer | None
    """None for a channel that is no workspace."""
    titles: bool
    """Whether the config names any place by its title."""
    hooks: HookRunner
    places: Mapping[str, PlaceSettings]

    async def prepare(self, event: ChannelEvent, intent: Intent, may_take_long: Callable[[], None]) -> Prepared:
        prepared = await self._gather(event, intent, may_take_long)
        if intent not in (Intent.TEXT, Intent.REQUEST) or not (
            self.hooks.for_stage(MessageIn) and (composed := prepared.composed)
        ):
            return prepared

        async def revised(each: PendingMessage) -> PendingMessage:
            return replace(each, text=await self.hooks.revise_text(MessageIn(each.author, prepared.places, each.text)))

        earlier, quoted = [await asyncio.gather(*map(revised, some)) for some in (composed.earlier, composed.quoted)]
        composed = replace(composed, said=await revised(composed.said), earlier=earlier, quoted=quoted)
        return replace(prepared, composed=composed)

    async def _gather(self, event: ChannelEvent, intent: Intent, may_take_long: Callable[[], None]) -> Prepared:
        thread, for_bot = Thread(self.channel.account, event.place, event.thread), for_bot_anywhere(event, intent)
        if isinstance(event, MessageDeletion):
            return Prepared(unknown_person(event.sender))
        if isinstance(event, Rating):
            await self.directory.groups.refresh()
            ours = await self.db.read(outbox.turn_of_message, self.channel.account, event.place, event.target)
            return Prepared(await self._sender(event) if ours else unknown_person(event.sender))
        if isinstance(event, Inbound) and not intent.urgent and (watched := await self._watch(event, for_bot)):
            return watched
        binding = await self.db.read(sessions.get_binding, thread)
        if not (for_bot or binding):
            return Prepared(unknown_person(event.sender))

        await self.directory.groups.refresh()
        person = await self._sender(event)
        if not isinstance(event, Inbound):
            return Prepared(person)
        places = () if intent.urgent and self.composer else await self._places(event)
        if not (self.composer and places and self.directory.allows_place(places)):
            return Prepared(person, places, Composed(as_written(event, person), earlier=as_claimed(event, person)))
        settings = settings_for_place(self.places, places)
        if listed := await self._listed(event, settings):
            return Prepared(app := Person(listed, person.name), places, Composed(as_written(event, app)))
        admitted, follows = self.directory.admits(person), settings.respond != "mention"
        with_thread = admitted and for_bot and not binding and bool(event.thread) and not top_level(event)
        heard_before = event.revision and (binding or event.direct)
        asks = admitted and (for_bot or addressed(event, binding if follows else None)) and not heard_before
        asks = asks and not event.overtaken
        if admitted and for_bot and (with_thread or event.files or event.quoted or self.composer.links.of(event)):
            may_take_long()
        session = await self._session(event, places, binding) if asks else None
        composed = await self.composer.compose(event, person, with_thread=with_thread, asks=session)
        return Prepared(person, places, composed)

    async def _session(self, event: Inbound, places: tuple[str, ...], binding: ThreadBinding | None) -> Session:
        """For the rules on links."""
        thread, agent = (
            Thread(self.channel.account, event.place, event.thread),
            settings_for_place(self.places, places).agent,
        )
        if binding and self.composer and self.composer.links.of(event):
            return replace(await self.db.read(sessions.get, binding.session_id), places=places)
        return Session("", thread.account, thread.place, thread.root, None, 0, agent, places)

    async def _watch(self, event: Inbound, for_bot: bool) -> Prepared | None:
        """None if the message is to be treated as in any other place."""
        new = top_level(event) and not (event.slash or event.direct or event.revision or event.too_old)
        if not (self.composer and new and any(each.watched for each in self.places.values())):
            return None
        places = await self._places(event)
        settings = settings_for_place(self.places, places)
        if not (places and self.directory.allows_place(places)):
            return None
        if listed := await self._listed(event, settings):
            if not settings.is_alert(event.text):
                return Prepared(unknown_person(event.sender))
            person = Person(
                listed, (await self._sender(replace(event, from_bot=True, alias=event.app_name or event.alias))).name
            )
        elif for_bot or event.from_bot or settings.respond != "top_level":
            return None
        else:
            await self.directory.groups.refresh()
            if not self.directory.admits(person := await self._sender(event)):
                return None
        session = await self._session(event, places, None)
        composed = await self.composer.compose(event, person, with_thread=False, asks=session)
        return Prepared(person, places, composed, watched=True) if composed.said.text else Prepared(person)

    async def _places(self, event: Inbound) -> tuple[str, ...]:
        if not self.composer:
            return (event.place,)
        try:
            return await self.composer.workspace.place_names(event.place, titles=self.titles)
        except Refused as refusal:
            log.error("can't look up a place's name, which the config goes by", place=event.place, cause=str(refusal))
            return ()

    async def _sender(self, event: ChannelEvent) -> Person:
        unknown = unknown_person(event.sender, event.alias if isinstance(event, Inbound) else "")
        if isinstance(event, Inbound) and event.alias:
            return unknown
        try:
            return await look_up_person(self.channel, event.place, event.sender)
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

    async def _listed(self, event: Inbound, settings: PlaceSettings) -> str | None:
        """The id that the sender has as one of the place's bots. None if it is not listed, or is blocked by any id."""
        ids = [each for each in (event.sender, event.app) if each]
        if not (listed := next((each for each in settings.bots if each in ids), None)):
            return None
        await self.directory.groups.refresh()
        return None if any(self.directory.is_blocked(Person(f"bot:{each}", "")) for each in ids) else f"bot:{listed}"
