"""The projects, of the config and made from chat: who may work in each, and what the model is told of it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection

from agent.files.decoding import text_of
from agent.permissions.directory import AccessSettings, Directory
from agent.permissions.resources import Guard
from agent.permissions.rules import Scene
from agent.projects.folder import Folder
from agent.projects.settings import ProjectSettings
from agent.tools.contract import ToolError
from storage import projects
from storage.records import Kind, Origin, Person, Restriction, Session

MAX_INSTRUCTION_BYTES = 32_000
_OF_KIND = {
    Kind.TASK: "",
    Kind.REVIEW: "This session is a review: you can only read.",
    Kind.CHAT: "This session is a chat: you have no tools for files.",
}
_IN_WORKTREE = (
    "Your folder is a git checkout on a branch of this thread's own. You need not commit, and git can't push from it: "
    "people take the change with !diff or !pr."
)


@dataclass(frozen=True)
class Projects:
    configured: Mapping[str, ProjectSettings] = field(default_factory=dict)
    """With absolute paths."""
    directory: Directory = field(default_factory=lambda: Directory(AccessSettings(), {}, {}))
    made_in: Path = Path()
    """Where those that were made from chat have their folders."""
    of_place: Callable[[Sequence[str]], str | None] = lambda _: None
    """The project that the config gives the place of these names."""
    opened: Mapping[str, str | None] = field(default_factory=dict)
    """Each place that the config names, with its project."""
    guard: Callable[[Scene], Guard] = lambda _: Guard()
    """The rules on paths, for the files that are read with no call."""

    def get(self, conn: Connection, name: str) -> ProjectSettings | None:
        if name in self.configured or not name:
            return self.configured.get(name)
        users = projects.users_of(conn, name)
        return ProjectSettings.model_construct(path=self.made_in / name, users=users) if users else None

    def has_worktrees(self, session: Session) -> bool:
        return bool((project := self.configured.get(session.project)) and project.worktrees)

    def is_opened_to(self, session: Session) -> bool:
        """Whether the config names the session's very place, with no glob, and gives it the session's project."""
        return any(self.opened.get(name) == session.project for name in session.places)

    def open_to(self, conn: Connection, person: Person) -> list[str]:
        names = dict.fromkeys([*self.configured, *projects.names(conn)])
        return [name for name in names if not self.refusal(conn, name, [person])]

    def refusal(self, conn: Connection, name: str, people: Sequence[Person]) -> str | None:
        """Why they may not all work in it. Everyone may where there is no project."""
        if not (project := self.get(conn, name)):
            return f"the project {name} is no longer in the config" if name else None
        outsider = next((each for each in people if not self.directory.matches(each, project.users)), None)
        return f"{outsider.name} may not work in the project {name}" if outsider else None

    def may_be_heard(self, conn: Connection, session: Session, authors: Sequence[Person]) -> bool:
        """Whether its memories may show in the session. Nobody knows who reads a channel, unless the config says."""
        project = self.get(conn, session.project)
        if not project or self.refusal(conn, session.project, authors):
            return False
        if reader := session.private_to or session.direct_with:
            return reader in (each.id for each in authors) or self.directory.matches(
                Person(reader, "", guest=True), project.users
            )
        return "*" in project.users or self.of_place(session.places) == session.project

    def origin_of_instructions(self, conn: Connection, session: Session, authors: Sequence[Person]) -> Origin:
        """A project's AGENTS.md and memories are in the model's instructions, but only for the project's users."""
        project = self.get(conn, session.project)
        if not project or "*" in project.users or self.refusal(conn, session.project, authors):
            return ()
        return (Restriction(project=session.project),)

    def instructions(self, conn: Connection, session: Session, authors: Sequence[Person]) -> str:
        """With the AGENTS.md that is now in the project's own folder, and so not that of a branch under review."""
        if refusal := self.refusal(conn, name := session.project, authors):
            return f"You have no tools for files in this turn, because {refusal}."
        if not (project := self.get(conn, name)) or session.kind is Kind.CHAT:
            return _OF_KIND[session.kind]
        written = None
        with suppress(ToolError):
            guard = self.guard(Scene(authors, session.places, session.agent))
            data, size = Folder(project.path, guard=guard).read("AGENTS.md", MAX_INSTRUCTION_BYTES)
            written = text_of(data) or ""
            if size > len(data):
                written += "\n[Cut short: read_file gives the rest.]"
        about = _OF_KIND[session.kind] or (_IN_WORKTREE if project.worktrees else "")
        said = (f"You are working in the project {name}.", about, written and f"Its AGENTS.md says:\n\n{written}")
        return " ".join(filter(None, said))
