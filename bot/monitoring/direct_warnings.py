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
    """Sends a warning straight to the admins, the warnings place and the warnings webhook."""

    notifier: AdminNotifier
    destinations: DestinationResolver

    async def send(self, subject: str, text: str, now: float) -> bool:
        """Send a Markdown warning. Return False if destinations are configured, and all of them have failed."""
        settings = self.notifier.settings
        text = self.notifier.scrub(text)
        log.error(unescape_markdown(text), subject=subject)
        sends: list[Awaitable[object]] = []
        if settings.dm_admins:
            sends += [self._to_admin(admin, text, now) for admin in self.notifier.reachable_admins()]
        if settings.place:
            sends.append(self._to_place(settings.place, text, now))
        if settings.webhook_url:
            sends.append(call_webhook(settings.webhook_url, StoredWarning(subject, text, 1, now, now, now)))
        return not sends or any(await asyncio.gather(*map(_succeeds, sends)))

    async def _to_admin(self, admin: str, text: str, now: float) -> None:
        account = self.notifier.dm_account_for(admin)
        channel = self.destinations.channels[account]
        if isinstance(channel, GroupChannel) and (place := await channel.open_direct(admin, "")):
            await self._post(account, place, text, now)

    async def _to_place(self, name: str, text: str, now: float) -> None:
        thread = (await self.destinations.find(name)).thread
        await self._post(thread.account, thread.place, text, now)

    async def _post(self, account: str, place: str, text: str, now: float) -> None:
        post = Post(marker=new_id(), place=place, thread="", kind="notice", text=f"⚠️ {text}", created_at=now)
        await self.destinations.channels[account].create(post)


async def _succeeds(sending: Awaitable[object]) -> bool:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await sending
    except Exception as error:
        # The error's message is not logged, because it may quote the webhook's URL.
        log.warning("a warning could not be sent directly", cause=type(error).__name__)
        return False
    return True
