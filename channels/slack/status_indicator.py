"""Shows on Slack that the bot is working: a reaction on the message, and a thread's status in the agent pane."""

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
_APP_WIDE_ERRORS = ("missing_scope", "feature_disabled", "not_authorized", "unknown_method")


class SlackStatusIndicator:
    """Sets reactions and statuses. None is worth waiting for, so one that Slack does not accept is skipped."""

    def __init__(self, api: SlackApi, *, agent_pane: bool) -> None:
        self._api = api
        self._agent_pane = agent_pane
        self._work: Mapping[tuple[str, str], WorkState] = {}
        self._paused_until: dict[str, float] = {}
        self._statuses: dict[tuple[str, str], tuple[str, float]] = {}
        """For each (place, thread), the status that the pane shows and when it was set."""

    async def acknowledge(self, event: Inbound) -> None:
        """React with 👀, unless there is no message to react to or the rate limit has no room."""
        if event.slash or event.button or self._api.usage.seconds_until_below("reactions_add", TIER_3_PER_MINUTE):
            return
        await self._try_call("reactions_add", channel=event.place, timestamp=event.message, name="eyes")

    def status_of(self, place: str, thread: str) -> str | None:
        """Return what the pane should show now. The next `show_work` sets it again, in case it changes meanwhile."""
        if (place, thread) not in self._statuses:
            return None
        self._statuses[place, thread] = "unknown", 0
        return _STATUS.get(self._work.get((place, thread), ""), "active")

    def on_event(self, event: ChannelEvent) -> None:
        """Have the status reset after a Stop click. The pane may still show one from before a crash, and keeps it."""
        if self._agent_pane and isinstance(event, Inbound) and event.button:
            self._statuses.setdefault((event.place, event.thread), ("processing", 0))

    async def show_work(self, threads: Mapping[tuple[str, str], WorkState]) -> None:
        """Bring the agent pane's statuses in line with the work in these threads."""
        self._work = threads
        for place, thread in {*threads, *self._statuses}:
            if not (self._agent_pane and thread and is_direct(place)):
                self._statuses.pop((place, thread), None)
                continue
            status = _STATUS.get(threads.get((place, thread), ""), "active")
            shown, shown_at = self._statuses.get((place, thread), ("", 0))
            needs_renewal = status == "processing" and time.monotonic() > shown_at + RENEW_SECONDS
            if status == shown and not needs_renewal:
                continue
            if await self._try_call("agents_sessions_setStatus", channel_id=place, thread_ts=thread, status=status):
                self._statuses[place, thread] = status, time.monotonic()
                if status == "active":
                    del self._statuses[place, thread]

    async def _try_call(self, method: str, **arguments: Any) -> bool:
        """Make a call whose failure does not matter much. Return False if it is worth trying again later."""
        if time.monotonic() < self._paused_until.get(method, 0):
            return False
        try:
            await self._api.call(method, **arguments)
        except (RateLimited, Unreachable) as error:
            self._paused_until[method] = time.monotonic() + (error.seconds or 1)
            return False
        except Refused as refusal:
            if str(refusal) in _APP_WIDE_ERRORS:
                log.warning("Slack does not let the app show that it works", method=method, cause=str(refusal))
                self._paused_until[method] = time.monotonic() + PAUSE_AFTER_REFUSAL
        return True
