"""A cache of the chat platforms' own user groups, such as `slack:@sre`, for the rules that name them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass

import structlog

log = structlog.get_logger()

FRESH_SECONDS = 10.0
"""How long after one refresh the next one does nothing."""
TRUSTED_SECONDS = 600.0
"""How long the last known members are still used while the platform cannot be reached."""
TIMEOUT_SECONDS = 3.0

GroupMembers = Mapping[str, Collection[str]]
"""The ids of the members of each group."""


@dataclass
class _Source:
    read: Callable[[], Awaitable[GroupMembers]]
    members: GroupMembers | None = None
    read_at: float = float("-inf")


class UserGroups:
    """Caches the members of the platforms' user groups. Call `refresh` just before a decision that depends on them."""

    def __init__(self, named: Collection[str] = ()) -> None:
        """`named` are the groups that the config mentions. If there are none, no platform is ever asked."""
        self._named = named
        self._sources: list[_Source] = []
        self._tried_at = float("-inf")
        self._refresh_lock = asyncio.Lock()

    def add_source(self, read: Callable[[], Awaitable[GroupMembers]]) -> None:
        """Register the function that reads one account's groups."""
        if self._named:
            self._sources.append(_Source(read))

    @property
    def is_complete(self) -> bool:
        """Whether the groups of every source are known."""
        return all(source.members is not None for source in self._sources)

    def members(self, group: str) -> list[str]:
        return [person for source in self._sources for person in (source.members or {}).get(group, ())]

    async def refresh(self) -> None:
        """Read the groups again, unless that was tried a moment ago. A failure is logged and not raised."""
        if not self._sources:
            return
        async with self._refresh_lock:
            if time.monotonic() - self._tried_at < FRESH_SECONDS:
                return
            was_complete = self.is_complete
            await asyncio.gather(*map(self._read, self._sources))
            self._tried_at = time.monotonic()
            if self.is_complete and not was_complete:
                self._warn_of_empty_groups()

    async def _read(self, source: _Source) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                source.members = await source.read()
                source.read_at = time.monotonic()
        except Exception as error:
            log.warning("can't read the user groups", cause=str(error) or type(error).__name__)
            if time.monotonic() - source.read_at > TRUSTED_SECONDS:
                source.members = None

    def _warn_of_empty_groups(self) -> None:
        empty = [name for name in self._named if not self.members(name)]
        if empty:
            log.warning("the config names user groups that are empty or do not exist", groups=empty)
