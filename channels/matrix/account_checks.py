"""Asks about the account without its key store, and without sending an event."""

from pathlib import Path
from urllib.parse import quote

import aiohttp

from channels.base import Refused
from channels.matrix.api import MatrixApi
from channels.matrix.login import MatrixLogin
from channels.matrix.settings import MatrixSettings


async def borrow_login(api: MatrixApi, settings: MatrixSettings, folder: Path) -> bool:
    """Give `api` the token that the bot would use, if there is one. Nothing is saved."""
    me = await MatrixLogin(api, settings, folder).owner_of_token()
    if me and me["user_id"] != settings.user_id:
        raise Refused(f"the token is for {me['user_id']}, and not for {settings.user_id}")
    return bool(me)


def rate_limit_override_url(api: MatrixApi, user_id: str) -> str:
    return f"{api.homeserver}/_synapse/admin/v1/users/{quote(user_id, safe='@:')}/override_ratelimit"


async def fetch_rate_limit_override(http: aiohttp.ClientSession, url: str, admin_token: str) -> float | None:
    """The events a second that Synapse allows this account alone: 0 for any number, None if it has no such limit."""
    async with http.get(
        url, headers={"Authorization": f"Bearer {admin_token}"}, timeout=aiohttp.ClientTimeout(30)
    ) as reply:
        if not reply.ok:
            raise Refused(f"Synapse's admin API answered HTTP {reply.status}")
        limit = (await reply.json()).get("messages_per_second")
        return None if limit is None else float(limit)
