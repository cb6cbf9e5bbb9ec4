"""Queries about a Matrix account for `threadhand doctor` and the CLI. They open no key store and send no event."""

from pathlib import Path
from urllib.parse import quote

import aiohttp

from channels.base import Refused
from channels.matrix.api import MatrixApi
from channels.matrix.login import MatrixLogin
from channels.matrix.settings import MatrixSettings


async def borrow_login(api: MatrixApi, settings: MatrixSettings, folder: Path) -> bool:
    """Give `api` the token that the bot would use, and return whether there is one. Nothing is saved."""
    owner = await MatrixLogin(api, settings, folder).owner_of_token()
    if owner and owner["user_id"] != settings.user_id:
        raise Refused(f"the token is for {owner['user_id']}, and not for {settings.user_id}")
    return bool(owner)


def rate_limit_override_url(api: MatrixApi, user_id: str) -> str:
    """Return the address in Synapse's admin API of this user's own rate limit."""
    return f"{api.homeserver}/_synapse/admin/v1/users/{quote(user_id, safe='@:')}/override_ratelimit"


async def fetch_rate_limit_override(http: aiohttp.ClientSession, url: str, admin_token: str) -> float | None:
    """Return the events a second that Synapse allows this account: 0 for any number, or None if it has no override."""
    async with http.get(
        url, headers={"Authorization": f"Bearer {admin_token}"}, timeout=aiohttp.ClientTimeout(30)
    ) as reply:
        if not reply.ok:
            raise Refused(f"Synapse's admin API answered HTTP {reply.status}")
        limit = (await reply.json()).get("messages_per_second")
        return None if limit is None else float(limit)
