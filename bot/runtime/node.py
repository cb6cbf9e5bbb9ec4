"""The single-process deployment, in which this process runs every account.

`bot.cluster` has the subclass for several replicas on one PostgreSQL.
"""

from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from typing import Any

from agent.dispatch.base import Dispatcher
from agent.dispatch.local import LocalDispatcher
from agent.dispatch.telemetry import TelemetryObserver
from agent.llm.limits.concurrency import ConcurrencyLimiter
from channels.base import Channel
from storage.engine.database import Database

BackgroundTask = Callable[[], Awaitable[None]]
"""A loop that runs until it is cancelled."""


class DeploymentNode:
    """This process's part in a deployment: which accounts it runs, and how its sessions are dispatched."""

    def __init__(self, db: Database, accounts: Collection[str], observers: Sequence[TelemetryObserver]) -> None:
        self.db = db
        self.dispatcher: Dispatcher = LocalDispatcher(db, accounts, observers)
        self._slots: dict[str, ConcurrencyLimiter] = {}

    def limiter_for(self, upstream: str, count: int) -> ConcurrencyLimiter:
        """Return the limiter of an upstream's concurrent calls, which is made with `count` slots on first use.

        A reload gets the same object, so that the calls that are running still count.
        """
        if upstream not in self._slots:
            self._slots[upstream] = self._new_limiter(upstream, count)
        return self._slots[upstream]

    def _new_limiter(self, upstream: str, count: int) -> ConcurrencyLimiter:
        return ConcurrencyLimiter(count)

    def proxy_channel(self, channel: Channel) -> Channel:
        """Return the channel in a form that works whichever process is connected to its platform."""
        return channel

    def database_for(self, account: str) -> Database:
        """Return the database for the writes that only the process which runs this account may make."""
        return self.db

    async def run_for_account(self, account: str, task: BackgroundTask) -> None:
        """Run the task whenever this process is the one that runs the account."""
        await task()

    async def join(self) -> list[Coroutine[Any, Any, None]]:
        """Join the cluster, if there is one. Returns the loops that keep this process a member."""
        return []

    async def leave(self) -> None:
        """Leave the cluster, if there is one."""
