"""The services that a turn gets from the config."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from agent.context.time_and_place import PlaceDetails
from agent.hooks.executor import HookExecutor
from agent.permissions.approvals.extra_reasons import OutsiderPresence
from agent.permissions.approvals.notifier import ApproverNotifier
from agent.permissions.budgets import BudgetService
from agent.permissions.policy import ToolPolicy
from agent.profiles.registry import AgentRegistry
from agent.profiles.system_prompt import SystemPrompt, SystemPromptSection
from agent.sessions.writer import SessionWriter
from agent.turn.approval_gate import ApprovalGate
from agent.turn.transaction import TurnEndListener, TurnTransaction
from storage.records import Session


@dataclass(frozen=True, kw_only=True)
class TurnServices:
    """Everything that a turn needs and that depends on the config.

    A reload builds a new instance, and each commit of a turn uses the latest one.
    """

    policy: ToolPolicy
    agent_registry: AgentRegistry
    budgets: BudgetService
    hooks: HookExecutor = field(default_factory=HookExecutor)
    system_prompt_sections: Sequence[SystemPromptSection] = ()
    """What the features add to the system prompt."""
    platform_accounts: Mapping[str, str] = field(default_factory=dict)
    """For each platform that has mentions and DMs, the account through which approvers there are reached."""
    on_end: Sequence[TurnEndListener] = ()
    tool_refreshers: Sequence[Callable[[], Awaitable[None]]] = ()
    """Functions that `refresh` calls, such as one that updates an MCP server's list of tools."""
    redact: Callable[[str], str] = str
    """Removes credentials from a tool's result, before a hook sees the result and before it is stored."""
    find_outsiders: Callable[[Session], Awaitable[OutsiderPresence | None]] | None = None
    """Asks the platform whether people from outside the organisation can read a session's place."""
    find_place_details: Callable[[Session], Awaitable[PlaceDetails]] | None = None
    """Asks the platform for the name and the topic of a session's place."""

    @cached_property
    def notifier(self) -> ApproverNotifier:
        return ApproverNotifier(self.policy.directory, self.platform_accounts)

    @cached_property
    def gate(self) -> ApprovalGate:
        return ApprovalGate(self.policy, self.notifier)

    @cached_property
    def system_prompt(self) -> SystemPrompt:
        return SystemPrompt(self.agent_registry, self.system_prompt_sections)

    async def refresh(self) -> None:
        """Update the user groups and the tool lists before a transaction, which cannot make network calls."""
        for refresh in (self.policy.directory.groups.refresh, *self.tool_refreshers):
            await refresh()

    def open_transaction(self, writer: SessionWriter) -> TurnTransaction:
        """Load the turn of the writer's session, whose lock the caller must hold."""
        supports_mentions = self.notifier.supports_mentions(writer.session)
        return TurnTransaction(writer, self.agent_registry, self.on_end, supports_mentions=supports_mentions)
