"""The last step of setting up a sandbox, taken after the sandbox exists and before anything runs in it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from agent.sandbox.base import CommandStartError
from agent.sandbox.masks import Fingerprint, PathMasks
from agent.sandbox.network import bridge
from agent.sandbox.network.host_policy import HostPolicy
from agent.sandbox.network.proxy import SandboxProxy
from agent.util import process_tree


async def _pids_in_tree(pid: int) -> Sequence[int]:
    return [process.pid for process in process_tree.list_processes(pid)]


@dataclass(frozen=True, kw_only=True)
class SandboxFinalSetup:
    """Verifies the mounts of a sandbox that has just started, and connects its network to the proxy."""

    folder: Path
    masks: PathMasks
    initial_fingerprint: Fingerprint | None
    """The fingerprint of the masked paths before the sandbox was started."""
    policy: HostPolicy | None
    """None if the sandbox gets no proxy."""
    on_refusal: Callable[[str], None]
    """Called with the reason when the proxy does not make a connection."""
    find_pids: Callable[[int], Awaitable[Sequence[int]]] = _pids_in_tree
    """Returns the ids of the sandbox's processes, given the id of the process that the bot started."""

    @asynccontextmanager
    async def apply(self, pid: int) -> AsyncIterator[None]:
        """Check the mounts, and serve the sandbox's network until the block ends. Raises `CommandStartError`."""
        if self.initial_fingerprint is None or self.initial_fingerprint != await self.masks.fingerprint(self.folder):
            raise CommandStartError("the folder changed while its sandbox was being set up. Try again")
        if not self.policy:
            yield
            return
        async with bridge.serve_sandbox(
            SandboxProxy(self.policy, self.on_refusal), await self.find_pids(pid), self.folder
        ):
            yield
