"""One of any number of processes on one PostgreSQL."""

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
from bot.cluster.leader_rpc import LeaderRpc
from bot.cluster.lease_manager import FencedDatabase, LeaseManager
from bot.cluster.shared_channel import SharedChannel
from bot.config.base import Config, StartError
from bot.outbound.delivery import post_marker_of_part
from bot.runtime.node import BackgroundTask, Node
from channels.base import Channel, GroupChannel, Post
from storage.engine.database import Database, StorageError
from storage.engine.postgres import PostgresDatabase
from storage.queries import outbox

log = structlog.get_logger()

_DAY = 86400


class ClusterReplica(Node):
    db: PostgresDatabase
    dispatcher: ClusterDispatcher

    def __init__(
        self,
        db: PostgresDatabase,
        accounts: Collection[str],
        observers: Sequence[TelemetryObserver],
        config: Config,
        *,
        holds: bool,
    ) -> None:
        """One that never `holds` an account only runs turns."""
        settings, self._names = config.settings.cluster, config.data_dir / "replicas"
        self.db = db
        self._slots = {}
        self.dispatcher = ClusterDispatcher(db, accounts, settings, observers)
        self._holder = LeaseManager(db, accounts if holds else (), settings)
        self._claims = db.with_own_connections(
            1, "SET synchronous_commit = off"
        )  # What a crash loses is declared again.
        self._keeper = SlotClaimSynchroniser(self._claims, self.dispatcher, db.name)
        self._channels: list[Channel] = []
        self._late: asyncio.Queue[tuple[str, str]] = asyncio.Queue()

    def _new_limiter(self, upstream: str, count: int) -> ConcurrencyLimiter:
        return ClusterConcurrencyLimiter(self._keeper, upstream, count)

    def share_channel(self, channel: Channel) -> Channel:
        account = channel.account
        if not isinstance(channel, GroupChannel):
            return channel

        def sent_late(post: Post) -> None:
            self._late.put_nowait((account, post_marker_of_part(post.marker)))

        self._channels.append(channel)
        referrals = LeaderRpc(account, self.db, self.dispatcher, lambda: account in self._holder.seen)
        return cast(Channel, SharedChannel(channel, self._holder, referrals, sent_late))

    def database_for(self, account: str) -> Database:
        return FencedDatabase(self.db, account)

    async def run_for_account(self, account: str, duty: BackgroundTask) -> None:
        await self._holder.run_while_held(account, duty)

    async def join(self) -> list[Coroutine[Any, Any, None]]:
        self._names.mkdir(exist_ok=True)
        (self._names / self.db.name).touch()
        try:
            await self.dispatcher.install()
            await self._holder.renew({})
        except StorageError as error:
            raise StartError(f"the cluster can't be joined: {error}") from None
        self._check_folder()
        renewing = self._holder.run(lambda: {each.account: each.problem for each in self._channels})
        return [renewing, self._keeper.run(), self._own_up()]

    async def leave(self) -> None:
        await self._claims.close()
        await self._holder.close()

    def _check_folder(self) -> None:
        """Each replica leaves its name in `data_dir` before it takes a lease, so one that is missing has another."""
        living = {each.holder for each in self._holder.seen.values()}
        if not all((self._names / each).exists() for each in living):
            log.warning("another replica does not share this data_dir, so files and Matrix keys will be missing")
        for left in self._names.iterdir():
            with suppress(FileNotFoundError):
                if left.name not in living and left.stat().st_mtime < time.time() - _DAY:
                    left.unlink()

    async def _own_up(self) -> None:
        """A send that outlasted the lease may be a twin, or a stale edit. The holder looks, and mends either."""
        while True:
            waiting = [await self._late.get()]
            await asyncio.sleep(1)
            waiting += [self._late.get_nowait() for _ in range(self._late.qsize())]
            for late in set(waiting):
                with suppress(StorageError):
                    if await self.db.write(self._doubt, *late):
                        continue
                self._late.put_nowait(late)

    def _doubt(self, conn: Connection, account: str, marker: str) -> bool:
        self.dispatcher.signal(conn, WakeupTopic.OUTBOX, account)
        return outbox.mark_unconfirmed(conn, marker)
