"""A circuit breaker, which makes callers skip a model that keeps failing."""

from agent.llm.base import TemporaryFault

FAILURES_TO_TRIP = 5
COOL_DOWN_SECONDS = 30.0


class CircuitBreaker:
    """Counts one model's failures in a row, and trips when there are too many. Callers pass the time in."""

    def __init__(self) -> None:
        self.retry_at = 0.0
        """The monotonic time until which the server has asked for a pause, as with `Retry-After`."""
        self.retry_reason = TemporaryFault.RATE_LIMITED
        """The fault with which the server asked for that pause."""
        self._failures = 0
        self._cool_down_until = 0.0

    @property
    def tripped(self) -> bool:
        return self._failures >= FAILURES_TO_TRIP

    def allows_call(self, now: float) -> bool:
        """Whether the model may be called now. A tripped breaker lets one trial call through after each cool-down."""
        if now < self._cool_down_until:
            return False
        if self.tripped:
            self._cool_down_until = now + COOL_DOWN_SECONDS
        return True

    def record_success(self) -> None:
        self._failures = 0
        self._cool_down_until = 0.0

    def record_failure(self, now: float) -> None:
        self._failures += 1
        if self.tripped:
            self._cool_down_until = now + COOL_DOWN_SECONDS

    def record_health_check(self, now: float) -> None:
        """Note that the server answered a health check.

        If the cool-down is over, this closes the breaker. One more failure trips it again.
        """
        if self.tripped and now >= self._cool_down_until:
            self._failures = FAILURES_TO_TRIP - 1
