"""Collects what one running call copies, so that its result is stored with the right origin."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection

from storage.records import Copy, Origin, Restriction, combined


@dataclass
class Provenance:
    may_see: Callable[[Connection, Origin], bool] = lambda _, origin: not origin
    """Whether all of the turn's authors may see stored content of that origin."""
    origin: Origin = ()
    copies: list[Copy] = field(default_factory=list)

    def restrict(self, restriction: Restriction) -> None:
        self.origin = combined(self.origin, (restriction,))

    def inherit(self, conn: Connection, origin: Origin) -> bool:
        """Note that the result will hold stored content of this origin. False if the turn may not see that content."""
        if allowed := self.may_see(conn, origin):
            self.origin = combined(self.origin, origin)
        return allowed
