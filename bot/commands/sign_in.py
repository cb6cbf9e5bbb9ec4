"""Handles the confirmation code that a person sends in chat to finish a sign-in to an MCP server."""

from agent.mcp import confirmation
from agent.mcp.confirmation import PendingSignIn, WrongCode
from agent.wording import escape
from bot.bridge.visit import Visit
from storage import audit, sessions
from storage.records import Deed, Input, Mode, family_of

_START_AGAIN = "Ask me again to get a new link."


def confirm(visit: Visit, code: str) -> None:
    owner = visit.services.directory.key(visit.person)
    match confirmation.confirm(visit.conn, visit.services.keyring, owner, code, visit.now):
        case PendingSignIn() as pending:
            where = (visit.thread.account, visit.thread.place)
            audit.add(visit.conn, Deed(visit.now, "signed in", visit.person, *where, detail=pending.server))
            visit.tell(f"You are signed in to {escape(pending.server)}.")
            _resume_thread(visit, pending)
        case WrongCode(tries_left=0):
            visit.tell(f"That code is wrong, and it was the last try. {_START_AGAIN}")
        case WrongCode(tries_left):
            visit.tell(f"That code is wrong. Copy it from the page again. Tries left: {tries_left}.")
        case None:
            visit.tell(f"No sign-in of yours waits for a code. It may have expired. {_START_AGAIN}")


def _resume_thread(visit: Visit, pending: PendingSignIn) -> None:
    """Continue the request that needed the sign-in, unless its thread was muted or has moved to another session."""
    session = sessions.lock(visit.conn, family_of(pending.session_id))
    binding = sessions.binding(visit.conn, session.thread)
    if session.private_to or (binding and binding.session_id == session.id and not binding.muted):
        message = Input(0, pending.person, f"(I have signed in to {pending.server}. Go on.)", Mode.QUEUE, visit.now)
        visit.services.steering.submit(visit.conn, session.id, message)
