"""One thread's git checkout, and the bot's record of it.

The folder of a project's worktrees holds:

    upstream/    the mirror of the project's commits. A sandbox can read its objects
    NAME/        the checkout, with its own .git for the model to use. Nothing in it is trusted
    NAME.git/    the bot's record of what was shown and what was pushed. No tool can reach it

`git worktree` is not used, because its checkouts share one config, one set of hooks and all branches.
"""

import asyncio
import hashlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Container, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from agent.matching.credential_files import is_credential_file
from agent.matching.resources import GuardedResource, ResourceGuard, ResourceUse
from agent.sandbox.confined_folder import ConfinedFolder, MissingFileError
from agent.sandbox.git import GitClient, GitError, lock_repository
from agent.tools.base import ToolError
from bot.features.coding import snapshot
from bot.features.coding.git_remote import MIRROR_FOLDER, GitRemote
from bot.features.coding.snapshot import quote_path

MAX_SHOWN_CHARS = 30_000
MAX_LISTED_FILES = 100
_STATE_FILE = "state.json"
_NO_CONVERSION_ATTRIBUTES = b"* -text -ident -filter -working-tree-encoding\n"
_DIFF = ("diff-tree", "-r", "--find-renames")
_BYTECODE = re.compile(r"(^|/)__pycache__/[^/]+\.pyc$")


@dataclass(frozen=True, kw_only=True)
class WorktreeState:
    """Where a worktree started, and what has been pushed from it. It is stored as JSON, with these field names."""

    target: str
    """The default branch, which a pull request is opened against."""
    base: str
    """The commit of that branch which the change is measured from."""
    start: str
    """The commit that was checked out. It differs from `base` only for a review."""
    pushed: str = ""
    """The latest commit that was pushed."""
    pushed_tree: str = ""
    sending: Sequence[str] = ()
    """The commits whose push has begun, and is not known to have arrived."""
    pull: int = 0
    """The number of the pull request, or 0."""

    @property
    def tip(self) -> str:
        """The parent of the next commit."""
        return self.pushed or self.base

    @property
    def last_shared_commit(self) -> str:
        """The latest commit that also exists outside this worktree."""
        return self.pushed or self.start


@dataclass(frozen=True, kw_only=True)
class WorktreeChange:
    """A worktree's files at one moment, as a push would commit them. It is stored as JSON, with these field names."""

    id: str
    parent: str
    tree: str
    at: int
    """When the change was first shown. Its commit gets this time."""
    files: str
    """The diffstat."""
    diff: str
    """The diff, or "" if it is too long for an approval prompt."""
    paths: Sequence[str] = ()


@dataclass(frozen=True)
class Worktree:
    """One thread's checkout and branch. Hold `lock()` while calling any async method other than `open`."""

    home: Path
    """The folder of the project's worktrees."""
    name: str

    @property
    def root(self) -> Path:
        """The checkout, which is the folder that tools work in."""
        return self.home / self.name

    @property
    def branch(self) -> str:
        return f"threadhand/{self.name}"

    @property
    def git(self) -> GitClient:
        """The bot's own repository for this worktree, which no tool can reach."""
        return GitClient(self.home / f"{self.name}.git")

    @property
    def exists(self) -> bool:
        """Whether the worktree has been created. Its checkout may have been cleaned up since."""
        return (self.git.directory / _STATE_FILE).exists()

    @property
    def state(self) -> WorktreeState:
        return WorktreeState(**json.loads((self.git.directory / _STATE_FILE).read_bytes()))

    @property
    def used_at(self) -> float:
        """When the worktree was last opened or changed its state."""
        return (self.git.directory / _STATE_FILE if self.exists else self.git.directory).stat().st_mtime

    def save(self, state: WorktreeState) -> None:
        self._write_record(_STATE_FILE, state)

    def lock(self) -> AbstractAsyncContextManager[None]:
        return lock_repository(self.git.directory)

    async def open(self, remote: GitRemote, review_ref: str = "") -> None:
        """Create the worktree if it is new, and restore its checkout if that was cleaned up.

        A new worktree starts at `review_ref`, or else at the default branch.
        """
        async with self.lock():
            if not self.exists:
                await self._create_record(remote, review_ref)
            (self.git.directory / _STATE_FILE).touch()
            if not self.root.exists():
                await self._check_out(*remote.settings.author_parts)

    async def snapshot(self, guard: ResourceGuard) -> tuple[WorktreeChange, Sequence[str]]:
        """Record the current files as a change. Also return the changed files that the guard keeps out of it."""
        state = self.state
        withheld = partial(_is_withheld, ConfinedFolder(self.root, guard=guard))
        result = await snapshot.take_snapshot(self.git, ConfinedFolder(self.root), state.last_shared_commit, withheld)
        change_id = hashlib.sha256(f"{state.tip} {result.tree}".encode()).hexdigest()[:12]
        change = self.load_change(change_id)
        if not change:
            diff = await self.diff(state.tip, result.tree)
            change = WorktreeChange(
                id=change_id,
                parent=state.tip,
                tree=result.tree,
                at=int(time.time()),
                files=await self.diffstat(state.tip, result.tree),
                diff=diff if len(diff) <= MAX_SHOWN_CHARS else "",
                paths=await self._changed_paths(state.tip, result.tree),
            )
            self._write_record(f"changes/{change_id}", change)
        return change, result.left_out

    async def readable_tree(self, old: str, new: str, guard: ResourceGuard) -> tuple[str, list[str]]:
        """Return the tree `new` with each file that may not be read reset to `old`, and the paths of those files."""
        fields = (await self.git.run_bytes("diff-tree", "-r", "-z", old, new)).split(b"\0")[:-1]
        commands = []
        left_out = []
        for details, name in zip(fields[::2], fields[1::2], strict=True):
            path = os.fsdecode(name)
            if guard.holds_on(GuardedResource(ResourceUse.READ, path)):
                mode, _, blob, _, status = details[1:].split()
                left_out.append(path)
                undo = b"D" if status == b"A" else b"M %s %s" % (mode, blob)
                commands.append(b"%s %s\n" % (undo, quote_path(path)))
        if not commands:
            return new, []
        head = f'commit refs/readable\ncommitter - <-> 0 +0000\ndata 0\nM 040000 {new} ""\n'.encode()
        await self.git("fast-import", "--quiet", "--force", "--done", stdin=b"".join([head, *commands, b"done\n"]))
        return await self.git("rev-parse", "refs/readable^{tree}"), left_out

    def load_change(self, change_id: str) -> WorktreeChange | None:
        file = self.git.directory / "changes" / change_id
        if not re.fullmatch("[0-9a-f]{12}", change_id) or not file.exists():
            return None
        return WorktreeChange(**json.loads(file.read_bytes()))

    async def diffstat(self, old: str, new: str) -> str:
        return await self.git(
            *_DIFF, "--compact-summary", f"--stat=500,400,{MAX_LISTED_FILES}", "--stat-graph-width=10", old, new
        )

    async def diff(self, old: str, new: str) -> str:
        return await self.git(*_DIFF, "--patch", old, new)

    async def patch(self, old: str, new: str) -> bytes:
        """Return a patch that `git apply` takes, binary files included."""
        return await self.git.run_bytes(*_DIFF, "--patch", "--binary", old, new)

    async def has_unpushed_work(self) -> bool:
        """Whether removing the checkout would lose anything, even a file that git ignores. True if in doubt."""
        if not self.root.exists():
            return False
        try:
            saved = self.state.last_shared_commit
            result = await snapshot.take_snapshot(self.git, ConfinedFolder(self.root), saved)
            if result.tree != await self.git("rev-parse", f"{saved}^{{tree}}"):
                return True
            tracked = set(await _tracked_paths(self.git, saved))
            return await asyncio.to_thread(lambda: self._has_untracked(tracked) or self._has_other_refs())
        except (ToolError, OSError):
            return True

    def remove_checkout(self) -> None:
        """Delete the checkout. It is renamed first, since a half-deleted checkout would look like a change."""
        leaving = self.git.directory / "leaving"
        shutil.rmtree(leaving, ignore_errors=True)
        if self.root.exists():
            self.root.rename(leaving)
            shutil.rmtree(leaving)

    def remove(self) -> None:
        """Delete the checkout and the bot's record of it."""
        self.remove_checkout()
        shutil.rmtree(self.git.directory)

    async def _create_record(self, remote: GitRemote, review_ref: str) -> None:
        target = await remote.default_branch()
        head = await remote.fetch("HEAD")
        start = await remote.fetch(review_ref) if review_ref else head
        await self._create_repository(self.git, f"../../{MIRROR_FOLDER}/objects", bare=True)
        try:
            self.save(WorktreeState(target=target, base=await self.git("merge-base", head, start), start=start))
        except GitError:
            raise ToolError(f"That has no commit in common with {target}.") from None

    async def _check_out(self, name: str, email: str) -> None:
        """Build the checkout in a draft folder, where no tool can reach it yet, and then move it into place."""
        state = self.state
        draft = self.home / f"{self.name}.draft"
        await asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        git = GitClient(draft / ".git")
        await self._create_repository(git, f"../../../{MIRROR_FOLDER}/objects", bare=False)
        (git.directory / "info").mkdir()
        tracked = await _tracked_paths(self.git, state.last_shared_commit)
        (git.directory / "info/attributes").write_bytes(_git_attributes(tracked))
        await git("config", "user.name", name)
        await git("config", "user.email", email)
        if state.pushed:  # Pushed commits are in the bot's own repository, and not in the mirror.
            pack = await self.git.run_bytes(
                "pack-objects", "--revs", "--stdout", stdin=f"{state.pushed}\n^{state.base}\n".encode()
            )
            await git("index-pack", "--stdin", stdin=pack)
        (git.directory / "HEAD").write_text(f"ref: refs/heads/{self.branch}\n")
        refs = f"create HEAD {state.last_shared_commit}\ncreate refs/remotes/origin/{state.target} {state.base}\n"
        await git("update-ref", "--stdin", stdin=refs.encode())
        await git("read-tree", "--reset", "-u", "HEAD", GIT_WORK_TREE=str(draft))
        draft.rename(self.root)

    async def _create_repository(self, git: GitClient, objects: str, *, bare: bool) -> None:
        """Create a repository that borrows the mirror's objects."""
        await git.create(objects, bare=bare)
        if (shallow := self.home / MIRROR_FOLDER / "shallow").exists():
            shutil.copy(shallow, git.directory)

    async def _changed_paths(self, old: str, new: str) -> list[str]:
        return os.fsdecode(await self.git.run_bytes("diff-tree", "-r", "-z", "--name-only", old, new)).split("\0")[:-1]

    def _has_untracked(self, tracked: Container[str]) -> bool:
        """Whether the checkout has a file that no commit has, apart from the caches that programs make again."""
        folder = ConfinedFolder(self.root)
        pending = ["."]
        while pending:
            entries = [entry for entry in folder.walk(pending.pop(), depth=1) if entry.path != ".git"]
            if any(entry.path.endswith("/CACHEDIR.TAG") and entry.path not in tracked for entry in entries):
                continue
            for entry in entries:
                if stat.S_ISDIR(entry.mode):
                    pending.append(entry.path)
                elif entry.path not in tracked and not _BYTECODE.search(entry.path):
                    return True
        return False

    def _has_other_refs(self) -> bool:
        """Whether the checkout's .git has work that the files do not show: a stash, another branch, a detached HEAD."""
        folder = ConfinedFolder(self.root)
        own = f"refs/heads/{self.branch}"
        refs = [entry.path.removeprefix(".git/") for entry in folder.walk(".git/refs") if not stat.S_ISDIR(entry.mode)]
        with suppress(MissingFileError):
            refs += re.findall(r"refs/\S+", folder.read(".git/packed-refs", 100_000)[0].decode(errors="replace"))
        others = set(refs) - {own, f"refs/remotes/origin/{self.state.target}"}
        return bool(others) or folder.read(".git/HEAD", 200)[0] != f"ref: {own}\n".encode()

    def _write_record(self, name: str, record: WorktreeState | WorktreeChange) -> None:
        with ConfinedFolder(self.git.directory).write_atomically(name) as file:
            file.write(json.dumps(asdict(record)).encode())


def _is_withheld(folder: ConfinedFolder, path: str) -> bool:
    """Whether a change must leave the file out: the call may not read the file, or a rule denies changing it."""
    writes = folder.guard.holds_on(GuardedResource(ResourceUse.WRITE, path)) if folder.guard else ()
    return not folder.may_read(path) or any(hold.denies for hold in writes)


def _git_attributes(tracked: Sequence[str]) -> bytes:
    """Return a checkout's attributes: no file is converted, and `git log -p` and `git grep` print no credentials."""
    lines = [_NO_CONVERSION_ATTRIBUTES]
    for path in filter(is_credential_file, tracked):
        pattern = "/" + re.sub(r"[*?[\\]", r"\\\g<0>", path)
        lines.append(b"%s -diff\n" % quote_path(pattern))
    return b"".join(lines)


async def _tracked_paths(git: GitClient, commit: str) -> list[str]:
    return os.fsdecode(await git.run_bytes("ls-tree", "-r", "-z", "--name-only", commit)).split("\0")[:-1]


def list_worktrees(folder: Path) -> list[Worktree]:
    """Return the worktrees of every project, including projects that are no longer in the config."""
    return [Worktree(record.parent, record.stem) for record in sorted(folder.glob("*/*.git"))]
