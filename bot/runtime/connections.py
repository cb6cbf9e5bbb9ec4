"""A set of long-lived connections, such as those to model servers, that follows the config through reloads."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

_POLL_SECONDS = 0.5


class ManagedConnection(Protocol):
    """A connection that a `ConnectionSet` can start and stop."""

    async def run(self) -> None:
        """Keep the connection open until it is cancelled."""

    @property
    def busy(self) -> bool:
        """Whether a call is under way."""


SettingsT = TypeVar("SettingsT")
ConnectionT = TypeVar("ConnectionT", bound=ManagedConnection)


@dataclass
class _Entry(Generic[SettingsT, ConnectionT]):
    settings: SettingsT
    connection: ConnectionT
    task: asyncio.Task[None] | None = None


class ConnectionSet(Generic[SettingsT, ConnectionT]):
    """Named connections. A connection whose settings have not changed stays open through a reload.

    A change takes two steps, `prepare` and `activate`, so that a config which is refused in between changes nothing.
    A connection that is no longer wanted is closed once it has had no call for `idle_seconds`.
    """

    def __init__(
        self, group: asyncio.TaskGroup, connect: Callable[[str, SettingsT], ConnectionT], idle_seconds: float
    ) -> None:
        self._group = group
        self._connect = connect
        self._idle_seconds = idle_seconds
        self._active: dict[str, _Entry[SettingsT, ConnectionT]] = {}
        self._prepared: dict[str, _Entry[SettingsT, ConnectionT]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def prepare(self, wanted: Mapping[str, SettingsT]) -> dict[str, ConnectionT]:
        """Return a connection for each name: the running one if its settings are the same, or else a new one."""
        self._prepared = {}
        for name, settings in wanted.items():
            entry = self._active.get(name)
            if not entry or entry.settings != settings:
                entry = _Entry(settings, self._connect(name, settings))
            self._prepared[name] = entry
        return {name: entry.connection for name, entry in self._prepared.items()}

    def activate(self) -> None:
        """Start the new connections of the last `prepare`, and begin to close those that it did not return."""
        for name, entry in self._active.items():
            if entry.task and self._prepared.get(name) is not entry:
                self._start(self._close_when_idle(entry.connection, entry.task))
        self._active = self._prepared
        for entry in self._active.values():
            entry.task = entry.task or self._start(entry.connection.run())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._group.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _close_when_idle(self, connection: ManagedConnection, task: asyncio.Task[None]) -> None:
        idle_for = 0.0
        while idle_for < self._idle_seconds:
            await asyncio.sleep(_POLL_SECONDS)
            idle_for = 0 if connection.busy else idle_for + _POLL_SECONDS
        task.cancel()
