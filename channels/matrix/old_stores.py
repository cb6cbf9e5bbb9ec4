"""Reads the key stores that the bot's earlier devices have left in the account's folder."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog
from nio.store import SqliteStore

from channels.matrix.credentials import MatrixCredentials

log = structlog.get_logger()


@dataclass(frozen=True)
class OldKeyStore:
    """The keys of one of the bot's earlier devices that are still useful."""

    identity_key: str
    """The device's Curve25519 key, by which the bot recognises its own earlier messages."""
    room_keys: list[Any]
    """nio's inbound Megolm sessions."""


def read_old_stores(
    folder: Path, user_id: str, credentials: MatrixCredentials, *, with_room_keys: bool
) -> Iterator[OldKeyStore]:
    """Yield the key store of every device in the folder except the current one."""
    for file in folder.glob("*.db"):
        device_id = file.stem.removeprefix(f"{user_id}_")
        if device_id in (credentials.device_id, file.stem):
            continue
        try:
            store = SqliteStore(user_id, device_id, str(folder), credentials.pickle_key)
            with closing(store.database):
                account = store.load_account()
                room_keys = list(store.load_inbound_group_sessions()) if with_room_keys else []
        except Exception as error:  # nio passes on the errors of peewee and vodozemac.
            log.warning("can't read an earlier Matrix device's keys", file=str(file), cause=type(error).__name__)
            continue
        if account:
            yield OldKeyStore(account.identity_keys["curve25519"], room_keys)
