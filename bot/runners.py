"""Gives each agent that names a runner that runner in place of a model and tools."""

import asyncio
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent.profile import Agent
from agent.projects.benches import Benches
from agent.projects.folder import MOUNT
from agent.runners.launching import Launcher
from agent.runners.process import Launch
from agent.runners.settings import RunnerSettings
from agent.runners.usher import Usher
from agent.sandbox.hiding import Hider
from agent.tools.contract import Caller
from agent.tools.toolbox import Toolbox
from agent.worktrees.tools import OPEN, SHOW
from bot import extras
from bot.commands.coding import MAKE_PR
from bot.config import Config, StartError
from bot.folders import Folders

if TYPE_CHECKING:
    from agent.runners.pool import Pool

HOMES = "runners"
"""In `data_dir`, with a folder for each family of sessions."""
_FOR_THE_MODEL = (SHOW, OPEN, "read_file", "list_files", "search_files", "read_attachment")
"""What `!pr` and `!review` take."""


def launchers(config: Config, folders: Folders) -> dict[str, Launcher]:
    """By agent. Raises `StartError`."""
    named = {name: agent.runner for name, agent in config.settings.agents.items() if agent.runner}
    return {name: _launcher(config, folders, f"agents.{name}.runner", each) for name, each in named.items()}


def _launcher(config: Config, folders: Folders, key: str, settings: RunnerSettings) -> Launcher:
    extras.require("acp", "acp", key)
    command = str(config.folder / Path(settings.command).expanduser()) if "/" in settings.command else settings.command
    if not (program := shutil.which(command)):
        raise StartError(f"{key}.command: there is no program {settings.command}")
    mounts = {str(config.folder / each.expanduser()): config.real(each) for each in settings.read_only}
    if settings.sandbox and (hidden := next((each for each in mounts if Path(each).is_relative_to(MOUNT)), None)):
        raise StartError(f"{key}.read_only: the sandbox has the session's folder at {MOUNT}, which would hide {hidden}")
    hider = Hider([config.real(config.settings.data_dir) / name for name in ("scratch", "worktrees")])
    return Launcher(
        settings=settings, program=program, mounts=mounts, private=folders.private, blanks=folders.blanks, planner=hider
    )


class Runners:
    """Their processes outlast a reload. One whose settings have changed is replaced at its next request."""

    def __init__(self, group: asyncio.TaskGroup, data_dir: Path) -> None:
        self._group = group
        self._homes = data_dir / HOMES
        self._pool: Pool | None = None

    def take_over(self, agents: Mapping[str, Agent], how: Mapping[str, Launcher], benches: Benches) -> dict[str, Agent]:
        return {name: self._run(each, how[name], benches) if name in how else each for name, each in agents.items()}

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    def _run(self, agent: Agent, launcher: Launcher, benches: Benches) -> Agent:
        from agent.runners.pool import Pool
        from agent.runners.runner import Runner

        async def launch_for(caller: Caller) -> Launch:
            folder, home = await benches.of(caller), self._homes / caller.session.family / agent.name
            return await launcher.launch(folder, home, benches.borrowed(caller.session.project))

        self._pool = self._pool or Pool(self._group)
        runner = Runner(
            agent=agent.name,
            settings=launcher.settings,
            pool=self._pool,
            launch_for=launch_for,
            db=benches.db,
            blobs=benches.blobs,
        )
        ours = [tool for name, tool in agent.toolbox.catalog().tools.items() if name in _FOR_THE_MODEL]
        usher = Usher(launcher.settings.label, agent.model, MAKE_PR)
        return replace(agent, model=usher, reader=agent.model, toolbox=Toolbox([runner.tool, *ours], (), ["*"]))
