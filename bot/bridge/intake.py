"""Works through an account's inbox: in order within a thread, and in parallel across threads."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import structlog

from agent.dispatch.contract import SWEEP_SECONDS, Dispatcher, Topic
from agent.permissions.directory import Directory
from agent.wording import one_line
from bot.bridge.arrivals import event_of
from bot.bridge.reception import Reception, is_urgent, may_be_for_bot
from channels.contract import Channel, ChannelError, Event, Inbound, RateLimited, Refused
from storage import inbox, sessions
from storage.database import Database, StorageError
from storage.records import Arrival, Person, Thread

log = structlog.get_logger()

_Task = asyncio.Task[None]


@dataclass(frozen=True)
class Intake:
    channel: Channel
    db: Database
    dispatcher: Dispatcher
    directory: Directory
    reception: Reception

    async def run(self) -> None:
        taken: dict[int, _Task] = {}
        # The last task of each thread, and under a thread of None each place's last stop or decision.
        last: dict[tuple[str, str | None], _Task] = {}

        def release(arrival_id: int, lane: tuple[str, str | None], task: _Task) -> None:
            del taken[arrival_id]
            if last.get(lane) is task:
                del last[lane]

        with self.dispatcher.listen(self.channel.account, Topic.INBOX) as bell:
            async with asyncio.TaskGroup() as group:
                while True:
                    for arrival in await self._unhandled():
                        if arrival.id not in taken and (event := await self._decode(arrival)):
                            lane = (event.place, None if is_urgent(event) else event.thread)
                            ahead = [
                                last[key] for key in {lane, (event.place, None)} if lane[1] is not None and key in last
                            ]
                            task = taken[arrival.id] = last[lane] = group.create_task(
                                self._handle(arrival.id, event, ahead)
                            )
                            task.add_done_callback(partial(release, arrival.id, lane))
                    await bell.wait(SWEEP_SECONDS)

    async def _unhandled(self) -> list[Arrival]:
        try:
            return await self.db.read(inbox.unhandled, self.channel.account)
        except StorageError as error:
            log.warning("can't read the inbox", cause=str(error))
            return []

    async def _decode(self, arrival: Arrival) -> Event | None:
        try:
            return event_of(arrival)
        except (ValueError, TypeError, KeyError):
            log.error("skipped an unreadable inbox row", row=arrival.id)
            await self._give_up(arrival.id, None)
            return None

    async def _handle(self, arrival_id: int, event: Event, ahead: Collection[_Task]) -> None:
        if ahead:
            await asyncio.wait(ahead)
        pause = 0.5
        while True:
            try:
                sender = await self._sender(event)
                return await self.db.write(self.reception.receive, self.channel, arrival_id, event, sender)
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
        if isinstance(event, Inbound) and not may_be_for_bot(event):
            thread = Thread(self.channel.account, event.place, event.thread)
            if event.thread == event.message or not await self.db.read(sessions.binding, thread):
                return unknown
        try:
            profile = await self.channel.profile(event.place, event.sender)
        except ChannelError as error:
            is_bot = isinstance(event, Inbound) and event.from_bot
            if not (isinstance(error, Refused) or is_bot or self.directory.admits(unknown)):
                raise
            if not is_bot:
                log.warning("can't look a person up", person=event.sender, cause=str(error))
            return unknown
        return Person(event.sender, one_line(profile.name, 80) or unknown.name, profile.guest)

    async def _give_up(self, arrival_id: int, event: Event | None) -> None:
        try:
            await self.db.write(self.reception.give_up, self.channel, arrival_id, event)
        except Exception:
            log.exception("can't mark an inbox row as skipped", row=arrival_id)
