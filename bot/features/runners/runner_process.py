"""Starts and supervises a runner's process, and carries ACP messages over its standard input and output."""

import asyncio
import json
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog

from agent.profiles.runner_settings import RunnerSettings
from agent.sandbox import disk_quota
from agent.sandbox.base import READY_MARKER, file_limit_command
from agent.sandbox.final_setup import SandboxFinalSetup
from agent.sandbox.local_process import watch_usage
from agent.sandbox.masks import NO_MASKS, PathMasks
from agent.util import process_tree
from agent.util.line_reader import read_bounded_lines

log = structlog.get_logger()

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_STRAY_LINES = 100
"""How many lines in a row may be something other than ACP. Many programs print a banner."""
MAX_PROCESSES = 1024
GRACE_SECONDS = 2.0
NOT_ACP_CAUSE = "it printed text that is not the Agent Client Protocol"
_MAX_LOG_LINE_BYTES = 4000
_MAX_LOG_LINES = 1000


@dataclass(frozen=True, kw_only=True)
class RunnerLaunchSpec:
    """Everything that is needed to start a runner's process."""

    command: Sequence[str]
    env: Mapping[str, str]
    folder: Path
    cwd: str
    """The working folder's path, as the runner sees it."""
    sandbox: Sequence[str] = ()
    """The sandbox's command line, to which the runner's command is appended. Empty without a sandbox."""
    home: Path | None = None
    masks: PathMasks = NO_MASKS
    note: str = ""
    """A note for the runner's prompt, which says which files are hidden."""


class RunnerTransport:
    """Sends and receives ACP messages as lines of JSON. It limits their size, and how much other text may come."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.stray_lines = 0
        self.last_stderr_line = ""
        self.gone = asyncio.Event()
        """Set when the process has ended, or can no longer be used."""
        self.cause = "it ended"
        """Why `gone` was set."""
        self._process = process
        self._stdin = process.stdin
        self._lines = read_bounded_lines(process.stdout, MAX_MESSAGE_BYTES)

    async def send(self, message: dict[str, Any]) -> None:
        self._stdin.write(json.dumps(message).encode() + b"\n")
        await self._stdin.drain()

    async def receive(self) -> dict[str, Any] | None:
        """Return the next message, or None when the process is gone."""
        async for line, is_whole in self._lines:
            if is_whole and (message := _parse_message(line)):
                self.stray_lines = 0
                return message
            self.stray_lines += 1
            if not is_whole or self.stray_lines > MAX_STRAY_LINES:
                self.mark_gone(
                    NOT_ACP_CAUSE if is_whole else f"it sent a message of over {MAX_MESSAGE_BYTES // 2**20} MB"
                )
                return None
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                await self._process.wait()
        self.mark_gone(_describe_exit(self._process.returncode))
        return None

    async def close(self) -> None:
        self._stdin.close()

    def mark_gone(self, cause: str) -> None:
        if not self.gone.is_set():
            self.cause = cause
            self.gone.set()


@asynccontextmanager
async def spawn_runner(launch: RunnerLaunchSpec, settings: RunnerSettings) -> AsyncIterator[RunnerTransport]:
    """Run the runner's process during the block. Leaving the block kills everything that it has started.

    Raises `OSError` or `CommandStartError`.
    """
    transport: RunnerTransport | None = None

    def log_refusal(cause: str) -> None:
        log.warning("a runner's connection was not made", runner=settings.label, cause=cause)

    def on_quota_exceeded(cause: str) -> None:
        if transport:
            transport.mark_gone(cause)

    setup = SandboxFinalSetup(
        folder=launch.folder,
        masks=launch.masks,
        initial_fingerprint=await launch.masks.fingerprint(launch.folder),
        policy=settings.host_policy,
        on_refusal=log_refusal,
    )
    async with AsyncExitStack() as stack:
        quotas = [
            await stack.enter_async_context(disk_quota.enforce(folder, settings.max_disk_megabytes, on_quota_exceeded))
            for folder in (launch.folder, launch.home)
            if folder
        ]
        process = await _start_waiting(launch, min(quota.limit for quota in quotas))
        assert process.stdin and process.stdout
        transport = await stack.enter_async_context(_supervise(process, settings))
        if await process.stdout.readline():
            await stack.enter_async_context(setup.apply(process.pid))
            process.stdin.write(b"\n")
        yield transport


async def _start_waiting(launch: RunnerLaunchSpec, max_file_bytes: int) -> asyncio.subprocess.Process:
    """Start a shell that prints a line, waits for a line while its sandbox is set up, and then becomes the runner."""
    script = (
        f'{file_limit_command(max_file_bytes)}\necho {READY_MARKER}\nread -r _ || exit\n{launch.masks.prelude}exec "$@"'
    )
    command = [*launch.sandbox, "/bin/sh", "-c", script, "sh", *launch.command]
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, env=launch.env, cwd=launch.folder, start_new_session=True
    )


@asynccontextmanager
async def _supervise(process: asyncio.subprocess.Process, settings: RunnerSettings) -> AsyncIterator[RunnerTransport]:
    """Log the process's standard error and enforce its limits during the block. Afterwards, kill its process tree."""
    assert process.stderr
    transport = RunnerTransport(process)
    watchers = [asyncio.create_task(_log_stderr(settings.label, process.stderr, transport))]
    watchers.append(asyncio.create_task(_watch_exit(process, transport)))
    usage_watcher = asyncio.create_task(
        watch_usage(process.pid, MAX_PROCESSES, settings.max_megabytes, transport.mark_gone, interval_seconds=1.0)
    )
    try:
        yield transport
    finally:
        usage_watcher.cancel()
        # List the descendants first: killing the group orphans the processes that have left it.
        descendants = process_tree.list_processes(process.pid) if process.returncode is None else []
        await transport.close()
        try:
            await asyncio.wait(watchers, timeout=0 if transport.gone.is_set() else GRACE_SECONDS)
        finally:
            process_tree.kill_group(process.pid, descendants)
            await asyncio.wait(watchers, timeout=GRACE_SECONDS)
            for task in watchers:
                task.cancel()
            process._transport.close()  # type: ignore[attr-defined]


def _parse_message(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        # Python's JSON parser accepts a lone surrogate, which could be neither validated nor stored. Replace it.
        valid_utf8 = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False).encode(errors="replace")
        message = json.loads(valid_utf8)
        if isinstance(message, dict) and "jsonrpc" in message:
            return message
    return None


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "it closed its output"
    if status in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
        return "it reached its disk quota"
    return f"it was ended by signal {-status}" if status < 0 else f"it ended with status {status}"


async def _watch_exit(process: asyncio.subprocess.Process, transport: RunnerTransport) -> None:
    """Poll for the process's exit, since a child of the process may hold the pipes open after that."""
    while process.returncode is None:
        await asyncio.sleep(0.1 if transport.gone.is_set() else 0.5)
    if not transport.gone.is_set():
        await asyncio.sleep(0.1)  # Let its last output be read.
    transport.mark_gone(_describe_exit(process.returncode))


async def _log_stderr(label: str, stream: asyncio.StreamReader, transport: RunnerTransport) -> None:
    count = 0
    async for line, is_whole in read_bounded_lines(stream, _MAX_LOG_LINE_BYTES):
        if line.strip() and count < _MAX_LOG_LINES:
            count += 1
            transport.last_stderr_line = line.decode(errors="replace") if is_whole else "(too long)"
            log.info("a runner says", runner=label, line=transport.last_stderr_line)
