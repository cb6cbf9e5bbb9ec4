"""The queue of work that deletions leave to do on disk. `bot.data.purge` works it off."""

import base64

from pydantic import TypeAdapter
from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from storage.deletion.changes import PendingPurge
from storage.files.keyring import Keyring
from storage.queries import purges

PURGES = "purges"
"""The key under which the worker is woken, and the name under which its work is encrypted."""

_PENDING_PURGE = TypeAdapter(PendingPurge)


def schedule_purge(conn: Connection, dispatcher: Dispatcher, keyring: Keyring, leftovers: PendingPurge) -> None:
    """Store a deletion's remaining work in the deletion's own transaction, and wake the worker."""
    sealed = keyring.seal(PURGES, _PENDING_PURGE.dump_json(leftovers).decode())
    purges.add(conn, base64.b64encode(sealed).decode())
    dispatcher.signal(conn, WakeupTopic.DUE, PURGES)


def decrypt_purge(keyring: Keyring, stored: str) -> PendingPurge | None:
    """Decrypt the work that `schedule_purge` has stored. Return None if no key opens it."""
    text = keyring.open(PURGES, base64.b64decode(stored))
    return _PENDING_PURGE.validate_json(text) if text else None
