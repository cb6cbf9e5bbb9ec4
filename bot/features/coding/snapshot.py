"""Makes a git tree from a folder that tools can write to.

git is never shown that folder. It would follow a link that is swapped in while it reads, and run what a nested
repository's config says. So the files are read through `ConfinedFolder`, and git is handed their bytes.
"""

import asyncio
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath

from agent.sandbox.confined_folder import ConfinedFolder, FolderEntry
from agent.sandbox.git import GitClient
from agent.tools.base import ToolError

MAX_CHANGED_BYTES = 50_000_000
MAX_ENTRIES = 500_000
_MAX_IGNORE_BYTES = 1_000_000
_LINK_MODE = "120000"
_SUBMODULE_MODE = "160000"
_ADVICE = "Delete what does not belong in the repository, or name it in .gitignore."


@dataclass(frozen=True)
class _TrackedFile:
    mode: str
    blob: str
    size: str


@dataclass(frozen=True)
class FolderSnapshot:
    """A git tree that was made from a folder."""

    tree: str
    left_out: Sequence[str]
    """The withheld files that differ from the parent commit. The tree has them as they are in that commit."""


async def take_snapshot(
    git: GitClient, folder: ConfinedFolder, parent: str, is_withheld: Callable[[str], bool] = lambda _: False
) -> FolderSnapshot:
    """Return the tree that `git add --all` would make on top of `parent`, with no filters and no line-end conversion.

    A file for which `is_withheld` is true is neither added, changed nor deleted.
    """
    tracked = {}
    for row in (await git.run_bytes("ls-tree", "-r", "-z", "-l", parent)).split(b"\0")[:-1]:
        details, _, path = os.fsdecode(row).partition("\t")
        mode, _, blob, size = details.split()
        tracked[path] = _TrackedFile(mode, blob, size)
    files = await _unignored_files(git, folder, tracked)
    changes, left_out = await asyncio.to_thread(_import_commands, folder, files, tracked, is_withheld)
    head = f"commit refs/snapshot\ncommitter - <-> 0 +0000\ndata 0\nfrom {parent}\n".encode()
    await git("fast-import", "--quiet", "--force", "--done", stdin=b"".join([head, *changes, b"done\n"]))
    return FolderSnapshot(await git("rev-parse", "refs/snapshot^{tree}"), left_out)


async def _unignored_files(
    git: GitClient, folder: ConfinedFolder, tracked: Mapping[str, _TrackedFile]
) -> list[FolderEntry]:
    """List the files that git does not ignore, one level at a time, so that no ignored folder is entered.

    git decides by copies of the .gitignore files in a temporary shadow folder.
    """
    known = {*tracked, *(str(ancestor) for path in tracked for ancestor in PurePosixPath(path).parents)}
    submodules = {path for path, file in tracked.items() if file.mode == _SUBMODULE_MODE}
    files: list[FolderEntry] = []
    level = ["."]
    seen = 0
    with tempfile.TemporaryDirectory(prefix="threadhand-") as shadow:
        while level:
            entries = await asyncio.to_thread(_list_level, folder, level, Path(shadow), MAX_ENTRIES - seen)
            seen += len(entries)
            entries = [entry for entry in entries if entry.path not in submodules]
            if untracked := b"".join(os.fsencode(f"./{entry.path}\0") for entry in entries if entry.path not in known):
                output = await git.run_bytes(
                    "check-ignore", "--no-index", "-z", "--stdin", stdin=untracked, GIT_WORK_TREE=shadow
                )
                ignored = set(os.fsdecode(output).split("\0"))
                entries = [entry for entry in entries if f"./{entry.path}" not in ignored]
            level = [entry.path for entry in entries if stat.S_ISDIR(entry.mode)]
            files += (entry for entry in entries if stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode))
    return files


def _list_level(folder: ConfinedFolder, level: Sequence[str], shadow: Path, max_entries: int) -> list[FolderEntry]:
    """List the content of the folders in `level`, and copy their subfolders and .gitignore files to `shadow`."""
    entries: list[FolderEntry] = []
    for entry in chain.from_iterable(folder.walk(path, depth=1) for path in level):
        name = entry.path.rpartition("/")[2]
        if name.lower() == ".git":
            continue
        if len(entries) >= max_entries:
            raise ToolError(f"The worktree has over {MAX_ENTRIES:,} files. {_ADVICE}")
        entries.append(entry)
        if stat.S_ISDIR(entry.mode):
            (shadow / entry.path).mkdir(parents=True, exist_ok=True)
        elif name == ".gitignore" and stat.S_ISREG(entry.mode):
            (shadow / entry.path).write_bytes(folder.read(entry.path, _MAX_IGNORE_BYTES)[0])
    return entries


def _import_commands(
    folder: ConfinedFolder,
    files: Sequence[FolderEntry],
    tracked: Mapping[str, _TrackedFile],
    is_withheld: Callable[[str], bool],
) -> tuple[list[bytes], list[str]]:
    """Return the commands for `git fast-import`, and the changed files that are left out."""
    commands = []
    left_out = []
    present = {file.path for file in files}
    for path in (path for path in tracked if path not in present and tracked[path].mode != _SUBMODULE_MODE):
        if is_withheld(path):
            left_out.append(path)
        else:
            commands.append(b"D %s\n" % quote_path(path))

    bytes_left = MAX_CHANGED_BYTES
    for file in files:
        mode = _git_mode(file)
        old = tracked.get(file.path)
        same_content = old is not None and old.size == str(file.size) and old.blob == _blob_id(folder, file)
        if old and same_content and old.mode == mode:
            continue
        if is_withheld(file.path):
            left_out.append(file.path)
        elif old and same_content:
            commands.append(b"M %s %s %s\n" % (mode.encode(), old.blob.encode(), quote_path(file.path)))
        else:
            is_link = mode == _LINK_MODE
            data = os.fsencode(file.target) if is_link else folder.read(file.path, bytes_left + 1, follow=False)[0]
            bytes_left -= len(data)
            if bytes_left < 0:
                megabytes = MAX_CHANGED_BYTES // 10**6
                raise ToolError(f"With {file.path}, the changed files are over {megabytes} MB. {_ADVICE}")
            commands += [b"M %s inline %s\ndata %d\n" % (mode.encode(), quote_path(file.path), len(data)), data, b"\n"]
    return commands, left_out


def _git_mode(file: FolderEntry) -> str:
    if stat.S_ISLNK(file.mode):
        return _LINK_MODE
    return "100755" if file.mode & stat.S_IXUSR else "100644"


def _blob_id(folder: ConfinedFolder, file: FolderEntry) -> str:
    digest = hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
    if stat.S_ISLNK(file.mode):
        digest.update(os.fsencode(file.target))
    else:
        with folder.open(file.path, follow=False) as content:
            for _ in range(0, file.size + 1, 1 << 20):  # Not to the file's end, since it may be growing.
                digest.update(content.read(1 << 20))
    return digest.hexdigest()


def quote_path(path: str) -> bytes:
    """Return the path in git's quoted form, in which it may contain any character."""
    return b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
