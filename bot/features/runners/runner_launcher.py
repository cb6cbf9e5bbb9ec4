"""Decides how a session's runner is started: in which folder, with what environment, and in what sandbox."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.profiles.runner_settings import RunnerSettings
from agent.projects.workdir_manager import own_workdir_parents
from agent.sandbox.base import PLAIN_ENV, CommandStartError
from agent.sandbox.confined_folder import WORKDIR_MOUNT, ConfinedFolder
from agent.sandbox.local_backends import BubblewrapBackend
from agent.sandbox.local_process import inherited_env
from agent.sandbox.mask_planner import MaskPlanner, restricting_clauses
from agent.sandbox.network import bridge
from agent.sandbox.settings import ShellSettings
from agent.tools.base import ToolError
from bot.config import extras
from bot.config.base import Config, StartError
from bot.config.folder_guard import CheckedFolders
from bot.features.runners.runner_process import RunnerLaunchSpec

_HOME = "/tmp/home"
_HOW_TO_ASK = "You can't get access to them. If you need one, say so: an operator can allow it by a rule."


@dataclass(frozen=True, kw_only=True)
class RunnerLauncher:
    """Builds the `RunnerLaunchSpec` of one agent's runner for a working folder."""

    settings: RunnerSettings
    program: str
    mounts: Mapping[str, Path]
    """The folders of `read_only`, by their path inside the sandbox."""
    private: Sequence[Path]
    """Paths that no sandbox may show."""
    blanks: Path
    """Holds the empty file and the empty folder that are mounted over hidden ones."""
    planner: MaskPlanner

    async def plan_launch(self, folder: ConfinedFolder, home: Path, git_mounts: Mapping[str, Path]) -> RunnerLaunchSpec:
        """Return how to start the runner in `folder`. Raises `ToolError` if it must not be started.

        A sandboxed runner can keep files only in the folder and in `home`, so no session can read another's.
        """
        if self.settings.sandbox:
            return await self._in_sandbox(folder, home, git_mounts)
        if folder.guard and any(restricting_clauses(folder.guard)):
            raise ToolError(
                "The runner was not started, because a rule restricts some files, and no file can be hidden from a "
                "runner that has no sandbox. An operator can remove sandbox = false."
            )
        return RunnerLaunchSpec(
            command=[self.program, *self.settings.args],
            env=PLAIN_ENV | inherited_env() | self.settings.variables,
            folder=folder.root,
            cwd=str(folder.root),
        )

    async def _in_sandbox(self, folder: ConfinedFolder, home: Path, git_mounts: Mapping[str, Path]) -> RunnerLaunchSpec:
        settings = self.settings
        bwrap = shutil.which("bwrap")
        if not bwrap:
            raise ToolError("The runner's sandbox needs bubblewrap, which an operator can install.")
        plan = await self.planner.plan(folder)
        shell = ShellSettings(network=settings.network)
        backend = BubblewrapBackend(shell, {**self.mounts, **git_mounts}, self.private, self.blanks)
        try:
            await asyncio.to_thread(home.mkdir, mode=0o700, parents=True, exist_ok=True)
            options = list(backend.arguments(folder.root, plan.masks))
        except OSError as error:
            raise ToolError(f"The runner's home can't be made: {error.strerror}.") from None
        except CommandStartError as error:
            raise ToolError(f"The runner was not started, because {error}.") from None
        proxy = bridge.proxy_env(settings.host_policy) if settings.host_policy else {}
        return RunnerLaunchSpec(
            command=[self.program, *settings.args],
            env=PLAIN_ENV | inherited_env() | {"HOME": _HOME} | proxy | settings.variables,
            folder=folder.root,
            cwd=WORKDIR_MOUNT,
            sandbox=[bwrap, *options, "--bind", str(home), _HOME, "--chdir", WORKDIR_MOUNT, "--"],
            home=home,
            masks=plan.masks,
            note=plan.note(_HOW_TO_ASK),
        )


def build_launcher(config: Config, folders: CheckedFolders, agent: str, settings: RunnerSettings) -> RunnerLauncher:
    """Find the program and the folders of an agent's runner. Raises `StartError` if it could never be started."""
    key = f"agents.{agent}.runner"
    extras.require("acp", "acp", key)
    command = str(config.folder / Path(settings.command).expanduser()) if "/" in settings.command else settings.command
    program = shutil.which(command)
    if not program:
        raise StartError(f"{key}.command: there is no program {settings.command}")
    mounts = {str(config.folder / path.expanduser()): config.resolve_path(path) for path in settings.read_only}
    for target in mounts:
        if settings.sandbox and Path(target).is_relative_to(WORKDIR_MOUNT):
            raise StartError(
                f"{key}.read_only: the sandbox has the session's folder at {WORKDIR_MOUNT}, which would hide {target}"
            )
    return RunnerLauncher(
        settings=settings,
        program=program,
        mounts=mounts,
        private=folders.private,
        blanks=folders.blanks,
        planner=MaskPlanner(own_workdir_parents(config.resolve_path(config.settings.data_dir))),
    )
