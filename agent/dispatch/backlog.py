"""The limit on how many requests may wait for a free model slot."""

from dataclasses import dataclass

from sqlalchemy import Connection

from storage.queries import sessions


@dataclass(frozen=True)
class BacklogLimit:
    """The limit on requests that wait because every model slot is in use.

    People share one backlog, and each webhook route has its own, so that none of them can fill another's.
    """

    slots: int
    """How many turns can call a model at once."""
    max_waiting: int

    def waiting_if_full(self, conn: Connection, now: float, automation: str = "") -> int:
        """Return how many requests are waiting if the backlog is full, and 0 otherwise.

        It counts people's requests, or those of the webhook route `automation`, across all replicas.
        """
        waiting = sessions.count_due(conn, now, automation) - self.slots
        return waiting if waiting >= self.max_waiting else 0
