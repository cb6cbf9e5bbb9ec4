"""A circuit breaker: a model that keeps failing is passed over for a while. Callers pass the time in."""

from agent.models.contract import Fault

FAILURES = 5
REST_SECONDS = 30.0


class Breaker:
    def __init__(self) -> None:
        self.told_to_wait_until = 0.0
        self.told_to_wait_for = Fault.RATE_LIMITED
        self._failures = 0
        self._resting_until = 0.0

    @property
    def tripped(self) -> bool:
        return self._failures >= FAILURES

    def admits(self, now: float) -> bool:
        """After each rest, one call goes through to see."""
        if now < self._resting_until:
            return False
        if self.tripped:
            self._resting_until = now + REST_SECONDS
        return True

    def succeeded(self) -> None:
        self._failures, self._resting_until = 0, 0.0

    def failed(self, now: float) -> None:
        self._failures += 1
        if self.tripped:
            self._resting_until = now + REST_SECONDS

    def forgive(self, now: float) -> None:
        """The server shows signs of life. After its rest it counts as well, until the next failure."""
        if self.tripped and now >= self._resting_until:
            self._failures = FAILURES - 1
