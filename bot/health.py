"""How the connections are doing, for `!status` and for readiness."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from agent.models.registry import DEMO
from agent.profile import Roster
from channels.contract import Channel, Workspace


class _Connected(Protocol):
    @property
    def problem(self) -> str | None: ...


@dataclass(frozen=True)
class Health:
    channels: Mapping[str, Channel]
    servers: Mapping[str, _Connected]
    roster: Roster

    def connections(self) -> dict[str, str | None]:
        """Each one's name, with what is wrong with it."""
        parts: dict[str, _Connected] = {f"MCP {name}": each for name, each in self.servers.items()}
        parts |= {name.capitalize(): each for name, each in self.channels.items() if isinstance(each, Workspace)}
        return {name: part.problem for name, part in parts.items()}

    def upstreams(self) -> dict[str, str | None]:
        return {f"Upstream {name}": each.problem for name, each in self.roster.models.upstreams.items()}

    @property
    def ready(self) -> bool:
        """An upstream that is down does not count while every agent has a fallback that is up."""
        chains = ((each.settings.model or DEMO, *each.settings.fallbacks) for each in self.roster.agents.values())
        answers = (any(name == DEMO or self.roster.models.served(name).healthy for name in each) for each in chains)
        return not any(self.connections().values()) and all(answers)
