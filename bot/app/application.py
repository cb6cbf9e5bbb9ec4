"""Builds the parts in start order, and stops them in reverse. Heavy libraries are imported only if configured."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from agent.dispatch.telemetry import TelemetryObserver
from agent.turn.chore_worker import ChoreWorker
from agent.turn.machine import TurnMachine
from bot.app.runtime import Runtime, Services, Wirer
from bot.config import data_folder
from bot.config.accounts import WEB_ACCOUNT
from bot.config.base import Config, StartError
from bot.features.automation.runs import transaction
from bot.features.automation.webhooks.receiver import DeliveryReceiver
from bot.inbound.stored_inbox import StoredInbox
from bot.monitoring import observers
from bot.monitoring.direct_warnings import DirectWarningSender
from bot.monitoring.watchdog import HealthWatchdog
from bot.outbound.activity_indicator import ActivityIndicator
from bot.outbound.publisher import OutboxPublisher
from bot.outbound.thread_opener import ThreadOpener
from bot.runtime.destinations import DestinationResolver
from bot.runtime.identities import fetch_home_profile
from bot.runtime.node import Node
from channels.base import Channel, Inbox
from channels.web import WebChannel
from storage.engine.database import Database, StorageError
from storage.engine.postgres import PostgresDatabase
from storage.open import open_database
from storage.queries import chores, inbox, outbox, pauses, prompts, purges, runs, sessions

if TYPE_CHECKING:
    from bot.monitoring.metrics import PrometheusMetrics

DRAIN_SECONDS = 5.0
FLUSH_SECONDS = 2.0
LISTING_SECONDS = 1.0
"""How long the first turns wait for the upstreams to say what their models can do."""
STALE_DOWNLOAD_SECONDS = 600
"""One that is younger may belong to another process."""
NEED_A_RESTART = ("data_dir", "database", "cluster", "http", "slack", "matrix", "extensions", "traces")

ChannelBuilder = Callable[[Inbox], Channel]


class App:
    wiring: Runtime

    def __init__(
        self,
        config: Config,
        group: asyncio.TaskGroup,
        station: Node,
        builders: Mapping[str, ChannelBuilder],
        accounts: Collection[str],
        observers: list[TelemetryObserver],
    ) -> None:
        self.db = db = station.db
        self.accounts = accounts
        self.metrics: PrometheusMetrics | None = None
        self.observers = observers
        self.dispatcher = station.dispatcher
        self.channels = {
            name: station.share_channel(build(StoredInbox(name, db, self.dispatcher, lambda: self.services.directory)))
            for name, build in builders.items()
        }
        if isinstance(web := self.channels.get(WEB_ACCOUNT), WebChannel):
            web.look_up = partial(fetch_home_profile, self.channels)
        self.activities = {
            name: ActivityIndicator(channel, db, self.dispatcher) for name, channel in self.channels.items()
        }
        self.wirer = Wirer(config, group, station, self.channels, accounts)
        self.blobs = self.wirer.blobs
        self._group = group
        self._station = station
        self._loops: list[asyncio.Task[None]] = []

    @property
    def services(self) -> Services:
        return self.wiring.services

    @property
    def receiver(self) -> DeliveryReceiver:
        return self.wiring.receiver

    @property
    def direct_warnings(self) -> DirectWarningSender:
        by_title = self.wiring.config.settings.names_places_by_title
        return DirectWarningSender(
            self.wiring.operators, DestinationResolver(self.channels, self.services.directory, by_title)
        )

    async def reload(self, config: Config) -> list[str]:
        """Turns go on, each by the new config from its next step. Gives the changed sections that need a restart."""
        old = self.wiring.config.settings
        held = {key: getattr(old, key) for key in NEED_A_RESTART if getattr(old, key) != getattr(config.settings, key)}
        config = replace(config, settings=config.settings.model_copy(update=held), port=self.wiring.config.port)
        wiring = await self.wirer.wire(config, self.wiring)
        await self.stop_loops()
        self.wiring = wiring
        while True:
            try:
                await self.db.write(self._wake_parked)
                await self.start_loops()
                return list(held)
            except StorageError:
                await asyncio.sleep(1)

    async def start_loops(self) -> None:
        duties = await self.wirer.duties(self.wiring, self.activities)
        self._loops = [
            self._group.create_task(self._station.run_for_account(account, duty)) for account, duty in duties
        ]

    async def stop_loops(self) -> None:
        await asyncio.gather(*map(_cancel, self._loops))

    async def idle(self) -> None:
        """Return when every message is handled, every turn has ended or parked, and every post is shown."""
        while await self.db.read(_busy, self.accounts):
            await asyncio.sleep(0.05)

    def wake_prompts(self, conn: Connection) -> None:
        """The config may have changed while the bot was down, so each open prompt's call is judged again."""
        for session_id in sorted({prompt.session_id for prompt in prompts.all_open(conn)}):
            if (session := sessions.get(conn, session_id)).account in self.accounts:
                self.dispatcher.wake(conn, session)

    def _wake_parked(self, conn: Connection) -> None:
        """Their open calls are judged by the new rules, and the turns of people who are now blocked end."""
        self.services.steering.stop_blocked(conn, self.services.directory)
        for session in sessions.unfinished(conn):
            if session.leaf_id and session.account in self.accounts:
                self.dispatcher.wake(conn, session)


async def open_storage(config: Config) -> Database:
    url = config.settings.database
    try:
        return await open_database(config.data_dir, url.get_secret_value() if url else None)
    except (StorageError, ValueError) as error:
        raise StartError(f"the database can't be opened: {error}") from None


@asynccontextmanager
async def run_app(
    config: Config, builders: Mapping[str, ChannelBuilder], *, serves: bool = True, holds: bool = True
) -> AsyncIterator[App]:
    """Run the bot for these accounts, whose lock the caller holds. A part that dies takes the rest with it.

    The process that `serves` also runs the webhooks and the jobs, and has metrics. On PostgreSQL it is a replica,
    and one that never `holds` an account is a worker.
    """
    async with asyncio.TaskGroup() as group, AsyncExitStack() as stack:

        def start(part: Coroutine[Any, Any, None]) -> None:
            stack.push_async_callback(_cancel, group.create_task(part))

        db = await open_storage(config)
        stack.push_async_callback(db.close)
        data_folder.create_folders(config.data_dir)
        accounts: list[str] = [*builders, transaction.SERVER_ACCOUNT] if serves else [*builders]
        hearers: list[TelemetryObserver] = [observers.log_turns]
        if serves and isinstance(db, PostgresDatabase):
            from bot.cluster.replica import ClusterReplica

            station: Node = ClusterReplica(db, accounts, hearers, config, holds=holds)
        else:
            station = Node(db, accounts, hearers)
        app = App(config, group, station, builders, accounts, hearers)
        dispatcher, channels, blobs = app.dispatcher, app.channels, app.blobs
        await asyncio.to_thread(blobs.remove_partial_uploads, time.time() - STALE_DOWNLOAD_SECONDS)
        stack.push_async_callback(app.wirer.close)
        if traces := observers.create_trace_exporter(config.settings.traces, lambda: app.services.agent_registry):
            app.observers.append(traces.on_event)
            stack.push_async_callback(asyncio.to_thread, traces.close)
        app.wiring = await app.wirer.wire(config)
        if serves:
            app.metrics = observers.create_metrics(lambda: app.services.agent_registry)
            app.observers.append(app.metrics.on_event)
            start(HealthWatchdog(db, lambda: app.services.health, lambda: app.direct_warnings).run())

        stack.push_async_callback(station.leave)
        for loop in await station.join():
            start(loop)
        threads = ThreadOpener(db, dispatcher, channels, lambda: app.wiring.operators)

        async def publish(channel: Channel) -> None:
            own_db = station.database_for(channel.account)
            await OutboxPublisher(channel, own_db, dispatcher, blobs, threads, lambda: app.services.keyring).run()

        for account, channel in channels.items():
            for duty in (channel.run, partial(publish, channel), app.activities[account].run):
                start(station.run_for_account(account, duty))
        stack.push_async_callback(_flush, db, channels)

        with suppress(TimeoutError):
            async with asyncio.timeout(LISTING_SECONDS):
                for upstream in app.wiring.setup.agent_registry.models.upstreams.values():
                    await upstream.first_check_done.wait()
        drafts = {name: channel.allowance.draft_seconds for name, channel in channels.items()}
        machine = TurnMachine(
            db=db, dispatcher=dispatcher, blobs=blobs, current_services=lambda: app.wiring.setup, draft_seconds=drafts
        )
        with suppress(StorageError):
            if await db.read(prompts.all_open):
                await db.write(app.wake_prompts)
        start(dispatcher.run(machine.advance))
        stack.push_async_callback(dispatcher.drain, DRAIN_SECONDS)
        chores = ChoreWorker(db, dispatcher, lambda: app.wiring.setup, accounts)
        start(station.run_for_account(transaction.SERVER_ACCOUNT, chores.run))

        stack.push_async_callback(app.stop_loops)
        await app.start_loops()
        yield app


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


async def _flush(db: Database, accounts: Collection[str]) -> None:
    """Give finished answers a moment to go out. The rest stay in the outbox for the next start."""

    def unsent(conn: Connection) -> bool:
        return any(not post.draft for account in accounts for post in outbox.due(conn, account))

    with suppress(TimeoutError, StorageError):
        async with asyncio.timeout(FLUSH_SECONDS):
            while await db.read(unsent):
                await asyncio.sleep(0.05)


def _busy(conn: Connection, accounts: Collection[str]) -> bool:
    def runs_due() -> bool:
        # A workflow that a person began is waited for through its pauses too.
        times = runs.due_times(conn, accounts).items()
        return any(at <= time.time() or of.startswith("workflow:") for of, at in times) and not pauses.paused_by(conn)

    def sessions_due() -> bool:
        return bool(sessions.due(conn, accounts, time.time())[0])

    # In the order in which work flows, so that none slips between two looks. Runs and sessions hand it to and fro.
    return (
        any(inbox.unhandled(conn, account) for account in accounts)
        or any(due() for due in (runs_due, sessions_due) * 2)
        or bool(chores.waiting(conn, accounts, 1) and not pauses.paused_by(conn))
        or any(outbox.due(conn, account) for account in accounts)
        or purges.any_waiting(conn)
    )
