"""Counts the calls of each Web API method in the last minute, which is how Slack limits them."""

import time
from collections import defaultdict, deque

WINDOW_SECONDS = 60.0
TIER_3_PER_MINUTE = 50
"""The limit of most methods, such as those that read history and add reactions."""
_MAX_COUNTED = 100


class SlackCallCounter:
    """Remembers the recent calls of each method, and the pauses that Slack has asked for."""

    def __init__(self) -> None:
        self._calls: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MAX_COUNTED))
        self._paused_until: defaultdict[str, float] = defaultdict(float)

    def count(self, method: str) -> None:
        self._calls[method].append(time.monotonic())

    def pause(self, method: str, seconds: float) -> None:
        """Record the `Retry-After` of a 429."""
        self._paused_until[method] = time.monotonic() + max(seconds, 1)

    def seconds_until_below(self, method: str, most: int, minutes: float = 1) -> float:
        """Return how long until one more call keeps the method within `most` calls in `minutes`. 0 means now."""
        calls = self._calls[method]
        free_at = calls[-most] + minutes * WINDOW_SECONDS if len(calls) >= most else 0
        return max(0, max(free_at, self._paused_until[method]) - time.monotonic())
