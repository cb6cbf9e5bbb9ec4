"""The `current_time` tool."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field

from agent.tools.base import ToolError
from agent.tools.decorator import tool


@tool(read_only=True)
async def current_time(
    timezone: Annotated[str, Field(description="An IANA time zone, such as Europe/Berlin.")] = "UTC",
) -> str:
    """The current date and time."""
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ToolError(f"{timezone!r} is not an IANA time zone such as Europe/Berlin.") from None
    return datetime.now(zone).strftime("%A %Y-%m-%d %H:%M:%S %Z (%z)")
