"""One thread's checkout, and the bot's record of it.

    upstream/    the project's commits. A sandbox can read its objects
    NAME/        the checkout, with a .git of its own for the model to use. Nothing in it is trusted
    NAME.git/    out of every tool's reach: what was shown, and what was pushed

`git worktree` would not do, because its checkouts share one config, one set of hooks and all branches.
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

from agent.permissions.credential_files import holds_credentials
from agent.permissions.resources import Guard, Resource, Use
from agent.projects.folder import Folder, Missing
from agent.tools.contract import ToolError
from agent.worktrees import snapshot
from agent.worktrees.git import Git, GitFailed, locked
from agent.worktrees.snapshot import quoted
from agent.worktrees.upstream import COPY, Upstream

MOUNT = f"/{COPY}/objects"
"""Where the checkout's .git looks for the objects that it borrows, when the checkout is /work."""
MAX_SHOWN_CHARS = 30_000
MOST_LISTED = 100
_STATE = "state.json"
_AS_THEY_ARE = b"* -text -ident -filter -working-tree-encoding\n"
_DIFF = ("diff-tree", "-r", "--find-renames")
_BYTECODE = re.compile(r"(^|/)__pycache__/[^/]+\.pyc$")


@dataclass(frozen=True)
class State:
    target: str
    """The default branch."""
    base: str
    """The commit of that branch which the change is measured from."""
    start: str
    """The commit that was checked out. It is another only for a review."""
    pushed: str = ""
    pushed_tree: str = ""
    sending: Sequence[str] = ()
    """The commits whose push has begun, and is not known to have arrived."""
    pull: int = 0

    @property
    def tip(self) -> str:
        """The parent of the next commit."""
        return self.pushed or self.base

    @property
    def saved(self) -> str:
        """The latest commit that exists elsewhere too."""
        return self.pushed or self.start


@dataclass(frozen=True)
class Change:
    """The files at one moment, as a push would add them to a commit."""

    id: str
    parent: str
    tree: str
    at: int
    files: str
    diff: str
    """Empty if it is too long for a prompt."""
    paths: Sequence[str] = ()


@dataclass(frozen=True)
class Worktree:
    """All that is async, but for `open`, needs it `held`."""

    home: Path
    name: str

    @property
    def root(self) -> Path:
        return self.home / self.name

    @property
    def branch(self) -> str:
        return f"threadhand/{self.name}"

    @property
    def git(self) -> Git:
        return Git(self.home / f"{self.name}.git")

    @property
    def begun(self) -> bool:
        return (self.git.directory / _STATE).exists()

    @property
    def state(self) -> State:
        return State(**json.loads((self.git.directory / _STATE).read_bytes()))

    @property
    def used_at(self) -> float:
        return (self.git.directory / _STATE if self.begun else self.git.directory).stat().st_mtime

    def save(self, state: State) -> None:
        self._write(_STATE, state)

    def held(self) -> AbstractAsyncContextManager[None]:
        return locked(self.git.directory)

    async def open(self, upstream: Upstream, reviewed: str = "") -> None:
        """Make it if it is new, from the default branch or from the ref to review. One that was cleaned up is back."""
        async with self.held():
            if not self.begun:
                await self._begin(upstream, reviewed)
            (self.git.directory / _STATE).touch()
            if not self.root.exists():
                await self._check_out(*upstream.settings.author_parts)

    async def snapshot(self, guard: Guard) -> tuple[Change, Sequence[str]]:
        """The change without the files that the guard withholds, and those of these files that have changed."""
        state, withheld = self.state, partial(is_withheld, Folder(self.root, guard=guard))
        taken = await snapshot.take(self.git, Folder(self.root), state.saved, withheld)
        tree = taken.tree
        key = hashlib.sha256(f"{state.tip} {tree}".encode()).hexdigest()[:12]
        if not (change := self.change(key)):
            files, diff = await self.files(state.tip, tree), await self.diff(state.tip, tree)
            change = Change(
                id=key,
                parent=state.tip,
                tree=tree,
                at=int(time.time()),
                files=files,
                diff=diff if len(diff) <= MAX_SHOWN_CHARS else "",
                paths=await self._paths(state.tip, tree),
            )
            self._write(f"changes/{key}", change)
        return change, taken.left_out

    async def readable(self, old: str, new: str, guard: Guard) -> tuple[str, list[str]]:
        """The tree `new`, in which each file that the guard does not let be read is as in `old`, and those files."""
        fields = (await self.git.raw("diff-tree", "-r", "-z", old, new)).split(b"\0")[:-1]
        commands, left_out = [], []
        for about, name in zip(fields[::2], fields[1::2], strict=True):
            if guard.holds(Resource(Use.READ, path := os.fsdecode(name))):
                mode, _, blob, _, status = about[1:].split()
                left_out.append(path)
                commands.append(b"%s %s\n" % (b"D" if status == b"A" else b"M %s %s" % (mode, blob), quoted(path)))
        if not commands:
            return new, []
        head = f'commit refs/readable\ncommitter - <-> 0 +0000\ndata 0\nM 040000 {new} ""\n'.encode()
        await self.git("fast-import", "--quiet", "--force", "--done", given=b"".join([head, *commands, b"done\n"]))
        return await self.git("rev-parse", "refs/readable^{tree}"), left_out

    def change(self, key: str) -> Change | None:
        file = self.git.directory / "changes" / key
        return Change(**json.loads(file.read_bytes())) if re.fullmatch("[0-9a-f]{12}", key) and file.exists() else None

    async def files(self, old: str, new: str) -> str:
        return await self.git(
            *_DIFF, "--compact-summary", f"--stat=500,400,{MOST_LISTED}", "--stat-graph-width=10", old, new
        )

    async def diff(self, old: str, new: str) -> str:
        return await self.git(*_DIFF, "--patch", old, new)

    async def patch(self, old: str, new: str) -> bytes:
        """For `git apply`."""
        return await self.git.raw(*_DIFF, "--patch", "--binary", old, new)

    async def has_unpushed_work(self) -> bool:
        """Whether removing the checkout would lose anything, a file that git ignores included. In doubt, it would."""
        if not self.root.exists():
            return False
        try:
            saved = self.state.saved
            taken = await snapshot.take(self.git, Folder(self.root), saved)
            if taken.tree != await self.git("rev-parse", f"{saved}^{{tree}}"):
                return True
            tracked = set(await _tracked(self.git, saved))
            return await asyncio.to_thread(lambda: self._has_untracked(tracked) or self._has_more())
        except (ToolError, OSError):
            return True

    def remove_checkout(self) -> None:
        """At one stroke, since half of a checkout would pass for a change."""
        leaving = self.git.directory / "leaving"
        shutil.rmtree(leaving, ignore_errors=True)
        if self.root.exists():
            self.root.rename(leaving)
            shutil.rmtree(leaving)

    def remove(self) -> None:
        self.remove_checkout()
        shutil.rmtree(self.git.directory)

    async def _begin(self, upstream: Upstream, reviewed: str) -> None:
        target, start = await upstream.default_branch(), await upstream.fetch("HEAD")
        base, start = start, await upstream.fetch(reviewed) if reviewed else start
        await self._borrow(self.git, f"../../{COPY}/objects", bare=True)
        try:
            self.save(State(target, await self.git("merge-base", base, start), start))
        except GitFailed:
            raise ToolError(f"That has no commit in common with {target}.") from None

    async def _check_out(self, name: str, email: str) -> None:
        """Beside its place, where no tool can reach it yet."""
        state, draft = self.state, self.home / f"{self.name}.draft"
        await asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        git = Git(draft / ".git")
        await self._borrow(git, f"../../../{COPY}/objects", bare=False)
        (git.directory / "info").mkdir()
        # So that `git log -p` and `git grep` print no committed credentials in passing.
        credentials = filter(holds_credentials, await _tracked(self.git, state.saved))
        unprinted = (b"%s -diff\n" % quoted("/" + re.sub(r"[*?[\\]", r"\\\g<0>", path)) for path in credentials)
        (git.directory / "info/attributes").write_bytes(b"".join([_AS_THEY_ARE, *unprinted]))
        await git("config", "user.name", name)
        await git("config", "user.email", email)
        if state.pushed:
            pack = await self.git.raw(
                "pack-objects", "--revs", "--stdout", given=f"{state.pushed}\n^{state.base}\n".encode()
            )
            await git("index-pack", "--stdin", given=pack)
        (git.directory / "HEAD").write_text(f"ref: refs/heads/{self.branch}\n")
        refs = f"create HEAD {state.saved}\ncreate refs/remotes/origin/{state.target} {state.base}\n"
        await git("update-ref", "--stdin", given=refs.encode())
        await git("read-tree", "--reset", "-u", "HEAD", GIT_WORK_TREE=str(draft))
        draft.rename(self.root)

    async def _borrow(self, git: Git, objects: str, *, bare: bool) -> None:
        await git.create(objects, bare=bare)
        if (shallow := self.home / COPY / "shallow").exists():
            shutil.copy(shallow, git.directory)

    async def _paths(self, old: str, new: str) -> list[str]:
        return os.fsdecode(await self.git.raw("diff-tree", "-r", "-z", "--name-only", old, new)).split("\0")[:-1]

    def _has_untracked(self, tracked: Container[str]) -> bool:
        """Whether the checkout has a file that no commit has, apart from the caches that programs make again."""
        folder, left = Folder(self.root), ["."]
        while left:
            entries = [each for each in folder.walk(left.pop(), depth=1) if each.path != ".git"]
            if any(each.path.endswith("/CACHEDIR.TAG") and each.path not in tracked for each in entries):
                continue
            for entry in entries:
                if stat.S_ISDIR(entry.mode):
                    left.append(entry.path)
                elif entry.path not in tracked and not _BYTECODE.search(entry.path):
                    return True
        return False

    def _has_more(self) -> bool:
        """Whether its own .git has work that the files do not show: a stash, another branch, a detached HEAD."""
        folder, own = Folder(self.root), f"refs/heads/{self.branch}"
        refs = [each.path.removeprefix(".git/") for each in folder.walk(".git/refs") if not stat.S_ISDIR(each.mode)]
        with suppress(Missing):
            refs += re.findall(r"refs/\S+", folder.read(".git/packed-refs", 100_000)[0].decode(errors="replace"))
        others = set(refs) - {own, f"refs/remotes/origin/{self.state.target}"}
        return bool(others) or folder.read(".git/HEAD", 200)[0] != f"ref: {own}\n".encode()

    def _write(self, name: str, record: State | Change) -> None:
        with Folder(self.git.directory).replacing(name) as file:
            file.write(json.dumps(asdict(record)).encode())


def is_withheld(folder: Folder, path: str) -> bool:
    """Whether a change must leave the file out: the call may not read the file, or a rule denies changing it."""
    writes = folder.guard.holds(Resource(Use.WRITE, path)) if folder.guard else ()
    return not folder.may_read(path) or any(each.denies for each in writes)


async def _tracked(git: Git, commit: str) -> list[str]:
    return os.fsdecode(await git.raw("ls-tree", "-r", "-z", "--name-only", commit)).split("\0")[:-1]


def all_in(folder: Path) -> list[Worktree]:
    """Of every project, and of those that have left the config."""
    return [Worktree(each.parent, each.stem) for each in sorted(folder.glob("*/*.git"))]
