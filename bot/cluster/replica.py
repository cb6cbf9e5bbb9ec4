"""The `DeploymentNode` of a process that is one of several on one PostgreSQL database."""

import asyncio
import time
from collections.abc import Collection, Coroutine, Sequence
from contextlib import suppress
from typing import Any, cast

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import WakeupTopic
from agent.dispatch.cluster import ClusterDispatcher
from agent.dispatch.telemetry import TelemetryObserver
from agent.llm.limits.cluster_concurrency import ClusterConcurrencyLimiter, SlotClaimSynchroniser
from agent.llm.limits.concurrency import ConcurrencyLimiter
from bot.cluster.channel_proxy import ClusterChannelProxy
from bot.cluster.leader_rpc import LeaderRpc
from bot.cluster.lease_manager import FencedDatabase, LeaseManager
from bot.config.base import Config, StartError
from bot.outbound.delivery import post_marker_of_part
from bot.runtime.node import BackgroundTask, DeploymentNode
from channels.base import Channel, GroupChannel, Post
from storage.engine.database import Database, StorageError
from storage.engine.postgres import PostgresDatabase
from storage.queries import outbox

log = structlog.get_logger()

_DAY_SECONDS = 86400


class ClusterReplica(DeploymentNode):
    """This process as a member of the cluster. It shares accounts by lease, and model slots through the database."""

    db: PostgresDatabase
    dispatcher: ClusterDispatcher

    def __init__(
        self,
        db: PostgresDatabase,
        accounts: Collection[str],
        observers: Sequence[TelemetryObserver],
        config: Config,
        *,
        may_hold_accounts: bool,
    ) -> None:
        """If `may_hold_accounts` is False, the replica never takes an account's lease, and only runs turns."""
        settings = config.settings.cluster
        self._name_folder = config.data_dir / "replicas"
        self.db = db
        self._slots = {}
        self.dispatcher = ClusterDispatcher(db, accounts, settings, observers)
        self._leases = LeaseManager(db, accounts if may_hold_accounts else (), settings)
        # Commits need not wait for the disk, because slot claims that a crash loses are written again.
        self._claims_db = db.with_own_connections(1, "SET synchronous_commit = off")
        self._slot_synchroniser = SlotClaimSynchroniser(self._claims_db, self.dispatcher, db.name)
        self._channels: list[Channel] = []
        self._late_sends: asyncio.Queue[tuple[str, str]] = asyncio.Queue()
        """The account and the marker of each post whose send ended after its lease."""

    def _new_limiter(self, upstream: str, count: int) -> ConcurrencyLimiter:
        return ClusterConcurrencyLimiter(self._slot_synchroniser, upstream, count)

    def proxy_channel(self, channel: Channel) -> Channel:
        account = channel.account
        if not isinstance(channel, GroupChannel):
            return channel

        def on_late_send(post: Post) -> None:
            self._late_sends.put_nowait((account, post_marker_of_part(post.marker)))

        self._channels.append(channel)
        rpc = LeaderRpc(account, self.db, self.dispatcher, lambda: account in self._leases.seen)
        return cast(Channel, ClusterChannelProxy(channel, self._leases, rpc, on_late_send))

    def database_for(self, account: str) -> Database:
        return FencedDatabase(self.db, account)

    async def run_for_account(self, account: str, task: BackgroundTask) -> None:
        await self._leases.run_while_held(account, task)

    async def join(self) -> list[Coroutine[Any, Any, None]]:
        self._name_folder.mkdir(exist_ok=True)
        (self._name_folder / self.db.name).touch()
        try:
            await self.dispatcher.install()
            await self._leases.renew({})
        except StorageError as error:
            raise StartError(f"the cluster can't be joined: {error}") from None
        self._check_shared_data_dir()
        renewing = self._leases.run(lambda: {channel.account: channel.problem for channel in self._channels})
        return [renewing, self._slot_synchroniser.run(), self._report_late_sends()]

    async def leave(self) -> None:
        await self._claims_db.close()
        await self._leases.close()

    def _check_shared_data_dir(self) -> None:
        """Warn if a live replica uses another `data_dir`, and delete the name files of long-dead replicas.

        Each replica creates a file with its name there before it takes a lease, so a missing file means another folder.
        """
        living = {lease.holder for lease in self._leases.seen.values()}
        if not all((self._name_folder / replica).exists() for replica in living):
            log.warning("another replica does not share this data_dir, so files and Matrix keys will be missing")
        for file in self._name_folder.iterdir():
            with suppress(FileNotFoundError):
                if file.name not in living and file.stat().st_mtime < time.time() - _DAY_SECONDS:
                    file.unlink()

    async def _report_late_sends(self) -> None:
        """Mark each post whose send outlasted the lease as unconfirmed.

        Such a send may have made a duplicate, or a stale edit. The new leader then checks the post, and repairs either.
        """
        while True:
            waiting = [await self._late_sends.get()]
            await asyncio.sleep(1)
            waiting += [self._late_sends.get_nowait() for _ in range(self._late_sends.qsize())]
            for late in set(waiting):
                with suppress(StorageError):
                    if await self.db.write(self._mark_unconfirmed, *late):
                        continue
                self._late_sends.put_nowait(late)

    def _mark_unconfirmed(self, conn: Connection, account: str, marker: str) -> bool:
        self.dispatcher.signal(conn, WakeupTopic.OUTBOX, account)
        return outbox.mark_unconfirmed(conn, marker)
