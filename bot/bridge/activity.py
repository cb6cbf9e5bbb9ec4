"""Lets people see that the bot has their message and is at work. None of it is stored, and none of it is waited for."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from agent.dispatch.contract import SWEEP_SECONDS, Bell, Dispatcher, Topic
from bot.bridge.requests import CAPTION_SECONDS
from bot.bridge.rereading import Rereading
from channels.contract import Channel, ChannelError, Inbound, Work, Workspace
from storage import sessions
from storage.database import Database, StorageError

log = structlog.get_logger()

SETTLE_SECONDS = 0.05
"""A sign waits this long, so that it does not delay the start of the work that it stands for."""
MOST_WAITING = 50


class Activity:
    def __init__(self, channel: Channel, db: Database, dispatcher: Dispatcher) -> None:
        self._channel = channel
        self._dispatcher = dispatcher
        self._taken: asyncio.Queue[Inbound] = asyncio.Queue(MOST_WAITING)
        self._preparing: Counter[tuple[str, str]] = Counter()
        self._bell = Bell()
        self._awake = Rereading(db, sessions.wake_times, channel.account)

    def taken(self, event: Inbound) -> None:
        if not self._taken.full():
            self._taken.put_nowait(event)

    @contextmanager
    def preparing(self, event: Inbound) -> Iterator[None]:
        """For work on a message that no session knows of yet."""
        self.taken(event)
        self._preparing += Counter([(event.place, event.thread)])
        self._bell.ring()
        try:
            yield
        finally:
            self._preparing -= Counter([(event.place, event.thread)])
            self._bell.ring()

    async def run(self) -> None:
        if not isinstance(workspace := self._channel, Workspace):
            return
        async with asyncio.TaskGroup() as group:
            if self._channel.allowance.shows_work:
                group.create_task(self._show_work(workspace))
            while True:
                group.create_task(_acknowledge(workspace, await self._taken.get()))

    async def _show_work(self, workspace: Workspace) -> None:
        with self._dispatcher.listen(self._channel.account, Topic.WORK) as self._bell:
            threads: dict[tuple[str, str], Work] = {}
            while True:
                # Only a sign of work wears off. Threads that wait, of which there may be thousands, can be left alone.
                await self._bell.wait(max(SWEEP_SECONDS, 0 if "working" in threads.values() else len(threads) / 50))
                await asyncio.sleep(SETTLE_SECONDS)
                try:
                    await workspace.show_work(threads := await self._threads())
                except Exception as error:
                    if not isinstance(error, ChannelError | StorageError):
                        log.exception("can't show where the bot is at work")

    async def _threads(self) -> dict[tuple[str, str], Work]:
        working = set(self._preparing)
        awake = await self._awake.rows()
        working |= {(thread.place, thread.root) for thread, at in awake if at <= time.time() + CAPTION_SECONDS}
        threads = working | {(thread.place, thread.root) for thread, _ in awake}
        return {thread: "working" if thread in working else "waiting" for thread in threads}


async def _acknowledge(workspace: Workspace, event: Inbound) -> None:
    await asyncio.sleep(SETTLE_SECONDS)
    try:
        await workspace.acknowledge(event)
    except Exception:
        log.exception("can't show that a message was taken")
