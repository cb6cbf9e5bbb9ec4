"""Detects that the key store is an older copy of itself, as after a restore from a backup or a disk snapshot."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from channels.base import Refused
from channels.matrix.api import MatrixApi
from channels.matrix.credentials import write_private_file


class KeyStoreRevision:
    """Counts the changes to a device's key store, both in a file beside the store and in the account's data.

    The file is written first, so the homeserver's count is higher only if the file is an older copy.
    """

    def __init__(self, api: MatrixApi, user_id: str, device_id: str, folder: Path) -> None:
        self._api = api
        self._path = ("user", user_id, "account_data", f"org.threadhand.key_revision.{device_id}")
        self._file = folder / f"{quote(device_id, safe='')}.revision"
        saved = self._file.read_text().strip() if self._file.exists() else ""
        self._count = int(saved) if saved.isdecimal() else 0

    async def is_behind(self) -> bool:
        return await self._fetch_published_count() > self._count

    async def advance(self) -> None:
        """Count one change."""
        self._count += 1
        write_private_file(self._file, str(self._count))
        with suppress(Refused):  # If the homeserver keeps no such data, the bot only loses this check.
            await self._api.call("PUT", *self._path, json={"count": self._count})

    async def catch_up(self) -> None:
        """Accept the store as it is now, so that it no longer counts as behind."""
        self._count = await self._fetch_published_count()
        await self.advance()

    async def _fetch_published_count(self) -> int:
        try:
            count = (await self._api.call("GET", *self._path)).get("count")
        except Refused:
            return 0
        return count if isinstance(count, int) else 0
