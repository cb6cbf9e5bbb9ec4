"""Creates files and locks that only their owner can read, and removes other users' access from existing files.

The process's umask is left alone, because it also decides the modes of the files that tools write into projects.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

FILE_MODE = 0o600
FOLDER_MODE = 0o700
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def lock(file: Path, timeout: float = -1) -> FileLock:
    return FileLock(file, timeout=timeout, mode=FILE_MODE)


def create(file: Path) -> None:
    """Create an empty file unless it exists.

    An existing file is not opened, because closing it would drop SQLite's locks.
    """
    with suppress(FileExistsError):
        file.touch(FILE_MODE, exist_ok=False)


def restrict(path: Path) -> bool:
    """Remove the access of the group and of other users. Return whether they had any.

    Symbolic links, shared (sticky) folders, and files that belong to another user are left as they are.
    """
    with suppress(FileNotFoundError, PermissionError):
        mode = path.lstat().st_mode
        if mode & _OTHERS and not stat.S_ISLNK(mode) and not mode & stat.S_ISVTX:
            path.chmod(stat.S_IMODE(mode) & ~_OTHERS)
            return True
    return False


def restrict_contents(folder: Path) -> None:
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            restrict(Path(parent, name))
