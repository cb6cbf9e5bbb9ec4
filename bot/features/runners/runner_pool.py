"""The runner processes of this machine: one for each session, kept while it is in use."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bot.features.runners.acp_connection import AcpAgentError, AcpConnection


class RunnerPool:
    """Keeps a runner process for each agent and session, and limits how many an agent has."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._connections: dict[tuple[str, str], AcpConnection] = {}
        self._tasks: dict[AcpConnection, asyncio.Task[None]] = {}

    @contextmanager
    def borrow(
        self, agent: str, session_id: str, new: AcpConnection, is_reusable: Callable[[AcpConnection], bool]
    ) -> Iterator[AcpConnection]:
        """Yield the session's connection if it `is_reusable`.

        Otherwise start and yield `new`, which the caller must open.
        """
        key = (agent, session_id)
        connection = self._connections.get(key)
        if not (connection and connection.is_alive and connection.idle_since and is_reusable(connection)):
            replaced = [connection] if connection else self._evict_if_full(agent, new.settings.max_processes)
            connection = self._connections[key] = new
            self._start(key, new, replaced)
        connection.idle_since = None
        try:
            yield connection
        finally:
            connection.idle_since = time.monotonic()
            # A process that never got a prompt is not worth keeping.
            if not connection.sent_up_to and connection in self._tasks:
                self._tasks[connection].cancel()

    async def close(self) -> None:
        await self._stop(list(self._tasks))

    def _evict_if_full(self, agent: str, max_processes: int) -> list[AcpConnection]:
        """If the agent is at its limit, remove and return its longest idle connection.

        Raises `AcpAgentError` if none is idle.
        """
        others = {key: connection for key, connection in self._connections.items() if key[0] == agent}
        if len(others) < max_processes:
            return []
        idle = [(connection.idle_since, key) for key, connection in others.items() if connection.idle_since]
        if not idle:
            raise AcpAgentError(f"all {max_processes} of its processes are at work. Try again later")
        return [self._connections.pop(min(idle)[1])]

    def _start(self, key: tuple[str, str], connection: AcpConnection, replaced: list[AcpConnection]) -> None:
        """Start a connection's process, after the processes that it replaces have ended."""

        async def run() -> None:
            await self._stop(replaced)
            await connection.run()

        def forget(_: object) -> None:
            del self._tasks[connection]
            if self._connections.get(key) is connection:
                del self._connections[key]

        self._tasks[connection] = self._group.create_task(run())
        self._tasks[connection].add_done_callback(forget)

    async def _stop(self, connections: list[AcpConnection]) -> None:
        if tasks := [self._tasks[connection] for connection in connections if connection in self._tasks]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
