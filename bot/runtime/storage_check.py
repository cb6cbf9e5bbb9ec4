"""Checks that the data disk and the database accept writes. Reads keep working long after writes have stopped."""

import asyncio
import errno
import tempfile
import time
from pathlib import Path

from storage.engine.database import Database
from storage.queries import counters

PROBE_BYTES = 128 * 1024
"""The size of the test file: about what the commits of one turn need."""
DISK_SECONDS = 2.0
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StorageCheck:
    """Makes small test writes to the data disk and the database, and remembers what was wrong with the disk."""

    def __init__(self, data_dir: Path) -> None:
        self.disk_problem: str | None = None
        """What the last test write found wrong with the disk, if anything."""
        self._data_dir = data_dir
        self._probe: asyncio.Future[None] | None = None
        self._failures_seen = 0

    async def check_disk(self) -> None:
        """Update `disk_problem`. Callers share one test write, and if that is slow, the last result stands."""
        if not self._probe or self._probe.done():
            self._probe = asyncio.get_running_loop().run_in_executor(None, self._write_file)
        await asyncio.wait([self._probe], timeout=DISK_SECONDS)

    async def check_writes(self, db: Database) -> None:
        """Make a test write if any write has failed since the last test. Raises `StorageError`."""
        if (failures := db.failed_writes) != self._failures_seen:
            await db.write(counters.increment, "write check", time.time())
            self._failures_seen = failures

    def _write_file(self) -> None:
        try:
            with tempfile.TemporaryFile(dir=self._data_dir, prefix="probe") as file:
                file.write(bytes(PROBE_BYTES))
        except OSError as error:
            state = "is full" if error.errno in _FULL else "can't be written"
            self.disk_problem = f"the disk of {self._data_dir} {state} ({error.strerror})"
        else:
            self.disk_problem = None
