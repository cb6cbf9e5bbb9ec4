"""Lists the Slack conversations that the bot is in, and their members.

Each function takes the `call` to use, so that the caller chooses how its requests are rate limited.
"""

import structlog

from channels.base import Refused
from channels.slack.api import ApiCall, SlackApi, paginate

log = structlog.get_logger()

_TYPES = ("public_channel", "private_channel", "mpim", "im")


def is_direct(place: str) -> bool:
    return place.startswith("D")


async def joined_channels(api: SlackApi, call: ApiCall | None = None) -> dict[str, str]:
    """Return the name of each channel that the bot is in, by id.

    Listing every channel of a workspace could take more pages than the rate limit allows.
    """
    try:
        return await joined_of_type(api, "public_channel,private_channel", call)
    except Refused:  # The app may not be allowed to list private channels.
        return await joined_of_type(api, "public_channel", call)


async def joined_of_type(api: SlackApi, types: str, call: ApiCall | None = None) -> dict[str, str]:
    listed = await api.list_all("users_conversations", "channels", call, types=types, exclude_archived=True, limit=999)
    return {channel["id"]: channel.get("name") or "" for channel in listed}


async def list_conversations(api: SlackApi, call: ApiCall) -> list[str]:
    """Return the ids of all the bot's channels, DMs and group DMs, as far as its scopes let it list them."""
    try:
        return list(await joined_of_type(api, ",".join(_TYPES), call))
    except Refused:
        found: list[str] = []
        for conversation_type in _TYPES:
            try:
                found += await joined_of_type(api, conversation_type, call)
            except Refused as refusal:
                log.warning(
                    "can't list the bot's Slack conversations of one type", type=conversation_type, cause=str(refusal)
                )
        return found


async def list_members(call: ApiCall, place: str) -> set[str]:
    listed = paginate(call, "conversations_members", "members", channel=place, limit=1000)
    return {user async for page in listed for user in page}
