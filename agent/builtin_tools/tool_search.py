"""The `search_tools` tool, for agents that have too many tools to list in a request.

The model searches the unlisted tools by keyword, and those that it finds are listed in its next requests.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import structlog

from agent.llm.base import HistoryEntry
from agent.tools.base import ResultWithFacts, Tool, ToolRole, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import one_line
from storage.records import ResultFacts
from storage.search import tokenizer

log = structlog.get_logger()

MAX_FOUND = 8
"""How many tools one search returns."""
MAX_KEPT = 24
"""How many found or used tools stay listed."""
MAX_LISTED = 128
"""How many tools a request may list. OpenAI, Azure, Groq and others refuse a request with more."""
_STEM_CHARS = 5


@tool(read_only=True, role=ToolRole.SEARCH_TOOLS)
def search_tools(context: TransactionContext, query: str) -> str | ResultWithFacts:
    """Find further tools by keywords. You have many that are not listed; those that this finds can then be called."""
    searchable = _searchable(context.offered())
    found = rank_tools(searchable, query)[:MAX_FOUND]
    if found:
        listing = "\n".join(f"- {tool.name}: {one_line(tool.description, 200)}" for tool in found)
        return ResultWithFacts(listing, ResultFacts(names=tuple(tool.name for tool in found)))
    servers = Counter(tool.name.partition("__")[0] if _is_from_server(tool) else "the bot's own" for tool in searchable)
    return "No tool matches. The servers: " + ", ".join(f"{name} ({count} tools)" for name, count in servers.items())


def tools_to_list(offered: Sequence[Tool], history: Sequence[HistoryEntry], max_server_tools: int) -> list[Tool]:
    """Return the tools whose schemas go into the model's request. The model must search for the others."""
    without_search = [tool for tool in offered if tool.role is not ToolRole.SEARCH_TOOLS]
    if sum(map(_is_from_server, without_search)) <= max_server_tools and len(without_search) <= MAX_LISTED:
        return without_search
    if search_tools not in offered:
        if len(without_search) > MAX_LISTED:
            log.warning("tools are left out, because search_tools is denied", count=len(without_search) - MAX_LISTED)
        return without_search[:MAX_LISTED]
    unlisted = {tool.name for tool in _searchable(offered)}
    latest_first = dict.fromkeys(name for name in reversed(_found_or_called(history)) if name in unlisted)
    kept = list(latest_first)[:MAX_KEPT]
    return [tool for tool in offered if tool.name not in unlisted or tool.name in kept]


def _found_or_called(history: Sequence[HistoryEntry]) -> list[str]:
    """Return the names of the tools that the model has found or called, oldest first. A search's best hit is last."""
    names: list[str] = []
    for entry in history:
        for call in entry.calls:
            if call.tool == search_tools.name:
                names += reversed(call.facts.names)
            else:
                names.append(call.tool)
    return names


def rank_tools(tools: Sequence[Tool], query: str) -> list[Tool]:
    """Return the matching tools, best first. A rare word counts for more, and a word in the name counts triple."""
    wanted = _stems(tokenizer.query_terms(_split_camel_case(query)))
    in_name = {tool: wanted & _stems(tokenizer.index_terms(_split_camel_case(tool.name))) for tool in tools}
    matched = {tool: in_name[tool] | (wanted & _stems(tokenizer.index_terms(tool.description[:500]))) for tool in tools}
    counts = Counter(stem for stems in matched.values() for stem in stems)

    def score(tool: Tool) -> float:
        return sum(
            math.log(1 + len(tools) / counts[stem]) * (3 if stem in in_name[tool] else 1) for stem in matched[tool]
        )

    return sorted(filter(score, tools), key=lambda tool: (not tool.name.endswith(query), -score(tool), len(tool.name)))


def _searchable(offered: Sequence[Tool]) -> list[Tool]:
    """Return the servers' tools, and also the last built-in tools if they would leave no room for search results."""
    built_in = [tool for tool in offered if not (_is_from_server(tool) or tool.is_essential)]
    room = MAX_LISTED - MAX_KEPT - sum(tool.is_essential for tool in offered)
    return [*built_in[room:], *filter(_is_from_server, offered)]


def _is_from_server(tool: Tool) -> bool:
    return "__" in tool.name


def _split_camel_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def _stems(words: Sequence[str]) -> set[str]:
    return {word.removesuffix("s")[:_STEM_CHARS] if word.isalpha() else word for word in words}
