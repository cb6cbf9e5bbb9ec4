"""Builds the parts in start order, and stops them in reverse. Heavy libraries are imported only if configured."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher
from agent.dispatch.local import LocalDispatcher
from agent.files.reading import Reader
from agent.performer import Performer
from agent.permissions.deciding import Decisions
from agent.permissions.directory import Directory
from agent.permissions.gate import Gate
from agent.permissions.groups import Groups
from agent.permissions.paging import Pager
from agent.permissions.rules import Policy
from agent.profile import Agent
from agent.projects import Projects
from agent.steering import Steering
from agent.subagents import Subagents
from agent.tools.clock import current_time
from agent.tools.contract import Tool, ToolSource
from agent.tools.delegation import delegation_tools
from agent.tools.files import file_tools
from agent.tools.people import ask_user, submit_plan
from agent.tools.toolbox import Toolbox
from agent.turn import TurnMachine
from bot.automation import errand
from bot.automation.parts import Automation
from bot.automation.receiving import Receiver
from bot.bridge.activity import Activity
from bot.bridge.arrivals import StoredInbox
from bot.bridge.composing import Composer
from bot.bridge.downloads import Downloads
from bot.bridge.intake import Intake
from bot.bridge.operators import Operators
from bot.bridge.preparing import Preparer
from bot.bridge.publisher import Publisher
from bot.bridge.reception import Reception
from bot.bridge.threads import Threads
from bot.bridge.visit import Services
from bot.commands import table
from bot.config import Config, StartError
from bot.models import choose_models
from channels.contract import Channel, HasGroups, Inbox, Workspace
from storage import inbox, outbox, pauses, runs, sessions
from storage.blobs import Blobs
from storage.database import Database, StorageError
from storage.opening import open_database

DRAIN_SECONDS = 5.0
FLUSH_SECONDS = 2.0
STALE_DOWNLOAD_SECONDS = 600
"""One that is younger may belong to another process."""

ChannelBuilder = Callable[[Inbox], Channel]


class _Connected(Protocol):
    @property
    def problem(self) -> str | None: ...


@dataclass(frozen=True)
class App:
    db: Database
    blobs: Blobs
    dispatcher: Dispatcher
    channels: Mapping[str, Channel]
    services: Services
    receiver: Receiver
    accounts: Collection[str]

    async def idle(self) -> None:
        """Return when every message is handled, every turn has ended or parked, and every post is shown."""
        while await self.db.read(_busy, self.accounts):
            await asyncio.sleep(0.05)


async def open_storage(config: Config) -> Database:
    url = config.settings.database
    try:
        return await open_database(config.data_dir, url.get_secret_value() if url else None)
    except (StorageError, ValueError) as error:
        raise StartError(f"the database can't be opened: {error}") from None


@asynccontextmanager
async def running(config: Config, builders: Mapping[str, ChannelBuilder], *, serves: bool = True) -> AsyncIterator[App]:
    """Run the bot for these accounts, whose lock the caller holds. A part that dies takes the rest with it.

    The process that `serves` also runs the webhooks and the jobs.
    """
    accounts = [*builders, *[errand.ACCOUNT] * serves]
    settings, blobs = config.settings, Blobs(config.data_dir / "files")
    async with asyncio.TaskGroup() as group, AsyncExitStack() as stack:

        def start(part: Coroutine[Any, Any, None]) -> None:
            stack.push_async_callback(_cancel, group.create_task(part))

        db = await open_storage(config)
        stack.push_async_callback(db.close)
        await asyncio.to_thread(blobs.sweep, time.time() - STALE_DOWNLOAD_SECONDS)
        dispatcher = LocalDispatcher(db, accounts)
        directory = Directory(settings.access, settings.people, settings.roles, Groups(settings.groups))
        operators, projects = Operators(dispatcher, directory, settings.platforms), _projects(config)
        subagents = Subagents(settings.subagents, Steering(dispatcher))
        automation = Automation(settings, operators, projects)

        connections: dict[str, _Connected] = {}
        sources: list[ToolSource] = []
        for name, server in settings.mcp.items():
            from agent.mcp.supervisor import Supervisor

            supervisor = connections[f"MCP {name}"] = Supervisor(name, server, config.folder)
            sources.append(supervisor)
            start(supervisor.run())
        await asyncio.sleep(0)  # Lets the servers start while the model's library is imported.
        tools = [current_time, ask_user, submit_plan, *file_tools(db, blobs), *delegation_tools(subagents)]
        agents = await _agents(stack, config, [*tools, automation.tool], sources)

        channels = {name: build(StoredInbox(name, db, dispatcher, directory)) for name, build in builders.items()}
        connections |= {name.capitalize(): each for name, each in channels.items() if isinstance(each, Workspace)}
        for channel in channels.values():
            if isinstance(channel, HasGroups):
                directory.groups.add_source(channel.groups)
            start(channel.run())
            start(Publisher(channel, db, dispatcher, blobs, Threads(db, dispatcher, channels, operators)).run())
        stack.push_async_callback(_flush, db, channels)

        machine = TurnMachine(
            db,
            dispatcher,
            Performer(db, dispatcher, blobs),
            Gate(Policy(settings.rules, directory), Pager(directory, settings.platforms)),
            agents,
            {name: channel.allowance.draft_seconds for name, channel in channels.items()},
            (subagents.turn_ended, errand.turn_ended),
            projects,
        )
        start(dispatcher.run(machine.advance))
        stack.push_async_callback(dispatcher.drain, DRAIN_SECONDS)

        services = Services(
            dispatcher,
            directory,
            Steering(dispatcher),
            Decisions(directory, dispatcher),
            subagents,
            automation.controls,
            table.intent,
            table.is_command,
            settings.places,
            agents,
            problems=lambda: {name: part.problem for name, part in connections.items()},
        )
        downloads = Downloads(Reader(blobs), settings.files)
        for channel in channels.values():
            composer = Composer(channel, channel, directory, downloads) if isinstance(channel, Workspace) else None
            preparer = Preparer(channel, db, directory, composer, settings.names_places_by_title)
            activity = Activity(channel, db, dispatcher)
            start(activity.run())
            start(Intake(channel, db, dispatcher, preparer, activity, Reception(services)).run())
        for loop in await automation.loops(db, blobs, channels, accounts):
            start(loop)
        yield App(db, blobs, dispatcher, channels, services, Receiver(dispatcher, settings.webhooks), accounts)


def _projects(config: Config) -> Projects:
    projects = Projects(config.settings.projects, config.folder)
    for name in projects.settings:
        if not projects.folder(name).is_dir():
            raise StartError(f"projects.{name}.path: {projects.folder(name)} is not a folder")
    return projects


async def _agents(
    stack: AsyncExitStack, config: Config, built_in: Sequence[Tool], sources: Sequence[ToolSource]
) -> dict[str, Agent]:
    chosen = await choose_models(stack, config)
    return {
        name: Agent(name, each, chosen[name].model, Toolbox([*built_in, *chosen[name].tools], sources, each.tools))
        for name, each in config.settings.agents.items()
    }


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
        return any(at <= time.time() for at in runs.due_times(conn, accounts).values()) and not pauses.paused_by(conn)

    def sessions_due() -> bool:
        return bool(sessions.due(conn, accounts, time.time())[0])

    # In the order in which work flows, so that none slips between two looks. Runs and sessions hand it to and fro.
    return (
        any(inbox.unhandled(conn, account) for account in accounts)
        or any(due() for due in (runs_due, sessions_due) * 2)
        or any(outbox.due(conn, account) for account in accounts)
    )
