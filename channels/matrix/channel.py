"""The Matrix channel. It runs on a thread of its own, because nio's cryptography can block a loop for a second."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import structlog

from channels.base import (
    Attachment,
    ChannelError,
    ChannelEvent,
    ChannelLimits,
    Inbound,
    Inbox,
    Post,
    Profile,
    RateLimited,
    Refused,
    ThreadHistory,
    Unreachable,
    WorkState,
)
from channels.formatting.splitter import split_markdown
from channels.matrix import media, render
from channels.matrix.api import LoggedOutError
from channels.matrix.connection import MatrixConnection, connect
from channels.matrix.credentials import account_folder
from channels.matrix.discovery import OpenHttp
from channels.matrix.history_reader import MatrixHistoryReader
from channels.matrix.login import LoginRefusedError
from channels.matrix.settings import MatrixSettings

log = structlog.get_logger()

T = TypeVar("T")
MAX_PAUSE_SECONDS = 5.0
PAUSE_AFTER_REFUSED_LOGIN = 300.0


async def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on another thread's event loop, and wait for its result."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


@dataclass(frozen=True)
class _CrossThreadInbox:
    """The inbox for the Matrix thread. It runs each call on the application's event loop."""

    loop: asyncio.AbstractEventLoop
    inbox: Inbox

    async def accept(self, events: Sequence[ChannelEvent], cursor: str | None = None) -> None:
        await _run_on(self.loop, self.inbox.accept(events, cursor))

    async def cursor(self) -> str | None:
        return await _run_on(self.loop, self.inbox.cursor())

    async def live_threads(self, since: float, most: int) -> list[tuple[str, str]]:
        return await _run_on(self.loop, self.inbox.live_threads(since, most))

    def admits(self, person: str) -> bool:
        return self.inbox.admits(person)


class MatrixChannel:
    """The `Channel` and `GroupChannel` for a Matrix account.

    `run` starts the Matrix thread, which connects, syncs and reconnects. The other methods hand their work to that
    thread.
    """

    account = "matrix"

    def __init__(self, settings: MatrixSettings, folder: Path, inbox: Inbox, *, open_http: OpenHttp) -> None:
        self.allowance = ChannelLimits(
            draft_seconds=1.5 if settings.streaming == "edits" else None,
            per_second=settings.messages_per_second,
            burst=10,
            shared=True,
            prompt_cost=3 if settings.approvals == "reactions" else 1,
            has_private_replies=False,
            marks_bots=False,
            shows_work=True,
        )
        self.problem: str | None = "connecting"
        self.history_reader = MatrixHistoryReader(settings.user_id, self._call)
        self._settings = settings
        self._open_http = open_http
        self._folder = account_folder(folder, settings)
        self._inbox = _CrossThreadInbox(asyncio.get_running_loop(), inbox)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connection: MatrixConnection | None = None
        self._connected = asyncio.Event()

    async def run(self) -> None:
        loop = self._loop = asyncio.new_event_loop()
        self.problem = "connecting"
        self._connected = asyncio.Event()
        main_task = loop.create_task(self._stay_connected())

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait([main_task]))

        thread = threading.Thread(target=serve, name="matrix", daemon=True)
        thread.start()
        try:
            await asyncio.Future()
        finally:
            self._loop = None
            loop.call_soon_threadsafe(main_task.cancel)
            await asyncio.to_thread(thread.join, 5)

    async def profile(self, place: str, person: str) -> Profile:
        return await self._call(lambda connection: connection.lookup.profile(place, person))

    async def place_names(self, place: str, *, titles: bool) -> tuple[str, ...]:
        return await self._call(lambda connection: connection.lookup.place_names(place))

    async def find_place(self, name: str, *, sure: bool) -> str | None:
        return await self._call(lambda connection: connection.lookup.find_place(name.removeprefix("matrix:")))

    async def thread_history(self, event: Inbound, most: int) -> ThreadHistory:
        return await self._call(lambda connection: connection.reader.thread_history(event, most))

    async def download(self, file: Attachment, write: Callable[[bytes], None]) -> None:
        await self._call(lambda connection: media.download(connection.api, file, write))

    async def open_direct(self, person: str, unless_in: str) -> str | None:
        return await self._call(lambda connection: connection.lookup.open_direct(person, unless_in))

    async def acknowledge(self, event: Inbound) -> None:
        """Do nothing: a reaction would cost as much of the rate limit as an answer, while typing is free."""

    async def show_work(self, threads: Mapping[tuple[str, str], WorkState]) -> None:
        rooms = {place for (place, _), work in threads.items() if work == "working"}
        await self._call(lambda connection: connection.typing.show_in(rooms))

    def split(self, text: str) -> list[str]:
        return split_markdown(text, render.MAX_BYTES, render.measure)

    async def create(self, post: Post) -> str:
        return await self._send(lambda connection: connection.sender.create(post))

    async def edit(self, ref: str, post: Post) -> None:
        await self._send(lambda connection: connection.sender.edit(ref, post))

    async def delete(self, place: str, ref: str) -> None:
        await self._call(lambda connection: connection.sender.delete(place, ref))

    async def find(self, post: Post) -> list[str]:
        """Find nothing: the marker is the transaction id, so a repeated `create` makes no duplicate."""
        return []

    async def _send(self, work: Callable[[MatrixConnection], Awaitable[T]]) -> T:
        """Work like `_call`, but raise `Unreachable` if the homeserver refuses every request.

        The post then waits, and is not given up.
        """
        try:
            return await self._call(work)
        except Refused:
            try:
                await self._call(lambda connection: connection.api.call("GET", "account", "whoami"))
            except Refused as refusal:
                raise Unreachable(f"the homeserver refuses every request ({refusal})") from None
            raise

    async def _call(self, work: Callable[[MatrixConnection], Awaitable[T]]) -> T:
        """Run `work` on the Matrix thread. If there is no connection, wait up to ten seconds for one."""

        async def when_connected() -> T:
            with suppress(TimeoutError):
                async with asyncio.timeout(10):
                    await self._connected.wait()
            if not self._connection:
                raise Unreachable(f"Matrix is not connected: {self.problem}")
            return await work(self._connection)

        try:
            if self._loop:
                return await _run_on(self._loop, when_connected())
        except asyncio.CancelledError:
            # Unless the caller was cancelled, it is the Matrix thread that has stopped.
            caller = asyncio.current_task()
            if caller and caller.cancelling():
                raise
        raise Unreachable("Matrix is not connected")

    async def _stay_connected(self) -> None:
        pause = 0.5
        while True:
            try:
                async with connect(self._settings, self._folder, self._inbox, self._open_http) as connection:
                    await self._keep_syncing(connection)
            except Exception as error:
                pause = await self._back_off(error, pause)

    async def _keep_syncing(self, connection: MatrixConnection) -> None:
        """Sync until the token is revoked."""
        pause = 0.5
        try:
            while True:
                try:
                    await connection.login.refresh_if_due()
                    await connection.syncer.sync_once(wait=not self.problem)
                except LoggedOutError:
                    raise
                except Exception as error:
                    pause = await self._back_off(error, pause)
                    continue
                if self.problem:
                    log.info("Matrix is connected", user=self._settings.user_id)
                self._connection = connection
                self.problem = None
                pause = 0.5
                self._connected.set()
        finally:
            self._connection = None
            self._connected.clear()

    async def _back_off(self, error: Exception, pause: float) -> float:
        """Record the problem, sleep, and return the pause to use after the next failure."""
        cause = str(error) or type(error).__name__
        if cause != self.problem:
            log.warning("Matrix is not connected", cause=cause, exc_info=not isinstance(error, ChannelError))
        self.problem = cause
        match error:
            case RateLimited(seconds=seconds):
                await asyncio.sleep(seconds)
            case LoginRefusedError():
                await asyncio.sleep(PAUSE_AFTER_REFUSED_LOGIN)
            case _:
                await asyncio.sleep(pause)
        return min(pause * 2, MAX_PAUSE_SECONDS)
