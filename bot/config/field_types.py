"""Validated types of config values that both the core's settings and the features' settings use."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from agent.util.time_zones import find_time_zone


def _check_place_name(name: str) -> str:
    if not re.fullmatch(r"slack:(#[^\s*?]+|[CGDUW][A-Z0-9]+)|matrix:(![^\s*?]+|[#@][^\s*?:]+:[^\s*?]+)", name):
        raise ValueError(f'{name!r} is not one place; write "slack:#ops", "slack:C123" or "matrix:!room:example.org"')
    return name.lower() if name.startswith("slack:#") else name


def _check_time_zone(name: str) -> str:
    if not find_time_zone(name):
        raise ValueError(f"{name!r} is not an IANA time zone such as Europe/Berlin")
    return name


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
"""The NAME of a table such as `[jobs.NAME]`."""
PlaceName = Annotated[str, AfterValidator(_check_place_name)]
"""One place in Slack or Matrix in which the bot can post. Unlike a place pattern, it has no wildcard."""
TimeZoneName = Annotated[str, AfterValidator(_check_time_zone)]
