"""Registers worktrees, the tools and commands for pull requests, and the cleanup of idle worktrees."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from agent.projects.workdir_manager import WORKTREES_FOLDER
from bot.config.base import Config
from bot.config.declarations import FeatureConfig, FeatureDeclarations
from bot.data.hooks import FileRemoval
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.coding import cleanup, commands
from bot.features.coding.doctor import project_checks
from bot.features.coding.tools import OPEN_PULL_REQUEST, SHOW_CHANGES, open_pull_request_tool, show_changes_tool
from bot.features.coding.worktree_manager import WorktreeManager
from bot.runtime.findings import Check
from storage.engine.database import Database
from storage.lifecycle.erasure import PersonErasure


class CodingFeature(Feature[FeatureConfig]):
    """Git worktrees and pull requests. It has no section of its own, and reads the git keys of `[projects.NAME]`."""

    @classmethod
    def declare(cls, settings: FeatureConfig) -> FeatureDeclarations:
        return FeatureDeclarations(tool_groups={"git": (SHOW_CHANGES, OPEN_PULL_REQUEST)})

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        data_dir = core.config.resolve_path(core.config.settings.data_dir)
        worktrees = WorktreeManager(core.projects, data_dir / WORKTREES_FOLDER)
        registry.provide_worktrees(worktrees)

        show_changes = show_changes_tool(core.workdirs, worktrees)
        tools = [show_changes, open_pull_request_tool(core.workdirs, worktrees)]
        registry.add_tools([tool for tool in tools if tool.projects], rank=70)  # Only if some project can use them.
        registry.keep_tools_when_wrapped([SHOW_CHANGES, OPEN_PULL_REQUEST])
        commands.add_commands(
            registry.commands,
            worktrees=worktrees,
            show_changes=show_changes,
            agents=core.agents,
            policy=core.policy,
            blobs=core.blobs,
            requests=core.requests,
        )

    def doctor_checks(self, settings: FeatureConfig, context: DoctorContext) -> dict[str, Check]:
        return project_checks(context)

    async def prune_files(self, config: Config, db: Database, now: float) -> Mapping[str, int]:
        before = now - config.settings.retention.worktrees
        return {"worktrees": await cleanup.prune_worktrees(config.data_dir.resolve() / WORKTREES_FOLDER, db, before)}

    def files_to_erase(self, data_dir: Path, erasure: PersonErasure) -> Mapping[str, Sequence[FileRemoval]]:
        return cleanup.worktrees_to_erase(data_dir / WORKTREES_FOLDER, erasure.worktrees)
