"""Holds the tokens of a finished OAuth sign-in until the invited person enters its code in chat.

A link can be forwarded, so the browser that finishes a sign-in says nothing about whose account that is.
"""

import hmac
import math
import re
import secrets
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import Connection

from storage import credentials
from storage.keyring import Keyring
from storage.records import Person

CODE_SECONDS = 600
TRIES = 5
CODE = re.compile(r"(?<![a-z0-9])SIGNIN-\d+-\d+", re.IGNORECASE)
"""A shape that no ordinary message has, so that a pasted code is recognised without a command."""
_KIND = "confirmation"


class PendingSignIn(BaseModel, frozen=True):
    server: str
    person: Person
    owner: str
    """The same for all of the person's identities."""
    session_id: str
    code: str
    entries: dict[str, str]
    """What is stored among the credentials once the code is entered: the tokens, and the server's list of tools."""
    expires_at: float
    tries_left: int = TRIES


@dataclass(frozen=True)
class WrongCode:
    tries_left: int


def new_code() -> str:
    return f"SIGNIN-{secrets.randbelow(10_000):04}-{secrets.randbelow(10_000):04}"


def storage_name(owner_prefix: str, server: str) -> str:
    """It begins like the names of the owner's tokens, so erasing the person deletes it too."""
    return f"{owner_prefix}{_KIND}/{server}"


def confirm(conn: Connection, keys: Keyring, owner: str, code: str, now: float) -> PendingSignIn | WrongCode | None:
    """Gives the owner the tokens that wait for this code. Returns None if none of their sign-ins waits."""
    stored = credentials.lock_matching(conn, keys, f"%/{_KIND}/%", now)
    everyones = {name: PendingSignIn.model_validate_json(value) for name, value in stored.items()}
    waiting = {name: pending for name, pending in everyones.items() if pending.owner == owner}
    for name, pending in waiting.items():
        if hmac.compare_digest(pending.code.encode(), code.upper().encode()):
            credentials.put(conn, keys, name, None, now)
            for entry, value in pending.entries.items():
                credentials.put(conn, keys, entry, value, now)
            return pending
    for name, pending in waiting.items():
        counted = pending.model_copy(update={"tries_left": pending.tries_left - 1})
        kept = counted.model_dump_json() if counted.tries_left else None
        credentials.put(conn, keys, name, kept, now, math.ceil(pending.expires_at - now) or 1)
    return WrongCode(max(each.tries_left for each in waiting.values()) - 1) if waiting else None
