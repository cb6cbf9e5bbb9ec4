"""The interface through which the core gets a session's git worktree from a feature."""

from pathlib import Path
from typing import Protocol

from storage.records import Session


class WorktreeProvider(Protocol):
    """Gives each session of a project that has `worktrees` its own checkout to work in."""

    def checkout_path(self, session: Session) -> Path:
        """Return the folder of the session's checkout, which may not exist yet."""

    async def ensure_checkout(self, session: Session) -> None:
        """Create the session's checkout if it is missing. Raises `ToolError`."""

    def git_mounts(self, project: str) -> dict[str, Path]:
        """Return what a sandbox must mount for git to work in a checkout, by the path inside the sandbox."""
