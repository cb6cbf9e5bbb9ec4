"""The registry in which each feature says what it adds to the bot."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass

from agent.builtin_tools.external_agents import ExternalAgent
from agent.profiles.registry import Agent
from agent.profiles.system_prompt import SystemPromptSection
from agent.projects.worktree_provider import WorktreeProvider
from agent.tools.base import Tool, ToolSource
from agent.turn.transaction import TurnEndListener
from bot.config.base import StartError
from bot.inbound.actions.edits import DeletionListener
from bot.inbound.actions.stop import RunStopper
from bot.inbound.enrichment.content_builder import MessageExpander
from bot.runtime.command_registry import Command, CommandRegistry
from bot.runtime.health import MonitoredConnection
from bot.runtime.node import BackgroundTask
from bot.web.registry import WebRegistry

LAST_RANK = 1000

AgentWrapper = Callable[[Agent, Collection[str]], Agent]
"""Returns an agent that takes the given one's place. It gets the names from `keep_tools_when_wrapped`."""

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True)
class _RankedTool:
    tool: Tool
    rank: int
    config_key: str | None


class FeatureRegistry:
    """Everything that the features add under one config. A reload fills a new registry, and swaps it in whole.

    Features call the methods, and those of `commands` and `web`. `bot.app` reads the other attributes, and hands each
    to the part of the core that uses it.
    """

    def __init__(self) -> None:
        self._tools: list[_RankedTool] = []
        self.tool_sources: list[ToolSource] = []
        self.tool_refreshers: list[Callable[[], Awaitable[None]]] = []
        self.system_prompt_sections: list[SystemPromptSection] = []
        self._external_agents: list[tuple[int, str, ExternalAgent]] = []
        self.agent_wrappers: dict[str, AgentWrapper] = {}
        self.own_model_tools: set[str] = set()
        self.worktree_provider: WorktreeProvider | None = None
        self.commands = CommandRegistry()
        """The chat commands, with further slots such as sections of `!status`."""
        self.web = WebRegistry()
        """The HTTP routes, API operations and console pages."""
        self.connections: dict[str, MonitoredConnection] = {}
        self.message_expanders: list[MessageExpander] = []
        self.run_stoppers: list[RunStopper] = []
        self.deletion_listeners: list[DeletionListener] = []
        self.turn_end_listeners: list[TurnEndListener] = []
        self.activations: list[Callable[[], None]] = []
        self.task_preparations: list[Callable[[], Awaitable[None]]] = []
        self.tasks: list[BackgroundTask] = []

    # Tools

    def add_tools(self, tools: Iterable[Tool], *, rank: int = LAST_RANK, config_key: str | None = None) -> None:
        """Offer tools to the agents.

        Tools are listed by rank, lowest first, and a model with a small window loses the last tools first. If the
        operator chose the tools' names, give the `config_key` that an error about a name should point to.
        """
        self._tools += [_RankedTool(tool, rank, config_key) for tool in tools]

    def add_tool_source(self, source: ToolSource, *, refresh: Callable[[], Awaitable[None]] | None = None) -> None:
        """Offer tools that come and go, as a server's do. `refresh` is awaited before each commit of a turn."""
        self.tool_sources.append(source)
        if refresh:
            self.tool_refreshers.append(refresh)

    def checked_tools(self, reserved_names: Collection[str]) -> list[Tool]:
        """Return all tools by rank. Raises `StartError` if a name that the operator chose is invalid or taken."""
        ranked = sorted(self._tools, key=lambda entry: entry.rank)
        built_in = [entry.tool.name for entry in ranked if not entry.config_key]
        if repeated := {name for name in built_in if built_in.count(name) > 1}:
            raise ValueError(f"two features add a tool of the same name: {', '.join(sorted(repeated))}")
        taken = {*built_in, *reserved_names}
        for entry in ranked:
            if entry.config_key:
                _check_name(entry.tool.name, entry.config_key, taken)
                taken.add(entry.tool.name)
        return [entry.tool for entry in ranked]

    # The system prompt

    def add_instructions(self, section: SystemPromptSection) -> None:
        """Add a section to every agent's system prompt, after the instructions of the config and of the project."""
        self.system_prompt_sections.append(section)

    # Agents and their folders

    def add_external_agent(self, name: str, agent: ExternalAgent, *, rank: int = LAST_RANK) -> None:
        """Offer an agent through the tools `list_agents` and `invoke_agent`, which list the lowest rank first."""
        self._external_agents.append((rank, name, agent))

    @property
    def external_agents(self) -> dict[str, ExternalAgent]:
        return {name: agent for _, name, agent in sorted(self._external_agents, key=lambda entry: entry[0])}

    def wrap_agent(self, name: str, wrapper: AgentWrapper) -> None:
        """Have `wrapper` replace the configured agent of this name, once that agent has all of its tools."""
        self.agent_wrappers[name] = wrapper

    def keep_tools_when_wrapped(self, tool_names: Iterable[str]) -> None:
        """Name the tools that stay available when a wrapped agent uses its own model, as for a review."""
        self.own_model_tools.update(tool_names)

    def provide_worktrees(self, provider: WorktreeProvider) -> None:
        """Supply the checkouts of the projects that have `worktrees`. Without a provider, no tool can reach those."""
        self.worktree_provider = provider

    # Chat

    def add_command(self, command: Command) -> None:
        """Add a chat command, which works in every channel and is listed by `!help`."""
        self.commands.add_command(command)

    def add_message_expander(self, expander: MessageExpander) -> None:
        """Let a feature add content to an incoming message, such as the thread that a link points to."""
        self.message_expanders.append(expander)

    # Health

    def add_connection(self, name: str, connection: MonitoredConnection) -> None:
        """Include a connection in the readiness probe, the console's health page and the warnings to admins."""
        self.connections[name] = connection

    # Events. Each listener runs inside the transaction that stores the event.

    def on_turn_end(self, listener: TurnEndListener) -> None:
        self.turn_end_listeners.append(listener)

    def on_stop(self, stopper: RunStopper) -> None:
        """Have `stopper` called for each unfinished run that `!stop` or the API stops."""
        self.run_stoppers.append(stopper)

    def on_message_deleted(self, listener: DeletionListener) -> None:
        self.deletion_listeners.append(listener)

    # Starting and reloading

    def on_activate(self, activate: Callable[[], None]) -> None:
        """Have `activate` called once the whole config is accepted. It may change what runs, and must not fail."""
        self.activations.append(activate)

    def before_tasks(self, prepare: Callable[[], Awaitable[None]]) -> None:
        """Have `prepare` awaited before the background tasks start. A reload repeats it after a `StorageError`."""
        self.task_preparations.append(prepare)

    def add_task(self, task: BackgroundTask) -> None:
        """Run a loop in the background until the next reload. In a cluster, only one replica runs it at a time."""
        self.tasks.append(task)


def _check_name(name: str, config_key: str, taken: Collection[str]) -> None:
    if name in taken or "__" in name or not _TOOL_NAME.fullmatch(name):
        raise StartError(f"{config_key}: the tool name {name!r} is taken, or has more than 64 letters, digits, - and _")
