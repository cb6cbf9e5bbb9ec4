"""The connections to model servers and MCP servers. One whose settings have not changed outlasts a reload."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

CALM_SECONDS = 5.0
"""Longer than the pause before a retry, and than the time between a call's commit and its start."""


class Connection(Protocol):
    async def run(self) -> None: ...

    @property
    def busy(self) -> bool:
        """Whether a call is under way."""


S = TypeVar("S")
C = TypeVar("C", bound=Connection)


class Connections(Generic[S, C]):
    def __init__(self, group: asyncio.TaskGroup, connect: Callable[[str, S], C]) -> None:
        self._group = group
        self._connect = connect
        self._open: dict[str, tuple[S, C, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def get(self, wanted: Mapping[str, S]) -> dict[str, C]:
        """Those that are no longer wanted are closed once their calls have ended."""
        for name, (settings, connection, task) in list(self._open.items()):
            if wanted.get(name) != settings:
                del self._open[name]
                self._own(self._group.create_task(_retire(connection, task)))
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


async def _retire(connection: Connection, running: asyncio.Task[None]) -> None:
    calm = 0.0
    while calm < CALM_SECONDS:
        await asyncio.sleep(0.1)
        calm = 0 if connection.busy else calm + 0.1
    running.cancel()
