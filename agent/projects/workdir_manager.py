"""Gives each session the folder that it works in: its project's, a worktree, or a scratch folder with attachments."""

import asyncio
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from agent.context.history import MAX_LOOKBACK_MESSAGES
from agent.projects.file_origins import FileOrigins
from agent.projects.registry import ProjectRegistry
from agent.projects.scratch_attachments import ScratchAttachments
from agent.projects.settings import ProjectSettings
from agent.sandbox.confined_folder import ConfinedFolder
from agent.sandbox.masks import GIT_OBJECTS_MOUNT
from agent.tools.base import Caller, ToolError, TransactionContext
from bot.features.coding.git_remote import MIRROR_FOLDER, GitRemote
from bot.features.coding.worktree import Worktree
from storage.engine.database import Database
from storage.files.blobs import BlobStore
from storage.queries import copies, messages
from storage.records import (
    CopiedContent,
    Message,
    Person,
    Restriction,
    Session,
    SessionKind,
    StoredFile,
    combine_origins,
)

_LOCKS = 64
_LOCK_SECONDS = 10


@dataclass(frozen=True)
class _Wanted:
    project: ProjectSettings | None
    attached: Sequence[tuple[Message, StoredFile]] = ()
    withdrawn: Collection[str] = ()
    """The attachments that were deleted after they were put in the folder."""


@dataclass(frozen=True)
class WorkdirManager:
    db: Database
    blobs: BlobStore
    projects: ProjectRegistry
    scratch: Path
    worktrees: Path
    locks: Path
    _faults: dict[str, str] = field(default_factory=dict)
    """Why a worktree could not be made, for the commit that follows."""

    async def open_for_call(self, caller: Caller, reads: Collection[str] | None = None) -> ConfinedFolder:
        """`reads` are the paths of all the files that the call will read. With None it may read any."""
        wanted = await self.db.read(self._wanted, caller.session, caller.authors)
        if self._in_worktree(caller.session):
            await self.worktree(caller.session).open(self.upstream(caller.session.project))
        if wanted.project:
            caller.provenance.inherit((Restriction(project=caller.session.project),))
        folder = await asyncio.to_thread(self._prepared, caller.session, wanted)
        blobs = {file.blob for _, file in wanted.attached}
        if blobs and reads is not None:
            blobs = await self._blobs_behind(caller.session, folder, reads, blobs)
        caller.provenance.copies += [CopiedContent(blob=each) for each in sorted(blobs)]
        withheld = () if wanted.project else await self._check_origins(caller, folder, reads)
        return replace(folder, guard=replace(caller.guard, withheld=withheld))

    async def _check_origins(self, caller: Caller, folder: ConfinedFolder, reads: Collection[str] | None) -> set[str]:
        """The scratch files that the call may not see. Its result gets the origins of the others that it may read."""
        known = await self.db.read(FileOrigins.load, ScratchAttachments(self.scratch, caller.session.family))
        if not (origins := await asyncio.to_thread(known.by_path, folder)):
            return set()
        seen = await self.db.read(
            lambda conn: {each for each in set(origins.values()) if caller.provenance.may_see(conn, each)}
        )
        read = origins.keys() if reads is None else await asyncio.to_thread(_real_names, folder, reads)
        caller.provenance.inherit(
            combine_origins(*(origins[each] for each in sorted(read) if origins.get(each) in seen))
        )
        return {path for path, origin in origins.items() if origin not in seen}

    async def _blobs_behind(
        self, session: Session, folder: ConfinedFolder, paths: Collection[str], blobs: set[str]
    ) -> set[str]:
        """The attachments that these files are, and those that an earlier call may have put into one of them."""
        names = await asyncio.to_thread(_real_names, folder, paths)
        placed = await asyncio.to_thread(ScratchAttachments(self.scratch, session.family).blobs_by_path)
        named = {placed[name] for name in names & placed.keys()}
        earlier = await self.db.read(copies.of_blobs, session.thread, blobs) if names - placed.keys() else []
        return named | {each.copy.blob for each in earlier}

    def open_for_preview(self, context: TransactionContext) -> ConfinedFolder:
        session = context.writer.session
        folder = self._prepared(session, wanted := self._wanted(context.writer.conn, session, context.turn.authors))
        if wanted.project:
            return replace(folder, guard=context.guard)
        # A prompt is shown to the whole thread, so it shows nothing of a file that has an origin.
        origins = FileOrigins.load(context.writer.conn, ScratchAttachments(self.scratch, session.family)).by_path(
            folder
        )
        return replace(folder, guard=replace(context.guard, withheld=origins.keys()))

    def locate(self, context: TransactionContext) -> ConfinedFolder:
        """The folder as it is, for a look at what a path leads to. Unlike `at`, this makes nothing ready."""
        session = context.writer.session
        project = (
            self.projects.get(context.writer.conn, session.project) if session.kind is not SessionKind.CHAT else None
        )
        return ConfinedFolder(self._root(session, project), guard=context.guard)

    def _root(self, session: Session, project: ProjectSettings | None) -> Path:
        if self._in_worktree(session):
            return self.worktree(session).root
        return project.path if project else self.scratch / session.family

    async def prepare_worktree(self, session: Session) -> None:
        """Before a commit that may need `at`, which can't wait for git."""
        if self._in_worktree(session):
            self._faults.pop(session.id, None)
            try:
                await self.worktree(session).open(self.upstream(session.project))
            except ToolError as error:
                self._faults[session.id] = str(error)

    def describe(self, session: Session) -> str:
        if not session.project:
            return "this session's scratch folder"
        project = f"the project {session.project}"
        return f"this thread's worktree of {project}" if self._in_worktree(session) else project

    def worktree(self, session: Session) -> Worktree:
        """It may not exist yet."""
        return Worktree(self.worktrees / session.project, session.worktree_name)

    def upstream(self, project: str) -> GitRemote:
        return GitRemote(self.projects.configured[project], self.worktrees / project)

    def git_mounts(self, project: str) -> dict[str, Path]:
        """What a sandbox must mount besides the folder, for git to work in it."""
        settings = self.projects.configured.get(project)
        return (
            {GIT_OBJECTS_MOUNT: self.worktrees / project / MIRROR_FOLDER / "objects"}
            if settings and settings.worktrees
            else {}
        )

    @contextmanager
    def lock(self, folder: ConfinedFolder) -> Iterator[None]:
        """One at a time in a folder, among all processes. It blocks."""
        # Folders share a few lock files, which then need no clearing away.
        number = zlib.crc32(bytes(folder.root)) % _LOCKS
        try:
            with FileLock(self.locks / f"folder{number}.lock", timeout=_LOCK_SECONDS):
                yield
        except Timeout:
            raise ToolError("Another process is busy with the folder, and nothing was changed. Try again.") from None

    def _in_worktree(self, session: Session) -> bool:
        return self.projects.has_worktrees(session) and session.kind is not SessionKind.CHAT

    def _wanted(self, conn: Connection, session: Session, authors: Sequence[Person]) -> _Wanted:
        if refusal := self.projects.refusal_reason(conn, session.project, authors):
            raise ToolError(f"No file can be reached, because {refusal}.")
        if session.kind is not SessionKind.CHAT and (project := self.projects.get(conn, session.project)):
            return _Wanted(project)
        path = messages.with_files_on_path(conn, session.leaf_id, MAX_LOOKBACK_MESSAGES)
        attached = [(message, file) for message in path for file in message.files if file.blob]
        return _Wanted(None, attached, ScratchAttachments(self.scratch, session.family).deleted_keys(conn))

    def _prepared(self, session: Session, wanted: _Wanted) -> ConfinedFolder:
        folder = ConfinedFolder(self._root(session, wanted.project))
        if self._in_worktree(session) and not folder.root.exists():
            raise ToolError(self._faults.pop(session.id, "The worktree is not there yet. Make the call again."))
        try:
            if not wanted.project or session.project not in self.projects.configured:
                folder.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if wanted.attached or wanted.withdrawn:
                with self.lock(folder):
                    attachments = ScratchAttachments(self.scratch, session.family)
                    attachments.remove_copies(wanted.withdrawn)
                    attachments.add_copies(wanted.attached, self.blobs)
        except OSError as error:
            raise ToolError(f"The folder can't be made ready: {error.strerror}.") from None
        return replace(folder, read_only=session.kind is not SessionKind.TASK)


def _real_names(folder: ConfinedFolder, paths: Collection[str]) -> set[str]:
    return {each.name for path in paths for each in folder.resources(path)}
