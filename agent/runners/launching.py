"""Says how a session's runner is started: in which folder, with what environment, and in what sandbox."""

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


@dataclass(frozen=True)
class Launcher:
    settings: RunnerSettings
    program: str
    mounts: Mapping[str, Path]
    private: Sequence[Path]
    blanks: Path
    hider: Hider

    async def launch(self, folder: Folder, home: Path, borrowed: Mapping[str, Path]) -> Launch:
        """In the sandbox, `home` is all that it keeps besides the folder. So no session can read another's."""
        settings, command = self.settings, [self.program, *self.settings.args]
        own = {name: value.get_secret_value() for name, value in settings.env.items()}
        if not settings.sandbox:
            if folder.guard and any(rules_on_files(folder.guard)):
                raise ToolError(
                    "The runner was not started, because a rule restricts some files, and no file can be hidden from a "
                    "runner that has no sandbox. An operator can remove sandbox = false."
                )
            return Launch(command, PLAIN | inherited() | own, folder.root, str(folder.root))
        if not (bwrap := shutil.which("bwrap")):
            raise ToolError("The runner's sandbox needs bubblewrap, which an operator can install.")
        hidden = await self.hider.plan(folder)
        shell = ShellSettings(network=settings.network)
        backend = Bubblewrap(shell, {**self.mounts, **borrowed}, self.private, self.blanks)
        try:
            await asyncio.to_thread(home.mkdir, mode=0o700, parents=True, exist_ok=True)
            walls = list(backend.arguments(folder.root, hidden.covers))
        except OSError as error:
            raise ToolError(f"The runner's home can't be made: {error.strerror}.") from None
        except Unavailable as error:
            raise ToolError(f"The runner was not started, because {error}.") from None
        proxy = network.variables(settings.hosts) if settings.hosts else {}
        return Launch(
            command=command,
            env=PLAIN | inherited() | {"HOME": _HOME} | proxy | own,
            folder=folder.root,
            seen_as=MOUNT,
            sandbox=[bwrap, *walls, "--bind", str(home), _HOME, "--chdir", MOUNT, "--"],
            home=home,
            covers=hidden.covers,
            note=hidden.note(_HOW_TO_ASK),
        )
