"""The cap on how many commands run at once on this machine."""

import asyncio
import fcntl
import socket
from contextlib import suppress
from pathlib import Path
from typing import IO

POLL_SECONDS = 0.05


class CommandSlots:
    """Limits how many commands run at once.

    Each slot is a file lock, so the limit holds across a reload and among the processes of one machine.
    """

    def __init__(self, folder: Path, count: int) -> None:
        self._folder = folder
        self._count = count
        self._queue = asyncio.Lock()

    async def acquire(self) -> IO[bytes]:
        """Wait for a free slot, in order of arrival. Closing the file frees the slot. Raises `OSError`."""
        async with self._queue:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            while not (slot := self._try_lock_slot()):
                await asyncio.sleep(POLL_SECONDS)
            return slot

    def _try_lock_slot(self) -> IO[bytes] | None:
        for number in range(self._count):
            file = (self._folder / f"command-{socket.gethostname()}-{number}.lock").open("ab")
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return file
            file.close()
        return None
