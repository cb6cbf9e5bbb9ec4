"""Takes and renews the leases that decide which replica is connected to each account."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import structlog
from sqlalchemy import Connection

from agent.dispatch.connectivity import ConnectivityTracker
from agent.dispatch.settings import ClusterSettings
from bot.runtime.node import BackgroundTask
from storage.cluster import leases
from storage.cluster.leases import Lease
from storage.engine.database import Database, StorageError, T
from storage.engine.postgres import PostgresDatabase

log = structlog.get_logger()


class LeaseManager:
    """Keeps this replica's leases, and cancels the work for a lease before another replica could take it."""

    def __init__(self, db: PostgresDatabase, accounts: Collection[str], settings: ClusterSettings) -> None:
        self.name = db.name
        self.seen: Mapping[str, Lease] = {}
        """The leases of all replicas, as of the last renewal."""
        self._db = db.with_own_connections(writers=1)
        self._wanted = {self.name, *accounts}  # A lease in the replica's own name shows that the replica is alive.
        self._settings = settings
        self._connectivity = ConnectivityTracker(settings.dead_after)
        self._held_until: defaultdict[str, float] = defaultdict(float)
        self._deadlines: dict[asyncio.Timeout, str] = {}
        """The timeout around each running task, with the task's account. Every renewal pushes it back."""
        self._renewed = asyncio.Condition()
        self._now = asyncio.get_running_loop().time

    def holds(self, account: str) -> bool:
        return self._now() < self._held_until[account]

    async def run_while_held(self, account: str, task: BackgroundTask) -> None:
        """Run a task whenever this replica holds the account. It is cancelled if the lease ends."""
        while True:
            async with self._renewed:
                await self._renewed.wait_for(lambda: self.holds(account))
            deadline = asyncio.timeout_at(self._held_until[account])
            try:
                async with deadline:
                    self._deadlines[deadline] = account
                    return await task()
            except TimeoutError:
                if not deadline.expired():
                    raise
            finally:
                del self._deadlines[deadline]

    async def run(self, problems: Callable[[], Mapping[str, str | None]]) -> None:
        """Renew the leases at every heartbeat.

        `problems` returns each channel's problem, for other replicas to read.
        """
        while True:
            await asyncio.sleep(self._settings.heartbeat_seconds)
            try:
                await self.renew(problems())
            except StorageError as error:
                log.warning("can't renew this replica's leases", cause=str(error))

    async def renew(self, problems: Mapping[str, str | None]) -> None:
        """Renew the leases that this replica holds, take those that are free, and move the running tasks' deadlines."""
        began = self._now()
        lease_seconds = self._settings.dead_after
        found = await self._db.write(leases.renew, self.name, lease_seconds, problems)
        self._connectivity.record_heartbeat()
        evicts = self._connectivity.is_stable and any(lease.expired for lease in found.values())
        if evicts or self._wanted - found.keys():
            with suppress(StorageError):
                found = await self._db.write(leases.take, self.name, lease_seconds, self._wanted, evicts=evicts)
        for account in self._wanted:
            was_held = self._is_ours(self.seen.get(account))
            is_held = self._is_ours(found.get(account))
            # The work ends one heartbeat before the lease does.
            self._held_until[account] = began + lease_seconds - self._settings.heartbeat_seconds if is_held else 0
            if was_held != is_held and account != self.name:
                change = "this replica holds an account" if is_held else "this replica has lost an account"
                log.info(change, account=account)
        self.seen = found
        for deadline, account in self._deadlines.items():
            if not deadline.expired():
                deadline.reschedule(self._held_until[account])
        async with self._renewed:
            self._renewed.notify_all()

    async def close(self) -> None:
        """Release the leases, so that another replica can take them at once."""
        with suppress(StorageError):
            await self._db.write(leases.release_all, self.name)
        await self._db.close()

    def _is_ours(self, lease: Lease | None) -> bool:
        return lease is not None and lease.holder == self.name


class FencedDatabase(Database):
    """A view of the database in which a write commits only while this replica holds the account's lease."""

    def __init__(self, db: PostgresDatabase, account: str) -> None:
        self._db = db
        self._account = account

    async def close(self) -> None:
        """Do nothing, because the connections belong to the underlying database."""

    async def _read(self, work: Callable[[Connection], T]) -> T:
        return await self._db.read(work)

    async def _write(self, work: Callable[[Connection], T]) -> T:
        def if_held(conn: Connection) -> T:
            if not leases.pin(conn, self._account, self._db.name):
                raise StorageError(f"another replica has taken {self._account} over")
            return work(conn)

        return await self._db.write(if_held)

    async def _write_with_priority(self, work: Callable[[Connection], T]) -> T:
        return await self._write(work)
