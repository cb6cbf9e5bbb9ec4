"""The bot's side of one session's browser: starts the driver process, sends it commands, and enforces its limits."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, replace

import psutil
from pydantic import TypeAdapter

from agent.net.proxies import OutboundProxies
from agent.util import process_tree
from agent.util.durations import format_duration
from agent.util.subprocess_main import IMPORT_ROOT
from bot.features.browser.protocol import (
    BrowserBrokenError,
    BrowserCommand,
    BrowserRefusedError,
    DriverReply,
    PageSnapshot,
    StartBrowser,
    TakeSnapshot,
)
from bot.features.browser.settings import BrowserSettings

START_SECONDS = 60
WATCH_SECONDS = 1.0
GRACE_SECONDS = 10
MAX_REPLY_BYTES = 50_000_000
_REPLY_ADAPTER = TypeAdapter(DriverReply)


class BrowserProcess:
    """A driver process with its Chromium. The process gets none of the bot's environment.

    `run` must be running as a task while the other methods are used.
    """

    def __init__(self, settings: BrowserSettings, start_command: StartBrowser) -> None:
        self.snapshot: PageSnapshot | None = None
        """The page as the model last saw it."""
        self.lock = asyncio.Lock()
        """Held by the tool call that is using the browser."""
        self.pending_calls = 0
        """How many tool calls hold the lock or wait for it."""
        self.used_at = time.monotonic()
        self.started = False
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Done once the browser must close. Its result is a clause that says why."""
        self._settings = settings
        self._start_command = start_command
        self._process: asyncio.subprocess.Process | None = None
        self._spawn_attempted = asyncio.Event()
        self._process_tree: list[psutil.Process] = []

    def end(self, cause: str) -> None:
        """Make `run` close the browser. Only the first cause counts."""
        if not self.ended.done():
            self.ended.set_result(cause)

    async def run(self) -> None:
        """Start the process, and watch it until it is ended. Returns when its processes and its folder are gone."""
        folder = None
        try:
            folder = tempfile.mkdtemp(prefix="threadhand-browser-")
            self._process = await _spawn_driver(folder)
            self._spawn_attempted.set()
            await self._enforce_limits(self._process)
        except OSError as error:
            self.end(f"it can't be started: {error.strerror}")
        finally:
            self.end("the bot stopped")
            self._spawn_attempted.set()
            if self._process:
                await _stop_driver(self._process, self._process_tree)
            if folder:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def start(self) -> None:
        """Have the driver start Chromium. Raises `BrowserBrokenError`."""
        await self.send(replace(self._start_command, proxies=OutboundProxies.from_environment()))
        await self._measure_memory()
        self.started = True

    async def take_snapshot(self) -> PageSnapshot:
        """Read the open page, and remember it as what the model has seen."""
        self.snapshot = None
        self.snapshot = (await self.send(TakeSnapshot())).snapshot
        assert self.snapshot
        return self.snapshot

    async def send(self, command: BrowserCommand) -> DriverReply:
        """Have the driver carry out a command. Raises `BrowserRefusedError` or `BrowserBrokenError`.

        A command that times out or is cancelled ends the browser, so that the command can't take effect later.
        """
        seconds = START_SECONDS if isinstance(command, StartBrowser) else self._settings.timeout
        try:
            async with asyncio.timeout(seconds):
                reply = await self._exchange(command)
        except TimeoutError:
            subject = "the page" if self.started else "it"
            reply = DriverReply(broken=f"{subject} did not respond within {format_duration(seconds)}")
        except (OSError, ValueError):
            reply = DriverReply(broken="its process ended")
        except asyncio.CancelledError:
            self.end("a call was interrupted")
            raise
        if reply.broken:
            self.end(reply.broken)
            raise BrowserBrokenError(self.ended.result())
        if reply.refused:
            raise BrowserRefusedError(reply.refused)
        return reply

    async def _exchange(self, command: BrowserCommand) -> DriverReply:
        await self._spawn_attempted.wait()
        if self.ended.done():
            return DriverReply(broken=self.ended.result())
        assert self._process and self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(asdict(command)).encode() + b"\n")
        return _REPLY_ADAPTER.validate_json(await self._process.stdout.readline())

    async def _enforce_limits(self, process: asyncio.subprocess.Process) -> None:
        max_megabytes = self._settings.max_megabytes
        while True:
            await asyncio.wait([self.ended], timeout=WATCH_SECONDS)
            if self.ended.done():
                return
            if process.returncode is not None:
                self.end("its process ended")
            elif not self.pending_calls and time.monotonic() > self.used_at + self._settings.idle:
                self.end("it was idle")
            elif await self._measure_memory() > max_megabytes * 2**20:
                self.end(f"it used over {max_megabytes:,} MB of memory")

    async def _measure_memory(self) -> int:
        """Return the bytes that the process tree uses, and remember the tree.

        The processes can't be found once their root has been killed, and `run` must wait for them.
        """
        assert self._process
        tree = await asyncio.to_thread(process_tree.list_processes, self._process.pid)
        if len(tree) > 1:
            self._process_tree = tree
        return await asyncio.to_thread(process_tree.memory_bytes, tree)


async def _spawn_driver(folder: str) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "bot.features.browser.driver.main", folder),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={"PATH": os.environ.get("PATH", os.defpath), "HOME": folder, "TMPDIR": folder},
        cwd=IMPORT_ROOT,
        limit=MAX_REPLY_BYTES,
        start_new_session=True,
    )


async def _stop_driver(process: asyncio.subprocess.Process, tree: list[psutil.Process]) -> None:
    assert process.stdin
    process.stdin.close()
    with suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            await process.wait()
    # If the driver could not clean up, this ends Playwright, and Chromium exits when Playwright does.
    process_tree.kill_group(process.pid)
    await process.wait()
    # Chromium writes to its folder as it exits, so the folder can be removed only afterwards.
    deadline = time.monotonic() + GRACE_SECONDS
    while any(map(process_tree.is_alive, tree)) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
