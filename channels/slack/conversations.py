"""Which places the bot is in, and who else is. The caller chooses whether its calls are rationed."""

import structlog

from channels.base import Refused
from channels.slack.api import ApiCall, SlackApi, paginate

log = structlog.get_logger()

_TYPES = ("public_channel", "private_channel", "mpim", "im")


def is_direct(place: str) -> bool:
    return place.startswith("D")


async def joined_channels(api: SlackApi, call: ApiCall | None = None) -> dict[str, str]:
    """Each one's name, by its id. All of a workspace's channels may take more pages than the rate limit allows."""
    try:
        return await joined_of_type(api, "public_channel,private_channel", call)
    except Refused:  # As for an app that may not list private channels.
        return await joined_of_type(api, "public_channel", call)


async def joined_of_type(api: SlackApi, types: str, call: ApiCall | None = None) -> dict[str, str]:
    listed = await api.list_all("users_conversations", "channels", call, types=types, exclude_archived=True, limit=999)
    return {each["id"]: each.get("name") or "" for each in listed}


async def list_conversations(api: SlackApi, call: ApiCall) -> list[str]:
    """The ids of all the bot's channels, DMs and group DMs, as far as its scopes let it list them."""
    try:
        return list(await joined_of_type(api, ",".join(_TYPES), call))
    except Refused:
        found: list[str] = []
        for each in _TYPES:
            try:
                found += await joined_of_type(api, each, call)
            except Refused as refusal:
                log.warning("can't list the bot's Slack conversations of one type", type=each, cause=str(refusal))
        return found


async def list_members(call: ApiCall, place: str) -> set[str]:
    listed = paginate(call, "conversations_members", "members", channel=place, limit=1000)
    return {user async for page in listed for user in page}
