"""Makes file names that are safe to show, send and save."""

import re

from agent.util.formatting import one_line

MAX_NAME_CHARS = 120


def safe_name(name: str) -> str:
    """Return the name as a single path segment that is not hidden. A long name is shortened, and keeps its ending."""
    name = one_line(re.split(r"[/\\]", name)[-1], 1000).lstrip(". ")
    if len(name) > MAX_NAME_CHARS:
        return f"{name[: MAX_NAME_CHARS - 21]}…{name[-20:]}"
    return name or "file"


def png_name(title: str, fallback: str) -> str:
    """Return a file name for a picture with this title. `fallback` is for a title with no words."""
    stem = "-".join(re.findall(r"\w+", title.lower()))[:60]
    return f"{stem or fallback}.png"
