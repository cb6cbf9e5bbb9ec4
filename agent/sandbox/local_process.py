"""Runs a shell backend's process on this machine, and kills it together with everything that it has started."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

from agent.sandbox.base import READY_MARKER, CommandReport, CommandStartError
from agent.sandbox.settings import ShellSettings
from agent.util import process_tree

WATCH_SECONDS = 0.25
GRACE_SECONDS = 2.0
"""How long a process gets to exit, or to finish its output, before it is killed or abandoned."""


class _ReportingProtocol(asyncio.SubprocessProtocol):
    """Passes a process's output and exit status to a `CommandReport`.

    Unlike `Process.wait`, it reports the exit even while a child in the background holds the pipes open.
    """

    def __init__(self, report: CommandReport) -> None:
        self.report = report
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self.report.add_output(cast(bytes, data))

    def process_exited(self) -> None:
        self.exited.set()
        status = self.transport.get_returncode() or 0
        self.report.end(status if status >= 0 else f"it was ended by signal {-status}")

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


def inherited_env() -> dict[str, str]:
    """Return the few variables of the bot's environment that a process without a sandbox gets."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "USER") if name in os.environ}


@asynccontextmanager
async def spawn(
    command: Sequence[str],
    script: bytes,
    report: CommandReport,
    env: Mapping[str, str],
    *,
    folder: Path = Path("/"),
    limits: ShellSettings | None = None,
    stop: Callable[[], Awaitable[None]] | None = None,
    when_ready: Callable[[int], AbstractAsyncContextManager[None]] | None = None,
) -> AsyncIterator[None]:
    """Run `command` during the block, with `script` as its standard input. Leaving the block kills its process tree.

    `stop` ends work that is outside the process's tree, such as a container. It is called only if that work goes on
    after standard input has closed.

    `when_ready` is given the process's id. It is entered once the process's shell answers, before the script runs.
    """
    try:
        transport, protocol = await asyncio.get_running_loop().subprocess_exec(
            lambda: _ReportingProtocol(report),
            *command,
            stderr=asyncio.subprocess.STDOUT,
            env=env,
            cwd=folder,
            start_new_session=True,
        )
    except OSError as error:
        raise CommandStartError(f"{command[0]} can't be started: {error.strerror}") from None
    except UnicodeEncodeError:
        raise CommandStartError("the bot's locale can't encode it. An operator can set LC_ALL=C.UTF-8") from None
    pid = transport.get_pid()
    stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
    usage_watcher = None
    try:
        async with AsyncExitStack() as stack:
            if when_ready:
                stdin.write(f"echo {READY_MARKER}\n".encode())
                ready_or_ended: list[asyncio.Future[Any]] = [report.ready, report.ended]
                await asyncio.wait(ready_or_ended, return_when=asyncio.FIRST_COMPLETED)
            if when_ready and not report.ended.done():
                await stack.enter_async_context(when_ready(pid))
            stdin.write(script)
            if limits:
                usage_watcher = asyncio.create_task(
                    watch_usage(pid, limits.max_processes, limits.max_megabytes, report.end)
                )
            yield
    finally:
        if usage_watcher:
            usage_watcher.cancel()
        # List the descendants first: killing the group orphans the processes that have left it.
        descendants = [] if protocol.exited.is_set() or stop else process_tree.list_processes(pid)
        stdin.close()
        try:
            if stop and not await _wait_briefly(protocol.exited):
                await stop()
        finally:
            process_tree.kill_group(pid, descendants)
        try:
            await _wait_briefly(protocol.drained)
        finally:
            transport.close()


async def watch_usage(
    pid: int,
    max_processes: int,
    max_megabytes: int,
    on_exceeded: Callable[[str], None],
    interval_seconds: float = WATCH_SECONDS,
) -> None:
    """Call `on_exceeded` when a process tree has too many processes or uses too much memory.

    The kernel's limits apply to each process alone; these apply to all of them together.
    """
    while True:
        await asyncio.sleep(interval_seconds)
        tree = await asyncio.to_thread(process_tree.list_processes, pid)
        if len(tree) > max_processes:
            on_exceeded(f"it had over {max_processes} processes")
        elif await asyncio.to_thread(process_tree.memory_bytes, tree) > max_megabytes * 2**20:
            on_exceeded(f"it used over {max_megabytes} MB of memory")


async def _wait_briefly(event: asyncio.Event) -> bool:
    """Wait for the event for up to `GRACE_SECONDS`, and return whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            await event.wait()
    return event.is_set()
