"""Sends a warning that can't be stored, as when the disk is full, without the outbox and without retries."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

import structlog

from bot.monitoring.warning_forwarder import TIMEOUT_SECONDS, call_webhook
from bot.runtime.admin_notifier import AdminNotifier, unescape_markdown
from bot.runtime.destinations import DestinationResolver
from channels.base import GroupChannel, Post
from storage.queries.warnings import StoredWarning
from storage.schema.columns import new_id

log = structlog.get_logger()


@dataclass(frozen=True)
class DirectWarningSender:
    operators: AdminNotifier
    destinations: DestinationResolver

    async def send(self, subject: str, text: str, now: float) -> bool:
        """`text` is Markdown. Returns False if there are ways for warnings, and all of them have failed."""
        settings, text = self.operators.settings, self.operators.scrub(text)
        log.error(unescape_markdown(text), subject=subject)
        ways: list[Awaitable[object]] = []
        if settings.dm_admins:
            ways += [self._to_admin(each, text, now) for each in self.operators.reachable_admins()]
        if settings.place:
            ways.append(self._to_place(settings.place, text, now))
        if settings.webhook_url:
            ways.append(call_webhook(settings.webhook_url, StoredWarning(subject, text, 1, now, now, now)))
        return not ways or any(await asyncio.gather(*map(_succeeds, ways)))

    async def _to_admin(self, admin: str, text: str, now: float) -> None:
        channel = self.destinations.channels[account := self.operators.dm_account_for(admin)]
        if isinstance(channel, GroupChannel) and (place := await channel.open_direct(admin, "")):
            await self._post(account, place, text, now)

    async def _to_place(self, name: str, text: str, now: float) -> None:
        thread = (await self.destinations.find(name)).thread
        await self._post(thread.account, thread.place, text, now)

    async def _post(self, account: str, place: str, text: str, now: float) -> None:
        await self.destinations.channels[account].create(
            Post(new_id(), place, "", "notice", f"⚠️ {text}", created_at=now)
        )


async def _succeeds(sending: Awaitable[object]) -> bool:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await sending
    except Exception as error:
        # Not its own words, which may quote the webhook's URL.
        log.warning("a warning could not be sent directly", cause=type(error).__name__)
        return False
    return True
