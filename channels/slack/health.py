"""Tracks whether Slack's Web API works, from the outcome of each call."""

import time

OUTAGE_SECONDS = 5.0
"""Calls must fail for this long, with no success in between, before that counts as an outage."""
PROBE_SECONDS = 10.0
RETRY_SECONDS = 2.0


class SlackApiHealth:
    """The state of Slack's Web API for one app. `problem` is set during an outage, or while the token is refused."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._failing_since: float | None = None
        self._last_outcome_at = time.monotonic()

    @property
    def failing(self) -> bool:
        """Whether the latest call failed, even if that is no outage yet."""
        return self._failing_since is not None

    @property
    def seconds_until_probe(self) -> float:
        """How long until a call should be made just to learn how Slack is doing."""
        return self._last_outcome_at + (RETRY_SECONDS if self.failing else PROBE_SECONDS) - time.monotonic()

    def record_answer(self) -> None:
        self.problem = None
        self._failing_since = None
        self._last_outcome_at = time.monotonic()

    def record_failure(self, cause: str) -> None:
        now = self._last_outcome_at = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        elif now - self._failing_since >= OUTAGE_SECONDS:
            self.problem = cause

    def record_refused_token(self, code: str) -> None:
        self.record_failure(code)
        self.problem = f"Slack refuses the bot token ({code})"
