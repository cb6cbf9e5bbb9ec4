"""Holds the tokens of a finished OAuth sign-in until the invited person enters its confirmation code in chat.

A sign-in link can be forwarded, so the browser that finishes a sign-in does not prove whose account it is.
"""

import hmac
import math
import re
import secrets
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import Connection

from storage.files.keyring import Keyring
from storage.queries import credentials
from storage.records import Person

CODE_SECONDS = 600
"""How long a confirmation code is valid."""
MAX_TRIES = 5
CODE_PATTERN = re.compile(r"(?<![a-z0-9])SIGNIN-\d+-\d+", re.IGNORECASE)
"""Matches a confirmation code. No ordinary message has this form, so a pasted code needs no command."""
_KIND = "confirmation"


class PendingSignIn(BaseModel, frozen=True):
    """A finished sign-in whose tokens are not used until the person confirms it with the code."""

    server: str
    person: Person
    owner: str
    """The key that all of the person's identities share."""
    session_id: str
    code: str
    entries: dict[str, str]
    """The credentials to store once the code is entered: the tokens, and the server's list of tools."""
    expires_at: float
    tries_left: int = MAX_TRIES


@dataclass(frozen=True)
class WrongSignInCode:
    """The result of entering a code that matches none of the person's pending sign-ins."""

    tries_left: int


def new_code() -> str:
    return f"SIGNIN-{secrets.randbelow(10_000):04}-{secrets.randbelow(10_000):04}"


def storage_name(owner_prefix: str, server: str) -> str:
    """Return the credential name under which a pending sign-in is stored.

    It has the same prefix as the owner's tokens, so erasing the person deletes it too.
    """
    return f"{owner_prefix}{_KIND}/{server}"


def redeem_code(
    conn: Connection, keys: Keyring, owner: str, code: str, now: float
) -> PendingSignIn | WrongSignInCode | None:
    """Store the tokens of the owner's pending sign-in that has this code, and return that sign-in.

    A wrong code costs each of the owner's pending sign-ins one try. Returns None if the owner has no pending sign-in.
    """
    stored = credentials.lock_matching(conn, keys, f"%/{_KIND}/%", now)
    all_pending = {name: PendingSignIn.model_validate_json(value) for name, value in stored.items()}
    waiting = {name: pending for name, pending in all_pending.items() if pending.owner == owner}
    if not waiting:
        return None
    for name, pending in waiting.items():
        if hmac.compare_digest(pending.code.encode(), code.upper().encode()):
            credentials.put(conn, keys, name, None, now)
            for entry, value in pending.entries.items():
                credentials.put(conn, keys, entry, value, now)
            return pending
    for name, pending in waiting.items():
        updated = pending.model_copy(update={"tries_left": pending.tries_left - 1})
        new_value = updated.model_dump_json() if updated.tries_left else None
        credentials.put(conn, keys, name, new_value, now, math.ceil(pending.expires_at - now) or 1)
    return WrongSignInCode(max(pending.tries_left for pending in waiting.values()) - 1)
