"""Makes a git tree of a folder that tools can write to.

git is never shown that folder. It would follow a link that is swapped in while it reads, and run what a nested
repository's config says. So the files are read as any tool reads them, and git is handed their bytes.
"""

import asyncio
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from agent.projects.folder import Entry, Folder
from agent.tools.contract import ToolError
from agent.worktrees.git import Git

MAX_CHANGED_BYTES = 50_000_000
MOST_ENTRIES = 500_000
_MAX_IGNORE_BYTES = 1_000_000
_LINK, _SUBMODULE = "120000", "160000"
_ADVICE = "Delete what does not belong in the repository, or name it in .gitignore."


@dataclass(frozen=True)
class _Tracked:
    mode: str
    blob: str
    size: str


@dataclass(frozen=True)
class Snapshot:
    tree: str
    left_out: Sequence[str]
    """The files that differ from the parent commit, and that the tree has as they were there."""


async def take(git: Git, folder: Folder, parent: str, withheld: Callable[[str], bool] = lambda _: False) -> Snapshot:
    """What `git add --all` would make of the folder on top of that commit, with no filter and no change of line ends.

    A file that is `withheld` is neither added, changed nor deleted.
    """
    tracked = {}
    for row in (await git.raw("ls-tree", "-r", "-z", "-l", parent)).split(b"\0")[:-1]:
        about, _, path = os.fsdecode(row).partition("\t")
        mode, _, blob, size = about.split()
        tracked[path] = _Tracked(mode, blob, size)
    files = await _files(git, folder, tracked)
    changes, left_out = await asyncio.to_thread(_changes, folder, files, tracked, withheld)
    head = f"commit refs/snapshot\ncommitter - <-> 0 +0000\ndata 0\nfrom {parent}\n".encode()
    await git("fast-import", "--quiet", "--force", "--done", given=b"".join([head, *changes, b"done\n"]))
    return Snapshot(await git("rev-parse", "refs/snapshot^{tree}"), left_out)


async def _files(git: Git, folder: Folder, tracked: Mapping[str, _Tracked]) -> list[Entry]:
    """A level at a time, so that no ignored folder is entered. git judges by copies of the .gitignore files."""
    known = {*tracked, *(str(above) for path in tracked for above in PurePosixPath(path).parents)}
    submodules = {path for path, each in tracked.items() if each.mode == _SUBMODULE}
    files: list[Entry] = []
    level, seen = ["."], 0
    with tempfile.TemporaryDirectory(prefix="threadhand-") as shadow:
        while level:
            entries = await asyncio.to_thread(_listed, folder, level, Path(shadow), MOST_ENTRIES - seen)
            seen += len(entries)
            entries = [each for each in entries if each.path not in submodules]
            if new := b"".join(os.fsencode(f"./{each.path}\0") for each in entries if each.path not in known):
                said = await git.raw("check-ignore", "--no-index", "-z", "--stdin", given=new, GIT_WORK_TREE=shadow)
                ignored = set(os.fsdecode(said).split("\0"))
                entries = [each for each in entries if f"./{each.path}" not in ignored]
            level = [each.path for each in entries if stat.S_ISDIR(each.mode)]
            files += (each for each in entries if stat.S_ISREG(each.mode) or stat.S_ISLNK(each.mode))
    return files


def _listed(folder: Folder, level: Sequence[str], shadow: Path, room: int) -> list[Entry]:
    entries: list[Entry] = []
    for entry in (each for path in level for each in folder.walk(path, depth=1)):
        name = entry.path.rpartition("/")[2]
        if name.lower() == ".git":
            continue
        if len(entries) >= room:
            raise ToolError(f"The worktree has over {MOST_ENTRIES:,} files. {_ADVICE}")
        entries.append(entry)
        if stat.S_ISDIR(entry.mode):
            (shadow / entry.path).mkdir(parents=True, exist_ok=True)
        elif name == ".gitignore" and stat.S_ISREG(entry.mode):
            (shadow / entry.path).write_bytes(folder.read(entry.path, _MAX_IGNORE_BYTES)[0])
    return entries


def _changes(
    folder: Folder, files: Sequence[Entry], tracked: Mapping[str, _Tracked], withheld: Callable[[str], bool]
) -> tuple[list[bytes], list[str]]:
    """The commands for fast-import, and the changed files that are left out."""
    there, room = {each.path for each in files}, MAX_CHANGED_BYTES
    gone = {path: withheld(path) for path, each in tracked.items() if path not in there and each.mode != _SUBMODULE}
    commands = [b"D %s\n" % quoted(path) for path in gone if not gone[path]]
    left_out = [path for path in gone if gone[path]]
    for file in files:
        mode = _LINK if stat.S_ISLNK(file.mode) else "100755" if file.mode & stat.S_IXUSR else "100644"
        old = tracked.get(file.path)
        same = old if old and old.size == str(file.size) and old.blob == _blob(folder, file) else None
        if same and same.mode == mode:
            continue
        if withheld(file.path):
            left_out.append(file.path)
            continue
        if same:
            commands.append(b"M %s %s %s\n" % (mode.encode(), same.blob.encode(), quoted(file.path)))
            continue
        data = os.fsencode(file.target) if mode == _LINK else folder.read(file.path, room + 1, follow=False)[0]
        if (room := room - len(data)) < 0:
            raise ToolError(f"With {file.path}, the changed files are over {MAX_CHANGED_BYTES // 10**6} MB. {_ADVICE}")
        commands += [b"M %s inline %s\ndata %d\n" % (mode.encode(), quoted(file.path), len(data)), data, b"\n"]
    return commands, left_out


def _blob(folder: Folder, file: Entry) -> str:
    digest = hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
    if stat.S_ISLNK(file.mode):
        digest.update(os.fsencode(file.target))
    else:
        with folder.opened(file.path, follow=False) as content:
            for _ in range(0, file.size + 1, 1 << 20):  # Not to its end, since it may be growing.
                digest.update(content.read(1 << 20))
    return digest.hexdigest()


def quoted(path: str) -> bytes:
    """The path in git's quoted form, in which it may have any character."""
    return b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
