"""Fetches the messages that Slack did not deliver during an outage, from every conversation that the bot is in.

Slack has no list of what is new. A conversation's history shows new top-level messages, and the time of each thread's
latest reply, so finding the replies in old threads takes a pass over the whole history.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import structlog

from channels.base import Inbound, Inbox, RateLimited, Refused, Unreachable
from channels.slack import conversations
from channels.slack.api import Json, SlackApi, SlackPage, paginate
from channels.slack.lookup import SlackLookup
from channels.slack.messages import SlackMessageReader
from channels.slack.thread_cache import SlackThreadCache

log = structlog.get_logger()

TOO_OLD_SECONDS = 86400
"""A request that has waited longer than this gets a notice, and is not acted on."""
CALLS_PER_MINUTE = 40
"""The backfill waits while a method has had this many calls, for any purpose. Slack allows 50."""
BURST = 8
"""The most calls in `BURST_MINUTES`. A new process does not know how much of the limit the previous one used up."""
BURST_MINUTES = 1 / 6
PAGE_SIZE = 999
BATCH_SIZE = 100
CHECKPOINT_SECONDS = 60
"""How often the cursor is stored while nothing is being missed."""
OVERLAP_SECONDS = 180
"""How far before the cursor a search begins.

A dead socket is noticed late, and clocks differ. A message that is fetched twice is stored only once.
"""
RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 30.0
LIVE_SECONDS = 7 * 86400
"""A place is read first if one of its threads has had a turn this recently."""
MAX_LIVE_THREADS = 1000


class _Step(Enum):
    """The stages of a search. Each job schedules the jobs of the following stages."""

    LIST_PLACES = auto()
    READ_RECENT = auto()
    READ_OLDER = auto()
    READ_THREAD = auto()


@dataclass(frozen=True)
class _Job:
    step: _Step
    place: str = ""
    thread: str = ""


class SlackBackfill:
    """Searches for missed messages after each gap in delivery, and puts them into the inbox.

    The inbox's cursor is a time up to which nothing was missed. It is stored only while no job is left.
    """

    def __init__(
        self, api: SlackApi, lookup: SlackLookup, inbox: Inbox, threads: SlackThreadCache, *, agent_pane: bool
    ) -> None:
        self.connected = False
        self.connected_at = 0.0
        self._api = api
        self._lookup = lookup
        self._inbox = inbox
        self._threads = threads
        self._agent_pane = agent_pane
        self._has_gap = False
        self._wake = asyncio.Event()
        self._group: asyncio.TaskGroup | None = None
        self._due: dict[_Job, float] = {}
        """The jobs to begin or to repeat, each with the time since which messages are wanted."""
        self._running: set[_Job] = set()
        self._read_back_to: dict[str, str] = {}
        """For each place, the oldest message that `READ_RECENT` saw."""
        self._method_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._older_history_lock = asyncio.Lock()
        self._delivered: defaultdict[tuple[str, str], list[Inbound]] = defaultdict(list)
        """The messages that Slack has recently delivered, by place and thread."""

    def note_reconnect(self, *, after_gap: bool = True) -> None:
        """Record a new connection. `after_gap` is whether events may have been lost before it."""
        self.connected = True
        self.connected_at = time.time()
        self._threads.clear()
        self._has_gap |= after_gap
        self._wake.set()

    def note_gap(self) -> None:
        """Record that an event was not acknowledged. Slack's retries of it may run out."""
        self._has_gap = True

    def note_delivered(self, event: Inbound) -> None:
        """Record a message that Slack delivered, so that an older one found later is known to be out of order."""
        if self._group and not (event.from_bot or event.slash or event.button or event.revision):
            self._delivered[event.place, event.thread].append(replace(event, text=event.text[:1], quoted=()))

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._group:
                await self._watch_for_gaps()
        finally:
            self._group = None
            self.connected = False
            self._due.clear()
            self._running.clear()

    async def _watch_for_gaps(self) -> None:
        complete_until = None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECKPOINT_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            if not self.connected or (self._api.health.problem and not self._has_gap):
                continue
            try:
                complete_until = self._search_if_needed(complete_until or await self._load_cursor())
                if not self._running:
                    self._forget_delivered(before=time.time() - OVERLAP_SECONDS)
                    await self._inbox.accept([], str(complete_until))
            except Exception as error:
                log.warning("catching up with Slack has to wait", cause=str(error))
                await asyncio.sleep(CHECKPOINT_SECONDS / 4)
                self._wake.set()

    async def _load_cursor(self) -> float:
        if cursor := await self._inbox.cursor():
            return float(cursor)
        # On a first start, or after a restore, the overlap must not reach back to messages from before the start.
        self._has_gap = False
        return int(self.connected_at) - 1 + OVERLAP_SECONDS

    def _search_if_needed(self, cursor: float) -> float:
        """Begin a search after a gap, or after the process was frozen. Return the new cursor."""
        now = time.time()
        if self._has_gap or now > cursor + 2 * CHECKPOINT_SECONDS:
            self._has_gap = False
            self._schedule(_Job(_Step.LIST_PLACES), cursor - OVERLAP_SECONDS)
        return max(cursor, now)

    def _forget_delivered(self, before: float) -> None:
        for thread, events in list(self._delivered.items()):
            events[:] = [event for event in events if float(event.message) > before]
            if not events:
                del self._delivered[thread]

    def _schedule(self, job: _Job, since: float) -> None:
        self._due[job] = min(since, self._due.get(job, since))
        if self._group and job not in self._running:
            self._running.add(job)
            self._group.create_task(self._run_job(job))

    async def _run_job(self, job: _Job) -> None:
        while job in self._due:
            since = self._due.pop(job)
            try:
                await self._run_step(job, since)
            except Refused as refusal:
                log.warning("can't catch up with a Slack conversation", place=job.place, cause=str(refusal))
            except Exception as error:
                log.warning("catching up with Slack has to wait", place=job.place, cause=str(error))
                self._schedule(job, since)
                await asyncio.sleep(CHECKPOINT_SECONDS / 4)
        self._running.remove(job)
        if not self._running:
            self._wake.set()

    async def _run_step(self, job: _Job, since: float) -> None:
        match job.step:
            case _Step.LIST_PLACES:
                await self._list_places(since)
            case _Step.READ_RECENT:
                await self._read_recent(job.place, since)
            case _Step.READ_OLDER:
                async for page in self._history(job.place, older_than=self._read_back_to[job.place]):
                    await self._store(job.place, self._schedule_active_threads(job.place, page, since), since)
            case _Step.READ_THREAD:
                await self._read_thread(job.place, job.thread, since)

    async def _read_thread(self, place: str, thread: str, since: float) -> None:
        changes = self._threads.changes
        pages = paginate(self._call, "conversations_replies", "messages", channel=place, ts=thread, limit=PAGE_SIZE)
        # Each page begins with the root again.
        messages = list({raw["ts"]: raw async for page in pages for raw in page}.values())
        self._threads.put(place, thread, messages, changes)
        await self._store(place, messages, since)

    async def _list_places(self, since: float) -> None:
        """Schedule a read of every conversation: those in use first, then the DMs, then the rest."""
        live = dict.fromkeys(
            place for place, _ in await self._inbox.live_threads(since - LIVE_SECONDS, MAX_LIVE_THREADS)
        )
        for place in filter(None, live):
            self._schedule(_Job(_Step.READ_RECENT, place), since)
        listed = await conversations.list_conversations(self._api, self._call)
        for place in sorted(listed, key=lambda place_id: not conversations.is_direct(place_id)):
            if place not in live:
                self._schedule(_Job(_Step.READ_RECENT, place), since)

    async def _read_recent(self, place: str, since: float) -> None:
        seen: list[Json] = []
        changes = self._threads.changes
        async for page in self._history(place):
            seen += page
            if page and float(page[-1]["ts"]) <= since and page.more:
                self._read_back_to[place] = page[-1]["ts"]
                self._schedule(_Job(_Step.READ_OLDER, place), since)
                break
        else:
            if conversations.is_direct(place):
                self._threads.put(place, "", seen, changes)
        await self._store(place, self._schedule_active_threads(place, seen, since), since)

    def _history(self, place: str, older_than: str | None = None) -> AsyncIterator[SlackPage]:
        call = self._call_for_older if older_than else self._call
        return paginate(call, "conversations_history", "messages", channel=place, limit=PAGE_SIZE, latest=older_than)

    def _schedule_active_threads(self, place: str, messages: list[Json], since: float) -> list[Json]:
        """Schedule a read of each thread with new replies, and return the other messages.

        Such a thread's root is stored later, together with its replies, because a reply may take the request back.
        """
        others = []
        me = self._api.known_identity
        for raw in reversed(messages):
            is_reply = raw.get("thread_ts", raw["ts"]) != raw["ts"]
            is_active = float(raw["ts"] if is_reply else raw.get("latest_reply") or 0) > since
            if me and not is_reply and raw.get("reply_users") == [me.user]:
                is_active = False  # Its only replies are the bot's own.
            if is_active:
                self._schedule(_Job(_Step.READ_THREAD, place, raw.get("thread_ts") or raw["ts"]), since)
            # A DM's top level is one conversation, whose order has to be kept.
            if not is_active or (conversations.is_direct(place) and not (is_reply or self._agent_pane)):
                others.append(raw)
        return others

    async def _store(self, place: str, messages: list[Json], since: float) -> None:
        me = await self._api.identity()
        reader = SlackMessageReader(me.user, self._lookup, self._agent_pane)
        new = sorted((raw for raw in messages if _changed_at(raw) > since), key=lambda raw: float(raw["ts"]))
        for start in range(0, len(new), BATCH_SIZE):
            missed: list[Inbound] = []
            for raw in new[start : start + BATCH_SIZE]:
                try:
                    message = None if me.wrote(raw) else await reader.read(place, raw)
                except ValueError:
                    log.warning("skipped a malformed Slack message", place=place, ts=raw["ts"])
                else:
                    missed += self._missed_events(message, since) if message else []
            if missed:
                await self._inbox.accept(missed)

    def _missed_events(self, message: Inbound, since: float) -> list[Inbound]:
        """Return the events for one fetched message: a new message and its edit, or the edit of an old message.

        An old message counts only if it mentions the bot, since the edit may have added that mention.
        """
        is_new = float(message.message) > since
        if not (is_new or message.mentioned):
            return []
        written_at = float(message.message if is_new else message.revision)
        too_old = written_at < time.time() - TOO_OLD_SECONDS
        delivered = self._delivered.get((message.place, message.thread), ())
        later = [other for other in delivered if float(other.message) > written_at]
        # A command that is handled out of order could undo a later message, or be undone by an earlier one.
        involves_command = any(other.text.startswith(("!", "/")) for other in (message, *later))
        overtaken = too_old or (bool(later) and involves_command)
        late = any(other.sender == message.sender for other in later)
        message = replace(message, too_old=too_old, overtaken=overtaken, late=late)
        if is_new and (overtaken or late):
            return [replace(message, revision="")]
        return [replace(message, revision=""), message] if is_new and message.revision else [message]

    async def _call(self, method: str, **arguments: Any) -> Json:
        """Call Slack once there is room in the rate limit, and retry for as long as an outage lasts."""
        pause = RETRY_SECONDS
        while True:
            try:
                async with self._method_locks[method]:
                    while wait := self._seconds_until_room(method):
                        await asyncio.sleep(wait)
                    return await self._api.call(method, **arguments)
            except RateLimited:
                continue
            except Unreachable as error:
                log.warning("catching up with Slack has to wait", place=arguments.get("channel"), cause=str(error))
                await asyncio.sleep(pause)
                pause = min(2 * pause, MAX_RETRY_SECONDS)

    def _seconds_until_room(self, method: str) -> float:
        until_below = self._api.usage.seconds_until_below
        return max(until_below(method, CALLS_PER_MINUTE), until_below(method, BURST, BURST_MINUTES))

    async def _call_for_older(self, method: str, **arguments: Any) -> Json:
        """Work like `_call`, but let only one such call wait at a time, so that recent messages are found first."""
        async with self._older_history_lock:
            return await self._call(method, **arguments)


def _changed_at(raw: Json) -> float:
    return float((raw.get("edited") or raw)["ts"])
