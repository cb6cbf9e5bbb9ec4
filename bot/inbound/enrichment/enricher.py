"""Looks up an event's sender, its place and, for a message, its content."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import structlog

from agent.hooks.base import MessageIn
from agent.hooks.executor import HookExecutor
from agent.permissions.directory import UserDirectory
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.inbound import routing
from bot.inbound.enrichment.content_builder import MessageContentBuilder, client_history, message_as_written
from bot.runtime.command_registry import CommandRegistry, EventIntent
from bot.runtime.display_names import look_up_person, unknown_person
from bot.runtime.message_context import EventDetails, MessageContent, is_top_level, unsaved_session
from channels.base import Channel, ChannelError, ChannelEvent, Inbound, MessageDeletion, Rating, Refused
from storage.engine.database import Database
from storage.queries import outbox, sessions, turns
from storage.records import PendingMessage, Person, Session, Thread, ThreadBinding

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class EventEnricher:
    """Does the slow look-ups for one account's events, which a transaction could not wait for.

    An event that does not concern the bot gets no look-up, and so costs no request to the platform.
    """

    channel: Channel
    db: Database
    directory: UserDirectory
    commands: CommandRegistry
    content_builder: MessageContentBuilder | None
    """None for a channel that has no shared places, such as the web chat or the terminal."""
    hooks: HookExecutor
    places: Mapping[str, PlaceSettings]
    use_place_titles: bool
    """Whether the config names any place by its title, which then has to be looked up."""

    async def enrich(
        self, event: ChannelEvent, intent: EventIntent, on_slow_lookup: Callable[[Inbound], None]
    ) -> EventDetails:
        """Look up what handling the event needs. `on_slow_lookup` is called before work that may take long."""
        details = await self._look_up(event, intent, on_slow_lookup)
        if not (content := details.content):
            return details
        if intent in (EventIntent.TEXT, EventIntent.REQUEST) and self.hooks.for_stage(MessageIn):
            content = await self._revise_by_hooks(content, details.places)
        history = [message for message in content.history if not self.commands.is_command(message.text)]
        content = replace(content, history=history, has_earlier_messages=bool(content.history))
        return replace(details, content=content)

    async def _look_up(
        self, event: ChannelEvent, intent: EventIntent, on_slow_lookup: Callable[[Inbound], None]
    ) -> EventDetails:
        nothing = EventDetails(unknown_person(event.sender))
        if isinstance(event, MessageDeletion):
            return nothing
        if isinstance(event, Rating):
            await self.directory.groups.refresh()
            rated_turn = await self.db.read(outbox.turn_of_message, self.channel.account, event.place, event.target)
            return EventDetails(await self._sender(event)) if rated_turn else nothing

        is_for_bot = routing.is_for_bot_anywhere(event, intent)
        if isinstance(event, Inbound) and not intent.is_urgent:
            watched = await self._look_up_watched(event, is_for_bot=is_for_bot)
            if watched:
                return watched
        binding = await self.db.read(sessions.get_binding, self._thread(event))
        if not (is_for_bot or binding):
            return nothing

        await self.directory.groups.refresh()
        person = await self._sender(event)
        if not isinstance(event, Inbound):
            return EventDetails(person)
        return await self._look_up_message(event, intent, person, binding, on_slow_lookup)

    async def _look_up_message(
        self,
        event: Inbound,
        intent: EventIntent,
        person: Person,
        binding: ThreadBinding | None,
        on_slow_lookup: Callable[[Inbound], None],
    ) -> EventDetails:
        builder = self.content_builder
        # A stop or a decision works in any place, and must not wait for the platform.
        places = () if intent.is_urgent and builder else await self._place_names(event)
        if not (builder and places and self.directory.allows_place(places)):
            content = MessageContent(message=message_as_written(event, person), history=client_history(event, person))
            return EventDetails(person, places, content)

        place = settings_for_place(self.places, places)
        if bot_id := await self._listed_bot_id(event, place):
            listed_bot = Person(bot_id, person.name)
            return EventDetails(listed_bot, places, MessageContent(message=message_as_written(event, listed_bot)))

        plan = routing.what_to_fetch(event, intent, binding, place, is_admitted=self.directory.admits(person))
        if plan.show_activity and (plan.thread_history or event.files or event.quoted or builder.will_expand(event)):
            on_slow_lookup(event)
        session = await self._target_session(event, places, binding) if plan.links_and_audio else None
        content = await builder.build(event, person, with_history=plan.thread_history, request_to=session)
        return EventDetails(person, places, content)

    async def _look_up_watched(self, event: Inbound, *, is_for_bot: bool) -> EventDetails | None:
        """Look up a new top-level message in a watched place. Return None to treat it as in any other place."""
        is_new = is_top_level(event) and not (event.slash or event.direct or event.revision or event.too_old)
        if not (self.content_builder and is_new and any(place.watched for place in self.places.values())):
            return None
        places = await self._place_names(event)
        if not (places and self.directory.allows_place(places)):
            return None

        place = settings_for_place(self.places, places)
        if bot_id := await self._listed_bot_id(event, place):
            if not place.is_alert(event.text):
                return EventDetails(unknown_person(event.sender))
            app = await self._sender(replace(event, from_bot=True, alias=event.app_name or event.alias))
            person = Person(bot_id, app.name)
        elif is_for_bot or event.from_bot or place.respond != "top_level":
            return None
        else:
            await self.directory.groups.refresh()
            person = await self._sender(event)
            if not self.directory.admits(person):
                return None

        session = await self._target_session(event, places, None)
        content = await self.content_builder.build(event, person, with_history=False, request_to=session)
        if not content.message.text:
            return EventDetails(person)
        return EventDetails(person, places, content, is_watched=True)

    async def _revise_by_hooks(self, content: MessageContent, places: tuple[str, ...]) -> MessageContent:
        """Let the extensions' `MessageIn` hooks rewrite every text that is about to be stored."""

        async def revise(message: PendingMessage) -> PendingMessage:
            text = await self.hooks.revise_text(MessageIn(message.author, places, message.text))
            return replace(message, text=text)

        history = await asyncio.gather(*map(revise, content.history))
        quoted = await asyncio.gather(*map(revise, content.quoted))
        return replace(content, message=await revise(content.message), history=history, quoted=quoted)

    async def _target_session(self, event: Inbound, places: tuple[str, ...], binding: ThreadBinding | None) -> Session:
        """Return the session that will get the request, or a stand-in. Its rules decide which links are followed."""
        if binding and self.content_builder and self.content_builder.will_expand(event):
            session = await self.db.read(sessions.get, binding.session_id)
            return replace(session, places=places)
        return unsaved_session("", self._thread(event), settings_for_place(self.places, places).agent, places)

    def _thread(self, event: ChannelEvent) -> Thread:
        return Thread(self.channel.account, event.place, event.thread)

    async def _place_names(self, event: Inbound) -> tuple[str, ...]:
        if not self.content_builder:
            return (event.place,)
        try:
            return await self.content_builder.workspace.place_names(event.place, titles=self.use_place_titles)
        except Refused as refusal:
            log.error("can't look up a place's name, which the config goes by", place=event.place, cause=str(refusal))
            return ()

    async def _sender(self, event: ChannelEvent) -> Person:
        """Look up the sender. If that fails and their access depends on it, raise, so that the event is retried."""
        alias = event.alias if isinstance(event, Inbound) else ""
        unknown = unknown_person(event.sender, alias)
        if alias:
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

    async def _listed_bot_id(self, event: Inbound, place: PlaceSettings) -> str | None:
        """Return the sender's id as one of the place's `bots`. None if it is unlisted, or is blocked by any id."""
        sender_ids = [sender_id for sender_id in (event.sender, event.app) if sender_id]
        listed_id = next((bot_id for bot_id in place.bots if bot_id in sender_ids), None)
        if not listed_id:
            return None
        await self.directory.groups.refresh()
        is_blocked = any(self.directory.is_blocked(Person(f"bot:{sender_id}", "")) for sender_id in sender_ids)
        return None if is_blocked else f"bot:{listed_id}"
