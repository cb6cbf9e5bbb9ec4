"""Gives each agent that names a runner that runner in place of a model and tools."""

import asyncio
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent.profiles.registry import Agent
from agent.profiles.runner_settings import RunnerSettings
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox.confined_folder import WORKDIR_MOUNT
from agent.sandbox.mask_planner import MaskPlanner
from agent.tools.base import Caller
from agent.tools.toolbox import Toolbox
from bot.config import extras
from bot.config.base import Config, StartError
from bot.config.folder_guard import CheckedFolders
from bot.features.coding.tools import OPEN_PULL_REQUEST, SHOW_CHANGES
from bot.features.runners.model_adapter import RunnerModelAdapter
from bot.features.runners.runner_launcher import RunnerLauncher
from bot.features.runners.runner_process import RunnerLaunchSpec

if TYPE_CHECKING:
    from bot.features.runners.runner_pool import RunnerPool

HOMES_FOLDER = "runners"
"""In `data_dir`, with a folder for each family of sessions."""
_FOR_THE_MODEL = (SHOW_CHANGES, OPEN_PULL_REQUEST, "read_file", "list_files", "search_files", "read_attachment")
"""What `!pr` and `!review` take."""


def build_launchers(config: Config, folders: CheckedFolders) -> dict[str, RunnerLauncher]:
    """By agent. Raises `StartError`."""
    named = {name: agent.runner for name, agent in config.settings.agents.items() if agent.runner}
    return {name: _launcher(config, folders, f"agents.{name}.runner", each) for name, each in named.items()}


def _launcher(config: Config, folders: CheckedFolders, key: str, settings: RunnerSettings) -> RunnerLauncher:
    extras.require("acp", "acp", key)
    command = str(config.folder / Path(settings.command).expanduser()) if "/" in settings.command else settings.command
    if not (program := shutil.which(command)):
        raise StartError(f"{key}.command: there is no program {settings.command}")
    mounts = {str(config.folder / each.expanduser()): config.resolve_path(each) for each in settings.read_only}
    if settings.sandbox and (
        hidden := next((each for each in mounts if Path(each).is_relative_to(WORKDIR_MOUNT)), None)
    ):
        raise StartError(
            f"{key}.read_only: the sandbox has the session's folder at {WORKDIR_MOUNT}, which would hide {hidden}"
        )
    hider = MaskPlanner([config.resolve_path(config.settings.data_dir) / name for name in ("scratch", "worktrees")])
    return RunnerLauncher(
        settings=settings, program=program, mounts=mounts, private=folders.private, blanks=folders.blanks, planner=hider
    )


class Runners:
    """Their processes outlast a reload. One whose settings have changed is replaced at its next request."""

    def __init__(self, group: asyncio.TaskGroup, data_dir: Path) -> None:
        self._group = group
        self._homes = data_dir / HOMES_FOLDER
        self._pool: RunnerPool | None = None

    def take_over(
        self, agents: Mapping[str, Agent], how: Mapping[str, RunnerLauncher], workdirs: WorkdirManager
    ) -> dict[str, Agent]:
        return {name: self._run(each, how[name], workdirs) if name in how else each for name, each in agents.items()}

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    def _run(self, agent: Agent, launcher: RunnerLauncher, workdirs: WorkdirManager) -> Agent:
        from bot.features.runners.runner_pool import RunnerPool
        from bot.features.runners.runner_tool import RunnerTool

        async def launch_for(caller: Caller) -> RunnerLaunchSpec:
            folder, home = await workdirs.open_for_call(caller), self._homes / caller.session.family / agent.name
            return await launcher.plan_launch(folder, home, workdirs.git_mounts(caller.session.project))

        self._pool = self._pool or RunnerPool(self._group)
        runner = RunnerTool(
            agent=agent.name,
            settings=launcher.settings,
            pool=self._pool,
            launch_for=launch_for,
            db=workdirs.db,
            blobs=workdirs.blobs,
        )
        ours = [tool for name, tool in agent.toolbox.catalog().tools.items() if name in _FOR_THE_MODEL]
        usher = RunnerModelAdapter(launcher.settings.label, agent.model)
        return replace(agent, model=usher, reader=agent.model, toolbox=Toolbox([runner.tool, *ours], (), ["*"]))
