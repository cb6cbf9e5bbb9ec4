"""Builds the core's services for one config."""

from collections.abc import Mapping
from functools import partial
from zoneinfo import ZoneInfo

from agent.dispatch.backlog import BacklogLimit
from agent.hooks.executor import HookExecutor
from agent.llm.registry import ModelRegistry
from agent.permissions.directory import UserDirectory
from agent.permissions.groups import UserGroups
from agent.permissions.policy import ToolPolicy
from agent.profiles.registry import Agent, AgentRegistry
from agent.projects.registry import ProjectRegistry
from agent.projects.workdir_manager import WorkdirManager
from agent.sessions.steering import SteeringService
from bot.app.process import ProcessResources
from bot.config.base import Config
from bot.config.folder_guard import CheckedFolders
from bot.config.place_settings import settings_for_place
from bot.feature_api.core import CoreServices
from bot.feature_api.registry import FeatureRegistry
from bot.inbound.actions.requests import ChatRequestService
from bot.inbound.actions.stop import SessionStopService
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.destinations import DestinationResolver
from bot.runtime.model_selection import ModelSelection
from bot.runtime.places.finder import PlaceFinder
from bot.runtime.places.read_checker import PlaceReadChecker
from channels.base import Channel, HasUserGroups


def build_core(
    config: Config,
    process: ProcessResources,
    *,
    registry: FeatureRegistry,
    selection: ModelSelection,
    folders: CheckedFolders,
    hooks: HookExecutor,
    agents: Mapping[str, Agent],
) -> CoreServices:
    """Build the `CoreServices` that the features are set up with. The caller fills `agents` in afterwards."""
    settings = config.settings
    data_dir = config.resolve_path(settings.data_dir)
    directory = _build_directory(config, process.channels)
    policy = ToolPolicy(settings.rules, directory)
    places = PlaceFinder(process.channels, directory, settings.names_places_by_title)
    place_read_checker = PlaceReadChecker(places)
    projects = ProjectRegistry(
        configured=folders.projects,
        directory=directory,
        created_projects_folder=data_dir / "projects",
        project_of_place=lambda names: settings_for_place(settings.places, names).project,
        projects_by_place={name: place.project for name, place in settings.places.items()},
        guard_for=partial(policy.resource_guard, None, {}),
    )
    models = ModelRegistry(process.upstreams.prepare(selection.upstreams))
    agent_registry = AgentRegistry(
        agents=agents,
        models=models,
        task_settings=settings.tasks,
        places=settings.place_profiles,
        projects=projects,
        zone=ZoneInfo(settings.timezone),
        needs_prices=any(budget.in_money for budget in settings.budgets),
    )
    steering = SteeringService(process.dispatcher)
    most_slots = max((upstream.slots for upstream in selection.upstreams.values()), default=0)
    backlog = BacklogLimit(most_slots, settings.backlog)
    return CoreServices(
        config=config,
        db=process.db,
        dispatcher=process.dispatcher,
        blobs=process.blobs,
        file_reader=process.file_reader,
        task_group=process.task_group,
        channels=process.channels,
        accounts=process.accounts,
        directory=directory,
        policy=policy,
        admin_notifier=AdminNotifier(
            process.dispatcher, directory, settings.platforms, settings.warnings, config.redactor
        ),
        places=places,
        place_read_checker=place_read_checker,
        destinations=DestinationResolver(process.channels, directory, settings.names_places_by_title),
        folders=folders,
        projects=projects,
        workdirs=WorkdirManager(
            db=process.db,
            blobs=process.blobs,
            projects=projects,
            data_dir=data_dir,
            get_worktree_provider=lambda: registry.worktree_provider,
        ),
        models=models,
        agents=agent_registry,
        hooks=hooks,
        steering=steering,
        backlog=backlog,
        requests=ChatRequestService(steering=steering, backlog=backlog),
        stops=SessionStopService(
            dispatcher=process.dispatcher,
            steering=steering,
            commands=registry.commands,
            run_stoppers=registry.run_stoppers,
        ),
    )


def _build_directory(config: Config, channels: Mapping[str, Channel]) -> UserDirectory:
    settings = config.settings
    groups = UserGroups(settings.groups)
    for channel in channels.values():
        if isinstance(channel, HasUserGroups):
            groups.add_source(channel.groups)
    return UserDirectory(settings.access, settings.people, settings.roles, groups)
