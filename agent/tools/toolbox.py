"""The tools that an agent has at this moment, and those of them that a session has on."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from agent.tools.contract import Tool, ToolSource

Groups = Mapping[str, Sequence[str]]
_WILDCARD = re.compile(r"[*?]")


@dataclass(frozen=True)
class Catalog:
    """A snapshot, so that one step sees one set of tools."""

    tools: Mapping[str, Tool]
    connecting: bool = False
    is_away: Callable[[str], bool] = lambda _: False
    """Whether a tool that is not among them is expected back."""
    servers_down: Sequence[str] = ()
    """The MCP servers whose tools the agent would have, if they were connected."""
    absent: Sequence[str] = ()
    """The tools that the agent's settings name in full, and that their connected server does not offer."""


class Toolbox:
    def __init__(
        self,
        built_in: Sequence[Tool],
        sources: Sequence[ToolSource],
        allowed: Sequence[str],
        default: Sequence[str] | None = None,
        groups: Groups | None = None,
    ) -> None:
        """`allowed` and `default` hold globs, and `group:NAME`."""
        self.groups = groups or {}
        self._built_in = built_in
        self._sources = sources
        self._lists = [self._spelled_out(each) for each in (allowed, default) if each is not None]
        opt_in = {tool.name for tool in built_in if tool.opt_in}
        self.allows = functools.cache(
            lambda name: name in self._spelled_out(allowed) if name in opt_in else self._fits(name, allowed)
        )
        self._by_default = functools.cache(lambda name: default is None or self._fits(name, default))

    def catalog(self) -> Catalog:
        """All that it may have, in an order that no server can change, so that a provider's cache still fits."""
        served = sorted((tool for source in self._sources for tool in source.tools), key=lambda tool: tool.name)
        away = [glob for source in self._sources for glob in source.away]
        tools = {t.name: t for t in (*self._built_in, *served) if t.structural or self.allows(t.name)}
        named = (each for each in self._lists[0] if "__" in each and not _WILDCARD.search(each) and ":" not in each)
        return Catalog(
            tools,
            connecting=any(source.connecting for source in self._sources),
            is_away=lambda name: self._fits(name, away),
            servers_down=[glob.partition("__")[0] for glob in away if self._may_use(glob.removesuffix("*"))],
            absent=[
                each for each in named if each not in tools and self._by_default(each) and not self._fits(each, away)
            ],
        )

    def is_on(self, name: str, switches: Sequence[str]) -> bool:
        latest = next((each for each in reversed(switches) if self.is_meant(name, each[1:])), None)
        return self.allows(name) and (latest.startswith("+") if latest else self._by_default(name))

    def is_meant(self, name: str, word: str) -> bool:
        """Whether a person's word stands for this tool: as its group, or as its name."""
        return self._fits(name, self.groups[word]) if word in self.groups else word in (name, "all")

    def switched(self, catalog: Catalog, switches: Sequence[str]) -> Catalog:
        on = {name: t for name, t in catalog.tools.items() if t.structural or self.is_on(name, switches)}
        return replace(catalog, tools=on, is_away=lambda name: catalog.is_away(name) and self.is_on(name, switches))

    async def settled(self) -> None:
        for source in self._sources:
            await source.settled()

    def _may_use(self, prefix: str) -> bool:
        """Whether a tool whose name begins with the prefix could be allowed, and on by default."""

        def may_fit(glob: str) -> bool:
            start, *wild = _WILDCARD.split(glob, maxsplit=1)
            return start.startswith(prefix) or (bool(wild) and prefix.startswith(start))

        return all(any(map(may_fit, globs)) for globs in self._lists)

    def _fits(self, name: str, patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(name, glob) for glob in self._spelled_out(patterns))

    def _spelled_out(self, patterns: Sequence[str]) -> list[str]:
        globs = (glob for each in patterns for glob in self.groups.get(each.removeprefix("group:"), ()) if ":" in each)
        return [*patterns, *globs]
