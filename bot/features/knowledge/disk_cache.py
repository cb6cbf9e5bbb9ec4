"""A cache on disk for parsed documents and their vectors."""

import hashlib
import os
import secrets
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

log = structlog.get_logger()

UNUSED_SECONDS = 7 * 86400
"""An entry that no process has used for this long is deleted."""
_CHECKSUM_BYTES = 4


def cache_key(*parts: str | bytes) -> str:
    """Return a key that stands for these parts, and can be a file's name."""
    encoded = (part if isinstance(part, bytes) else part.encode(errors="replace") for part in parts)
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()


@dataclass
class DiskCache:
    """Stores each value in a file of its own. Any entry may be lost, and several processes may share the folder."""

    folder: Path
    _has_warned: bool = False

    def get(self, key: str) -> bytes | None:
        """Return the value, or None if it is missing or damaged."""
        try:
            content = (self.folder / key).read_bytes()
        except OSError:
            return None
        value = content[_CHECKSUM_BYTES:]
        return value if value and content[:_CHECKSUM_BYTES] == _checksum(value) else None

    def put(self, key: str, value: bytes) -> None:
        """Store the value atomically. A failure is only logged, and only the first time."""
        temporary = self.folder / f"{secrets.token_hex(8)}.partial"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            temporary.write_bytes(_checksum(value) + value)
            temporary.replace(self.folder / key)
        except OSError as error:
            with suppress(OSError):
                temporary.unlink()
            if not self._has_warned:
                log.warning("a cache can't be written", folder=str(self.folder), cause=error.strerror)
            self._has_warned = True

    def sweep(self, used_keys: Collection[str]) -> None:
        """Mark these entries as used, and delete the old ones.

        Another process may need an entry that this one does not, so an entry goes only after `UNUSED_SECONDS`.
        """
        with suppress(OSError):
            for path in self.folder.iterdir():
                with suppress(OSError):
                    if path.name in used_keys:
                        os.utime(path)
                    elif path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                        path.unlink()


def _checksum(value: bytes) -> bytes:
    return zlib.crc32(value).to_bytes(_CHECKSUM_BYTES)
