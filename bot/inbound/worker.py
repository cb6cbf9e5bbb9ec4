"""The loop that reads an account's inbox and takes each event through the later stages."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import structlog

from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, WakeupTopic
from bot.inbound.captions import CaptionMatcher
from bot.inbound.enrichment.enricher import EventEnricher
from bot.inbound.handler import InboxEventHandler
from bot.inbound.missed_changes import MissedChangeDetector
from bot.inbound.ordering import EventNotReadyError, ThreadSequencer
from bot.inbound.parsing import ParsedEvent, apply_details, parse_event
from bot.inbound.stored_inbox import decode_event
from bot.outbound.activity_indicator import ActivityIndicator
from bot.runtime.command_registry import CommandRegistry
from bot.runtime.throttled_query import ThrottledQuery
from channels.base import Channel, ChannelError, Inbound, RateLimited
from storage.engine.database import Database, StorageError
from storage.queries import inbox
from storage.records import InboxRow

log = structlog.get_logger()

NOT_READY_SECONDS = 0.2
"""How long an event waits before its next try after an `EventNotReadyError`."""


@dataclass(frozen=True, kw_only=True)
class InboxWorker:
    """Handles the events in one account's inbox: in order within a thread, and in parallel across threads."""

    channel: Channel
    db: Database
    dispatcher: Dispatcher
    commands: CommandRegistry
    enricher: EventEnricher
    handler: InboxEventHandler
    indicator: ActivityIndicator
    missed_changes: MissedChangeDetector | None = None

    async def run(self) -> None:
        unhandled = ThrottledQuery(self.db, inbox.unhandled, self.channel.account)
        captions = CaptionMatcher()
        with self.dispatcher.listen(self.channel.account, WakeupTopic.INBOX) as wakeup:
            async with asyncio.TaskGroup() as group:
                sequencer = ThreadSequencer(group)
                while True:
                    # Taken before the read, whose result may include a row that is handled during the read.
                    in_progress = sequencer.in_progress()
                    for row in await self._read_rows(unhandled):
                        if row.id not in in_progress:
                            await self._start(row, captions, sequencer)
                    await wakeup.wait(SWEEP_SECONDS)

    async def _read_rows(self, unhandled: ThrottledQuery[InboxRow]) -> list[InboxRow]:
        try:
            return await unhandled.rows()
        except StorageError as error:
            log.warning("can't read the inbox", cause=str(error))
            return []

    async def _start(self, row: InboxRow, captions: CaptionMatcher, sequencer: ThreadSequencer) -> None:
        event = decode_event(row)
        if not event:
            log.error("skipped an unreadable inbox row", row=row.id)
            await self._skip(row.id, None)
            return
        event = captions.attach_files(event, time.monotonic())
        parsed = parse_event(row.id, event, self.commands)
        sequencer.start(parsed, partial(self._process_with_retries, parsed))

    async def _process_with_retries(self, parsed: ParsedEvent) -> None:
        """Wait out an outage for as long as it lasts. Skip an event that trips a bug, so that its thread can go on."""
        backoff = 0.5
        while True:
            try:
                await self._process_missed_changes(parsed)
                await self._process(parsed)
                return
            except EventNotReadyError:
                await asyncio.sleep(NOT_READY_SECONDS)
            except (StorageError, ChannelError) as error:
                log.warning("a message has to wait", account=self.channel.account, cause=str(error))
                await asyncio.sleep(error.seconds if isinstance(error, RateLimited) else backoff)
                backoff = min(backoff * 2, 30)
            except Exception:
                log.exception("skipped a message that could not be handled", row=parsed.inbox_id)
                await self._skip(parsed.inbox_id, parsed)
                return

    async def _process_missed_changes(self, parsed: ParsedEvent) -> None:
        """First apply the edits and deletions that the bot has missed in a message's thread."""
        if self.missed_changes and isinstance(parsed.event, Inbound) and not parsed.intent.is_urgent:
            for inbox_id, change in await self.missed_changes.find_changes_before(parsed.event):
                await self._process_with_retries(parse_event(inbox_id, change, self.commands))

    async def _process(self, parsed: ParsedEvent) -> None:
        """Do the slow work for an event, and then apply the event in one transaction."""
        event = parsed.event
        is_acknowledged = False
        with ExitStack() as activity:

            def show_activity(message: Inbound) -> None:
                nonlocal is_acknowledged
                activity.enter_context(self.indicator.working_on(message))
                is_acknowledged = True

            details = await self.enricher.enrich(event, parsed.intent, on_slow_lookup=show_activity)
            parsed = apply_details(parsed, details, self.commands)
            preparation = await self.handler.prepare_command(self.db, self.channel, parsed, details)
            is_accepted = await self.db.write(self.handler.handle, self.channel, parsed, details, preparation)
            if is_accepted and not is_acknowledged and isinstance(event, Inbound):
                self.indicator.acknowledge(event)

    async def _skip(self, inbox_id: int, parsed: ParsedEvent | None) -> None:
        try:
            await self.db.write(self.handler.skip, self.channel, inbox_id, parsed)
        except Exception:
            log.exception("can't mark an inbox row as skipped", row=inbox_id)
