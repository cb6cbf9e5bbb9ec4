"""The interface for starting a run, and the parts that webhook deliveries and jobs share when they start."""

from collections.abc import Callable, Mapping
from typing import Protocol

from agent.util.formatting import escape_markdown
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.features.automation.runs.transaction import RunTransaction
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.destinations import Destination
from storage.queries import sessions
from storage.records import Run, RunState, Session

RunAction = Callable[[RunTransaction], None]
"""What to do with a run once it is locked. It runs inside the transaction, so it must not wait for the network."""


class RunStarter(Protocol):
    """Starts one kind of run in two stages: the slow look-ups first, and then a single transaction."""

    async def prepare(self, run: Run) -> RunAction:
        """Do the look-ups, and return the action for the transaction.

        `Refused` fails the run. After any other `ChannelError` the run is tried again.
        """


def fail_run(
    tx: RunTransaction, admin_notifier: AdminNotifier, cause: str, destination: Destination | None = None
) -> None:
    """End a run as failed and warn the admins. The people who expect its result in `destination` are told too."""
    run = tx.run
    tx.end(RunState.FAILED, cause)
    advice = f" `threadhand hooks replay {run.id}` runs its delivery again." if run.kind == "webhook" else ""
    text = f"{escape_markdown(tx.author.name)} could not run. {escape_markdown(cause)}{advice}"
    admin_notifier.warn(tx.conn, run.origin, text, tx.now, also=destination.thread if destination else None)


def create_run_session(
    tx: RunTransaction,
    destination: Destination,
    places: Mapping[str, PlaceSettings],
    *,
    heading: str,
    direct_with: str = "",
) -> Session:
    """Create the session in which a run works and posts.

    On a channel without threads, its posts appear in the conversation that is going on there.
    """
    thread = destination.thread
    fields = {
        "agent": tx.run.agent,
        "places": destination.places,
        "direct_with": direct_with,
        "automation": tx.run.origin,
        "project": settings_for_place(places, destination.places).project or "",
    }
    if destination.threaded:
        return sessions.create(tx.conn, thread, tx.now, heading=heading if thread.place else "", **fields)
    binding = sessions.get_binding(tx.conn, thread)
    return sessions.create(tx.conn, thread, tx.now, shown_in=binding and binding.session_id, **fields)
