"""Handles the confirmation code that a person sends in chat to finish a sign-in to an MCP server."""

from agent.util.formatting import escape_markdown
from bot.bridge.visit import Visit
from bot.features.mcp.oauth import confirmation
from bot.features.mcp.oauth.confirmation import PendingSignIn, WrongCode
from storage.queries import audit, sessions
from storage.records import AuditEvent, InputMode, PendingMessage, family_of

_START_AGAIN = "Ask me again to get a new link."


def confirm_sign_in(visit: Visit, code: str) -> None:
    owner = visit.services.directory.person_key(visit.person)
    match confirmation.redeem_code(visit.conn, visit.services.keyring, owner, code, visit.now):
        case PendingSignIn() as pending:
            where = (visit.thread.account, visit.thread.place)
            audit.add(visit.conn, AuditEvent(visit.now, "signed in", visit.person, *where, detail=pending.server))
            visit.tell(f"You are signed in to {escape_markdown(pending.server)}.")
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
    binding = sessions.get_binding(visit.conn, session.thread)
    if session.private_to or (binding and binding.session_id == session.id and not binding.muted):
        message = PendingMessage(
            0, pending.person, f"(I have signed in to {pending.server}. Go on.)", InputMode.QUEUE, visit.now
        )
        visit.services.steering.submit(visit.conn, session.id, message)
