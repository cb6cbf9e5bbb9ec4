"""Limits the reading of channels to a share of Slack's rate limits, so that answering always has the rest."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from channels.base import RateLimited
from channels.slack.api import Json, SlackApi
from channels.slack.rate_limits import SlackCallCounter

SHARE_BY_METHOD = {"conversations_members": 80}
DEFAULT_SHARE = 42
"""Reading's share of the 50 calls a minute that most methods allow."""
BULK_SHARE = 32
"""Reading whole channels gets a smaller share, so that a search leaves some calls for following a link."""
OTHER_CALLS = 4
"""This many calls for other purposes, such as the backfill, do not count against the share."""
MAX_WAIT_SECONDS = 10.0


class ReadRateLimiter:
    """Wraps `SlackApi.call` for the history reader, and delays the calls that would exceed reading's share."""

    def __init__(self, api: SlackApi) -> None:
        self._api = api
        self._own_calls = SlackCallCounter()

    async def call(self, method: str, *, bulk: bool = False, **arguments: Any) -> Json:
        """Call Slack once there is room. Raise `RateLimited` if that would take more than `MAX_WAIT_SECONDS`."""
        share = SHARE_BY_METHOD.get(method, DEFAULT_SHARE)
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while True:
            wait = max(
                self._own_calls.seconds_until_below(method, BULK_SHARE if bulk else share),
                self._api.usage.seconds_until_below(method, share + OTHER_CALLS),
            )
            if wait and time.monotonic() + wait > deadline:
                raise RateLimited(round(wait))
            if wait:
                await asyncio.sleep(wait)
                continue
            self._own_calls.count(method)
            with suppress(RateLimited):
                return await self._api.call(method, **arguments)
