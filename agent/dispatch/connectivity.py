"""Tracks how long the database has been reachable, so that an outage is not mistaken for the death of a replica."""

import time


class ConnectivityTracker:
    """Tracks how long this replica's heartbeats have reached the database without a break.

    A database outage silences every replica. After an outage, each replica therefore gets the whole of `dead_after`
    again before another may declare it dead.
    """

    def __init__(self, dead_after: float) -> None:
        self._dead_after = dead_after
        self._last_heartbeat_at: float | None = None
        self._reconnected_at = float("-inf")

    @property
    def is_stable(self) -> bool:
        """Whether the connection has been good for long enough to treat another replica's silence as its death."""
        now = time.monotonic()
        return not self._is_in_outage(now) and now - self._reconnected_at > self._dead_after

    def record_heartbeat(self) -> None:
        """Record that a heartbeat has just been written."""
        now = time.monotonic()
        if self._is_in_outage(now):
            self._reconnected_at = now
        self._last_heartbeat_at = now

    def _is_in_outage(self, now: float) -> bool:
        return now - (self._last_heartbeat_at or now) >= self._dead_after / 2
