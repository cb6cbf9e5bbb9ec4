"""The platforms' own groups of people, read again whenever they are about to matter."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass

import structlog

log = structlog.get_logger()

FRESH_SECONDS = 10.0
TRUSTED_SECONDS = 600.0
"""How long the last reading stands in while the platform can't be asked."""
PATIENCE_SECONDS = 3.0

Members = Mapping[str, Collection[str]]


@dataclass
class _Source:
    read: Callable[[], Awaitable[Members]]
    members: Members | None = None
    read_at: float = float("-inf")


class Groups:
    def __init__(self, named: Collection[str] = ()) -> None:
        """`named` are the groups that the config names, as in `slack:@sre`. With none, nothing is ever read."""
        self._named = named
        self._sources: list[_Source] = []
        self._tried_at = float("-inf")
        self._reading = asyncio.Lock()

    def add_source(self, read: Callable[[], Awaitable[Members]]) -> None:
        if self._named:
            self._sources.append(_Source(read))

    @property
    def complete(self) -> bool:
        return all(source.members is not None for source in self._sources)

    def members(self, group: str) -> list[str]:
        return [person for source in self._sources for person in (source.members or {}).get(group, ())]

    async def refresh(self) -> None:
        if not self._sources:
            return
        async with self._reading:
            if time.monotonic() - self._tried_at >= FRESH_SECONDS:
                first = not self.complete
                await asyncio.gather(*map(self._read, self._sources))
                self._tried_at = time.monotonic()
                if first and self.complete and (empty := [name for name in self._named if not self.members(name)]):
                    log.warning("the config names user groups that are empty or do not exist", groups=empty)

    async def _read(self, source: _Source) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                source.members, source.read_at = await source.read(), time.monotonic()
        except Exception as error:
            log.warning("can't read the user groups", cause=str(error) or type(error).__name__)
            if time.monotonic() - source.read_at > TRUSTED_SECONDS:
                source.members = None
