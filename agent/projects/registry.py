"""Looks projects up, decides who may work in each, and writes the model's instructions about a project."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection

from agent.files.text_decoder import decode_text
from agent.matching.resources import ResourceGuard
from agent.permissions.directory import AccessSettings, UserDirectory
from agent.permissions.policy import PolicyContext
from agent.projects.settings import ProjectSettings
from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import ToolError
from storage.queries import projects
from storage.records import Origin, Person, Session, SessionKind, VisibilityRestriction

MAX_INSTRUCTION_BYTES = 32_000
_NOTES_BY_KIND = {
    SessionKind.TASK: "",
    SessionKind.REVIEW: "This session is a review: you can only read.",
    SessionKind.CHAT: "This session is a chat: you have no tools for files.",
}
_WORKTREE_NOTE = (
    "Your folder is a git checkout on a branch of this thread's own. You need not commit, and git can't push from it: "
    "people take the change with !diff or !pr."
)


@dataclass(frozen=True, kw_only=True)
class ProjectRegistry:
    """All projects: those of the config, and those that were created from chat."""

    configured: Mapping[str, ProjectSettings] = field(default_factory=dict)
    """The projects of the config, with absolute paths."""
    directory: UserDirectory = field(default_factory=lambda: UserDirectory(AccessSettings(), {}, {}))
    created_projects_folder: Path = Path()
    """The parent folder of the projects that were created from chat."""
    project_of_place: Callable[[Sequence[str]], str | None] = lambda _: None
    """Returns the project that the config assigns to the place with these names."""
    projects_by_place: Mapping[str, str | None] = field(default_factory=dict)
    """The project of each entry under `[places]`, by the entry's key."""
    guard_for: Callable[[PolicyContext], ResourceGuard] = lambda _: ResourceGuard()
    """Returns the rules on paths for a file that is read outside a tool call."""

    def get(self, conn: Connection, name: str) -> ProjectSettings | None:
        """Return the project with this name, or None if the name is empty or unknown."""
        if name in self.configured or not name:
            return self.configured.get(name)
        users = projects.users_of(conn, name)
        return ProjectSettings.model_construct(path=self.created_projects_folder / name, users=users) if users else None

    def has_worktrees(self, session: Session) -> bool:
        project = self.configured.get(session.project)
        return bool(project and project.worktrees)

    def is_assigned_to_place(self, session: Session) -> bool:
        """Whether the config names the session's place exactly, with no glob, and assigns it the session's project."""
        return any(self.projects_by_place.get(name) == session.project for name in session.places)

    def names_open_to(self, conn: Connection, person: Person) -> list[str]:
        """Return the names of the projects that the person may work in."""
        names = dict.fromkeys([*self.configured, *projects.names(conn)])
        return [name for name in names if not self.refusal_reason(conn, name, [person])]

    def refusal_reason(self, conn: Connection, name: str, people: Sequence[Person]) -> str | None:
        """Return why these people may not all work in the project, or None. With no project, everyone may."""
        if not (project := self.get(conn, name)):
            return f"the project {name} is no longer in the config" if name else None
        outsider = next((person for person in people if not self.directory.matches(person, project.users)), None)
        return f"{outsider.name} may not work in the project {name}" if outsider else None

    def may_show_memories(self, conn: Connection, session: Session, authors: Sequence[Person]) -> bool:
        """Whether the project's memories may be shown in the session.

        Who reads a shared place is unknown, so the project must be open to everyone, or be assigned to that place.
        """
        project = self.get(conn, session.project)
        if not project or self.refusal_reason(conn, session.project, authors):
            return False
        if reader := session.private_to or session.direct_with:
            is_author = any(person.id == reader for person in authors)
            return is_author or self.directory.matches(Person(reader, "", guest=True), project.users)
        return "*" in project.users or self.project_of_place(session.places) == session.project

    def origin_of_instructions(self, conn: Connection, session: Session, authors: Sequence[Person]) -> Origin:
        """Return the origin of the model's instructions.

        They hold the project's AGENTS.md and memories, which only the project's users may see.
        """
        project = self.get(conn, session.project)
        if not project or "*" in project.users or self.refusal_reason(conn, session.project, authors):
            return ()
        return (VisibilityRestriction(project=session.project),)

    def instructions(self, conn: Connection, session: Session, authors: Sequence[Person]) -> str:
        """Return the part of the system prompt that describes the session's project."""
        name = session.project
        if refusal := self.refusal_reason(conn, name, authors):
            return f"You have no tools for files in this turn, because {refusal}."
        project = self.get(conn, name)
        if not project or session.kind is SessionKind.CHAT:
            return _NOTES_BY_KIND[session.kind]
        parts = [f"You are working in the project {name}."]
        if _NOTES_BY_KIND[session.kind]:
            parts.append(_NOTES_BY_KIND[session.kind])
        elif project.worktrees:
            parts.append(_WORKTREE_NOTE)
        if agents_file := self._read_agents_file(project, PolicyContext(authors, session.places, session.agent)):
            parts.append(f"Its AGENTS.md says:\n\n{agents_file}")
        return " ".join(parts)

    def _read_agents_file(self, project: ProjectSettings, policy_context: PolicyContext) -> str:
        """Read AGENTS.md from the project's own folder, so that a branch under review can't supply instructions."""
        folder = ConfinedFolder(project.path, guard=self.guard_for(policy_context))
        try:
            data, size = folder.read("AGENTS.md", MAX_INSTRUCTION_BYTES)
        except ToolError:
            return ""
        text = decode_text(data) or ""
        if size > len(data):
            text += "\n[Cut short: read_file gives the rest.]"
        return text
