"""The signs that the bot is at it: a reaction on a message, and a thread's status in the agent pane."""

import time
from collections.abc import Mapping
from typing import Any

import structlog

from channels.base import ChannelEvent, Inbound, RateLimited, Refused, Unreachable, WorkState
from channels.slack.api import SlackApi
from channels.slack.conversations import is_direct
from channels.slack.rate_limits import TIER_3_PER_MINUTE

log = structlog.get_logger()

RENEW_SECONDS = 60
PAUSE_AFTER_REFUSAL = 600
_STATUS = {"working": "processing", "waiting": "suspended"}
_FOR_THE_WHOLE_APP = ("missing_scope", "feature_disabled", "not_authorized", "unknown_method")


class SlackStatusIndicator:
    """None is worth a wait, so one that Slack does not take is left out."""

    def __init__(self, api: SlackApi, *, agent_pane: bool) -> None:
        self._api = api
        self._agent_pane = agent_pane
        self._work: Mapping[tuple[str, str], WorkState] = {}
        self._paused: dict[str, float] = {}
        self._statuses: dict[tuple[str, str], tuple[str, float]] = {}

    async def acknowledge(self, event: Inbound) -> None:
        if not (event.slash or event.button or self._api.usage.seconds_until_below("reactions_add", TIER_3_PER_MINUTE)):
            await self._try("reactions_add", channel=event.place, timestamp=event.message, name="eyes")

    def status_of(self, place: str, thread: str) -> str | None:
        """What the pane should show as of now. It is told again afterwards, in case that changes meanwhile."""
        if (place, thread) not in self._statuses:
            return None
        self._statuses[place, thread] = "unknown", 0
        return _STATUS.get(self._work.get((place, thread), ""), "active")

    def on_event(self, event: ChannelEvent) -> None:
        """At a stop, the pane may show a status from before a crash, and keeps it until it is told otherwise."""
        if self._agent_pane and isinstance(event, Inbound) and event.button:
            self._statuses.setdefault((event.place, event.thread), ("processing", 0))

    async def show_work(self, threads: Mapping[tuple[str, str], WorkState]) -> None:
        self._work = threads
        for place, thread in {*threads, *self._statuses}:
            if not (self._agent_pane and thread and is_direct(place)):
                self._statuses.pop((place, thread), None)
                continue
            status = _STATUS.get(threads.get((place, thread), ""), "active")
            shown, at = self._statuses.get((place, thread), ("", 0))
            stale = status == "processing" and time.monotonic() > at + RENEW_SECONDS
            if (status != shown or stale) and await self._try(
                "agents_sessions_setStatus", channel_id=place, thread_ts=thread, status=status
            ):
                self._statuses[place, thread] = status, time.monotonic()
                if status == "active":
                    del self._statuses[place, thread]

    async def _try(self, method: str, **arguments: Any) -> bool:
        """False if it is worth another try."""
        if time.monotonic() < self._paused.get(method, 0):
            return False
        try:
            await self._api.call(method, **arguments)
        except (RateLimited, Unreachable) as error:
            self._paused[method] = time.monotonic() + (error.seconds or 1)
            return False
        except Refused as refusal:
            if str(refusal) in _FOR_THE_WHOLE_APP:
                log.warning("Slack does not let the app show that it works", method=method, cause=str(refusal))
                self._paused[method] = time.monotonic() + PAUSE_AFTER_REFUSAL
        return True
