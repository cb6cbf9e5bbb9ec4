"""The interface of a shell backend, the report on a running command, and the script that wraps every command."""

import asyncio
import shlex
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from agent.sandbox.masks import NO_MASKS, PathMasks
from agent.util.output_capture import OutputCapture

MAX_OUTPUT_BYTES = 100_000_000
READY_MARKER = "threadhand-ready"
"""The line that a sandbox's shell prints before it is given its script."""
STARTED_MARKER = "threadhand-started"
"""The line that the script prints just before the command. Everything after it is the command's output."""
MAX_NOTES = 10
PLAIN_ENV = {"LANG": "C.UTF-8", "TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
"""Variables that make programs print plain text and ask no questions."""

# `sh` reads this script from standard input, so no process list shows the variables. The braces make `sh` run nothing
# until it has read the whole script. The bot then holds the pipe open. When the pipe closes, even because the bot has
# died, the `read` in the background returns and kills the command.
_SCRIPT = """\
{{
exec 2>&1 3<&0 </dev/null
cd {folder} || exit
{exports}
ulimit -c 0; ulimit -d {kilobytes} || exit
{file_limit}
{{ read -r _ <&3; kill -KILL {victims}; }} >/dev/null 2>&1 &
exec 3<&-
{prelude}echo {started}
"$(command -v bash || echo /bin/sh)" -c {command}
exit
}}
"""


class CommandStartError(Exception):
    """The command could not be started, so it had no effect. The message says why."""


class CommandReport:
    """Collects the output and the outcome of one command. Its backend fills it in while the command runs."""

    def __init__(self) -> None:
        self.output = OutputCapture()
        self.preamble = b""
        """The output that came before the command started, such as a backend's error message."""
        self.started = False
        self.ended: asyncio.Future[int | str] = asyncio.get_running_loop().create_future()
        """Resolves to the exit status, or to the reason why the command was cut off."""
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Resolves when the sandbox's shell has printed `READY_MARKER`."""
        self.over_quota = ""
        """Set to the cause if the command ended by itself, but at or over its disk quota."""
        self.notes: list[str] = []
        """Sentences for the command's result, such as which connections were refused."""

    def add_note(self, text: str) -> None:
        if text and text not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(text)

    def add_output(self, data: bytes) -> None:
        if not self.started:
            self.preamble, marker, data = (self.preamble[-2000:] + data).partition(f"{STARTED_MARKER}\n".encode())
            self.started = bool(marker)
            ready_line = f"{READY_MARKER}\n".encode()
            if not self.ready.done() and ready_line in self.preamble:
                self.preamble = self.preamble.replace(ready_line, b"")
                self.ready.set_result(None)
        self.output.add(data)
        if self.output.size > MAX_OUTPUT_BYTES:
            self.end(f"it printed over {MAX_OUTPUT_BYTES // 10**6} MB")

    def end(self, outcome: int | str) -> None:
        """Record the exit status, or the reason for cutting the command off. Only the first call counts."""
        if not self.ended.done():
            self.ended.set_result(outcome)


class ShellBackend(Protocol):
    """A place where shell commands run: a sandbox, a container, another machine or the host."""

    @property
    def description(self) -> str:
        """Where a command runs, in plain words for its approval prompt."""

    @property
    def hides_files(self) -> bool:
        """Whether the backend can apply `PathMasks`."""

    def run(
        self, command: str, folder: Path, report: CommandReport, masks: PathMasks = NO_MASKS
    ) -> AbstractAsyncContextManager[None]:
        """Run a command in `folder` during the block.

        Entering the block may raise `CommandStartError`. Leaving it kills every process that the command has started.
        """


def file_limit_command(size: int) -> str:
    """Return the shell command that limits the size of each file. `sh` counts in blocks of 512 bytes."""
    return f"ulimit -f {size // 512} 2>/dev/null"  # It fails only if the limit is lower already.


def build_script(
    command: str,
    folder: str,
    variables: Mapping[str, str],
    *,
    megabytes: int,
    file_bytes: int,
    has_pid_namespace: bool = False,
    prelude: str = "",
) -> bytes:
    """Return the script that runs a command under its limits, and kills it when standard input closes.

    With its own PID namespace the script kills every process that it can see, and otherwise only its process group.
    """
    return _SCRIPT.format(
        folder=shlex.quote(folder),
        exports="\n".join(
            f"export {name}={shlex.quote(value)}" for name, value in (PLAIN_ENV | dict(variables)).items()
        ),
        kilobytes=megabytes * 1024,
        file_limit=file_limit_command(file_bytes),
        prelude=prelude,
        victims="-1" if has_pid_namespace else "0",
        started=STARTED_MARKER,
        command=shlex.quote(command),
    ).encode()
