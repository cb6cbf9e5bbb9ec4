"""Projects: named folders, each with its own instructions and a list of who may work in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from agent.files.decoding import text_of
from agent.permissions.directory import PersonPattern

MAX_INSTRUCTION_BYTES = 32_000


class ProjectSettings(BaseModel, extra="forbid", frozen=True):
    path: Path
    users: tuple[PersonPattern, ...] = ("*",)


@dataclass(frozen=True)
class Projects:
    settings: Mapping[str, ProjectSettings] = field(default_factory=dict)
    base: Path = Path()
    """Where relative paths start."""

    def folder(self, name: str) -> Path:
        return self.base / self.settings[name].path.expanduser()

    def instructions(self, name: str) -> str:
        """For the model, with the project's AGENTS.md as it is now."""
        if name not in self.settings:
            return ""
        try:
            with (self.folder(name) / "AGENTS.md").open("rb") as file:
                written = text_of(file.read(MAX_INSTRUCTION_BYTES))
        except OSError:
            written = None
        return f"You are working in the project {name}." + (f" Its AGENTS.md says:\n\n{written}" if written else "")
