"""Where servers have too many tools to list, the model searches them, and is then offered what it found."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import structlog

from agent.models.contract import Entry
from agent.tools.contract import Desk, Tool
from agent.tools.function import tool
from agent.wording import one_line
from storage import terms

log = structlog.get_logger()

MOST_FOUND = 8
MOST_KEPT = 24
MOST_LISTED = 128
"""OpenAI, Azure, Groq and others refuse a request with more tools."""
_STEM = 5


@tool(read_only=True, finds=True)
def search_tools(desk: Desk, query: str) -> str:
    """Find further tools by keywords. You have many that are not listed; those that this finds can then be called."""
    served = _searchable(desk.offered())
    if found := ranked(served, query)[:MOST_FOUND]:
        return "\n".join(f"- {each.name}: {one_line(each.description, 200)}" for each in found)
    servers = Counter(each.name.partition("__")[0] if _served(each) else "the bot's own" for each in served)
    return "No tool matches. The servers: " + ", ".join(f"{name} ({count} tools)" for name, count in servers.items())


def listed(offered: Sequence[Tool], history: Sequence[Entry], most: int) -> list[Tool]:
    """Those whose schemas go into the request."""
    every = [each for each in offered if not each.finds]
    if sum(map(_served, every)) <= most and len(every) <= MOST_LISTED:
        return every
    if search_tools not in offered:
        if len(every) > MOST_LISTED:
            log.warning("tools are left out, because search_tools is denied", count=len(every) - MOST_LISTED)
        return every[:MOST_LISTED]
    unlisted = {each.name for each in _searchable(offered)}
    calls = [call for entry in history for call in entry.calls]
    named = (
        re.findall(r"^- ([\w-]+):", c.result, re.M)[::-1] if c.tool == search_tools.name else [c.tool] for c in calls
    )
    latest_first = dict.fromkeys([name for names in named for name in names if name in unlisted][::-1])
    kept = list(latest_first)[:MOST_KEPT]
    return [each for each in offered if each.name not in unlisted or each.name in kept]


def ranked(tools: Sequence[Tool], query: str) -> list[Tool]:
    """A rare word counts for more, and one in the name counts three times."""
    wanted = _stems(terms.of_query(_spaced(query)))
    hits = {
        each: (
            wanted & _stems(terms.of_text(_spaced(each.name))),
            wanted & _stems(terms.of_text(each.description[:500])),
        )
        for each in tools
    }
    counts = Counter(stem for in_name, in_text in hits.values() for stem in in_name | in_text)

    def score(each: Tool) -> float:
        in_name, in_text = hits[each]
        return sum(math.log(1 + len(tools) / counts[s]) * (3 if s in in_name else 1) for s in in_name | in_text)

    return sorted(filter(score, tools), key=lambda each: (not each.name.endswith(query), -score(each), len(each.name)))


def _searchable(offered: Sequence[Tool]) -> list[Tool]:
    """The servers' tools, and the last of the others if those would leave no room for what a search finds."""
    others = [each for each in offered if not (_served(each) or each.structural)]
    room = MOST_LISTED - MOST_KEPT - sum(each.structural for each in offered)
    return [*others[room:], *filter(_served, offered)]


def _served(tool: Tool) -> bool:
    return "__" in tool.name


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def _stems(words: Sequence[str]) -> set[str]:
    return {word.removesuffix("s")[:_STEM] if word.isalpha() else word for word in words}
