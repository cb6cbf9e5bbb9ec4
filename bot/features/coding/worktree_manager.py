"""Finds the worktree of a session, and the git remote of a project."""

from dataclasses import dataclass
from pathlib import Path

from agent.projects.registry import ProjectRegistry
from agent.sandbox.masks import GIT_OBJECTS_MOUNT
from bot.features.coding.git_remote import MIRROR_FOLDER, GitRemote
from bot.features.coding.worktree import Worktree
from storage.records import Session


@dataclass(frozen=True)
class WorktreeManager:
    """The worktrees of all projects. It is the `WorktreeProvider` through which the core finds them."""

    projects: ProjectRegistry
    folder: Path
    """Holds a folder of worktrees for each project."""

    def for_session(self, session: Session) -> Worktree:
        """Return the session's worktree, which may not exist yet."""
        return Worktree(self.folder / session.project, session.worktree_name)

    def remote_of(self, project: str) -> GitRemote:
        return GitRemote(self.projects.configured[project], self.folder / project)

    def checkout_path(self, session: Session) -> Path:
        return self.for_session(session).root

    async def ensure_checkout(self, session: Session) -> None:
        await self.for_session(session).open(self.remote_of(session.project))

    def git_mounts(self, project: str) -> dict[str, Path]:
        return {GIT_OBJECTS_MOUNT: self.folder / project / MIRROR_FOLDER / "objects"}
