"""What a shell's backend does, and the script that they all run a command in."""

import asyncio
import shlex
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from agent.sandbox.capture import Capture
from agent.sandbox.covers import NO_COVERS, Covers

MAX_OUTPUT_BYTES = 100_000_000
READY = "threadhand-ready"
"""What the shell in a sandbox prints before it is given its script."""
STARTED = "threadhand-started"
MOST_NOTES = 10
PLAIN = {"LANG": "C.UTF-8", "TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}

# `sh` reads this from standard input, so no process list shows the variables, and runs none of it unless it is whole.
# The bot then holds that pipe open. However it closes, even by the bot's death, the watcher wakes.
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


class Unavailable(Exception):
    """The command was not run. The message says why."""


class Running:
    """One command, as its backend reports on it."""

    def __init__(self) -> None:
        self.output = Capture()
        self.preamble = b""
        """All that came before the command began, such as a backend's complaint."""
        self.started = False
        self.ended: asyncio.Future[int | str] = asyncio.get_running_loop().create_future()
        """Its exit status, or why it was cut off."""
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.over_quota = ""
        """Set to the cause if the command ended by itself, but at or over its disk quota."""
        self.notes: list[str] = []
        """Sentences for the command's result, such as which connections were refused."""

    def note(self, text: str) -> None:
        if text and text not in self.notes and len(self.notes) < MOST_NOTES:
            self.notes.append(text)

    def add(self, data: bytes) -> None:
        if not self.started:
            self.preamble, mark, data = (self.preamble[-2000:] + data).partition(f"{STARTED}\n".encode())
            self.started = bool(mark)
            if not self.ready.done() and (line := f"{READY}\n".encode()) in self.preamble:
                self.preamble = self.preamble.replace(line, b"")
                self.ready.set_result(None)
        self.output.add(data)
        if self.output.size > MAX_OUTPUT_BYTES:
            self.end(f"it printed over {MAX_OUTPUT_BYTES // 10**6} MB")

    def end(self, how: int | str) -> None:
        if not self.ended.done():
            self.ended.set_result(how)


class Backend(Protocol):
    @property
    def description(self) -> str:
        """Where a command runs, in plain words for its prompt."""

    @property
    def hides_files(self) -> bool:
        """Whether the backend can apply `covers`."""

    def running(
        self, command: str, folder: Path, report: Running, covers: Covers = NO_COVERS
    ) -> AbstractAsyncContextManager[None]:
        """Leaving the block ends all that the command has started. Entering it may raise `Unavailable`."""


def file_limit(size: int) -> str:
    """The shell command that limits the size of each file. `sh` counts in blocks of 512 bytes."""
    return f"ulimit -f {size // 512} 2>/dev/null"  # It fails only if the limit is lower already.


def script(
    command: str,
    folder: str,
    variables: Mapping[str, str],
    *,
    megabytes: int,
    file_bytes: int,
    alone: bool,
    prelude: str = "",
) -> bytes:
    """If it is `alone` in a namespace, the watcher ends every process that it sees, and else its own group."""
    return _SCRIPT.format(
        folder=shlex.quote(folder),
        exports="\n".join(f"export {name}={shlex.quote(value)}" for name, value in (PLAIN | dict(variables)).items()),
        kilobytes=megabytes * 1024,
        file_limit=file_limit(file_bytes),
        prelude=prelude,
        victims="-1" if alone else "0",
        started=STARTED,
        command=shlex.quote(command),
    ).encode()
