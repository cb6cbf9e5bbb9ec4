"""Works through an account's inbox: in order within a thread, and in parallel across threads."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import structlog

from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, WakeupTopic
from bot.bridge.addressing import Intent
from bot.bridge.lanes import Lanes
from bot.bridge.preparing import Preparer
from bot.bridge.reception import Reception
from bot.bridge.visit import NotYet, Slow
from bot.commands import table
from bot.inbound.captions import CaptionMatcher
from bot.inbound.missed_changes import MissedChangeDetector
from bot.inbound.stored_inbox import decode_event
from bot.outbound.activity_indicator import ActivityIndicator
from bot.runtime.throttled_query import ThrottledQuery
from channels.base import Channel, ChannelError, ChannelEvent, Inbound, RateLimited
from storage.engine.database import Database, StorageError
from storage.queries import inbox
from storage.records import InboxRow

log = structlog.get_logger()


@dataclass(frozen=True)
class Intake:
    channel: Channel
    db: Database
    dispatcher: Dispatcher
    preparer: Preparer
    activity: ActivityIndicator
    reception: Reception
    missed: MissedChangeDetector | None = None

    async def run(self) -> None:
        with self.dispatcher.listen(self.channel.account, WakeupTopic.INBOX) as wakeup:
            async with asyncio.TaskGroup() as group:
                lanes, captions = Lanes(group), CaptionMatcher()
                unhandled = ThrottledQuery(self.db, inbox.unhandled, self.channel.account)
                while True:
                    # Taken before the read, which may still show a row that is handled meanwhile.
                    in_hand = lanes.in_hand()
                    for arrival in await self._read(unhandled):
                        if arrival.id in in_hand:
                            continue
                        if event := decode_event(arrival):
                            event, intent = captions.attach_files(event, time.monotonic()), table.intent(event)
                            lanes.start(arrival.id, event, intent, partial(self._handle, arrival.id, event, intent))
                        else:
                            log.error("skipped an unreadable inbox row", row=arrival.id)
                            await self._give_up(arrival.id, None)
                    await wakeup.wait(SWEEP_SECONDS)

    async def _read(self, unhandled: ThrottledQuery[InboxRow]) -> list[InboxRow]:
        try:
            return await unhandled.rows()
        except StorageError as error:
            log.warning("can't read the inbox", cause=str(error))
            return []

    async def _receive(self, arrival_id: int, event: ChannelEvent, intent: Intent) -> None:
        if self.missed and isinstance(event, Inbound) and not intent.urgent:
            for missed_id, missed in await self.missed.find_changes_before(event):
                await self._handle(missed_id, missed, table.intent(missed))
        with ExitStack() as signs:
            shown = False

            def show_at_once() -> None:
                nonlocal shown
                if isinstance(event, Inbound):
                    signs.enter_context(self.activity.working_on(event))
                    shown = True

            prepared = await self.preparer.prepare(event, intent, show_at_once)
            try:
                taken = await self.db.write(self.reception.receive, self.channel, arrival_id, event, prepared)
            except Slow as slow:
                prepared = replace(prepared, awaited=(await slow.work(),))
                taken = await self.db.write(self.reception.receive, self.channel, arrival_id, event, prepared)
            if taken and not shown and isinstance(event, Inbound):
                self.activity.acknowledge(event)

    async def _handle(self, arrival_id: int, event: ChannelEvent, intent: Intent) -> None:
        pause = 0.5
        while True:
            try:
                return await self._receive(arrival_id, event, intent)
            except NotYet:
                await asyncio.sleep(0.2)
            except (StorageError, ChannelError) as error:
                log.warning("a message has to wait", account=self.channel.account, cause=str(error))
                await asyncio.sleep(error.seconds if isinstance(error, RateLimited) else pause)
                pause = min(pause * 2, 30)
            except Exception:
                log.exception("skipped a message that could not be handled", row=arrival_id)
                return await self._give_up(arrival_id, event)

    async def _give_up(self, arrival_id: int, event: ChannelEvent | None) -> None:
        try:
            await self.db.write(self.reception.give_up, self.channel, arrival_id, event)
        except Exception:
            log.exception("can't mark an inbox row as skipped", row=arrival_id)
