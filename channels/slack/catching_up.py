"""After an outage, fetches what was said meanwhile in the threads that are in use. Slack only retries for minutes."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

import structlog

from channels.contract import Inbound, Inbox, RateLimited, Refused
from channels.slack import history
from channels.slack.api import Api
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
        self._api = api
        self._inbox = inbox
        self._agent_pane = agent_pane
        self._gap = asyncio.Event()

    def reconnected(self) -> None:
        self.connected = True
        self._gap.set()

    async def run(self) -> None:
        await self._gap.wait()
        while True:
            began, gap = time.time(), self._gap.is_set()
            self._gap.clear()
            try:
                if gap and (cursor := await self._inbox.cursor()):
                    await self._fetch_since(float(cursor) - OVERLAP_SECONDS)
                if self.connected:
                    await self._inbox.accept([], str(began))
            except Exception as error:
                log.warning("catching up with Slack has to wait", cause=str(error))
                if gap:
                    self._gap.set()
                await asyncio.sleep(MARK_SECONDS / 4)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._gap.wait(), MARK_SECONDS)

    async def _fetch_since(self, since: float) -> None:
        live = await self._inbox.live_threads(since - LIVE_SECONDS, MOST_THREADS)
        # A thread's place too, for the mentions that would have begun new ones.
        for number, (place, thread) in enumerate(dict.fromkeys(each for one in live for each in (one, (one[0], "")))):
            await asyncio.sleep(PACE_SECONDS * (number >= BURST))
            if missed := await self._missed(place, thread, since):
                await self._inbox.accept(missed)

    async def _missed(self, place: str, thread: str, since: float) -> list[Inbound]:
        me = await self._api.identity()
        while True:
            try:
                found = [m async for m in history.messages(self._api, place, thread, oldest=f"{since:.6f}")]
                break
            except RateLimited as limited:
                await asyncio.sleep(limited.seconds)
            except Refused as refusal:
                log.warning("can't catch up with a Slack thread", place=place, cause=str(refusal))
                return []
        missed: list[Inbound] = []
        for raw in sorted(found, key=lambda message: float(message["ts"])):
            with suppress(ValueError):
                said = Normaliser(me.user, self._agent_pane).message(place, raw)
                if said and float(said.message) > since and not me.wrote(raw):
                    missed += [replace(said, revision=""), said] if said.revision else [said]
        return missed
