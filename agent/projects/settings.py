"""The settings of a project."""

from pathlib import Path

from pydantic import BaseModel, field_validator

from agent.permissions.directory import PersonPattern
from agent.sandbox.settings import ShellSettings
from agent.worktrees.settings import Author, GitHubSettings, Remote

EVERYONE = ("*",)
NONE = "none"
"""What people write to leave a project, so no project can have that name."""


class ProjectSettings(BaseModel, extra="forbid", frozen=True):
    path: Path
    users: tuple[PersonPattern, ...] = EVERYONE
    shell: ShellSettings | None = None
    worktrees: bool | None = None
    remote: Remote | None = None
    github: GitHubSettings | None = None
    author: Author = "Threadhand <threadhand@localhost>"

    @field_validator("shell")
    @classmethod
    def _has_no_cap_of_its_own(cls, shell: ShellSettings | None) -> ShellSettings | None:
        if shell and "max_running" in shell.model_fields_set:
            raise ValueError("max_running counts the commands of all projects together; set it under [shell]")
        return shell

    @property
    def author_parts(self) -> tuple[str, str]:
        name, _, email = self.author.removesuffix(">").partition(" <")
        return name, email
