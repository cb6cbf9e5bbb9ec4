"""Runs a program from a list of arguments, on this machine and with no sandbox."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from agent.sandbox.base import PLAIN_ENV, STARTED_MARKER, CommandReport, CommandStartError
from agent.sandbox.local_process import inherited_env, spawn

# `sh` starts a watcher that kills the group when the bot's pipe closes, and then becomes the program. `sh` never
# parses the arguments. The watcher is orphaned, so that a program that waits for all its children does not wait for it.
_WRAPPER = f"""\
exec 3<&0 </dev/null
({{ read -r _ <&3; kill -KILL 0; }} >/dev/null 2>&1 &)
echo {STARTED_MARKER}
exec "$@" 3<&-
"""


def find(program: str, folder: Path, variables: Mapping[str, str]) -> str | None:
    """Return the program's executable, or None. Relative paths, also those in PATH, start at `folder`."""
    path = (inherited_env() | dict(variables)).get("PATH", os.defpath)
    search_path = os.pathsep.join(str(folder / entry) for entry in path.split(os.pathsep))
    return shutil.which(str(folder / program) if "/" in program else program, path=search_path)


def run(
    arguments: Sequence[str], folder: Path, variables: Mapping[str, str], report: CommandReport
) -> AbstractAsyncContextManager[None]:
    """Run the program during the block. Leaving the block kills every process that the program has started."""
    if not (program := find(arguments[0], folder, variables)):
        raise CommandStartError("its program is gone, or is no longer executable")
    env = inherited_env() | PLAIN_ENV | dict(variables)
    return spawn(["/bin/sh", "-c", _WRAPPER, "sh", program, *arguments[1:]], b"", report, env, folder=folder)
