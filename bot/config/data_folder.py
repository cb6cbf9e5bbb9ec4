"""Keeps the data folder, and what the bot stores in it, private to the bot's user."""

from pathlib import Path

from bot.config import sealed_variables
from storage.engine.direct import SQLITE_FILE
from storage.files import owner_only

_PRIVATE_FILES = (f"{SQLITE_FILE}*", "secret.key", sealed_variables.FILE, "demo-notes.txt", "threadhand*.log*")
_LOCKS = ("migration", "files", "secret", "serve", "replica*", "terminal*")
_FOLDERS = ("matrix", "backups", "replicas", "locks")
_FOLDERS_WITH_OWN_MODES = ("cache", "projects", "scratch", "worktrees", "runners")
"""Tools and libraries choose the modes inside these folders, so the folder itself keeps other users out."""


def make_private(data_dir: Path) -> None:
    """Create the folder, or restrict what an operator or an earlier release left readable.

    Only names that the bot uses are touched, because `data_dir` may hold the operator's own files too.
    """
    data_dir.mkdir(owner_only.FOLDER_MODE, parents=True, exist_ok=True)
    owner_only.restrict(data_dir.resolve())
    for pattern in (*_PRIVATE_FILES, *(f"{name}.lock" for name in _LOCKS), *_FOLDERS_WITH_OWN_MODES, "replaced_*"):
        for path in data_dir.glob(pattern):
            owner_only.restrict(path.resolve())
    for folder in map(data_dir.joinpath, _FOLDERS):
        owner_only.restrict(folder.resolve())
        owner_only.restrict_contents(folder)
    # Attachments are always created private, and there can be very many.
    if owner_only.restrict((data_dir / "files").resolve()):
        owner_only.restrict_contents(data_dir / "files")


def create_folders(data_dir: Path) -> None:
    """Create the folders that would otherwise be made as the parents of others, with the umask's mode."""
    for name in (*_FOLDERS_WITH_OWN_MODES, "locks"):
        (data_dir / name).mkdir(owner_only.FOLDER_MODE, exist_ok=True)
