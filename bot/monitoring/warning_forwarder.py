"""Forwards stored warnings to the place and the webhook that the config names for them."""

import asyncio
import html
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from functools import partial

import aiohttp
import structlog
from pydantic import SecretStr
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, WakeupTopic
from agent.net.proxies import http_session
from agent.util.formatting import escape_markdown
from bot.runtime.admin_notifier import PLACE_SUBJECT, WARNINGS_KEY, WEBHOOK_SUBJECT, AdminNotifier, unescape_markdown
from bot.runtime.destinations import DestinationResolver
from bot.runtime.node import BackgroundTask
from channels.base import Refused
from storage.engine.database import Database, StorageError
from storage.queries import warnings
from storage.queries.warnings import StoredWarning
from storage.records import Thread

log = structlog.get_logger()

STALE_SECONDS = 86400.0
"""A warning that could not be sent for this long is dropped."""
TIMEOUT_SECONDS = 15
RETRY_PAUSES = (1.0, 5.0, 30.0, 300.0)


@dataclass(frozen=True)
class WarningForwarder:
    """Delivers each stored warning once to each destination. Neither destination waits for the other."""

    db: Database
    notifier: AdminNotifier
    destinations: DestinationResolver

    def background_tasks(self) -> list[BackgroundTask]:
        """Return a task for each destination that is configured."""
        tasks: list[BackgroundTask] = []
        if self.notifier.settings.place:
            tasks.append(partial(self._forward, PLACE_SUBJECT, self._send_to_place))
        if self.notifier.settings.webhook_url:
            tasks.append(partial(self._forward, WEBHOOK_SUBJECT, self._send_to_webhook))
        return tasks

    async def _forward(self, destination: str, send: Callable[[StoredWarning], Awaitable[None]]) -> None:
        failures = 0
        with self.notifier.dispatcher.listen(WARNINGS_KEY, WakeupTopic.DUE) as wakeup:
            while True:
                try:
                    for warning in await self.db.read(warnings.unrelayed, destination, time.time() - STALE_SECONDS):
                        # A broken destination is only reported further down the line: from the place to the webhook,
                        # and from the webhook to the admins.
                        if warning.subject not in (destination, WEBHOOK_SUBJECT):
                            await send(warning)
                except Exception as error:
                    # The error's message is not used, because it may quote the webhook's URL.
                    cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else None
                    failures += 1
                    await self._back_off(destination, cause or type(error).__name__, failures)
                else:
                    failures = 0
                    await wakeup.wait(SWEEP_SECONDS)

    async def _back_off(self, destination: str, cause: str, failures: int) -> None:
        log.warning("a warning has to wait", way=destination, cause=cause)
        if destination == WEBHOOK_SUBJECT and failures == len(RETRY_PAUSES):
            await self._warn(WEBHOOK_SUBJECT, f"I can't reach the webhook for warnings: {cause}.")
        await asyncio.sleep(RETRY_PAUSES[min(failures, len(RETRY_PAUSES)) - 1])

    async def _send_to_place(self, warning: StoredWarning) -> None:
        def post(conn: Connection, thread: Thread) -> None:
            self.notifier.post_in_place(conn, thread, warning, time.time())
            warnings.mark_relayed(conn, PLACE_SUBJECT, warning)

        try:
            await self.db.write(post, (await self.destinations.find(self.notifier.settings.place)).thread)
        except Refused as refusal:
            await self._warn(PLACE_SUBJECT, f"The place for warnings is of no use. {escape_markdown(str(refusal))}.")
            await self.db.write(warnings.mark_relayed, PLACE_SUBJECT, warning)

    async def _send_to_webhook(self, warning: StoredWarning) -> None:
        assert self.notifier.settings.webhook_url
        status = await call_webhook(self.notifier.settings.webhook_url, warning)
        if status >= 300:
            await self._warn(WEBHOOK_SUBJECT, f"The webhook for warnings refused one: HTTP {status}.")
        await self.db.write(warnings.mark_relayed, WEBHOOK_SUBJECT, warning)

    async def _warn(self, subject: str, text: str) -> None:
        try:
            await self.db.write(self.notifier.warn, subject, text, time.time())
        except StorageError as error:
            log.warning("can't store a warning", cause=str(error))


async def call_webhook(url: SecretStr, warning: StoredWarning) -> int:
    """Post a warning, and return the answer's status. Raise if another attempt could succeed."""
    address = url.get_secret_value()
    message = unescape_markdown(warning.text)
    # A chat platform's incoming webhook posts `text`, which must ping nobody.
    body = asdict(warning) | {"message": message, "text": html.escape(message, False).replace("@", "@\u200b")}
    async with (
        http_session(address, timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)) as http,
        http.post(address, json=body, allow_redirects=False) as response,
    ):
        if response.status >= 500 or response.status in (408, 429):
            response.raise_for_status()
        return response.status
