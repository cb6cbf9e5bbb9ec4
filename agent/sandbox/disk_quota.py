"""The disk quota of a command, which also keeps a reserve of the disk for the bot.

The bot has no privileges, so it can't use a file system's quotas. Three things take their place: the kernel's limit on
the size of a file, a watch on the disk's free space, and a placeholder file. The placeholder is released once the
command has ended, so that the bot has room even after a command that was faster than the watch.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agent.sandbox.confined_folder import WORKDIR_MOUNT

MEGABYTE = 2**20
MAX_RESERVE_BYTES = 256 * MEGABYTE
MAX_RESERVE_FILES = 10_000
WATCH_SECONDS = 0.02
# How much other programs may use of a nearly full disk before a command is ended for it.
_TOLERANCE_BYTES = MEGABYTE
_TOLERANCE_FILES = 100
_NEARLY_FULL = "it reached its disk quota: the disk is nearly full"


@dataclass(frozen=True, kw_only=True)
class DiskQuota:
    """How much one command may write to a folder, and the state of the disk when the command started."""

    folder: Path
    limit: int
    """How many bytes the command may add, which is also the largest size of a file that it writes."""
    reserve: int
    """How many bytes of the disk are kept free for the bot."""
    at_start: os.statvfs_result
    started_at: float

    @property
    def exceeded_cause(self) -> str:
        """The cause to report for a command that has reached the limit."""
        if not self.limit:
            return "the disk is nearly full, so the disk quota only lets commands read and delete"
        return f"it reached its disk quota of {max(self.limit // MEGABYTE, 1):,} MB"

    async def find_breach(self) -> str | None:
        """Return the cause to report if the command has written too much, and otherwise None.

        The folder is scanned only if the disk has lost that much free space.
        """
        free = _free_bytes(os.statvfs(self.folder))
        allowed = max(self.limit, _TOLERANCE_BYTES) if free >= self.reserve else _TOLERANCE_BYTES
        if _free_bytes(self.at_start) - free <= allowed or await asyncio.to_thread(self._bytes_written) <= allowed:
            return None
        return self.exceeded_cause if allowed >= self.limit else _NEARLY_FULL

    def is_critical(self) -> bool:
        """Whether the disk is so full that there is no time to find out which command is writing."""
        now = os.statvfs(self.folder)
        before = self.at_start
        min_free_files = min(MAX_RESERVE_FILES, before.f_files // 5, before.f_favail - _TOLERANCE_FILES)
        min_free_bytes = min(self.reserve // 2, _free_bytes(before) - _TOLERANCE_BYTES)
        return _free_bytes(now) < min_free_bytes or now.f_favail < min_free_files

    def _bytes_written(self) -> int:
        files = {file.st_ino: file for file in (*_files_in(self.folder), *_deleted_but_open(self.folder))}
        return sum(512 * file.st_blocks for file in files.values() if file.st_ctime >= self.started_at)


@asynccontextmanager
async def enforce(folder: Path, megabytes: int, on_exceeded: Callable[[str], None]) -> AsyncIterator[DiskQuota]:
    """Watch the folder's disk during the block, and call `on_exceeded` with the cause if the quota is exceeded.

    The caller must end the command before it leaves the block.
    """
    with ExitStack() as stack:
        disk = os.statvfs(folder)
        reserve = min(MAX_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 5)
        if _free_bytes(disk) > reserve and hasattr(os, "O_TMPFILE"):
            with suppress(OSError):  # The file system may have no unnamed files, or be read-only.
                placeholder = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
                stack.callback(os.close, placeholder)
                os.posix_fallocate(placeholder, 0, reserve // 8)
        disk = os.statvfs(folder)
        # Half of the spare room at most, so that one command leaves room for the other threads.
        spare = max(_free_bytes(disk) - reserve, 0) // 2 if disk.f_blocks else megabytes * MEGABYTE
        quota = DiskQuota(
            folder=folder,
            limit=min(megabytes * MEGABYTE, spare),
            reserve=reserve,
            at_start=disk,
            started_at=time.time() - 0.02,  # A file's time comes from a clock that lags a little.
        )
        tasks = [asyncio.create_task(watch(quota, on_exceeded)) for watch in (_watch_folder, _watch_disk)]
        try:
            yield quota
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _watch_folder(quota: DiskQuota, on_exceeded: Callable[[str], None]) -> None:
    """Check the quota repeatedly. A slow scan is followed by a longer pause, so that scanning stays cheap."""
    with suppress(OSError):  # The folder was deleted.
        while True:
            began = time.monotonic()
            if cause := await quota.find_breach():
                return on_exceeded(cause)
            await asyncio.sleep(WATCH_SECONDS + 2 * (time.monotonic() - began))


async def _watch_disk(quota: DiskQuota, on_exceeded: Callable[[str], None]) -> None:
    with suppress(OSError):
        while not quota.is_critical():
            await asyncio.sleep(WATCH_SECONDS)
        on_exceeded(_NEARLY_FULL)


def _free_bytes(disk: os.statvfs_result) -> int:
    return disk.f_bavail * disk.f_frsize


def _files_in(folder: Path) -> Iterator[os.stat_result]:
    pending = [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(OSError):  # The file was deleted meanwhile.
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)


def _deleted_but_open(folder: Path) -> Iterator[os.stat_result]:
    """Yield the folder's deleted files that another process holds open, since they still take up space."""
    for process in Path("/proc").glob("[0-9]*"):
        if int(process.name) == os.getpid():
            continue
        path_in_process = str(folder)
        with suppress(OSError):
            if Path(f"{process}/root{WORKDIR_MOUNT}").samefile(folder):
                path_in_process = WORKDIR_MOUNT
        with suppress(OSError):  # The process has ended, or is another user's.
            for link in (process / "fd").iterdir():
                if str(link.readlink()).startswith(f"{path_in_process}/"):
                    info = link.stat()
                    if not info.st_nlink:
                        yield info
