"""The mounts that hide parts of a sandbox's working folder, or make them read-only."""

import asyncio
import shlex
import stat
import time
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from agent.sandbox.confined_folder import WORKDIR_MOUNT

GIT_OBJECTS_MOUNT = "/upstream/objects"
"""Where a sandbox shows the git objects that a worktree borrows from its project's mirror."""
_CLOCK_TICK_SECONDS = 0.02
_GIT = "git -c core.fsmonitor=false -c core.hooksPath=/dev/null"

Fingerprint = list[tuple[int, int]]
"""The inode and the change time of each masked path."""


@dataclass(frozen=True)
class BindMount:
    """A file or folder of this machine, and the path at which a sandbox shows it."""

    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class PathMasks:
    """The paths that a sandbox hides or makes read-only.

    All are relative to the working folder, and contain no links.
    """

    hidden_files: tuple[str, ...] = ()
    hidden_folders: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    git_flags: tuple[tuple[str, bool], ...] = ()
    """Files whose skip-worktree flag is set or cleared, so that git does not think a hidden file was emptied."""

    @property
    def paths(self) -> list[str]:
        """Every masked path, and every folder above a masked path. A folder comes before its content."""
        masked = (*self.hidden_files, *self.hidden_folders, *self.read_only)
        ancestors = (str(folder) for path in masked for folder in PurePosixPath(path).parents[:-1])
        return sorted({*masked, *ancestors})

    @property
    def hides_git(self) -> bool:
        return ".git" in self.hidden_folders

    def mounts(self, folder: Path, blanks: Path) -> list[BindMount]:
        """Return the mounts that apply the masks.

        The folders above a masked path are mounted on themselves, because a mount point can't be renamed. `blanks` is
        where the bot keeps the empty file and the empty folder that replace hidden ones.
        """
        if self.hidden_files or self.hidden_folders:
            (blanks / "folder").mkdir(parents=True, exist_ok=True)
            (blanks / "file").touch()
        replacements = dict.fromkeys(self.hidden_files, blanks / "file")
        replacements |= dict.fromkeys(self.hidden_folders, blanks / "folder")
        mounts = []
        for path in self.paths:
            is_read_only = path in replacements or any(map(PurePosixPath(path).is_relative_to, self.read_only))
            mounts.append(
                BindMount(replacements.get(path, folder / path), f"{WORKDIR_MOUNT}/{path}", writable=not is_read_only)
            )
        return mounts

    @property
    def prelude(self) -> str:
        """Shell commands that apply `git_flags` in the sandbox. They fail harmlessly for an untracked file."""
        commands = []
        for path, is_hidden in self.git_flags:
            file = PurePosixPath(WORKDIR_MOUNT, path)
            flag = "--skip-worktree" if is_hidden else "--no-skip-worktree"
            commands.append(
                f"{_GIT} -C {shlex.quote(str(file.parent))} update-index {flag} -- {shlex.quote(file.name)} "
                "</dev/null >/dev/null 2>&1\n"
            )
        return "".join(commands)

    async def fingerprint(self, folder: Path) -> Fingerprint | None:
        """Return a value that changes if a masked path is replaced, even briefly. None if one is gone or is a link.

        Mounts are made by name. Another command that swaps a folder for a link meanwhile could get any part of the
        machine mounted. So the fingerprint is taken before the sandbox starts, and compared before the command starts.
        """
        try:
            infos = [(folder / path).lstat() for path in self.paths]
        except OSError:
            return None
        if any(stat.S_ISLNK(info.st_mode) for info in infos):
            return None
        if any(info.st_ctime > time.time() - _CLOCK_TICK_SECONDS for info in infos):
            await asyncio.sleep(_CLOCK_TICK_SECONDS)  # A change within the same tick would not show.
        return [(info.st_ino, info.st_ctime_ns) for info in infos]


NO_MASKS = PathMasks()
