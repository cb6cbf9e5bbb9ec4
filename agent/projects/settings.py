"""The settings of a project."""

from pathlib import Path

from pydantic import BaseModel

from agent.permissions.directory import PersonPattern
from agent.sandbox.settings import ShellSettings

EVERYONE = ("*",)
NONE = "none"
"""What people write to leave a project, so no project can have that name."""


class ProjectSettings(BaseModel, extra="forbid", frozen=True):
    path: Path
    users: tuple[PersonPattern, ...] = EVERYONE
    shell: ShellSettings | None = None
