"""Builds all that follows from the config and can change while the bot runs. A reload builds it anew."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from agent.builtin_tools.attachments import attachment_tools
from agent.builtin_tools.clock import current_time
from agent.builtin_tools.questions import ask_user, submit_plan
from agent.builtin_tools.tool_search import search_tools
from agent.dispatch.backlog import BacklogLimit
from agent.dispatch.base import Dispatcher
from agent.dispatch.telemetry import TurnEnded
from agent.files.file_reader import FileReader
from agent.hooks.runner import HookRunner
from agent.llm.demo_model import note_tool
from agent.llm.registry import DEMO, ModelRegistry
from agent.llm.settings import UpstreamSettings
from agent.llm.transcriber import Transcriber, VoiceSettings
from agent.llm.upstreams.upstream import Upstream
from agent.permissions.approvals.decisions import DecisionService
from agent.permissions.approvals.notifier import ApproverNotifier
from agent.permissions.budgets import BudgetService
from agent.permissions.directory import UserDirectory
from agent.permissions.groups import UserGroups
from agent.permissions.policy import ToolPolicy
from agent.profiles.registry import Agent, AgentRegistry
from agent.projects.registry import ProjectRegistry
from agent.sessions.steering import SteeringService
from agent.tools.base import Tool, ToolSource
from agent.tools.toolbox import Toolbox
from agent.turn import chore_worker
from agent.turn.approval_gate import ApprovalGate
from agent.turn.services import TurnServices
from bot.app import extensions
from bot.app.toolkit import benches_of, check_names, toolkit
from bot.commands.builtin import add_core_commands
from bot.config import folder_guard
from bot.config.base import Config
from bot.config.place_settings import settings_for_place
from bot.data import prune
from bot.data.backup import database_of
from bot.data.purge import PurgeWorker
from bot.feature_api.suppliers import Supplier
from bot.features.automation.feature import Automation
from bot.features.automation.jobs import commands as job_commands
from bot.features.automation.jobs.controls import JobControls
from bot.features.automation.runs import transaction
from bot.features.automation.runs.service import RunService
from bot.features.automation.webhooks.receiver import DeliveryReceiver
from bot.features.automation.workflows import commands as workflow_commands
from bot.features.browser.feature import Browsers
from bot.features.chat_tools.links import LinkExpander
from bot.features.chat_tools.post_tool import PostMessageTool
from bot.features.chat_tools.read_tools import ChatReadTools
from bot.features.chat_tools.recipients import RecipientFinder
from bot.features.coding import commands as coding_commands
from bot.features.custom_tools.feature import build_custom_tools
from bot.features.exports import commands as export_commands
from bot.features.knowledge import feature as knowledge_feature
from bot.features.mcp import commands as mcp_commands
from bot.features.mcp.server_manager import McpServerManager
from bot.features.memory import commands as memory_commands
from bot.features.memory.service import MemoryService
from bot.features.runners import commands as runner_commands
from bot.features.runners.feature import Runners, build_launchers
from bot.features.subagents import commands as subagent_commands
from bot.features.subagents.service import SubagentService
from bot.features.subagents.tools import subagent_tools
from bot.features.wasm.feature import OtherAgents
from bot.inbound.actions import watched_places
from bot.inbound.actions.edits import EditService
from bot.inbound.actions.prompt_replies import PromptReplyService
from bot.inbound.actions.requests import RequestService
from bot.inbound.actions.stop import StopService
from bot.inbound.enrichment.audio import AttachmentTranscriber
from bot.inbound.enrichment.downloads import AttachmentDownloader
from bot.inbound.enrichment.enricher import EventEnricher
from bot.inbound.enrichment.input_builder import InputBuilder
from bot.inbound.handler import InboxEventHandler
from bot.inbound.missed_changes import MissedChangeDetector
from bot.inbound.worker import InboxWorker
from bot.monitoring.warning_forwarder import WarningForwarder
from bot.outbound.activity_indicator import ActivityIndicator
from bot.runtime import model_selection
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.command_registry import CommandRegistry
from bot.runtime.connections import ConnectionSet
from bot.runtime.destinations import DestinationResolver
from bot.runtime.display_names import NameResolver
from bot.runtime.health import HealthChecker
from bot.runtime.node import BackgroundTask, Node
from bot.runtime.places.details import PlaceDetailsCache
from bot.runtime.places.finder import PlaceFinder
from bot.runtime.places.read_checker import PlaceReadChecker
from bot.runtime.storage_check import StorageCheck
from bot.web.access_scopes import AccessScopeResolver
from channels.base import Channel, FindsMissedChanges, GroupChannel, HasUserGroups
from storage.files.blobs import BlobStore
from storage.files.keyring import Keyring
from storage.records import Person

if TYPE_CHECKING:
    from bot.features.mcp.oauth.per_user_server import PerUserMcpServer

UPSTREAM_CALM_SECONDS = 3600.0
"""A step that began before a reload may still fall back to it, after a long wait for another."""


@dataclass(frozen=True, kw_only=True)
class Services:
    """What the HTTP server and the CLI use of the runtime."""

    dispatcher: Dispatcher
    directory: UserDirectory
    steering: SteeringService
    controls: RunService
    commands: CommandRegistry
    stops: StopService
    setup: TurnServices
    health: HealthChecker
    console_url: str
    backlog: BacklogLimit
    keyring: Keyring

    @property
    def agent_registry(self) -> AgentRegistry:
        return self.setup.agent_registry

    @property
    def model(self) -> str:
        return self.agent_registry.agents["default"].model.label

    def job_controls(self, person: Person) -> JobControls:
        return JobControls(self.controls.jobs, self.directory, person)


@dataclass(frozen=True)
class Runtime:
    config: Config
    models: model_selection.ModelSelection
    operators: AdminNotifier
    setup: TurnServices
    services: Services
    event_handler: InboxEventHandler
    automation: Automation
    receiver: DeliveryReceiver
    personal: Mapping[str, "PerUserMcpServer"]
    sights: AccessScopeResolver


class Wirer:
    """Holds what outlasts a reload."""

    def __init__(
        self,
        config: Config,
        group: asyncio.TaskGroup,
        station: Node,
        channels: Mapping[str, Channel],
        accounts: Collection[str],
    ) -> None:
        self.blobs = BlobStore(config.data_dir / "files")
        self._reader = FileReader(self.blobs)
        self._group = group
        self._db = station.db
        self._dispatcher = station.dispatcher
        self._channels = channels
        self._accounts = accounts
        self._missed = {
            account: MissedChangeDetector(account, channel, self._db, self._dispatcher)
            for account, channel in channels.items()
            if isinstance(channel, FindsMissedChanges)
        }
        self.knowledge = knowledge_feature.Knowledge(group)
        self._runners = Runners(group, config.resolve_path(config.settings.data_dir))
        self._suppliers: list[Supplier] = [OtherAgents(group), Browsers(group)]
        self._upstreams: ConnectionSet[UpstreamSettings, Upstream] = ConnectionSet(
            group, lambda name, each: Upstream(name, each, station.limiter_for(name, each.slots)), UPSTREAM_CALM_SECONDS
        )
        self._servers = McpServerManager(config, group, self._db, self._reader)
        self._storage = StorageCheck(config.data_dir)

    async def close(self) -> None:
        others = [self._runners.close(), *(each.close() for each in self._suppliers)]
        await asyncio.gather(self._upstreams.close(), self._servers.close(), self.knowledge.close(), *others)

    async def wire(self, config: Config, before: Runtime | None = None) -> Runtime:
        """Whatever can be wrong with a config raises `StartError` before anything has changed."""
        settings, dispatcher = config.settings, self._dispatcher
        knowledge_feature.check(config)
        for supplier in self._suppliers:
            supplier.check(config)
        opened, added = folder_guard.check_folders(config), extensions.load_extensions(settings.extensions)
        launchers = build_launchers(config, opened)
        directory = UserDirectory(settings.access, settings.people, settings.roles, UserGroups(settings.groups))
        made_in = config.resolve_path(settings.data_dir) / "projects"
        policy = ToolPolicy(settings.rules, directory)
        projects = ProjectRegistry(
            opened.projects,
            directory,
            made_in,
            of_place=lambda names: settings_for_place(settings.places, names).project,
            opened={name: place.project for name, place in settings.places.items()},
            guard=partial(policy.resource_guard, None, {}),
        )
        readers = PlaceReadChecker(self._places(config, directory))
        memory, hooks = MemoryService(directory, projects, readers.shared_since), HookRunner(added.hooks)
        operators = AdminNotifier(dispatcher, directory, settings.platforms, settings.warnings, config.redactor)
        steering = SteeringService(dispatcher)
        subagents, automation = SubagentService(settings.subagents, steering), Automation(settings, operators, projects)

        first = [search_tools, current_time, ask_user, submit_plan, *attachment_tools(self._db, self.blobs)]
        rest = [
            *self._chat_tools(config, directory),
            *toolkit(config, opened, self._db, self._reader, memory),
            *subagent_tools(subagents),
            *automation.tools,
        ]
        declared = build_custom_tools(config, self._reader)
        check_names(config, [*first, *rest], added.tools)
        chosen = await model_selection.choose_models(config, before.models.found if before else None)
        personal = await self._servers.per_user_servers(config, directory)

        servers = await self._servers.shared_servers(config)
        registry = ModelRegistry(self._upstreams.get(chosen.upstreams))
        model_selection.announce_models(chosen, registry, settings.other_models)

        for channel in self._channels.values():
            if isinstance(channel, HasUserGroups):
                directory.groups.add_source(channel.groups)
        extending = [replace(each, internal=True) for each in added.tools]
        # A small window drops the last first, and the team's own tools are worth more than most of ours.
        tools = [*first, *self.knowledge.tools(config, registry, directory), *declared, *extending, *rest]
        offers = [supplier.offer(config, self._db, self._reader) for supplier in self._suppliers]
        tools += [tool for offer in offers for tool in offer.tools]
        sources = [each for offer in offers for each in offer.sources]
        agents = _agents(config, chosen, registry, tools, [*servers.values(), *personal.values(), *sources])
        workdirs = benches_of(config, self._db, self.blobs, projects)
        agents = self._runners.take_over(agents, launchers, workdirs)
        zone, needs_prices = ZoneInfo(settings.timezone), any(each.in_money for each in settings.budgets)
        setup = TurnServices(
            ApprovalGate(policy, ApproverNotifier(directory, settings.platforms)),
            AgentRegistry(
                agents, registry, settings.tasks, settings.place_profiles, projects, zone, needs_prices, hooks, memory
            ),
            BudgetService(directory, settings.budgets, zone),
            (
                subagents.on_turn_end,
                transaction.wake_waiting_runs,
                partial(watched_places.warn_if_turn_failed, operators),
                partial(chore_worker.queue_chores_after_turn, settings.tasks),
                partial(hooks.on_turn_end, self._group),
                lambda writer, turn: dispatcher.report(writer.conn, TurnEnded(writer.session, turn)),
            ),
            [each.load_catalog for each in personal.values()],
            config.redactor,
            readers.outsider_presence,
            PlaceDetailsCache(readers.places).get,
        )
        backlog = BacklogLimit(max((each.slots for each in chosen.upstreams.values()), default=0), settings.backlog)
        agent_registry, controls = setup.agent_registry, automation.controls
        health = HealthChecker(self._channels, servers, agent_registry, self._storage, settings.backup.max_age)
        commands = CommandRegistry()
        requests = RequestService(steering=steering, backlog=backlog)
        stops = StopService(dispatcher=dispatcher, steering=steering, commands=commands, run_stoppers=[controls.stop])
        prompts = PromptReplyService(
            decisions=DecisionService(directory, dispatcher), requests=requests, commands=commands
        )
        add_core_commands(
            commands,
            turn_services=setup,
            requests=requests,
            stops=stops,
            prompts=prompts,
            steering=steering,
            health=health,
            keyring=config.keyring,
            console_url=config.url,
        )
        coding_commands.add_commands(
            commands, workdirs=workdirs, agents=agent_registry, policy=policy, blobs=self.blobs, requests=requests
        )
        export_commands.add_commands(commands, readers=readers, agents=agent_registry, blobs=self.blobs)
        job_commands.add_commands(commands, job_service=controls.jobs)
        workflow_commands.add_commands(commands, run_service=controls, requests=requests)
        mcp_commands.add_commands(commands, servers=servers, keyring=config.keyring, steering=steering)
        memory_commands.add_commands(commands, memory=memory)
        runner_commands.add_commands(commands, agents=agent_registry, requests=requests)
        subagent_commands.add_commands(commands, subagents=subagents, requests=requests)
        edits = EditService(
            steering=steering,
            commands=commands,
            hooks=hooks,
            blobs=self.blobs,
            keyring=config.keyring,
            deletion_listeners=[partial(workflow_commands.stop_runs_of_deleted_message, controls)],
        )
        event_handler = InboxEventHandler(
            dispatcher=dispatcher,
            directory=directory,
            agent_registry=agent_registry,
            places=settings.places,
            commands=commands,
            requests=requests,
            prompts=prompts,
            edits=edits,
        )
        services = Services(
            dispatcher=dispatcher,
            directory=directory,
            steering=steering,
            controls=controls,
            commands=commands,
            stops=stops,
            setup=setup,
            health=health,
            console_url=config.url,
            backlog=backlog,
            keyring=config.keyring,
        )
        sights = AccessScopeResolver(self._db, readers, setup.agent_registry.visibility)
        receiver = DeliveryReceiver(dispatcher, settings.webhooks, backlog)
        return Runtime(
            config, chosen, operators, setup, services, event_handler, automation, receiver, personal, sights
        )

    def _places(self, config: Config, directory: UserDirectory) -> PlaceFinder:
        return PlaceFinder(self._channels, directory, config.settings.names_places_by_title)

    def _chat_tools(self, config: Config, directory: UserDirectory) -> list[Tool]:
        settings, places = config.settings, self._places(config, directory)
        overheard = {f"webhook:{name}" for name, route in settings.webhooks.items() if route.wait or route.callback_url}
        reading = ChatReadTools(places, settings.timezone, overheard).tools()
        posting = PostMessageTool(
            self._db, self._dispatcher, places, RecipientFinder(directory, settings.people), settings.places
        ).tool()
        return [*reading, posting] if places.archives else []

    async def duties(
        self, wiring: Runtime, activities: Mapping[str, ActivityIndicator]
    ) -> list[tuple[str, BackgroundTask]]:
        """Each with the account whose holder does it. They keep nothing, so a reload ends them and starts new ones."""
        settings, services, db = wiring.config.settings, wiring.services, self._db
        central = await wiring.automation.duties(db, self.blobs, self._channels, self._accounts, wiring.sights.readers)
        if transaction.SERVER_ACCOUNT in self._accounts:
            destinations = DestinationResolver(self._channels, services.directory, settings.names_places_by_title)
            central += [
                partial(prune.prune_periodically, wiring.config, db),
                *WarningForwarder(db, wiring.operators, destinations).background_tasks(),
            ]
        central.append(PurgeWorker(wiring.config, database_of(wiring.config), db, self._dispatcher).run)
        duties = [(transaction.SERVER_ACCOUNT, each) for each in central]
        downloads, directory = AttachmentDownloader(self._reader, settings.files), services.directory
        listener = AttachmentTranscriber(self.blobs, _ears(settings.voice, services.agent_registry.models))
        places, hooks = self._places(wiring.config, directory), services.agent_registry.hooks
        links = LinkExpander(places, settings.timezone, services.agent_registry, services.setup.gate.policy)
        for account, channel in self._channels.items():
            input_builder = None
            if isinstance(channel, GroupChannel):
                input_builder = InputBuilder(
                    account=account,
                    workspace=channel,
                    names=NameResolver(channel),
                    directory=directory,
                    downloader=downloads,
                    transcriber=listener,
                    expanders=[links],
                )
            enricher = EventEnricher(
                channel=channel,
                db=db,
                directory=directory,
                commands=services.commands,
                input_builder=input_builder,
                hooks=hooks,
                places=settings.places,
                use_place_titles=places.titles,
            )
            missed = self._missed.get(account)
            worker = InboxWorker(
                channel=channel,
                db=db,
                dispatcher=self._dispatcher,
                commands=services.commands,
                enricher=enricher,
                handler=wiring.event_handler,
                indicator=activities[account],
                missed_changes=missed,
            )
            duties += [(account, each.run) for each in (worker, missed) if each]
        return duties


def _ears(settings: VoiceSettings, registry: ModelRegistry) -> Transcriber | None:
    upstream, _, model = registry.full_name(settings.model or "").partition("/")
    return Transcriber(registry.upstreams[upstream], model, settings) if model else None


def _agents(
    config: Config,
    chosen: model_selection.ModelSelection,
    registry: ModelRegistry,
    built_in: Sequence[Tool],
    sources: Sequence[ToolSource],
) -> dict[str, Agent]:
    agents = {}
    for name, each in chosen.agents.items():
        own = [note_tool(config.data_dir / "demo-notes.txt")] if each.model == DEMO else []
        toolbox = Toolbox([*built_in, *own], sources, each.tools, each.default_tools, config.settings.all_tool_groups)
        agents[name] = Agent(name, each, registry.with_fallbacks([each.model or DEMO, *each.fallbacks]), toolbox)
    return agents
