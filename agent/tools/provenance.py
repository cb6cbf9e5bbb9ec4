"""Collects what one running call copies, so that its result is stored with the right origin."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection

from storage.records import Copy, Origin, combined


@dataclass
class Provenance:
    may_see: Callable[[Connection, Origin], bool] = lambda _, origin: not origin
    """Whether all of the turn's authors may see stored content of that origin."""
    origin: Origin = ()
    copies: list[Copy] = field(default_factory=list)

    def inherit(self, origin: Origin) -> None:
        """Note that the result holds content of this origin."""
        self.origin = combined(self.origin, origin)
