"""The connections to model servers and MCP servers. One whose settings have not changed outlasts a reload."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar


class ManagedConnection(Protocol):
    async def run(self) -> None: ...

    @property
    def busy(self) -> bool:
        """Whether a call is under way."""


S = TypeVar("S")
C = TypeVar("C", bound=ManagedConnection)


class ConnectionSet(Generic[S, C]):
    def __init__(self, group: asyncio.TaskGroup, connect: Callable[[str, S], C], calm_seconds: float) -> None:
        """One that is no longer wanted is closed once it has had no call for `calm_seconds`."""
        self._group = group
        self._calm_seconds = calm_seconds
        self._connect = connect
        self._open: dict[str, tuple[S, C, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def get(self, wanted: Mapping[str, S]) -> dict[str, C]:
        for name, (settings, connection, task) in list(self._open.items()):
            if wanted.get(name) != settings:
                del self._open[name]
                self._own(self._group.create_task(_retire(connection, task, self._calm_seconds)))
        for name in wanted.keys() - self._open.keys():
            connection = self._connect(name, wanted[name])
            self._open[name] = wanted[name], connection, self._own(self._group.create_task(connection.run()))
        return {name: self._open[name][1] for name in wanted}

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _own(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _retire(connection: ManagedConnection, running: asyncio.Task[None], calm_seconds: float) -> None:
    calm = 0.0
    while calm < calm_seconds:
        await asyncio.sleep(0.5)
        calm = 0 if connection.busy else calm + 0.5
    running.cancel()
