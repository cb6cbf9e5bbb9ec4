"""Shows people that the bot has their message and is at work, by reactions and typing indicators.

None of this is stored, and nothing waits for it.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, Wakeup, WakeupTopic
from bot.runtime.message_context import CAPTION_SECONDS
from bot.runtime.throttled_query import ThrottledQuery
from channels.base import Channel, ChannelError, GroupChannel, Inbound, WorkState
from storage.engine.database import Database, StorageError
from storage.queries import sessions

log = structlog.get_logger()

SETTLE_SECONDS = 0.05
"""An indicator waits this long before it is sent, so that it does not delay the start of the work that it shows."""
MAX_PENDING_ACKNOWLEDGEMENTS = 50
WAITING_THREADS_PER_SECOND = 50
"""While no thread is at work, the time between refreshes grows by a second for each so many waiting threads."""

_PlaceAndThread = tuple[str, str]


class ActivityIndicator:
    """Keeps one account's acknowledgements and "working" indicators in step with what its sessions are doing."""

    def __init__(self, channel: Channel, db: Database, dispatcher: Dispatcher) -> None:
        self._channel = channel
        self._dispatcher = dispatcher
        self._to_acknowledge: asyncio.Queue[Inbound] = asyncio.Queue(MAX_PENDING_ACKNOWLEDGEMENTS)
        self._lookups_by_thread: Counter[_PlaceAndThread] = Counter()
        self._wakeup = Wakeup()
        self._wake_times = ThrottledQuery(db, sessions.wake_times, channel.account)

    def acknowledge(self, event: Inbound) -> None:
        """Show that a message was accepted. Under a flood of messages, some are not acknowledged."""
        if not self._to_acknowledge.full():
            self._to_acknowledge.put_nowait(event)

    @contextmanager
    def working_on(self, event: Inbound) -> Iterator[None]:
        """Acknowledge a message and show its thread as working, during look-ups that no session knows of yet."""
        self.acknowledge(event)
        thread = Counter([(event.place, event.thread)])
        self._lookups_by_thread += thread
        self._wakeup.notify()
        try:
            yield
        finally:
            self._lookups_by_thread -= thread
            self._wakeup.notify()

    async def run(self) -> None:
        channel = self._channel
        if not isinstance(channel, GroupChannel):
            return
        async with asyncio.TaskGroup() as group:
            if channel.allowance.shows_work:
                group.create_task(self._show_work(channel))
            while True:
                event = await self._to_acknowledge.get()
                group.create_task(_send_acknowledgement(channel, event))

    async def _show_work(self, channel: GroupChannel) -> None:
        with self._dispatcher.listen(self._channel.account, WakeupTopic.WORK) as self._wakeup:
            states: dict[_PlaceAndThread, WorkState] = {}
            while True:
                # Only the "working" indicator expires. Waiting threads, which may be thousands, need no refresh.
                idle_seconds = 0 if "working" in states.values() else len(states) / WAITING_THREADS_PER_SECOND
                await self._wakeup.wait(max(SWEEP_SECONDS, idle_seconds))
                await asyncio.sleep(SETTLE_SECONDS)
                try:
                    states = await self._thread_states()
                    await channel.show_work(states)
                except (ChannelError, StorageError):
                    pass  # The next round tries again.
                except Exception:
                    log.exception("can't show where the bot is at work")

    async def _thread_states(self) -> dict[_PlaceAndThread, WorkState]:
        """Return the threads that have unfinished work. One that only waits for a file's caption counts as working."""
        working = set(self._lookups_by_thread)
        wake_times = await self._wake_times.rows()
        soon = time.time() + CAPTION_SECONDS
        working |= {(thread.place, thread.root) for thread, wake_at in wake_times if wake_at <= soon}
        threads = working | {(thread.place, thread.root) for thread, _ in wake_times}
        return {thread: "working" if thread in working else "waiting" for thread in threads}


async def _send_acknowledgement(channel: GroupChannel, event: Inbound) -> None:
    await asyncio.sleep(SETTLE_SECONDS)
    try:
        await channel.acknowledge(event)
    except Exception:
        log.exception("can't show that a message was taken")
