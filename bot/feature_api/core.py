"""The services of the core that a feature can build on."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agent.dispatch.backlog import BacklogLimit
from agent.dispatch.base import Dispatcher
from agent.files.file_reader import FileReader
from agent.hooks.executor import HookExecutor
from agent.llm.registry import ModelRegistry
from agent.permissions.directory import UserDirectory
from agent.permissions.policy import ToolPolicy
from agent.profiles.registry import AgentRegistry
from agent.projects.registry import ProjectRegistry
from agent.projects.workdir_manager import WorkdirManager
from agent.sessions.steering import SteeringService
from bot.config.base import Config
from bot.config.folder_guard import CheckedFolders
from bot.inbound.actions.requests import ChatRequestService
from bot.inbound.actions.stop import SessionStopService
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.destinations import DestinationResolver
from bot.runtime.places.finder import PlaceFinder
from bot.runtime.places.read_checker import PlaceReadChecker
from channels.base import Channel
from storage.engine.database import Database
from storage.files.blobs import BlobStore


@dataclass(frozen=True, kw_only=True)
class CoreServices:
    """The core's services under one config. A reload builds a new instance.

    `Feature.setup` takes from it what each of the feature's own objects needs. Nothing else should keep it.
    """

    config: Config
    db: Database
    dispatcher: Dispatcher
    blobs: BlobStore
    file_reader: FileReader
    task_group: asyncio.TaskGroup
    """Owns the tasks that outlive a reload. Use `FeatureRegistry.add_task` for a task that need not."""
    channels: Mapping[str, Channel]
    """The channel of each account."""
    accounts: Collection[str]
    """The accounts whose sessions this process runs. A server also has `SERVER_ACCOUNT`; `threadhand chat` does not."""

    directory: UserDirectory
    policy: ToolPolicy
    admin_notifier: AdminNotifier
    places: PlaceFinder
    place_read_checker: PlaceReadChecker
    destinations: DestinationResolver

    folders: CheckedFolders
    projects: ProjectRegistry
    workdirs: WorkdirManager

    models: ModelRegistry
    agents: AgentRegistry
    """It has no agents until every feature has added its tools, so use it only after `setup` has returned."""
    hooks: HookExecutor

    steering: SteeringService
    backlog: BacklogLimit
    requests: ChatRequestService
    stops: SessionStopService
