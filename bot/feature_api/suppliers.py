"""The seam for an optional part that gives tools, and holds something between reloads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.files.file_reader import FileReader
from agent.tools.base import Tool, ToolSource
from bot.config.base import Config
from storage.engine.database import Database


@dataclass(frozen=True)
class Offer:
    tools: Sequence[Tool] = ()
    sources: Sequence[ToolSource] = ()


class Supplier(Protocol):
    """It imports its library only if the config asks for it."""

    def check(self, config: Config) -> None:
        """Raises `StartError`, and changes nothing."""

    def offer(self, config: Config, db: Database, reader: FileReader) -> Offer:
        """At the start and at each reload, once every check has passed."""

    async def close(self) -> None: ...
