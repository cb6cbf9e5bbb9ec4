"""Decides how a session's runner is started: in which folder, with what environment, and in what sandbox."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.projects.folder import MOUNT, Folder
from agent.runners.process import Launch
from agent.runners.settings import RunnerSettings
from agent.sandbox import network
from agent.sandbox.backends import Bubblewrap
from agent.sandbox.contract import PLAIN, Unavailable
from agent.sandbox.hiding import Hider, rules_on_files
from agent.sandbox.local import inherited
from agent.sandbox.settings import ShellSettings
from agent.tools.contract import ToolError

_HOME = "/tmp/home"
_HOW_TO_ASK = "You can't get access to them. If you need one, say so: an operator can allow it by a rule."


@dataclass(frozen=True, kw_only=True)
class Launcher:
    """Builds the `RunnerLaunchSpec` of one agent's runner for a working folder."""

    settings: RunnerSettings
    program: str
    mounts: Mapping[str, Path]
    """The folders of `read_only`, by their path inside the sandbox."""
    private: Sequence[Path]
    """Paths that no sandbox may show."""
    blanks: Path
    """Holds the empty file and the empty folder that are mounted over hidden ones."""
    planner: Hider

    async def launch(self, folder: Folder, home: Path, git_mounts: Mapping[str, Path]) -> Launch:
        """Return how to start the runner in `folder`. Raises `ToolError` if it must not be started.

        A sandboxed runner can keep files only in the folder and in `home`, so no session can read another's.
        """
        if self.settings.sandbox:
            return await self._in_sandbox(folder, home, git_mounts)
        if folder.guard and any(rules_on_files(folder.guard)):
            raise ToolError(
                "The runner was not started, because a rule restricts some files, and no file can be hidden from a "
                "runner that has no sandbox. An operator can remove sandbox = false."
            )
        return Launch(
            command=[self.program, *self.settings.args],
            env=PLAIN | inherited() | self.settings.variables,
            folder=folder.root,
            cwd=str(folder.root),
        )

    async def _in_sandbox(self, folder: Folder, home: Path, git_mounts: Mapping[str, Path]) -> Launch:
        settings = self.settings
        bwrap = shutil.which("bwrap")
        if not bwrap:
            raise ToolError("The runner's sandbox needs bubblewrap, which an operator can install.")
        plan = await self.planner.plan(folder)
        shell = ShellSettings(network=settings.network)
        backend = Bubblewrap(shell, {**self.mounts, **git_mounts}, self.private, self.blanks)
        try:
            await asyncio.to_thread(home.mkdir, mode=0o700, parents=True, exist_ok=True)
            options = list(backend.arguments(folder.root, plan.masks))
        except OSError as error:
            raise ToolError(f"The runner's home can't be made: {error.strerror}.") from None
        except Unavailable as error:
            raise ToolError(f"The runner was not started, because {error}.") from None
        proxy = network.variables(settings.hosts) if settings.hosts else {}
        return Launch(
            command=[self.program, *settings.args],
            env=PLAIN | inherited() | {"HOME": _HOME} | proxy | settings.variables,
            folder=folder.root,
            cwd=MOUNT,
            sandbox=[bwrap, *options, "--bind", str(home), _HOME, "--chdir", MOUNT, "--"],
            home=home,
            masks=plan.masks,
            note=plan.note(_HOW_TO_ASK),
        )
