"""Gives each session the folder that it works in: its project's, a worktree, or a scratch folder with attachments."""

import asyncio
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from agent.context.history import MAX_LOOKBACK_MESSAGES
from agent.projects.file_origins import FileOrigins
from agent.projects.registry import ProjectRegistry
from agent.projects.scratch_attachments import ScratchAttachments
from agent.projects.settings import ProjectSettings
from agent.projects.worktree_provider import WorktreeProvider
from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import Caller, ToolError, TransactionContext
from storage.engine.database import Database
from storage.files.blobs import BlobStore
from storage.queries import copies, messages
from storage.records import (
    CopiedContent,
    Message,
    Person,
    Session,
    SessionKind,
    StoredFile,
    VisibilityRestriction,
    combine_origins,
)

SCRATCH_FOLDER = "scratch"
"""The folder in `data_dir` that holds a scratch folder for each family of sessions."""
WORKTREES_FOLDER = "worktrees"
"""The folder in `data_dir` that holds each project's worktrees."""
_LOCK_FILES = 64
_LOCK_SECONDS = 10


@dataclass(frozen=True)
class _WorkdirSpec:
    """What a session's folder should be: a project's, or a scratch folder with these attachments."""

    project: ProjectSettings | None
    attachments: Sequence[tuple[Message, StoredFile]] = ()
    deleted_keys: Collection[str] = ()
    """The attachments that were deleted after they had been copied into the folder."""


class WorkdirManager:
    """Opens a session's working folder for a tool call, after checking that the call's authors may work there."""

    def __init__(
        self,
        *,
        db: Database,
        blobs: BlobStore,
        projects: ProjectRegistry,
        data_dir: Path,
        get_worktree_provider: Callable[[], WorktreeProvider | None],
    ) -> None:
        """`data_dir` must contain no links. The provider is looked up at each use, since a feature adds it later."""
        self.locks_folder = data_dir / "locks"
        self.own_folders = own_workdir_parents(data_dir)
        self._db = db
        self._blobs = blobs
        self._projects = projects
        self._scratch = data_dir / SCRATCH_FOLDER
        self._get_worktree_provider = get_worktree_provider
        self._worktree_errors: dict[str, str] = {}
        """Why `prepare_worktree` failed, by session id. The transaction that follows reports it."""

    async def open_for_call(self, caller: Caller, reads: Collection[str] | None = None) -> ConfinedFolder:
        """Prepare the folder for a running call, and record where the content that the call may read came from.

        `reads` are the paths of all the files that the call will read. With None it may read any file.
        """
        session = caller.session
        spec = await self._db.read(self._load_spec, session, caller.authors)
        if self._uses_worktree(session):
            await self._worktrees.ensure_checkout(session)
        withheld: Collection[str] = ()
        if spec.project:
            caller.provenance.inherit((VisibilityRestriction(project=session.project),))
        folder = await asyncio.to_thread(self._prepare, session, spec)
        if not spec.project:
            blobs = await self._attachments_read(session, folder, spec, reads)
            caller.provenance.copies += [CopiedContent(blob=blob) for blob in sorted(blobs)]
            withheld = await self._apply_origins(caller, folder, reads)
        return replace(folder, guard=replace(caller.guard, withheld=withheld))

    def open_for_preview(self, context: TransactionContext) -> ConfinedFolder:
        """Prepare the folder inside a turn's transaction, to show in an approval prompt what a call would do."""
        conn = context.writer.conn
        session = context.writer.session
        spec = self._load_spec(conn, session, context.turn.authors)
        folder = self._prepare(session, spec)
        if spec.project:
            return replace(folder, guard=context.guard)
        # A prompt is shown to the whole thread, so it shows nothing of a file that has a restricted origin.
        origins = FileOrigins.load(conn, self._attachments(session)).by_path(folder)
        return replace(folder, guard=replace(context.guard, withheld=origins.keys()))

    def locate(self, context: TransactionContext) -> ConfinedFolder:
        """Return the folder as it is, without preparing it, to find out what a path leads to."""
        session = context.writer.session
        return ConfinedFolder(self._root(session, self._project(context.writer.conn, session)), guard=context.guard)

    async def prepare_worktree(self, session: Session) -> None:
        """Create the session's worktree ahead of `open_for_preview`, whose transaction can't wait for git."""
        if self._uses_worktree(session):
            self._worktree_errors.pop(session.id, None)
            try:
                await self._worktrees.ensure_checkout(session)
            except ToolError as error:
                self._worktree_errors[session.id] = str(error)

    def describe(self, session: Session) -> str:
        """Return a name for the session's folder, for an approval prompt."""
        if not session.project:
            return "this session's scratch folder"
        project = f"the project {session.project}"
        return f"this thread's worktree of {project}" if self._uses_worktree(session) else project

    def git_mounts(self, project: str) -> dict[str, Path]:
        """Return what a sandbox must mount besides the working folder, for git to work in that folder."""
        provider = self._get_worktree_provider()
        settings = self._projects.configured.get(project)
        return provider.git_mounts(project) if provider and settings and settings.worktrees else {}

    @contextmanager
    def lock(self, folder: ConfinedFolder) -> Iterator[None]:
        """Keep other threads and processes from changing the folder during the block. Waiting for the lock blocks."""
        # All folders share a few lock files, so that these never need to be cleaned up.
        number = zlib.crc32(bytes(folder.root)) % _LOCK_FILES
        try:
            with FileLock(self.locks_folder / f"folder{number}.lock", timeout=_LOCK_SECONDS):
                yield
        except Timeout:
            raise ToolError("Another process is busy with the folder, and nothing was changed. Try again.") from None

    @property
    def _worktrees(self) -> WorktreeProvider:
        provider = self._get_worktree_provider()
        if not provider:
            # Falling back to the project's own folder would let tools change a person's clone, and its git hooks.
            raise ToolError("No file can be reached, because the project needs worktrees, and this bot has none.")
        return provider

    def _uses_worktree(self, session: Session) -> bool:
        return self._projects.has_worktrees(session) and session.kind is not SessionKind.CHAT

    def _project(self, conn: Connection, session: Session) -> ProjectSettings | None:
        """Return the project whose files the session works on. A chat session has only its scratch folder."""
        return None if session.kind is SessionKind.CHAT else self._projects.get(conn, session.project)

    def _root(self, session: Session, project: ProjectSettings | None) -> Path:
        if self._uses_worktree(session):
            return self._worktrees.checkout_path(session)
        return project.path if project else self._scratch / session.family

    def _attachments(self, session: Session) -> ScratchAttachments:
        return ScratchAttachments(self._scratch, session.family)

    def _load_spec(self, conn: Connection, session: Session, authors: Sequence[Person]) -> _WorkdirSpec:
        if refusal := self._projects.refusal_reason(conn, session.project, authors):
            raise ToolError(f"No file can be reached, because {refusal}.")
        if project := self._project(conn, session):
            return _WorkdirSpec(project)
        with_files = messages.with_files_on_path(conn, session.leaf_id, MAX_LOOKBACK_MESSAGES)
        attachments = [(message, file) for message in with_files for file in message.files if file.blob]
        return _WorkdirSpec(None, attachments, self._attachments(session).deleted_keys(conn))

    def _prepare(self, session: Session, spec: _WorkdirSpec) -> ConfinedFolder:
        """Create the folder if it is one of the bot's own, and bring its attachments up to date."""
        folder = ConfinedFolder(self._root(session, spec.project))
        if self._uses_worktree(session) and not folder.root.exists():
            cause = self._worktree_errors.pop(session.id, "The worktree is not there yet. Make the call again.")
            raise ToolError(cause)
        try:
            if not spec.project or session.project not in self._projects.configured:
                folder.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if spec.attachments or spec.deleted_keys:
                with self.lock(folder):
                    attachments = self._attachments(session)
                    attachments.remove_copies(spec.deleted_keys)
                    attachments.add_copies(spec.attachments, self._blobs)
        except OSError as error:
            raise ToolError(f"The folder can't be made ready: {error.strerror}.") from None
        return replace(folder, read_only=session.kind is not SessionKind.TASK)

    async def _attachments_read(
        self, session: Session, folder: ConfinedFolder, spec: _WorkdirSpec, reads: Collection[str] | None
    ) -> set[str]:
        """Return the blobs of the attachments that a call may read, directly or as an earlier call has copied them."""
        all_blobs = {file.blob for _, file in spec.attachments}
        if not all_blobs or reads is None:
            return all_blobs
        paths = await asyncio.to_thread(_all_spellings, folder, reads)
        blobs_by_path = await asyncio.to_thread(self._attachments(session).blobs_by_path)
        blobs = {blobs_by_path[path] for path in paths & blobs_by_path.keys()}
        if paths - blobs_by_path.keys():  # Any other file may hold a copy of an attachment that was read before.
            earlier = await self._db.read(copies.of_blobs, session.thread, all_blobs)
            blobs |= {row.copy.blob for row in earlier}
        return blobs

    async def _apply_origins(self, caller: Caller, folder: ConfinedFolder, reads: Collection[str] | None) -> set[str]:
        """Return the scratch files that the call may not see. Its result gets the origins of the others it reads."""
        records = await self._db.read(FileOrigins.load, self._attachments(caller.session))
        origins = await asyncio.to_thread(records.by_path, folder)
        if not origins:
            return set()
        visible = await self._db.read(
            lambda conn: {origin for origin in set(origins.values()) if caller.provenance.may_see(conn, origin)}
        )
        paths = origins.keys() if reads is None else await asyncio.to_thread(_all_spellings, folder, reads)
        inherited = [origins[path] for path in sorted(paths) if origins.get(path) in visible]
        caller.provenance.inherit(combine_origins(*inherited))
        return {path for path, origin in origins.items() if origin not in visible}


def own_workdir_parents(data_dir: Path) -> tuple[Path, ...]:
    """Return the parents of the working folders that belong to the bot, and not to a person."""
    return data_dir / SCRATCH_FOLDER, data_dir / WORKTREES_FOLDER


def _all_spellings(folder: ConfinedFolder, paths: Collection[str]) -> set[str]:
    """Return the paths together with the other names of their files, through symbolic and hard links."""
    return {resource.name for path in paths for resource in folder.resources(path)}
