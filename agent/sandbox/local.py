"""Runs a backend's process on this machine, and ends it with all that it has started."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

from agent.sandbox import trees
from agent.sandbox.contract import READY, Running, Unavailable
from agent.sandbox.settings import ShellSettings

WATCH_SECONDS = 0.25
GRACE_SECONDS = 2.0


class _Pipes(asyncio.SubprocessProtocol):
    """Unlike `Process.wait`, it tells of the exit even while a child in the background holds the pipes."""

    def __init__(self, report: Running) -> None:
        self.report = report
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self.report.add(cast(bytes, data))

    def process_exited(self) -> None:
        self.exited.set()
        status = self.transport.get_returncode() or 0
        self.report.end(status if status >= 0 else f"it was ended by signal {-status}")

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


def inherited() -> dict[str, str]:
    """All that a process with no sandbox gets of the bot's environment."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "USER") if name in os.environ}


@asynccontextmanager
async def spawned(
    command: Sequence[str],
    script: bytes,
    report: Running,
    env: Mapping[str, str],
    *,
    folder: Path = Path("/"),
    limits: ShellSettings | None = None,
    stop: Callable[[], Awaitable[None]] | None = None,
    when_ready: Callable[[int], AbstractAsyncContextManager[None]] | None = None,
) -> AsyncIterator[None]:
    """`stop` is for work that is not in the process's tree, should it outlast the end of its standard input.

    `when_ready` is given the process's id, and is entered once the process's shell answers and before the script runs.
    """
    try:
        transport, pipes = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Pipes(report),
            *command,
            stderr=asyncio.subprocess.STDOUT,
            env=env,
            cwd=folder,
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(f"{command[0]} can't be started: {error.strerror}") from None
    except UnicodeEncodeError:
        raise Unavailable("the bot's locale can't encode it. An operator can set LC_ALL=C.UTF-8") from None
    pid, stdin = transport.get_pid(), cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
    watching = None
    try:
        async with AsyncExitStack() as stack:
            if when_ready:
                stdin.write(f"echo {READY}\n".encode())
                either: list[asyncio.Future[Any]] = [report.ready, report.ended]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if when_ready and not report.ended.done():
                await stack.enter_async_context(when_ready(pid))
            stdin.write(script)
            if limits:
                watching = asyncio.create_task(watch_usage(pid, limits.max_processes, limits.max_megabytes, report.end))
            yield
    finally:
        if watching:
            watching.cancel()
        # Read before the group is ended, which orphans whatever has left it.
        strays = [] if pipes.exited.is_set() or stop else trees.of(pid)
        stdin.close()
        try:
            if stop and not await _within_grace(pipes.exited):
                await stop()
        finally:
            trees.end(pid, strays)
        try:
            await _within_grace(pipes.drained)
        finally:
            transport.close()


async def watch_usage(
    pid: int, processes: int, megabytes: int, end: Callable[[str], None], seconds: float = WATCH_SECONDS
) -> None:
    """The kernel's limits are for each process alone. These are for all of them together."""
    while True:
        await asyncio.sleep(seconds)
        tree = await asyncio.to_thread(trees.of, pid)
        if len(tree) > processes:
            end(f"it had over {processes} processes")
        elif await asyncio.to_thread(trees.memory, tree) > megabytes * 2**20:
            end(f"it used over {megabytes} MB of memory")


async def _within_grace(event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            await event.wait()
    return event.is_set()
