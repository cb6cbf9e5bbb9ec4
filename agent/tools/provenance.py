"""Collects what one running call copies, so that its result is stored with the right origin."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection

from storage.records import Copy, Origin, combined


@dataclass
class Provenance:
    """Collects the stored content and chat messages that one running call copies into its result.

    The result is stored with this record, which later decides who may see it and when it is deleted.
    """

    may_see: Callable[[Connection, Origin], bool] = lambda _, origin: not origin
    """Tells whether all of the turn's authors may see stored content of an origin."""
    origin: Origin = ()
    copies: list[Copy] = field(default_factory=list)

    def inherit(self, origin: Origin) -> None:
        """Record that the result holds content of this origin, and so has the same restrictions."""
        self.origin = combined(self.origin, origin)
