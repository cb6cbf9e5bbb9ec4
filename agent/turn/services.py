"""The services that a turn gets from the config."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agent.context.time_and_place import PlaceDetails
from agent.permissions.approvals.extra_reasons import OutsiderPresence
from agent.permissions.budgets import BudgetService
from agent.profiles.registry import AgentRegistry
from agent.sessions.writer import SessionWriter
from agent.turn.approval_gate import ApprovalGate
from agent.turn.transaction import TurnEndListener, TurnTransaction
from storage.records import Session


@dataclass(frozen=True)
class TurnServices:
    """Everything that a turn needs and that depends on the config.

    A reload builds a new instance, and each commit of a turn uses the latest one.
    """

    gate: ApprovalGate
    agent_registry: AgentRegistry
    budgets: BudgetService
    on_end: Sequence[TurnEndListener] = ()
    refreshers: Sequence[Callable[[], Awaitable[None]]] = ()
    """Functions that `refresh` calls, such as one that updates an MCP server's list of tools."""
    redact: Callable[[str], str] = str
    """Removes credentials from a tool's result, before a hook sees the result and before it is stored."""
    find_outsiders: Callable[[Session], Awaitable[OutsiderPresence | None]] | None = None
    """Asks the platform whether people from outside the organisation can read a session's place."""
    find_place_details: Callable[[Session], Awaitable[PlaceDetails]] | None = None
    """Asks the platform for the name and the topic of a session's place."""

    async def refresh(self) -> None:
        """Update the user groups and the tool lists before a transaction, which cannot make network calls."""
        for refresh in (self.gate.policy.directory.groups.refresh, *self.refreshers):
            await refresh()

    def open_transaction(self, writer: SessionWriter) -> TurnTransaction:
        """Load the turn of the writer's session, whose lock the caller must hold."""
        supports_mentions = self.gate.notifier.supports_mentions(writer.session)
        return TurnTransaction(writer, self.agent_registry, self.on_end, supports_mentions=supports_mentions)
