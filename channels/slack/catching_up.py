"""After an outage, fetches what was said meanwhile in the threads that are in use. Slack only retries for minutes."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

import structlog

from channels.contract import Inbound, Inbox, RateLimited, Refused
from channels.slack import history
from channels.slack.api import Api, Json, Me
from channels.slack.events import Normaliser

log = structlog.get_logger()

LIVE_SECONDS = 7 * 86400
MOST_THREADS = 50
BURST = 6
PACE_SECONDS = 2.0
"""Between look-ups after the first few, which leaves some of Slack's allowance for other uses."""
MARK_SECONDS = 60
OVERLAP_SECONDS = 180
"""A dead socket takes a while to show, and clocks differ. What is fetched twice is stored once."""


class CatchingUp:
    """The cursor is a time up to which nothing was missed."""

    def __init__(self, api: Api, inbox: Inbox, *, agent_pane: bool) -> None:
        self.connected = False
        self.connected_at = 0.0
        self._api = api
        self._inbox = inbox
        self._agent_pane = agent_pane
        self._gap = asyncio.Event()
        self._heard: dict[tuple[str, str], float] = {}
        self._look_ups = 0
        self._running = False

    def reconnected(self) -> None:
        self.connected, self.connected_at = True, time.time()
        self._gap.set()

    def heard(self, event: Inbound) -> None:
        """Told of each message that Slack delivers, so that an older one is not acted on after it."""
        if self._running and not (event.from_bot or event.slash or event.button or event.revision):
            self._heard[event.place, event.thread] = max(self._latest(event), float(event.message))

    def _latest(self, event: Inbound) -> float:
        return self._heard.get((event.place, event.thread), 0)

    async def run(self) -> None:
        self._running = True
        try:
            await self._keep_up()
        finally:
            self._running = self.connected = False

    async def _keep_up(self) -> None:
        await self._gap.wait()
        while True:
            began, gap = time.time(), self._gap.is_set()
            self._gap.clear()
            try:
                if gap and (cursor := await self._inbox.cursor()):
                    await self._fetch_since(float(cursor) - OVERLAP_SECONDS)
                if self.connected:
                    self._heard = {thread: ts for thread, ts in self._heard.items() if ts > began - OVERLAP_SECONDS}
                    await self._inbox.accept([], str(began))
            except Exception as error:
                log.warning("catching up with Slack has to wait", cause=str(error))
                if gap:
                    self._gap.set()
                await asyncio.sleep(MARK_SECONDS / 4)
            with suppress(TimeoutError):
                async with asyncio.timeout(MARK_SECONDS):
                    await self._gap.wait()

    async def _fetch_since(self, since: float) -> None:
        live = await self._inbox.live_threads(since - LIVE_SECONDS, MOST_THREADS)
        self._look_ups = 0
        # A thread's place too, for the mentions that would have begun new ones.
        for place, thread in dict.fromkeys(each for one in live for each in (one, (one[0], ""))):
            found = await self._messages(place, thread, since)
            # With its replies, one of which may take it back.
            for root in [each["ts"] for each in found if each.get("reply_count") and (place, each["ts"]) not in live]:
                found += await self._messages(place, root, since)
            if missed := self._events(place, found, await self._api.identity()):
                await self._inbox.accept(missed)

    async def _messages(self, place: str, thread: str, since: float) -> list[Json]:
        self._look_ups += 1
        if self._look_ups > BURST:
            await asyncio.sleep(PACE_SECONDS)
        while True:
            try:
                found = [m async for m in history.messages(self._api, place, thread, oldest=f"{since:.6f}")]
                return [message for message in found if float(message["ts"]) > since]
            except RateLimited as limited:
                await asyncio.sleep(limited.seconds)
            except Refused as refusal:
                log.warning("can't catch up with a Slack thread", place=place, cause=str(refusal))
                return []

    def _events(self, place: str, found: list[Json], me: Me) -> list[Inbound]:
        missed: list[Inbound] = []
        for raw in sorted(found, key=lambda message: float(message["ts"])):
            with suppress(ValueError):
                if (said := Normaliser(me.user, self._agent_pane).message(place, raw)) and not me.wrote(raw):
                    said = replace(said, overtaken=float(said.message) < self._latest(said))
                    missed += [replace(said, revision=""), said] if said.revision else [said]
        return missed
