"""Keeps the data folder, and what the bot stores in it, private to the bot's user."""

from pathlib import Path

from bot import sealed_variables
from storage import private
from storage.upgrading import SQLITE_FILE

_PRIVATE_FILES = (f"{SQLITE_FILE}*", "secret.key", sealed_variables.FILE, "demo-notes.txt", "threadhand*.log*")
_LOCKS = ("migration", "files", "secret", "serve", "replica*", "terminal*")
_FOLDERS = ("matrix", "backups", "replicas", "locks")
_FOLDERS_WITH_OWN_MODES = ("cache", "projects", "scratch", "worktrees", "runners")
"""Tools and libraries choose the modes inside these folders, so the folder itself keeps other users out."""


def make_private(data_dir: Path) -> None:
    """Creates the folder, or restricts what an operator or an earlier release left readable.

    Only names that the bot uses are touched, because `data_dir` may hold the operator's own files too.
    """
    data_dir.mkdir(private.FOLDER_MODE, parents=True, exist_ok=True)
    private.restrict(data_dir.resolve())
    for pattern in (*_PRIVATE_FILES, *(f"{name}.lock" for name in _LOCKS), *_FOLDERS_WITH_OWN_MODES, "replaced_*"):
        for path in data_dir.glob(pattern):
            private.restrict(path.resolve())
    for folder in map(data_dir.joinpath, _FOLDERS):
        private.restrict(folder.resolve())
        private.restrict_contents(folder)
    # Attachments are always created private, and there can be very many.
    if private.restrict((data_dir / "files").resolve()):
        private.restrict_contents(data_dir / "files")


def create_folders(data_dir: Path) -> None:
    """Creates the folders that would otherwise be made as the parents of others, with the umask's mode."""
    for name in (*_FOLDERS_WITH_OWN_MODES, "locks"):
        (data_dir / name).mkdir(private.FOLDER_MODE, exist_ok=True)
