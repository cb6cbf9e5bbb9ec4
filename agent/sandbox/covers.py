"""The mounts that keep a sandbox from parts of its working folder."""

import asyncio
import shlex
import stat
import time
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from agent.projects.folder import MOUNT

_CLOCK_TICK_SECONDS = 0.02
_GIT = "git -c core.fsmonitor=false -c core.hooksPath=/dev/null"

Stamp = list[tuple[int, int]]


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Covers:
    """All paths are relative to the working folder, and hold no links."""

    hidden_files: tuple[str, ...] = ()
    hidden_folders: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    git_flags: tuple[tuple[str, bool], ...] = ()
    """Files for which git's skip-worktree flag is set or cleared, so that git takes no hidden file for emptied."""

    @property
    def paths(self) -> list[str]:
        """Every covered path, and every folder above a covered path. A folder comes before its content."""
        covered = (*self.hidden_files, *self.hidden_folders, *self.read_only)
        above = (str(folder) for path in covered for folder in PurePosixPath(path).parents[:-1])
        return sorted({*covered, *above})

    @property
    def hides_git(self) -> bool:
        return ".git" in self.hidden_folders

    def mounts(self, folder: Path, blanks: Path) -> list[Mount]:
        """The folders above a covered path are mounted on themselves, because a mount point can't be renamed.

        `blanks` is where the bot keeps the empty file and the empty folder that stand in for hidden ones.
        """
        if self.hidden_files or self.hidden_folders:
            (blanks / "folder").mkdir(parents=True, exist_ok=True)
            (blanks / "file").touch()
        stand_ins = dict.fromkeys(self.hidden_files, blanks / "file")
        stand_ins |= dict.fromkeys(self.hidden_folders, blanks / "folder")
        mounts = []
        for path in self.paths:
            locked = path in stand_ins or any(map(PurePosixPath(path).is_relative_to, self.read_only))
            mounts.append(Mount(stand_ins.get(path, folder / path), f"{MOUNT}/{path}", writable=not locked))
        return mounts

    @property
    def prelude(self) -> str:
        """Shell commands to run in the sandbox first. git refuses a file that it does not track, which does no harm."""
        return "".join(
            f"{_GIT} -C {shlex.quote(str((file := PurePosixPath(MOUNT, path)).parent))} update-index "
            f"--{'' if hidden else 'no-'}skip-worktree -- {shlex.quote(file.name)} </dev/null >/dev/null 2>&1\n"
            for path, hidden in self.git_flags
        )

    async def stamp(self, folder: Path) -> Stamp | None:
        """A value that changes if a path is replaced, even for a moment. None if a path is gone, or is a link.

        The mounts are made by name. Another command that swaps a folder for a link meanwhile could have any part of the
        machine mounted, so the stamp is taken before the sandbox starts, and compared before the command does.
        """
        try:
            found = [(folder / path).lstat() for path in self.paths]
        except OSError:
            return None
        if any(stat.S_ISLNK(each.st_mode) for each in found):
            return None
        if any(each.st_ctime > time.time() - _CLOCK_TICK_SECONDS for each in found):
            await asyncio.sleep(_CLOCK_TICK_SECONDS)  # A change within the same tick would not show.
        return [(each.st_ino, each.st_ctime_ns) for each in found]


NO_COVERS = Covers()
