"""Works through an account's inbox: in order within a thread, and in parallel across threads."""

import asyncio
from dataclasses import dataclass
from functools import partial

import structlog

from agent.dispatch.contract import SWEEP_SECONDS, Dispatcher, Topic
from agent.permissions.directory import Directory
from agent.wording import one_line
from bot.bridge.addressing import top_level
from bot.bridge.arrivals import event_of
from bot.bridge.lanes import Lanes
from bot.bridge.reception import Reception, for_bot_anywhere
from bot.bridge.visit import NotYet
from bot.commands import table
from channels.contract import Channel, ChannelError, Event, Inbound, RateLimited, Refused
from storage import inbox, sessions, turns
from storage.database import Database, StorageError
from storage.records import Arrival, Person, Thread

log = structlog.get_logger()


@dataclass(frozen=True)
class Intake:
    channel: Channel
    db: Database
    dispatcher: Dispatcher
    directory: Directory
    reception: Reception

    async def run(self) -> None:
        with self.dispatcher.listen(self.channel.account, Topic.INBOX) as bell:
            async with asyncio.TaskGroup() as group:
                lanes = Lanes(group)
                while True:
                    # One that is handled during the read is started again, and then finds nothing to do.
                    for arrival in await self._unhandled():
                        if lanes.holds(arrival.id):
                            continue
                        if event := event_of(arrival):
                            lanes.start(
                                arrival.id, event, table.intent(event), partial(self._handle, arrival.id, event)
                            )
                        else:
                            log.error("skipped an unreadable inbox row", row=arrival.id)
                            await self._give_up(arrival.id, None)
                    await bell.wait(SWEEP_SECONDS)

    async def _unhandled(self) -> list[Arrival]:
        try:
            return await self.db.read(inbox.unhandled, self.channel.account)
        except StorageError as error:
            log.warning("can't read the inbox", cause=str(error))
            return []

    async def _handle(self, arrival_id: int, event: Event) -> None:
        pause = 0.5
        while True:
            try:
                sender = await self._sender(event)
                return await self.db.write(self.reception.receive, self.channel, arrival_id, event, sender)
            except NotYet:
                await asyncio.sleep(0.2)
            except (StorageError, ChannelError) as error:
                log.warning("a message has to wait", account=self.channel.account, cause=str(error))
                await asyncio.sleep(error.seconds if isinstance(error, RateLimited) else pause)
                pause = min(pause * 2, 30)
            except Exception:
                log.exception("skipped a message that could not be handled", row=arrival_id)
                return await self._give_up(arrival_id, event)

    async def _sender(self, event: Event) -> Person:
        """Whoever can't be looked up counts as a guest, and so gets in only if they are named."""
        unknown = Person(event.sender, event.sender.partition(":")[2], guest=True)
        thread = Thread(self.channel.account, event.place, event.thread)
        if not for_bot_anywhere(event) and (top_level(event) or not await self.db.read(sessions.binding, thread)):
            return unknown
        try:
            profile = await self.channel.profile(event.place, event.sender)
        except ChannelError as error:
            if isinstance(event, Inbound) and event.from_bot:
                return unknown
            # An outage must not keep anyone from stopping or deciding their own turn.
            running = await self.db.read(turns.active_in, thread.account, thread.place)
            known = next((author for turn in running for author in turn.authors if author.id == event.sender), None)
            if not (known or isinstance(error, Refused) or self.directory.admits(unknown)):
                raise
            log.warning("can't look a person up", person=event.sender, cause=str(error))
            return known or unknown
        return Person(event.sender, one_line(profile.name, 80) or unknown.name, profile.guest)

    async def _give_up(self, arrival_id: int, event: Event | None) -> None:
        try:
            await self.db.write(self.reception.give_up, self.channel, arrival_id, event)
        except Exception:
            log.exception("can't mark an inbox row as skipped", row=arrival_id)
