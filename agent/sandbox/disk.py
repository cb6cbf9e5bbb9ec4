"""The disk quota of a command, which also keeps a reserve of the disk for the bot.

The bot has no privileges, so it can't use a file system's quotas. Three things take their place: the kernel's limit on
the size of a file, a watch on the disk's free space, and a placeholder that is released once the command has ended, so
that the bot has room even after a command that was faster than the watch.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agent.projects.folder import MOUNT

MEGABYTE = 2**20
MAX_RESERVE_BYTES = 256 * MEGABYTE
MAX_RESERVE_FILES = 10_000
WATCH_SECONDS = 0.02
_SLACK_BYTES, _SLACK_FILES = MEGABYTE, 100
"""What other programs may take of a nearly full disk without a command being ended for it."""


@dataclass(frozen=True)
class DiskQuota:
    folder: Path
    limit: int
    """How many bytes the command may add, which is also the largest size of a file that it writes."""
    reserve: int
    at_start: os.statvfs_result
    started_at: float

    @property
    def exceeded(self) -> str:
        """The cause to report for a command that has reached the limit."""
        if not self.limit:
            return "the disk is nearly full, so the disk quota only lets commands read and delete"
        return f"it reached its disk quota of {max(self.limit // MEGABYTE, 1):,} MB"

    async def breach(self) -> str | None:
        """Why the command has written too much, if it has. The folder is read only if the disk has lost that much."""
        free = _free(os.statvfs(self.folder))
        most = max(self.limit, _SLACK_BYTES) if free >= self.reserve else _SLACK_BYTES
        if _free(self.at_start) - free <= most or await asyncio.to_thread(self._written) <= most:
            return None
        return self.exceeded if most >= self.limit else _NEARLY_FULL

    def is_critical(self) -> bool:
        """Whether the disk is so full that there is no time to find out which command is writing."""
        now, before = os.statvfs(self.folder), self.at_start
        least_files = min(MAX_RESERVE_FILES, before.f_files // 5, before.f_favail - _SLACK_FILES)
        return _free(now) < min(self.reserve // 2, _free(before) - _SLACK_BYTES) or now.f_favail < least_files

    def _written(self) -> int:
        files = {each.st_ino: each for each in (*_files_in(self.folder), *_deleted_but_open(self.folder))}
        return sum(512 * each.st_blocks for each in files.values() if each.st_ctime >= self.started_at)


_NEARLY_FULL = "it reached its disk quota: the disk is nearly full"


@asynccontextmanager
async def enforced(folder: Path, megabytes: int, end: Callable[[str], None]) -> AsyncIterator[DiskQuota]:
    """Call `end` with the cause when the quota is exceeded. End the command before leaving the block."""
    with ExitStack() as stack:
        disk = os.statvfs(folder)
        reserve = min(MAX_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 5)
        if _free(disk) > reserve and hasattr(os, "O_TMPFILE"):
            with suppress(OSError):  # The file system may have no unnamed files, or be read-only.
                stack.callback(os.close, placeholder := os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600))
                os.posix_fallocate(placeholder, 0, reserve // 8)
        disk = os.statvfs(folder)
        # Half of the spare room at most, so that one command leaves room for the other threads.
        spare = max(_free(disk) - reserve, 0) // 2 if disk.f_blocks else megabytes * MEGABYTE
        # A file's time comes from a clock that lags a little.
        quota = DiskQuota(folder, min(megabytes * MEGABYTE, spare), reserve, disk, time.time() - 0.02)
        tasks = [asyncio.create_task(watch(quota, end)) for watch in (_watch_folder, _watch_disk)]
        try:
            yield quota
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _watch_folder(quota: DiskQuota, end: Callable[[str], None]) -> None:
    with suppress(OSError):  # The folder was deleted.
        while True:
            began = time.monotonic()
            if cause := await quota.breach():
                return end(cause)
            await asyncio.sleep(WATCH_SECONDS + 2 * (time.monotonic() - began))


async def _watch_disk(quota: DiskQuota, end: Callable[[str], None]) -> None:
    with suppress(OSError):
        while not quota.is_critical():
            await asyncio.sleep(WATCH_SECONDS)
        end(_NEARLY_FULL)


def _free(disk: os.statvfs_result) -> int:
    return disk.f_bavail * disk.f_frsize


def _files_in(folder: Path) -> Iterator[os.stat_result]:
    left = [str(folder)]
    while left:
        with suppress(OSError), os.scandir(left.pop()) as entries:
            for entry in entries:
                with suppress(OSError):  # The file was deleted meanwhile.
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        left.append(entry.path)


def _deleted_but_open(folder: Path) -> Iterator[os.stat_result]:
    for process in Path("/proc").glob("[0-9]*"):
        seen_as = str(folder)
        with suppress(OSError):
            seen_as = MOUNT if Path(f"{process}/root{MOUNT}").samefile(folder) else seen_as
        with suppress(OSError):  # The process has ended, or is another user's.
            for link in (process / "fd").iterdir() if int(process.name) != os.getpid() else ():
                if str(link.readlink()).startswith(f"{seen_as}/") and not (found := link.stat()).st_nlink:
                    yield found
