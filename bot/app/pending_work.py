"""Queries that say whether the bot still has work to do for some accounts."""

import time
from collections.abc import Collection

from sqlalchemy import Connection

from storage.queries import chores, inbox, outbox, pauses, purges, runs, sessions


def any_due(conn: Connection, accounts: Collection[str]) -> bool:
    """Whether a message, a run, a turn, a chore, a post or a purge is waiting to be worked on."""
    # The tables are read in the order in which work flows, so that no work slips through between two reads. Runs and
    # sessions pass work back and forth, so both are read twice.
    return (
        any(inbox.unhandled(conn, account) for account in accounts)
        or any(is_due(conn, accounts) for is_due in (_any_run_due, _any_session_due) * 2)
        or bool(chores.waiting(conn, accounts, 1) and not pauses.paused_by(conn))
        or any(outbox.due(conn, account) for account in accounts)
        or purges.any_waiting(conn)
    )


def any_unsent_answer(conn: Connection, accounts: Collection[str]) -> bool:
    """Whether the outbox has a finished post that the platform does not show yet."""
    return any(not post.draft for account in accounts for post in outbox.due(conn, account))


def _any_run_due(conn: Connection, accounts: Collection[str]) -> bool:
    # A workflow that a person began counts while it waits between two tries, too.
    due_times = runs.due_times(conn, accounts)
    is_due = any(at <= time.time() or origin.startswith("workflow:") for origin, at in due_times.items())
    return is_due and not pauses.paused_by(conn)


def _any_session_due(conn: Connection, accounts: Collection[str]) -> bool:
    due, _ = sessions.due(conn, accounts, time.time())
    return bool(due)
