"""Counts the calls of each Web API method in the last minute, which is how Slack limits them."""

import time
from collections import defaultdict, deque

WINDOW_SECONDS = 60.0
TIER_3_PER_MINUTE = 50
"""The limit of most methods, such as those that read history and add reactions."""
_MOST_COUNTED = 100


class SlackCallCounter:
    def __init__(self) -> None:
        self._calls: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MOST_COUNTED))
        self._paused_until: defaultdict[str, float] = defaultdict(float)

    def count(self, method: str) -> None:
        self._calls[method].append(time.monotonic())

    def pause(self, method: str, seconds: float) -> None:
        """Records a 429's `Retry-After`."""
        self._paused_until[method] = time.monotonic() + max(seconds, 1)

    def seconds_until_below(self, method: str, most: int, minutes: float = 1) -> float:
        """How long until a further call keeps the method within `most` calls in so many minutes. 0 if it does now."""
        calls = self._calls[method]
        free_at = calls[-most] + minutes * WINDOW_SECONDS if len(calls) >= most else 0
        return max(0, max(free_at, self._paused_until[method]) - time.monotonic())
