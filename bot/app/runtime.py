"""Builds everything that depends on the config. A reload builds it all again, and swaps it in whole."""

from dataclasses import dataclass, replace
from functools import partial

from agent.builtin_tools.attachments import attachment_tools
from agent.builtin_tools.clock import current_time
from agent.builtin_tools.external_agents import external_agent_tools
from agent.builtin_tools.questions import ask_user, submit_plan
from agent.builtin_tools.tool_search import search_tools
from agent.dispatch.telemetry import TurnEnded
from agent.hooks.executor import HookExecutor
from agent.llm.demo_model import note_tool
from agent.llm.registry import DEMO
from agent.permissions.approvals.decisions import DecisionService
from agent.permissions.budgets import BudgetService
from agent.profiles.registry import Agent
from agent.tools.toolbox import Toolbox
from agent.turn import chore_worker
from agent.turn.services import TurnServices
from bot.app import extensions
from bot.app.core_builder import build_core
from bot.app.process import ProcessResources
from bot.commands.builtin import add_core_commands
from bot.config.base import Config
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import check_all_folders
from bot.feature_api.registry import FeatureRegistry
from bot.inbound.actions import watched_places
from bot.inbound.actions.edits import MessageEditService
from bot.inbound.actions.prompt_replies import PromptReplyService
from bot.inbound.handler import InboxEventHandler
from bot.runtime.health import HealthChecker
from bot.runtime.model_selection import ModelSelection, announce_models, choose_models
from bot.runtime.places.details import PlaceDetailsCache
from bot.web.access_scopes import AccessScopeResolver

CORE_TOOLS_RANK = 0
EXTERNAL_AGENT_TOOLS_RANK = 150
EXTENSION_TOOLS_RANK = 30
"""A team's own tools come before most built-in tools, since a model with a small window loses the last tools first."""


@dataclass(frozen=True, kw_only=True)
class AppRuntime:
    """The bot's services under one config."""

    config: Config
    core: CoreServices
    registry: FeatureRegistry
    model_selection: ModelSelection
    turn_services: TurnServices
    event_handler: InboxEventHandler
    health: HealthChecker
    access_scopes: AccessScopeResolver


async def build_runtime(config: Config, process: ProcessResources, previous: AppRuntime | None = None) -> AppRuntime:
    """Build the core, set every feature up, and then activate the result.

    Whatever is wrong with the config raises `StartError` before anything that is running has changed.
    """
    settings = config.settings
    for feature in process.features:
        feature.validate(settings, config)
    folders = check_all_folders(config, process.features)
    loaded_extensions = extensions.load_extensions(settings.extensions)
    selection = await choose_models(config, previous.model_selection.found if previous else None)

    registry = FeatureRegistry()
    agents: dict[str, Agent] = {}
    hooks = HookExecutor(loaded_extensions.hooks)
    core = build_core(
        config, process, registry=registry, selection=selection, folders=folders, hooks=hooks, agents=agents
    )
    core_tools = [search_tools, current_time, ask_user, submit_plan, *attachment_tools(core.db, core.blobs)]
    registry.add_tools(core_tools, rank=CORE_TOOLS_RANK)
    registry.keep_tools_when_wrapped(["read_attachment"])
    extension_tools = [replace(tool, internal=True) for tool in loaded_extensions.tools]
    registry.add_tools(extension_tools, rank=EXTENSION_TOOLS_RANK, config_key="extensions")
    for feature in process.features:
        await feature.setup(settings, core, registry)
    if external_agents := registry.external_agents:
        registry.add_tools(external_agent_tools(external_agents), rank=EXTERNAL_AGENT_TOOLS_RANK)
    agents |= _build_agents(core, registry, selection)

    turn_services = _build_turn_services(core, registry)
    health = HealthChecker(
        channels=core.channels,
        connections=registry.connections,
        agent_registry=core.agents,
        storage=process.storage_check,
        max_backup_age=settings.backup.max_age,
    )
    runtime = AppRuntime(
        config=config,
        core=core,
        registry=registry,
        model_selection=selection,
        turn_services=turn_services,
        event_handler=_build_event_handler(core, registry, turn_services, health),
        health=health,
        access_scopes=AccessScopeResolver(core.db, core.place_read_checker, core.agents.visibility),
    )
    _activate(runtime, process)
    return runtime


def _build_agents(core: CoreServices, registry: FeatureRegistry, selection: ModelSelection) -> dict[str, Agent]:
    settings = core.config.settings
    reserved_names = [name for declared in settings.declarations for name in declared.reserved_tool_names]
    tools = registry.checked_tools([*reserved_names, "list_agents", "invoke_agent"])
    agents = {}
    for name, agent in selection.agents.items():
        demo_tools = [note_tool(core.config.data_dir / "demo-notes.txt")] if agent.model == DEMO else []
        toolbox = Toolbox(
            [*tools, *demo_tools], registry.tool_sources, agent.tools, agent.default_tools, settings.all_tool_groups
        )
        model = core.models.with_fallbacks([agent.model or DEMO, *agent.fallbacks])
        agents[name] = Agent(name, agent, model, toolbox)
        if wrap := registry.agent_wrappers.get(name):
            agents[name] = wrap(agents[name], registry.own_model_tools)
    return agents


def _build_turn_services(core: CoreServices, registry: FeatureRegistry) -> TurnServices:
    settings = core.config.settings
    dispatcher = core.dispatcher
    return TurnServices(
        policy=core.policy,
        agent_registry=core.agents,
        budgets=BudgetService(core.directory, settings.budgets, core.agents.zone),
        hooks=core.hooks,
        system_prompt_sections=registry.system_prompt_sections,
        platform_accounts=settings.platforms,
        on_end=(
            *registry.turn_end_listeners,
            partial(watched_places.warn_if_turn_failed, core.admin_notifier),
            partial(chore_worker.queue_chores_after_turn, settings.tasks),
            partial(core.hooks.on_turn_end, core.task_group),
            lambda writer, turn: dispatcher.report(writer.conn, TurnEnded(writer.session, turn)),
        ),
        tool_refreshers=registry.tool_refreshers,
        redact=core.config.redactor,
        find_outsiders=core.place_read_checker.outsider_presence,
        find_place_details=PlaceDetailsCache(core.places).get,
    )


def _build_event_handler(
    core: CoreServices, registry: FeatureRegistry, turn_services: TurnServices, health: HealthChecker
) -> InboxEventHandler:
    """Add the core's chat commands, and build the handler that gives each inbox event its effect."""
    config = core.config
    commands = registry.commands
    decisions = DecisionService(core.directory, core.dispatcher)
    prompts = PromptReplyService(decisions=decisions, requests=core.requests, commands=commands)
    add_core_commands(
        commands,
        turn_services=turn_services,
        requests=core.requests,
        stops=core.stops,
        prompts=prompts,
        steering=core.steering,
        health=health,
        keyring=config.keyring,
        console_url=config.url,
    )
    edits = MessageEditService(
        steering=core.steering,
        commands=commands,
        hooks=core.hooks,
        blobs=core.blobs,
        keyring=config.keyring,
        deletion_listeners=registry.deletion_listeners,
    )
    return InboxEventHandler(
        dispatcher=core.dispatcher,
        directory=core.directory,
        agent_registry=core.agents,
        places=config.settings.places,
        commands=commands,
        requests=core.requests,
        prompts=prompts,
        edits=edits,
    )


def _activate(runtime: AppRuntime, process: ProcessResources) -> None:
    """Make the changes that could not be taken back if the config had been refused."""
    process.upstreams.activate()
    for upstream in runtime.core.models.upstreams.values():
        upstream.slots.resize(upstream.settings.slots)
    announce_models(runtime.model_selection, runtime.core.models, runtime.config.settings.other_models)
    for activate in runtime.registry.activations:
        activate()
