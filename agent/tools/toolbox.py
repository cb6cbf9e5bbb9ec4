"""Works out which tools an agent has at this moment, and which of them are switched on in a session."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from fnmatch import fnmatchcase

from agent.tools.base import Tool, ToolSource

ToolGroups = Mapping[str, Sequence[str]]
"""The globs of each named group of tools."""
_WILDCARD = re.compile(r"[*?]")


@dataclass(frozen=True)
class ToolCatalog:
    """A snapshot of an agent's tools, so that one step of a turn sees one consistent set."""

    tools: Mapping[str, Tool]
    _: KW_ONLY
    connecting: bool = False
    """Whether a source's tools are expected so soon that the turn should wait for them."""
    is_expected_back: Callable[[str], bool] = lambda _: False
    """Tells whether a tool that is missing from `tools` is only unavailable for now."""
    servers_down: Sequence[str] = ()
    """The MCP servers whose tools the agent would have if they were connected."""
    absent: Sequence[str] = ()
    """The tools that the agent's settings name in full, but that their connected server does not offer."""


class Toolbox:
    """One agent's tools: the built-in tools and those of its sources, filtered by the agent's settings.

    `allowed` and `default` are the settings `tools` and `default_tools`, which hold globs and `group:NAME` entries.
    A session's `switches` are the "+WORD" and "-WORD" entries that people have set with `!tools`.
    """

    def __init__(
        self,
        built_in: Sequence[Tool],
        sources: Sequence[ToolSource],
        allowed: Sequence[str],
        default: Sequence[str] | None = None,
        groups: ToolGroups | None = None,
    ) -> None:
        self.groups = groups or {}
        self._built_in = built_in
        self._sources = sources
        self._allowed = self._expand_groups(allowed)
        self._default = None if default is None else self._expand_groups(default)
        self._opt_in = {tool.name for tool in built_in if tool.opt_in}
        # These two are asked about every tool at every commit, so each toolbox caches the answers.
        self.allows = functools.cache(self._check_allowed)
        self._is_on_by_default = functools.cache(self._check_default)

    def catalog(self) -> ToolCatalog:
        """Return all the tools that the agent may have, in a fixed order so that prompt caches stay valid."""
        from_sources = sorted((tool for source in self._sources for tool in source.tools), key=lambda tool: tool.name)
        tools = {
            tool.name: tool for tool in (*self._built_in, *from_sources) if tool.is_essential or self.allows(tool.name)
        }
        unavailable_tool_patterns = [glob for source in self._sources for glob in source.unavailable_tool_patterns]
        full_names = (glob for glob in self._allowed if "__" in glob and not _WILDCARD.search(glob) and ":" not in glob)
        absent = [
            name
            for name in full_names
            if name not in tools and self._is_on_by_default(name) and not self._matches(name, unavailable_tool_patterns)
        ]
        return ToolCatalog(
            tools=tools,
            connecting=any(source.connecting for source in self._sources),
            is_expected_back=lambda name: self._matches(name, unavailable_tool_patterns),
            servers_down=[
                glob.partition("__")[0]
                for glob in unavailable_tool_patterns
                if self._may_use_prefix(glob.removesuffix("*"))
            ],
            absent=absent,
        )

    def is_on(self, name: str, switches: Sequence[str]) -> bool:
        """Whether a tool is allowed, and is on after the session's switches. The latest matching switch wins."""
        latest = next((switch for switch in reversed(switches) if self.word_matches(name, switch[1:])), None)
        return self.allows(name) and (latest.startswith("+") if latest else self._is_on_by_default(name))

    def word_matches(self, name: str, word: str) -> bool:
        """Whether a word that a person typed refers to this tool: by its group, by its name, or as "all"."""
        return self._matches(name, self.groups[word]) if word in self.groups else word in (name, "all")

    def apply_switches(self, catalog: ToolCatalog, switches: Sequence[str]) -> ToolCatalog:
        """Return the catalog without the tools that are off in a session."""
        return replace(
            catalog,
            tools={
                name: tool for name, tool in catalog.tools.items() if tool.is_essential or self.is_on(name, switches)
            },
            is_expected_back=lambda name: catalog.is_expected_back(name) and self.is_on(name, switches),
        )

    async def wait_until_connected(self) -> None:
        """Return as soon as no source is still connecting."""
        for source in self._sources:
            await source.wait_until_connected()

    def _check_allowed(self, name: str) -> bool:
        if name in self._opt_in:
            return name in self._allowed
        return any(fnmatchcase(name, glob) for glob in self._allowed)

    def _check_default(self, name: str) -> bool:
        return self._default is None or any(fnmatchcase(name, glob) for glob in self._default)

    def _may_use_prefix(self, prefix: str) -> bool:
        """Whether a tool whose name begins with the prefix could be allowed, and on by default."""

        def may_match(glob: str) -> bool:
            start, *after_wildcard = _WILDCARD.split(glob, maxsplit=1)
            return start.startswith(prefix) or (bool(after_wildcard) and prefix.startswith(start))

        return all(any(map(may_match, globs)) for globs in (self._allowed, self._default) if globs is not None)

    def _matches(self, name: str, patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(name, glob) for glob in self._expand_groups(patterns))

    def _expand_groups(self, patterns: Sequence[str]) -> list[str]:
        """Return the patterns, followed by the globs of each `group:NAME` among them."""
        group_names = (pattern.removeprefix("group:") for pattern in patterns if ":" in pattern)
        return [*patterns, *(glob for name in group_names for glob in self.groups.get(name, ()))]
