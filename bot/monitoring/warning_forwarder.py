"""Takes stored warnings on to the operators' place and webhook. Neither waits for the other."""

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
    db: Database
    operators: AdminNotifier
    destinations: DestinationResolver

    def background_tasks(self) -> list[BackgroundTask]:
        settings = self.operators.settings
        ways = ((PLACE_SUBJECT, settings.place, self._post), (WEBHOOK_SUBJECT, settings.webhook_url, self._call))
        return [partial(self._run, way, send) for way, wanted, send in ways if wanted]

    async def _run(self, way: str, send: Callable[[StoredWarning], Awaitable[None]]) -> None:
        failures = 0
        with self.operators.dispatcher.listen(WARNINGS_KEY, WakeupTopic.DUE) as wakeup:
            while True:
                try:
                    for warning in await self.db.read(warnings.unrelayed, way, time.time() - STALE_SECONDS):
                        # Word of a broken way only goes down the line: from the place to the webhook to the admins.
                        if warning.subject not in (way, WEBHOOK_SUBJECT):
                            await send(warning)
                except Exception as error:
                    # Not its own words, which may quote the URL.
                    cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else None
                    await self._failed(way, cause or type(error).__name__, failures := failures + 1)
                else:
                    failures = 0
                    await wakeup.wait(SWEEP_SECONDS)

    async def _failed(self, way: str, cause: str, failures: int) -> None:
        log.warning("a warning has to wait", way=way, cause=cause)
        if way == WEBHOOK_SUBJECT and failures == len(RETRY_PAUSES):
            await self._warn(WEBHOOK_SUBJECT, f"I can't reach the webhook for warnings: {cause}.")
        await asyncio.sleep(RETRY_PAUSES[min(failures, len(RETRY_PAUSES)) - 1])

    async def _post(self, warning: StoredWarning) -> None:
        def post(conn: Connection, thread: Thread) -> None:
            self.operators.post_in_place(conn, thread, warning, time.time())
            warnings.mark_relayed(conn, PLACE_SUBJECT, warning)

        try:
            await self.db.write(post, (await self.destinations.find(self.operators.settings.place)).thread)
        except Refused as refusal:
            await self._warn(PLACE_SUBJECT, f"The place for warnings is of no use. {escape_markdown(str(refusal))}.")
            await self.db.write(warnings.mark_relayed, PLACE_SUBJECT, warning)

    async def _call(self, warning: StoredWarning) -> None:
        assert self.operators.settings.webhook_url
        if (status := await call_webhook(self.operators.settings.webhook_url, warning)) >= 300:
            await self._warn(WEBHOOK_SUBJECT, f"The webhook for warnings refused one: HTTP {status}.")
        await self.db.write(warnings.mark_relayed, WEBHOOK_SUBJECT, warning)

    async def _warn(self, way: str, text: str) -> None:
        try:
            await self.db.write(self.operators.warn, way, text, time.time())
        except StorageError as error:
            log.warning("can't store a warning", cause=str(error))


async def call_webhook(url: SecretStr, warning: StoredWarning) -> int:
    """Returns the answer's status. Raises if another try could succeed."""
    address, message = url.get_secret_value(), unescape_markdown(warning.text)
    # A chat's incoming webhook posts `text`, which must ping nobody.
    body = asdict(warning) | {"message": message, "text": html.escape(message, False).replace("@", "@\u200b")}
    async with (
        http_session(address, timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)) as http,
        http.post(address, json=body, allow_redirects=False) as response,
    ):
        if response.status >= 500 or response.status in (408, 429):
            response.raise_for_status()
        return response.status
