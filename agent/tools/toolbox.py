"""The tools that an agent has at this moment."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from agent.tools.contract import Tool, ToolSource


@dataclass(frozen=True)
class Catalog:
    """A snapshot, so that one step sees one set of tools."""

    tools: Mapping[str, Tool]
    connecting: bool


class Toolbox:
    def __init__(self, built_in: Sequence[Tool], sources: Sequence[ToolSource], patterns: Sequence[str]) -> None:
        self._built_in = built_in
        self._sources = sources
        self._offered = functools.cache(lambda name: any(fnmatchcase(name, p) for p in patterns))

    def catalog(self) -> Catalog:
        tools = [*self._built_in, *(tool for source in self._sources for tool in source.tools)]
        return Catalog(
            {tool.name: tool for tool in tools if tool.plans or self._offered(tool.name)},
            connecting=any(source.connecting for source in self._sources),
        )

    async def settled(self) -> None:
        for source in self._sources:
            await source.settled()
