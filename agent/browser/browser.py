"""One session's browser, as the bot holds it: a process that gets none of its environment, and is kept to limits."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import psutil
from pydantic import TypeAdapter

from agent.browser.orders import Broken, Look, Order, Refused, Reply, Start, View
from agent.browser.settings import BrowserSettings
from agent.duration import spoken
from agent.sandbox import trees
from agent.web.proxies import Proxies

START_SECONDS = 60
WATCH_SECONDS = 1.0
GRACE_SECONDS = 10
MAX_REPLY_BYTES = 50_000_000
_REPLIES = TypeAdapter(Reply)


class Browser:
    def __init__(self, settings: BrowserSettings, start: Start) -> None:
        self.view: View | None = None
        """What the model was last shown."""
        self.floor = asyncio.Lock()
        self.calls = 0
        """How many have the floor, or wait for it."""
        self.used_at = time.monotonic()
        self.started = False
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._settings = settings
        self._start = start
        self._process: asyncio.subprocess.Process | None = None
        self._spawned = asyncio.Event()
        self._tree: list[psutil.Process] = []

    def end(self, cause: str) -> None:
        if not self.ended.done():
            self.ended.set_result(cause)

    async def run(self) -> None:
        """Until it has been ended, and nothing is left of it."""
        folder = None
        try:
            folder = tempfile.mkdtemp(prefix="threadhand-browser-")
            self._process = await _spawn(folder)
            self._spawned.set()
            await self._watch(self._process)
        except OSError as error:
            self.end(f"it can't be started: {error.strerror}")
        finally:
            self.end("the bot stopped")
            self._spawned.set()
            if self._process:
                await _stop(self._process, self._tree)
            if folder:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def start(self) -> None:
        await self.ask(replace(self._start, proxies=Proxies.from_environment()))
        await self._measure()
        self.started = True

    async def look(self) -> View:
        self.view = None
        self.view = (await self.ask(Look())).view
        assert self.view
        return self.view

    async def ask(self, order: Order) -> Reply:
        """Raises `Refused` or `Broken`. An order that is left unfinished ends the browser, and so can't go on later."""
        seconds = START_SECONDS if isinstance(order, Start) else self._settings.timeout
        try:
            async with asyncio.timeout(seconds):
                reply = await self._exchange(order)
        except TimeoutError:
            reply = Reply(broken=f"{'the page' if self.started else 'it'} did not respond within {spoken(seconds)}")
        except (OSError, ValueError):
            reply = Reply(broken="its process ended")
        except asyncio.CancelledError:
            self.end("a call was interrupted")
            raise
        if reply.broken:
            self.end(reply.broken)
            raise Broken(self.ended.result())
        if reply.refused:
            raise Refused(reply.refused)
        return reply

    async def _exchange(self, order: Order) -> Reply:
        await self._spawned.wait()
        if self.ended.done():
            return Reply(broken=self.ended.result())
        assert self._process and self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(asdict(order)).encode() + b"\n")
        return _REPLIES.validate_json(await self._process.stdout.readline())

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        most = self._settings.max_megabytes
        while not (await asyncio.wait([self.ended], timeout=WATCH_SECONDS))[0]:
            if process.returncode is not None:
                self.end("its process ended")
            elif not self.calls and time.monotonic() > self.used_at + self._settings.idle:
                self.end("it was idle")
            elif await self._measure() > most * 2**20:
                self.end(f"it used over {most:,} MB of memory")

    async def _measure(self) -> int:
        """Its memory in bytes. The processes are noted, since they can't be found once their root has been killed."""
        assert self._process
        if len(tree := await asyncio.to_thread(trees.of, self._process.pid)) > 1:
            self._tree = tree
        return await asyncio.to_thread(trees.memory, tree)


async def _spawn(folder: str) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "agent.browser.driver", folder),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={"PATH": os.environ.get("PATH", os.defpath), "HOME": folder, "TMPDIR": folder},
        cwd=Path(__file__).parents[2],  # So that it imports this very code.
        limit=MAX_REPLY_BYTES,
        start_new_session=True,
    )


async def _stop(process: asyncio.subprocess.Process, tree: list[psutil.Process]) -> None:
    assert process.stdin
    process.stdin.close()
    with suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            await process.wait()
    # If it could not clear up, this ends Playwright, and Chromium does not outlast that.
    trees.end(process.pid)
    await process.wait()
    # On its way out Chromium writes to its folder.
    deadline = time.monotonic() + GRACE_SECONDS
    while any(map(trees.is_alive, tree)) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
