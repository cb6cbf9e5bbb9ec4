"""The services that a turn gets from the config."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agent.budgets import Budgets
from agent.journal import Journal, Listener
from agent.outlet import Outlet
from agent.permissions.cautions import Outsiders
from agent.permissions.gate import Gate
from agent.profile import Roster
from agent.situation import PlaceDetails
from storage.records import Session


@dataclass(frozen=True)
class Setup:
    """Everything that a turn needs and that depends on the config.

    A reload builds a new instance, and each commit of a turn uses the latest one.
    """

    gate: Gate
    roster: Roster
    budgets: Budgets
    on_end: Sequence[Listener] = ()
    refreshers: Sequence[Callable[[], Awaitable[None]]] = ()
    """Functions that `refresh` calls, such as one that updates an MCP server's list of tools."""
    redact: Callable[[str], str] = str
    """Removes credentials from a tool's result, before a hook sees the result and before it is stored."""
    find_outsiders: Callable[[Session], Awaitable[Outsiders | None]] | None = None
    """Asks the platform whether people from outside the organisation can read a session's place."""
    find_place_details: Callable[[Session], Awaitable[PlaceDetails]] | None = None
    """Asks the platform for the name and the topic of a session's place."""

    async def refresh(self) -> None:
        """Update the user groups and the tool lists before a transaction, which cannot make network calls."""
        for refresh in (self.gate.policy.directory.groups.refresh, *self.refreshers):
            await refresh()

    def open_transaction(self, outlet: Outlet) -> Journal:
        """Load the turn of the writer's session, whose lock the caller must hold."""
        supports_mentions = self.gate.pager.mentions_in(outlet.session)
        return Journal(outlet, self.roster, self.on_end, supports_mentions=supports_mentions)
