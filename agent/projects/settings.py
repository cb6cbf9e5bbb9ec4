"""The settings of a project: `[projects.NAME]`."""

from pathlib import Path

from pydantic import BaseModel, field_validator

from agent.permissions.directory import PersonPattern
from agent.projects.git_settings import CommitAuthor, GitHubSettings, RemoteAddress
from agent.sandbox.settings import ShellSettings

EVERYONE = ("*",)
NO_PROJECT = "none"
"""The word that people write to leave a project, so no project can have this name."""


class ProjectSettings(BaseModel, extra="forbid", frozen=True):
    """A folder that tools work in, who may use it, and where its changes are pushed."""

    path: Path
    users: tuple[PersonPattern, ...] = EVERYONE
    shell: ShellSettings | None = None
    worktrees: bool | None = None
    """Whether each thread gets its own git checkout. If unset, `check_folders` decides by what the folder holds."""
    remote: RemoteAddress | None = None
    github: GitHubSettings | None = None
    author: CommitAuthor = "Threadhand <threadhand@localhost>"

    @field_validator("shell")
    @classmethod
    def _reject_max_running(cls, shell: ShellSettings | None) -> ShellSettings | None:
        if shell and "max_running" in shell.model_fields_set:
            raise ValueError("max_running counts the commands of all projects together; set it under [shell]")
        return shell

    @property
    def author_parts(self) -> tuple[str, str]:
        """The name and the email address in `author`."""
        name, _, email = self.author.removesuffix(">").partition(" <")
        return name, email
