"""Takes leases and renews them, and ends the work on one before anyone else could take it."""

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
    def __init__(self, db: PostgresDatabase, accounts: Collection[str], settings: ClusterSettings) -> None:
        self.name = db.name
        self.seen: Mapping[str, Lease] = {}
        """Everyone's leases, a moment ago."""
        self._db = db.with_own_connections(writers=1)
        self._wanted = {self.name, *accounts}  # The one in its own name shows that it is alive.
        self._settings = settings
        self._contact = ConnectivityTracker(settings.dead_after)
        self._until: defaultdict[str, float] = defaultdict(float)
        self._tenures: dict[asyncio.Timeout, str] = {}
        self._renewed = asyncio.Condition()
        self._now = asyncio.get_running_loop().time

    def holds(self, account: str) -> bool:
        return self._now() < self._until[account]

    async def run_while_held(self, account: str, duty: BackgroundTask) -> None:
        while True:
            async with self._renewed:
                await self._renewed.wait_for(lambda: self.holds(account))
            tenure = asyncio.timeout_at(self._until[account])
            try:
                async with tenure:
                    self._tenures[tenure] = account
                    return await duty()
            except TimeoutError:
                if not tenure.expired():
                    raise
            finally:
                del self._tenures[tenure]

    async def run(self, problems: Callable[[], Mapping[str, str | None]]) -> None:
        while True:
            await asyncio.sleep(self._settings.heartbeat_seconds)
            try:
                await self.renew(problems())
            except StorageError as error:
                log.warning("can't renew this replica's leases", cause=str(error))

    async def renew(self, problems: Mapping[str, str | None]) -> None:
        began, seconds = self._now(), self._settings.dead_after
        found = await self._db.write(leases.renew, self.name, seconds, problems)
        self._contact.record_heartbeat()
        evicts = self._contact.is_stable and any(each.expired for each in found.values())
        if evicts or self._wanted - found.keys():
            with suppress(StorageError):
                found = await self._db.write(leases.take, self.name, seconds, self._wanted, evicts=evicts)
        for account in self._wanted:
            had, has = self._is_ours(self.seen.get(account)), self._is_ours(found.get(account))
            self._until[account] = began + seconds - self._settings.heartbeat_seconds if has else 0
            if had != has and account != self.name:
                log.info(
                    "this replica holds an account" if has else "this replica has lost an account", account=account
                )
        self.seen = found
        for tenure, account in self._tenures.items():
            if not tenure.expired():
                tenure.reschedule(self._until[account])
        async with self._renewed:
            self._renewed.notify_all()

    async def close(self) -> None:
        with suppress(StorageError):
            await self._db.write(leases.release_all, self.name)
        await self._db.close()

    def _is_ours(self, lease: Lease | None) -> bool:
        return lease is not None and lease.holder == self.name


class FencedDatabase(Database):
    """A write commits only while this replica has the account's lease."""

    def __init__(self, db: PostgresDatabase, account: str) -> None:
        self._db = db
        self._account = account

    async def close(self) -> None:
        """The connections are not its own."""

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
