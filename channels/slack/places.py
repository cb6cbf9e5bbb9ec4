"""Which places the bot is in, and who else is. The caller chooses whether its calls are rationed."""

from channels.contract import Refused
from channels.slack.api import Call, pages


def is_direct(place: str) -> bool:
    return place.startswith("D")


async def joined(call: Call) -> dict[str, str]:
    """Each one's name, by its id. All of a workspace's channels may take more pages than the rate limit allows."""
    try:
        return await joined_of_type(call, "public_channel,private_channel")
    except Refused:  # As for an app that may not list private channels.
        return await joined_of_type(call, "public_channel")


async def joined_of_type(call: Call, types: str) -> dict[str, str]:
    listed = pages(call, "users_conversations", "channels", types=types, exclude_archived=True, limit=999)
    return {each["id"]: each["name"] async for page in listed for each in page}


async def members(call: Call, place: str) -> set[str]:
    listed = pages(call, "conversations_members", "members", channel=place, limit=1000)
    return {user async for page in listed for user in page}
