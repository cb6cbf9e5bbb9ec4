"""The last step of setting a sandbox up, which is taken once the sandbox exists and before anything runs in it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from agent.sandbox import network, trees
from agent.sandbox.contract import Unavailable
from agent.sandbox.covers import Covers, Stamp
from agent.sandbox.hosts import HostPolicy
from agent.sandbox.proxy import Proxy

_CHANGED = "the folder changed while its sandbox was being set up. Try again"


async def _descendants(pid: int) -> Sequence[int]:
    return [each.pid for each in trees.of(pid)]


@dataclass(frozen=True)
class Isolation:
    folder: Path
    covers: Covers
    stamp: Stamp | None
    """Taken before the sandbox was started."""
    hosts: HostPolicy | None
    note: Callable[[str], None]
    processes: Callable[[int], Awaitable[Sequence[int]]] = _descendants
    """Gives the sandbox's processes, from the id of the process that the bot started."""

    @asynccontextmanager
    async def completed(self, pid: int) -> AsyncIterator[None]:
        """Check the mounts, and serve the sandbox's network until the block ends. Raises `Unavailable`."""
        if self.stamp is None or self.stamp != await self.covers.stamp(self.folder):
            raise Unavailable(_CHANGED)
        proxy = Proxy(self.hosts, self.note) if self.hosts else None
        async with network.connected(proxy, await self.processes(pid), self.folder) if proxy else nullcontext():
            yield
