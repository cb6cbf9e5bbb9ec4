"""How many requests wait because every slot is spoken for."""

from dataclasses import dataclass

from sqlalchemy import Connection

from storage import sessions


@dataclass(frozen=True)
class Backlog:
    """People have one backlog, and each webhook route has its own, so that none can fill another's."""

    slots: int
    """How many turns can talk to a model at once."""
    most: int

    def excess(self, conn: Connection, now: float, automation: str = "") -> int:
        """How many of people's requests wait, or of this route's, if that has reached the limit. Else 0.

        It counts the requests of all replicas.
        """
        waiting = sessions.count_due(conn, now, automation) - self.slots
        return waiting if waiting >= self.most else 0
