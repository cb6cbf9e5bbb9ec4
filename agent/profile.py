"""An agent: a name, with the settings, the model and the tools that go by it."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent.models.contract import Model
from agent.settings import AgentSettings
from agent.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Agent:
    name: str
    settings: AgentSettings
    model: Model
    toolbox: Toolbox


def agent_of(agents: Mapping[str, Agent], name: str) -> Agent:
    """A session whose agent has left the config goes on with the default one."""
    return agents.get(name) or agents["default"]
