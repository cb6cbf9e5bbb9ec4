"""Async access to the encrypted credentials table, for code that runs outside a transaction."""

import time
from dataclasses import dataclass

from storage.engine.database import Database
from storage.files.keyring import Keyring
from storage.queries import credentials


@dataclass(frozen=True)
class CredentialStore:
    """Stores OAuth tokens and sign-in state, encrypted. It implements the MCP SDK's `OAuthStore`."""

    db: Database
    keys: Keyring

    async def get(self, key: object, /) -> str | None:
        return await self.db.read(credentials.get, self.keys, str(key), time.time())

    async def compare_and_set(self, key: object, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        """Store `value` only if the entry still holds `expected`, and return whether it did. None means no entry."""
        return await self.db.write(credentials.compare_and_swap, self.keys, str(key), expected, value, time.time(), ttl)

    async def put(self, key: str, value: str | None, ttl: int | None = None) -> None:
        """Store `value` whatever the entry holds now, or delete the entry if `value` is None."""
        while not await self.compare_and_set(key, await self.get(key), value, ttl):
            pass
