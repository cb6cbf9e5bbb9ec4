"""A runner's process, as a transport of ACP messages with a bound on their size and on what else it may print."""

import asyncio
import json
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog

from agent.lines import lines
from agent.runners.settings import RunnerSettings
from agent.sandbox import disk, trees
from agent.sandbox.contract import READY, file_limit
from agent.sandbox.covers import NO_COVERS, Covers
from agent.sandbox.isolation import Isolation
from agent.sandbox.local import watch_usage

log = structlog.get_logger()

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_STRAY_LINES = 100
"""In a row. Many a program prints a banner."""
MAX_PROCESSES = 1024
GRACE_SECONDS = 2.0
GARBAGE = "it printed text that is not the Agent Client Protocol"
_LONGEST_LOG_LINE, _MOST_LOG_LINES = 4000, 1000


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    env: Mapping[str, str]
    folder: Path
    seen_as: str
    """The folder's path, to the runner."""
    sandbox: Sequence[str] = ()
    """The command line that the runner's command is added to."""
    home: Path | None = None
    covers: Covers = NO_COVERS
    note: str = ""
    """Tells the runner which files are hidden."""


class Pipes:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.strays, self.last_words = 0, ""
        self.gone = asyncio.Event()
        self.cause = "it ended"
        """Why it is gone."""
        self._process, self._stdin = process, process.stdin
        self._lines = lines(process.stdout, MAX_MESSAGE_BYTES)

    async def send(self, message: dict[str, Any]) -> None:
        self._stdin.write(json.dumps(message).encode() + b"\n")
        await self._stdin.drain()

    async def receive(self) -> dict[str, Any] | None:
        async for line, whole in self._lines:
            if whole and (message := _parsed(line)):
                self.strays = 0
                return message
            self.strays += 1
            if not whole or self.strays > MAX_STRAY_LINES:
                self.give_up(GARBAGE if whole else f"it sent a message of over {MAX_MESSAGE_BYTES // 2**20} MB")
                return None
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                await self._process.wait()
        self.give_up(_ending(self._process.returncode))
        return None

    async def close(self) -> None:
        self._stdin.close()

    def give_up(self, cause: str) -> None:
        if not self.gone.is_set():
            self.cause = cause
            self.gone.set()


@asynccontextmanager
async def spawned(launch: Launch, settings: RunnerSettings) -> AsyncIterator[Pipes]:
    """Raises `OSError` or `Unavailable`. Leaving the block ends the process and all that it has started."""

    def note(cause: str) -> None:
        log.warning("a runner's connection was not made", runner=settings.label, cause=cause)

    def end(cause: str) -> None:
        if pipes:
            pipes.give_up(cause)

    pipes: Pipes | None = None
    isolation = Isolation(launch.folder, launch.covers, await launch.covers.stamp(launch.folder), settings.hosts, note)
    async with AsyncExitStack() as stack:
        quotas = [
            disk.enforced(each, settings.max_disk_megabytes, end) for each in (launch.folder, launch.home) if each
        ]
        limit = min([(await stack.enter_async_context(each)).limit for each in quotas])
        # `sh` waits for a line while the sandbox's set-up is completed, and then becomes the runner.
        script = f'{file_limit(limit)}\necho {READY}\nread -r _ || exit\n{launch.covers.prelude}exec "$@"'
        command, pipe = [*launch.sandbox, "/bin/sh", "-c", script, "sh", *launch.command], asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, env=launch.env, cwd=launch.folder, start_new_session=True
        )
        assert process.stdin and process.stdout
        pipes = await stack.enter_async_context(_supervised(process, settings))
        if await process.stdout.readline():
            await stack.enter_async_context(isolation.completed(process.pid))
            process.stdin.write(b"\n")
        yield pipes


@asynccontextmanager
async def _supervised(process: asyncio.subprocess.Process, settings: RunnerSettings) -> AsyncIterator[Pipes]:
    assert process.stderr
    pipes = Pipes(process)
    watching = [asyncio.create_task(_log(settings.label, process.stderr, pipes))]
    watching.append(asyncio.create_task(_watch(process, pipes)))
    usage = asyncio.create_task(watch_usage(process.pid, MAX_PROCESSES, settings.max_megabytes, pipes.give_up, 1.0))
    try:
        yield pipes
    finally:
        usage.cancel()
        # Read before the group is ended, which orphans whatever has left it.
        strays = trees.of(process.pid) if process.returncode is None else []
        await pipes.close()
        try:
            await asyncio.wait(watching, timeout=0 if pipes.gone.is_set() else GRACE_SECONDS)
        finally:
            trees.end(process.pid, strays)
            await asyncio.wait(watching, timeout=GRACE_SECONDS)
            for task in watching:
                task.cancel()
            process._transport.close()  # type: ignore[attr-defined]


def _parsed(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        # Python reads a lone surrogate, which could be neither checked nor stored.
        whole = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False).encode(errors="replace")
        if isinstance(message := json.loads(whole), dict) and "jsonrpc" in message:
            return message
    return None


def _ending(status: int | None) -> str:
    if status is None:
        return "it closed its output"
    if status in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
        return "it reached its disk quota"
    return f"it was ended by signal {-status}" if status < 0 else f"it ended with status {status}"


async def _watch(process: asyncio.subprocess.Process, pipes: Pipes) -> None:
    """A child of its own may hold the pipes open after it has ended."""
    while process.returncode is None:
        await asyncio.sleep(0.1 if pipes.gone.is_set() else 0.5)
    if not pipes.gone.is_set():
        await asyncio.sleep(0.1)  # For its last words.
    pipes.give_up(_ending(process.returncode))


async def _log(label: str, stream: asyncio.StreamReader, pipes: Pipes) -> None:
    count = 0
    async for line, whole in lines(stream, _LONGEST_LOG_LINE):
        if line.strip() and (count := count + 1) <= _MOST_LOG_LINES:
            pipes.last_words = line.decode(errors="replace") if whole else "(too long)"
            log.info("a runner says", runner=label, line=pipes.last_words)
