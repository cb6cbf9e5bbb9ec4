"""Builds all that follows from the config and can change while the bot runs. A reload builds it anew."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from agent import chores
from agent.backlog import Backlog
from agent.budgets import Budgets
from agent.dispatch.facts import TurnEnded
from agent.files.reading import Reader
from agent.hooks.running import Hooks
from agent.memory import Memory
from agent.models.demo import note_tool
from agent.models.registry import DEMO, Registry
from agent.models.settings import UpstreamSettings
from agent.models.upstream import Upstream
from agent.permissions.deciding import Decisions
from agent.permissions.directory import Directory
from agent.permissions.gate import Gate
from agent.permissions.groups import Groups
from agent.permissions.paging import Pager
from agent.permissions.rules import Policy
from agent.profile import Agent, Roster
from agent.projects.registry import Projects
from agent.steering import Steering
from agent.subagents import Subagents
from agent.tools.clock import current_time
from agent.tools.contract import Tool, ToolSource
from agent.tools.delegation import delegation_tools
from agent.tools.files import file_tools
from agent.tools.finding import search_tools
from agent.tools.people import ask_user, submit_plan
from agent.tools.toolbox import Toolbox
from agent.turn import Setup
from agent.voice import Ears, VoiceSettings
from bot import extensions, folders, knowledge, models, runners
from bot.automation import errand
from bot.automation.destinations import Destinations
from bot.automation.parts import Automation
from bot.automation.receiving import Receiver
from bot.bridge import watching
from bot.bridge.activity import Activity
from bot.bridge.composing import Composer
from bot.bridge.downloads import Downloads
from bot.bridge.intake import Intake
from bot.bridge.listening import Listener
from bot.bridge.missed import MissedChanges
from bot.bridge.naming import Names
from bot.bridge.operators import Operators
from bot.bridge.preparing import Preparer
from bot.bridge.reception import Reception
from bot.bridge.settings import settings_of
from bot.bridge.visit import Services
from bot.browser import Browsers
from bot.commands import table
from bot.config import Config
from bot.connections import Connections
from bot.declared import declared_tools
from bot.health import Health
from bot.keeping import pruning
from bot.keeping.backing_up import database_of
from bot.keeping.purging import Purger
from bot.mcp_servers import McpServers
from bot.observing.relay import Relay
from bot.others import OtherAgents
from bot.sights import Sights
from bot.station import Duty, Station
from bot.storage_check import StorageCheck
from bot.suppliers import Supplier
from bot.toolkit import benches_of, check_names, toolkit
from bot.workspace.links import Links
from bot.workspace.people import People
from bot.workspace.place_details import PlaceDetailsCache
from bot.workspace.places import Places
from bot.workspace.posting import Posting
from bot.workspace.readers import Readers
from bot.workspace.tools import ReadingTools
from channels.contract import Channel, HasGroups, MissesChanges, Workspace
from storage.blobs import Blobs

if TYPE_CHECKING:
    from agent.mcp.personal import Personal

UPSTREAM_CALM_SECONDS = 3600.0
"""A step that began before a reload may still fall back to it, after a long wait for another."""


@dataclass(frozen=True)
class Wiring:
    config: Config
    models: models.Models
    operators: Operators
    setup: Setup
    services: Services
    automation: Automation
    receiver: Receiver
    personal: Mapping[str, "Personal"]
    sights: Sights


class Wirer:
    """Holds what outlasts a reload."""

    def __init__(
        self,
        config: Config,
        group: asyncio.TaskGroup,
        station: Station,
        channels: Mapping[str, Channel],
        accounts: Collection[str],
    ) -> None:
        self.blobs = Blobs(config.data_dir / "files")
        self._reader = Reader(self.blobs)
        self._group = group
        self._db = station.db
        self._dispatcher = station.dispatcher
        self._channels = channels
        self._accounts = accounts
        self._missed = {
            account: MissedChanges(account, channel, self._db, self._dispatcher)
            for account, channel in channels.items()
            if isinstance(channel, MissesChanges)
        }
        self.knowledge = knowledge.Knowledge(group)
        self._runners = runners.Runners(group, config.real(config.settings.data_dir))
        self._suppliers: list[Supplier] = [OtherAgents(group), Browsers(group)]
        self._upstreams: Connections[UpstreamSettings, Upstream] = Connections(
            group, lambda name, each: Upstream(name, each, station.slots(name, each.slots)), UPSTREAM_CALM_SECONDS
        )
        self._servers = McpServers(config, group, self._db, self._reader)
        self._storage = StorageCheck(config.data_dir)

    async def close(self) -> None:
        others = [self._runners.close(), *(each.close() for each in self._suppliers)]
        await asyncio.gather(self._upstreams.close(), self._servers.close(), self.knowledge.close(), *others)

    async def wire(self, config: Config, before: Wiring | None = None) -> Wiring:
        """Whatever can be wrong with a config raises `StartError` before anything has changed."""
        settings, dispatcher = config.settings, self._dispatcher
        knowledge.check(config)
        for supplier in self._suppliers:
            supplier.check(config)
        opened, added = folders.checked(config), extensions.load(settings.extensions)
        launchers = runners.launchers(config, opened)
        directory = Directory(settings.access, settings.people, settings.roles, Groups(settings.groups))
        made_in = config.real(settings.data_dir) / "projects"
        policy = Policy(settings.rules, directory)
        projects = Projects(
            opened.projects,
            directory,
            made_in,
            of_place=lambda names: settings_of(settings.places, names).project,
            opened={name: place.project for name, place in settings.places.items()},
            guard=partial(policy.guard, None, {}),
        )
        readers = Readers(self._places(config, directory))
        memory, hooks = Memory(directory, projects, readers.shared_since), Hooks(added.hooks)
        operators = Operators(dispatcher, directory, settings.platforms, settings.warnings, config.redactor)
        steering = Steering(dispatcher)
        subagents, automation = Subagents(settings.subagents, steering), Automation(settings, operators, projects)

        first = [search_tools, current_time, ask_user, submit_plan, *file_tools(self._db, self.blobs)]
        rest = [
            *self._chat_tools(config, directory),
            *toolkit(config, opened, self._db, self._reader, memory),
            *delegation_tools(subagents),
            *automation.tools,
        ]
        declared = declared_tools(config, self._reader)
        check_names(config, [*first, *rest], added.tools)
        chosen = await models.choose_models(config, before.models.found if before else None)
        personal = await self._servers.personal(config, directory)

        servers = await self._servers.shared(config)
        registry = Registry(self._upstreams.get(chosen.upstreams))
        models.announce(chosen, registry, settings.other_models)

        for channel in self._channels.values():
            if isinstance(channel, HasGroups):
                directory.groups.add_source(channel.groups)
        extending = [replace(each, internal=True) for each in added.tools]
        # A small window drops the last first, and the team's own tools are worth more than most of ours.
        tools = [*first, *self.knowledge.tools(config, registry, directory), *declared, *extending, *rest]
        offers = [supplier.offer(config, self._db, self._reader) for supplier in self._suppliers]
        tools += [tool for offer in offers for tool in offer.tools]
        sources = [each for offer in offers for each in offer.sources]
        agents = _agents(config, chosen, registry, tools, [*servers.values(), *personal.values(), *sources])
        benches = benches_of(config, self._db, self.blobs, projects)
        agents = self._runners.take_over(agents, launchers, benches)
        zone, needs_prices = ZoneInfo(settings.timezone), any(each.in_money for each in settings.budgets)
        setup = Setup(
            Gate(policy, Pager(directory, settings.platforms)),
            Roster(
                agents, registry, settings.tasks, settings.place_profiles, projects, zone, needs_prices, hooks, memory
            ),
            Budgets(directory, settings.budgets, zone),
            (
                subagents.turn_ended,
                errand.turn_ended,
                partial(watching.turn_ended, operators),
                partial(chores.after_turn, settings.tasks),
                partial(hooks.turn_ended, self._group),
                lambda outlet, turn: dispatcher.report(outlet.conn, TurnEnded(outlet.session, turn)),
            ),
            [each.load for each in personal.values()],
            config.redactor,
            readers.outsiders,
            PlaceDetailsCache(readers.places).of,
        )
        backlog = Backlog(max((each.slots for each in chosen.upstreams.values()), default=0), settings.backlog)
        services = Services(
            dispatcher,
            directory,
            steering,
            Decisions(directory, dispatcher),
            subagents,
            automation.controls,
            table.intent,
            table.is_command,
            settings.places,
            setup,
            Health(self._channels, servers, setup.roster, self._storage, settings.backup.max_age),
            config.url,
            self.blobs,
            backlog,
            benches,
            config.keyring,
            readers,
        )
        sights = Sights(self._db, readers, setup.roster.visibility)
        receiver = Receiver(dispatcher, settings.webhooks, backlog)
        return Wiring(config, chosen, operators, setup, services, automation, receiver, personal, sights)

    def _places(self, config: Config, directory: Directory) -> Places:
        return Places(self._channels, directory, config.settings.names_places_by_title)

    def _chat_tools(self, config: Config, directory: Directory) -> list[Tool]:
        settings, places = config.settings, self._places(config, directory)
        overheard = {f"webhook:{name}" for name, route in settings.webhooks.items() if route.wait or route.callback_url}
        reading = ReadingTools(places, settings.timezone, overheard).tools()
        posting = Posting(
            self._db, self._dispatcher, places, People(directory, settings.people), settings.places
        ).tool()
        return [*reading, posting] if places.archives else []

    async def duties(self, wiring: Wiring, activities: Mapping[str, Activity]) -> list[tuple[str, Duty]]:
        """Each with the account whose holder does it. They keep nothing, so a reload ends them and starts new ones."""
        settings, services, db = wiring.config.settings, wiring.services, self._db
        central = await wiring.automation.duties(db, self.blobs, self._channels, self._accounts, wiring.sights.readers)
        if errand.ACCOUNT in self._accounts:
            destinations = Destinations(self._channels, services.directory, settings.names_places_by_title)
            central += [partial(pruning.run, wiring.config, db), *Relay(db, wiring.operators, destinations).duties()]
        central.append(Purger(wiring.config, database_of(wiring.config), db, self._dispatcher).run)
        duties = [(errand.ACCOUNT, each) for each in central]
        downloads, directory = Downloads(self._reader, settings.files), services.directory
        listener = Listener(self.blobs, _ears(settings.voice, services.roster.models))
        places, hooks = self._places(wiring.config, directory), services.roster.hooks
        for account, channel in self._channels.items():
            composer = None
            if isinstance(channel, Workspace):
                links = Links(places, account, settings.timezone, services.roster, services.setup.gate.policy)
                composer = Composer(Names(channel), channel, directory, downloads, listener, links)
            preparer = Preparer(channel, db, directory, composer, places.titles, hooks, settings.places)
            missed = self._missed.get(account)
            intake = Intake(channel, db, self._dispatcher, preparer, activities[account], Reception(services), missed)
            duties += [(account, each.run) for each in (intake, missed) if each]
        return duties


def _ears(settings: VoiceSettings, registry: Registry) -> Ears | None:
    upstream, _, model = registry.full_name(settings.model or "").partition("/")
    return Ears(registry.upstreams[upstream], model, settings) if model else None


def _agents(
    config: Config, chosen: models.Models, registry: Registry, built_in: Sequence[Tool], sources: Sequence[ToolSource]
) -> dict[str, Agent]:
    agents = {}
    for name, each in chosen.agents.items():
        own = [note_tool(config.data_dir / "demo-notes.txt")] if each.model == DEMO else []
        toolbox = Toolbox([*built_in, *own], sources, each.tools, each.default_tools, config.settings.all_tool_groups)
        agents[name] = Agent(name, each, registry.chain([each.model or DEMO, *each.fallbacks]), toolbox)
    return agents
