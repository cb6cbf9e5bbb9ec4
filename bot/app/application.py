"""Starts the bot's parts in order, and stops them in reverse. Heavy libraries are imported only if configured."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from agent.dispatch.telemetry import TelemetryObserver
from agent.permissions.directory import OPERATOR
from agent.turn.chore_worker import ChoreWorker
from agent.turn.machine import TurnMachine
from bot.app import pending_work
from bot.app.background_tasks import background_tasks
from bot.app.process import ProcessResources
from bot.app.runtime import AppRuntime, build_runtime
from bot.config import data_folder
from bot.config.accounts import SERVER_ACCOUNT, WEB_ACCOUNT
from bot.config.base import Config
from bot.inbound.stored_inbox import StoredInbox
from bot.monitoring import observers
from bot.monitoring.direct_warnings import DirectWarningSender
from bot.monitoring.watchdog import HealthWatchdog
from bot.outbound.publisher import OutboxPublisher
from bot.outbound.thread_opener import ThreadOpener
from bot.runtime.database import open_storage
from bot.runtime.identities import fetch_home_profile
from bot.runtime.node import DeploymentNode
from channels.base import Channel, Inbox
from channels.web import WebChannel
from storage.engine.database import Database, StorageError
from storage.engine.postgres import PostgresDatabase
from storage.queries import prompts, sessions

if TYPE_CHECKING:
    from bot.monitoring.metrics import PrometheusMetrics

DRAIN_SECONDS = 5.0
"""How long the running steps get to finish when the bot stops."""
FLUSH_SECONDS = 2.0
"""How long finished answers get to be sent when the bot stops. The rest stay in the outbox for the next start."""
LISTING_SECONDS = 1.0
"""How long the first turns wait for the upstreams to say what their models can do."""
STALE_DOWNLOAD_SECONDS = 600
"""The age at which an unfinished download is removed. A younger download may belong to another process."""
RESTART_ONLY_SECTIONS = ("data_dir", "database", "cluster", "http", "slack", "matrix", "extensions", "traces")
"""The sections of the config that a reload leaves as they are."""

ChannelBuilder = Callable[[Inbox], Channel]


class App:
    """A running bot. `run_app` starts and stops it."""

    runtime: AppRuntime
    """The services under the present config. A reload replaces them, so a long-lived part reads this at each use."""

    def __init__(
        self,
        config: Config,
        *,
        task_group: asyncio.TaskGroup,
        node: DeploymentNode,
        builders: Mapping[str, ChannelBuilder],
        accounts: Collection[str],
        observers: list[TelemetryObserver],
    ) -> None:
        self.db = node.db
        self.dispatcher = node.dispatcher
        self.accounts = accounts
        self.observers = observers
        self.metrics: PrometheusMetrics | None = None
        self.channels: dict[str, Channel] = {}
        for account, build in builders.items():
            stored_inbox = StoredInbox(account, self.db, self.dispatcher, lambda: self.runtime.core.directory)
            self.channels[account] = node.proxy_channel(build(stored_inbox))
        web = self.channels.get(WEB_ACCOUNT)
        if isinstance(web, WebChannel):
            web.look_up = partial(fetch_home_profile, self.channels)
        self.process = ProcessResources(
            config, task_group=task_group, node=node, channels=self.channels, accounts=accounts
        )
        self.blobs = self.process.blobs
        self._background_tasks: list[asyncio.Task[None]] = []

    async def reload(self, config: Config) -> list[str]:
        """Switch to a new config, and return the changed sections that need a restart. Raises `StartError`.

        Running turns go on, and use the new config from their next step.
        """
        old = self.runtime.config
        kept = {key: getattr(old.settings, key) for key in RESTART_ONLY_SECTIONS}
        ignored = [key for key, value in kept.items() if value != getattr(config.settings, key)]
        settings = config.settings.model_copy(update={key: kept[key] for key in ignored})
        runtime = await build_runtime(replace(config, settings=settings, port=old.port), self.process, self.runtime)
        await self.stop_background_tasks()
        self.runtime = runtime
        while True:
            try:
                await self.db.write(self._apply_rules_to_unfinished_turns)
                await self.start_background_tasks()
                return ignored
            except StorageError:
                await asyncio.sleep(1)

    async def start_background_tasks(self) -> None:
        for prepare in self.runtime.registry.task_preparations:
            await prepare()
        self._background_tasks = [
            self.process.task_group.create_task(self.process.node.run_for_account(account, task))
            for account, task in background_tasks(self.runtime, self.process)
        ]

    async def stop_background_tasks(self) -> None:
        await asyncio.gather(*map(_cancel, self._background_tasks))

    async def idle(self) -> None:
        """Return when every message is handled, every turn has ended or is waiting, and every post is shown."""
        while await self.db.read(pending_work.any_due, self.accounts):
            await asyncio.sleep(0.05)

    def wake_prompts(self, conn: Connection) -> None:
        """Have each open prompt's call judged again, since the config may have changed while the bot was down."""
        for session_id in sorted({prompt.session_id for prompt in prompts.all_open(conn)}):
            session = sessions.get(conn, session_id)
            if session.account in self.accounts:
                self.dispatcher.wake(conn, session)

    def _apply_rules_to_unfinished_turns(self, conn: Connection) -> None:
        """End the turns of people who are now blocked, and have the other turns' open calls judged again."""
        core = self.runtime.core
        core.steering.stop_turns_of(conn, core.directory.is_blocked, stopped_by=OPERATOR)
        for session in sessions.unfinished(conn):
            if session.leaf_id and session.account in self.accounts:
                self.dispatcher.wake(conn, session)


@asynccontextmanager
async def run_app(
    config: Config, builders: Mapping[str, ChannelBuilder], *, is_server: bool = True, may_hold_accounts: bool = True
) -> AsyncIterator[App]:
    """Run the bot for the accounts of `builders`, whose lock the caller holds. If one part fails, all parts stop.

    A process with `is_server` also does the work that belongs to no channel, and has metrics. On PostgreSQL it is a
    replica. A replica without `may_hold_accounts` is a worker, which only runs turns.
    """
    async with asyncio.TaskGroup() as task_group, AsyncExitStack() as stack:

        def start(part: Coroutine[Any, Any, None]) -> None:
            stack.push_async_callback(_cancel, task_group.create_task(part))

        db = await open_storage(config)
        stack.push_async_callback(db.close)
        data_folder.create_folders(config.data_dir)
        accounts = [*builders, SERVER_ACCOUNT] if is_server else [*builders]
        telemetry: list[TelemetryObserver] = [observers.log_turns]
        if is_server and isinstance(db, PostgresDatabase):
            from bot.cluster.replica import ClusterReplica

            node: DeploymentNode = ClusterReplica(db, accounts, telemetry, config, may_hold_accounts=may_hold_accounts)
        else:
            node = DeploymentNode(db, accounts, telemetry)
        app = App(config, task_group=task_group, node=node, builders=builders, accounts=accounts, observers=telemetry)
        await asyncio.to_thread(app.blobs.remove_partial_uploads, time.time() - STALE_DOWNLOAD_SECONDS)
        stack.push_async_callback(app.process.close)
        if traces := observers.create_trace_exporter(config.settings.traces, lambda: app.runtime.core.agents):
            app.observers.append(traces.on_event)
            stack.push_async_callback(asyncio.to_thread, traces.close)
        app.runtime = await build_runtime(config, app.process)
        if is_server:
            start(_start_monitoring(app).run())

        stack.push_async_callback(node.leave)
        for loop in await node.join():
            start(loop)
        for loop in _channel_loops(app):
            start(loop)
        stack.push_async_callback(_flush_outbox, db, app.channels)

        await _wait_for_model_lists(app.runtime)
        machine = TurnMachine(
            db=db,
            dispatcher=app.dispatcher,
            blobs=app.blobs,
            current_services=lambda: app.runtime.turn_services,
            draft_seconds={account: channel.allowance.draft_seconds for account, channel in app.channels.items()},
        )
        with suppress(StorageError):
            if await db.read(prompts.all_open):
                await db.write(app.wake_prompts)
        start(app.dispatcher.run(machine.advance))
        stack.push_async_callback(app.dispatcher.drain, DRAIN_SECONDS)
        chores = ChoreWorker(db, app.dispatcher, lambda: app.runtime.turn_services, accounts)
        start(node.run_for_account(SERVER_ACCOUNT, chores.run))

        stack.push_async_callback(app.stop_background_tasks)
        await app.start_background_tasks()
        yield app


def _start_monitoring(app: App) -> HealthWatchdog:
    """Start to count the metrics, and return the watchdog for the caller to run."""

    def warning_sender() -> DirectWarningSender:
        return DirectWarningSender(app.runtime.core.admin_notifier, app.runtime.core.destinations)

    app.metrics = observers.create_metrics(lambda: app.runtime.core.agents)
    app.observers.append(app.metrics.on_event)
    return HealthWatchdog(app.db, lambda: app.runtime.health, warning_sender)


def _channel_loops(app: App) -> Iterator[Coroutine[Any, Any, None]]:
    """Yield three loops for each account: its connection, its outbox publisher, and its activity indicator."""
    node = app.process.node
    threads = ThreadOpener(app.db, app.dispatcher, app.channels, lambda: app.runtime.core.admin_notifier)

    async def publish(channel: Channel) -> None:
        db = node.database_for(channel.account)
        await OutboxPublisher(channel, db, app.dispatcher, app.blobs, threads, lambda: app.runtime.config.keyring).run()

    for account, channel in app.channels.items():
        for task in (channel.run, partial(publish, channel), app.process.activity_indicators[account].run):
            yield node.run_for_account(account, task)


async def _wait_for_model_lists(runtime: AppRuntime) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(LISTING_SECONDS):
            for upstream in runtime.core.models.upstreams.values():
                await upstream.first_check_done.wait()


async def _flush_outbox(db: Database, accounts: Collection[str]) -> None:
    with suppress(TimeoutError, StorageError):
        async with asyncio.timeout(FLUSH_SECONDS):
            while await db.read(pending_work.any_unsent_answer, accounts):
                await asyncio.sleep(0.05)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
