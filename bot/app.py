"""Builds the parts in start order, and stops them in reverse. Heavy libraries are imported only if configured."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from agent.chores import Chores
from agent.dispatch.facts import Observer
from agent.turn_machine import TurnMachine
from bot import data_folder
from bot.accounts import WEB
from bot.automation import errand
from bot.automation.destinations import Destinations
from bot.automation.receiving import Receiver
from bot.bridge.activity import Activity
from bot.bridge.arrivals import StoredInbox
from bot.bridge.identities import profile_at_home
from bot.bridge.publisher import Publisher
from bot.bridge.threads import Threads
from bot.bridge.visit import Services
from bot.config import Config, StartError
from bot.observing import observers
from bot.observing.direct import DirectWarnings
from bot.observing.sentinel import Sentinel
from bot.station import Station
from bot.wiring import Wirer, Wiring
from channels.contract import Channel, Inbox
from channels.web import WebChannel
from storage import chores, inbox, outbox, pauses, prompts, purges, runs, sessions
from storage.database import Database, StorageError
from storage.opening import open_database
from storage.postgres import Postgres

if TYPE_CHECKING:
    from bot.observing.metrics import Metrics

DRAIN_SECONDS = 5.0
FLUSH_SECONDS = 2.0
LISTING_SECONDS = 1.0
"""How long the first turns wait for the upstreams to say what their models can do."""
STALE_DOWNLOAD_SECONDS = 600
"""One that is younger may belong to another process."""
NEED_A_RESTART = ("data_dir", "database", "cluster", "http", "slack", "matrix", "extensions", "traces")

ChannelBuilder = Callable[[Inbox], Channel]


class App:
    wiring: Wiring

    def __init__(
        self,
        config: Config,
        group: asyncio.TaskGroup,
        station: Station,
        builders: Mapping[str, ChannelBuilder],
        accounts: Collection[str],
        observers: list[Observer],
    ) -> None:
        self.db = db = station.db
        self.accounts = accounts
        self.metrics: Metrics | None = None
        self.observers = observers
        self.dispatcher = station.dispatcher
        self.channels = {
            name: station.adopt(build(StoredInbox(name, db, self.dispatcher, lambda: self.services.directory)))
            for name, build in builders.items()
        }
        if isinstance(web := self.channels.get(WEB), WebChannel):
            web.look_up = partial(profile_at_home, self.channels)
        self.activities = {name: Activity(channel, db, self.dispatcher) for name, channel in self.channels.items()}
        self.wirer = Wirer(config, group, station, self.channels, accounts)
        self.blobs = self.wirer.blobs
        self._group = group
        self._station = station
        self._loops: list[asyncio.Task[None]] = []

    @property
    def services(self) -> Services:
        return self.wiring.services

    @property
    def receiver(self) -> Receiver:
        return self.wiring.receiver

    @property
    def direct_warnings(self) -> DirectWarnings:
        by_title = self.wiring.config.settings.names_places_by_title
        return DirectWarnings(self.wiring.operators, Destinations(self.channels, self.services.directory, by_title))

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
        self._loops = [self._group.create_task(self._station.hold(account, duty)) for account, duty in duties]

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
async def running(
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
        accounts: list[str] = [*builders, errand.ACCOUNT] if serves else [*builders]
        hearers: list[Observer] = [observers.log_turns]
        if serves and isinstance(db, Postgres):
            from bot.cluster.replica import Replica

            station: Station = Replica(db, accounts, hearers, config, holds=holds)
        else:
            station = Station(db, accounts, hearers)
        app = App(config, group, station, builders, accounts, hearers)
        dispatcher, channels, blobs = app.dispatcher, app.channels, app.blobs
        await asyncio.to_thread(blobs.sweep, time.time() - STALE_DOWNLOAD_SECONDS)
        stack.push_async_callback(app.wirer.close)
        if traces := observers.traces(config.settings.traces, lambda: app.services.roster):
            app.observers.append(traces.hear)
            stack.push_async_callback(asyncio.to_thread, traces.close)
        app.wiring = await app.wirer.wire(config)
        if serves:
            app.metrics = observers.metrics(lambda: app.services.roster)
            app.observers.append(app.metrics.hear)
            start(Sentinel(db, lambda: app.services.health, lambda: app.direct_warnings).run())

        stack.push_async_callback(station.leave)
        for loop in await station.join():
            start(loop)
        threads = Threads(db, dispatcher, channels, lambda: app.wiring.operators)

        async def publish(channel: Channel) -> None:
            own_db = station.db_of(channel.account)
            await Publisher(channel, own_db, dispatcher, blobs, threads, lambda: app.services.keyring).run()

        for account, channel in channels.items():
            for duty in (channel.run, partial(publish, channel), app.activities[account].run):
                start(station.hold(account, duty))
        stack.push_async_callback(_flush, db, channels)

        with suppress(TimeoutError):
            async with asyncio.timeout(LISTING_SECONDS):
                for upstream in app.wiring.setup.roster.models.upstreams.values():
                    await upstream.asked_once.wait()
        drafts = {name: channel.allowance.draft_seconds for name, channel in channels.items()}
        machine = TurnMachine(
            db=db, dispatcher=dispatcher, blobs=blobs, current_services=lambda: app.wiring.setup, draft_seconds=drafts
        )
        with suppress(StorageError):
            if await db.read(prompts.all_open):
                await db.write(app.wake_prompts)
        start(dispatcher.run(machine.advance))
        stack.push_async_callback(dispatcher.drain, DRAIN_SECONDS)
        chores = Chores(db, dispatcher, lambda: app.wiring.setup, accounts)
        start(station.hold(errand.ACCOUNT, chores.run))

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
