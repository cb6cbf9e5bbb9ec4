"""Access to the files of a folder, by paths that can't lead out of it.

The kernel is given one name at a time, relative to a folder that is already open, and never follows a link itself. So
nothing that is swapped in between a check and its use can lead elsewhere.
"""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from agent.matching.credential_files import DEPENDENCY_FOLDERS
from agent.matching.resources import GuardedResource, ResourceGuard, ResourceUse
from agent.tools.base import ToolError

MAX_LINKS = 16
MAX_DEPTH = 64
WORKDIR_MOUNT = "/work"
"""Where a sandbox shows the working folder. The model may start a path with this for the file tools too."""

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, opening a named pipe would block the thread for ever.
_OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class MissingFileError(ToolError):
    """The path does not exist."""


class RestrictedFileError(ToolError):
    """The rules keep this call from the file, or the file needs an approval that the call does not have."""


@dataclass(frozen=True, kw_only=True)
class FolderEntry:
    """A file, folder or link that `ConfinedFolder.walk` has found."""

    path: str
    mode: int
    size: int
    target: str = ""
    """Where a symbolic link points."""
    inode: int = 0
    """Set only for a file that has several hard links."""
    changed_at: float = 0


@dataclass(frozen=True)
class RestrictedFile:
    """A file that a command may not read, or may not change."""

    path: str
    readable: bool
    """Whether the file may still be read, and only not changed."""
    denied: bool
    """Whether a rule denies this. Otherwise an approval would lift the restriction."""


@dataclass(frozen=True)
class ConfinedFolder:
    """Reads and writes files below `root`, and enforces the rules on paths. Every failure is a `ToolError`."""

    root: Path
    read_only: bool = False
    """Whether the session may change nothing in the folder."""
    guard: ResourceGuard | None = None
    """The rules on paths for the tool call. None where the bot uses files itself, and shows their content to nobody."""

    def resources(self, path: str, use: ResourceUse = ResourceUse.READ) -> list[GuardedResource]:
        """Return each name that a rule could know the file by: as spelled, with links resolved, and its hard links."""
        with suppress(ToolError), self._resolve(path, follow=True) as (parent, name, real):
            return self._resources_of(use, path, real, parent, name)
        return [GuardedResource(use, normalise_path(path))]

    def may_read(self, path: str) -> bool:
        return not (self.guard and self.guard.refusal_reason(self.resources(path)))

    def is_denied(self, path: str) -> bool:
        """Whether a rule that names the file denies reading it, so that not even its name is shown."""
        if not self.guard:
            return False
        holds = (hold for resource in self.resources(path) for hold in self.guard.holds_on(resource))
        return any(hold.denies and not hold.general for hold in holds)

    def restricted_files(self) -> list[RestrictedFile]:
        """Return the files that a sandbox must hide or make read-only. This walks the folder, and so blocks."""
        guard = self.guard
        if not guard:
            return []
        has_rules = any(
            clauses for use in (ResourceUse.READ, ResourceUse.WRITE) for clauses in guard.clauses.get(use, ())
        )
        found = []
        for entry in self.walk(".", skipped=() if has_rules else (*DEPENDENCY_FOLDERS, ".git")):
            if not stat.S_ISREG(entry.mode):
                continue
            names = self._hard_links.get(entry.inode, [entry.path]) if entry.inode else [entry.path]
            on_reading = [hold for name in names for hold in guard.holds_on(GuardedResource(ResourceUse.READ, name))]
            on_writing = [hold for name in names for hold in guard.holds_on(GuardedResource(ResourceUse.WRITE, name))]
            if holds := on_reading or on_writing:
                found.append(
                    RestrictedFile(entry.path, readable=not on_reading, denied=any(hold.denies for hold in holds))
                )
        return found

    @contextmanager
    def open(self, path: str, *, follow: bool = True) -> Iterator[IO[bytes]]:
        """Open an ordinary file for reading. With `follow`, links that stay inside the folder are followed."""
        with self._resolve(path, follow=follow) as (parent, name, real):
            self._check(lambda: self._resources_of(ResourceUse.READ, path, real, parent, name))
            descriptor = os.open(name, _OPEN_FILE, dir_fd=parent)
            mode = os.fstat(descriptor).st_mode
            if not stat.S_ISREG(mode):
                os.close(descriptor)
                raise ToolError(f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'no ordinary file'}.")
            with os.fdopen(descriptor, "rb") as file:
                yield file

    def read(self, path: str, max_bytes: int, *, follow: bool = True) -> tuple[bytes, int]:
        """Return the first `max_bytes` of a file, and the file's full size."""
        with self.open(path, follow=follow) as file:
            return file.read(max_bytes), os.fstat(file.fileno()).st_size

    @contextmanager
    def write_atomically(self, path: str, changed_at: float | None = None) -> Iterator[IO[bytes]]:
        """Yield a new file, which replaces `path` in one step when the block ends.

        No link is followed, so what changes is the path that the rules and the approval prompt saw. `changed_at` is the
        modification time to give the file, if that is not now.
        """
        if self.read_only:
            raise ToolError("This session can only read.")
        self._check(lambda: [GuardedResource(ResourceUse.WRITE, normalise_path(path))])
        with self._resolve(path, follow=False, create=True) as (parent, name, _):
            temporary = f".{secrets.token_hex(8)}.partial"
            try:
                descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent)
                with os.fdopen(descriptor, "wb") as file:
                    with suppress(FileNotFoundError):
                        old = os.stat(name, dir_fd=parent, follow_symlinks=False)
                        if not stat.S_ISREG(old.st_mode):
                            raise ToolError(f"{path} is there already, and is no ordinary file.")
                        with suppress(PermissionError):
                            os.fchown(file.fileno(), old.st_uid, old.st_gid)
                        os.fchmod(file.fileno(), old.st_mode & 0o777)
                    yield file
                    file.flush()
                    if changed_at is not None:
                        os.utime(file.fileno(), (changed_at, changed_at))
                    os.fsync(file.fileno())
                os.replace(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(temporary, dir_fd=parent)

    def remove(self, path: str) -> None:
        with self._resolve(path, follow=False) as (parent, name, _):
            os.unlink(name, dir_fd=parent)

    def walk(self, path: str, depth: int = MAX_DEPTH, skipped: Collection[str] = ()) -> Generator[FolderEntry]:
        """Yield the entries below `path`, by name.

        Links, and folders named in `skipped`, are listed but not entered.
        """
        with self._resolve(path, follow=True) as (parent, name, _):
            found = os.stat(name, dir_fd=parent, follow_symlinks=False)
            path = normalise_path(path)
            if stat.S_ISDIR(found.st_mode):
                yield from _walk(parent, name, "" if path == "." else f"{path}/", depth, skipped)
            else:
                yield FolderEntry(path=path, mode=found.st_mode, size=found.st_size)

    def _check(self, resources: Callable[[], list[GuardedResource]]) -> None:
        if self.guard and (refusal := self.guard.refusal_reason(resources())):
            raise RestrictedFileError(refusal)

    def _resources_of(self, use: ResourceUse, path: str, real: str, parent: int, name: str) -> list[GuardedResource]:
        names = [normalise_path(path), real]
        with suppress(FileNotFoundError):
            found = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
                names += self._hard_links.get(found.st_ino, ())
        return [GuardedResource(use, spelling) for spelling in dict.fromkeys(names)]

    @cached_property
    def _hard_links(self) -> dict[int, list[str]]:
        """The paths of each file that has several hard links, by its inode."""
        names: dict[int, list[str]] = {}
        for entry in self.walk(".", skipped=(*DEPENDENCY_FOLDERS, ".git")):
            if entry.inode:
                names.setdefault(entry.inode, []).append(entry.path)
        return names

    @contextmanager
    def _resolve(self, path: str, *, follow: bool, create: bool = False) -> Iterator[tuple[int, str, str]]:
        """Yield the descriptor of the folder that holds the path's last name, that name, and the path without links.

        With `create`, missing folders on the way are made. Every failure, also in the block, becomes a `ToolError`.
        """
        try:
            with ExitStack() as stack:
                yield _descend(self.root, path, stack, follow=follow, create=create)
        except FileNotFoundError:
            raise MissingFileError(f"There is no {path}.") from None
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from None
        except ValueError:
            raise ToolError("That is no valid path.") from None


def normalise_path(path: str) -> str:
    """Return the canonical spelling of a path, which is both what the rules see and what is opened."""
    path = os.path.normpath(path)
    if f"{path}/".startswith(f"{WORKDIR_MOUNT}/"):
        return path[len(WORKDIR_MOUNT) + 1 :] or "."
    return path


def _descend(root: Path, path: str, stack: ExitStack, *, follow: bool, create: bool) -> tuple[int, str, str]:
    """Open the folders along a path one by one, and resolve its links. `stack` closes the descriptors."""

    def open_folder(name: str | Path, flags: int, parent: int | None = None) -> int:
        descriptor = os.open(name, flags, dir_fd=parent)
        stack.callback(os.close, descriptor)
        return descriptor

    leads_outside = ToolError(f"{path} leads out of the folder. Give a path within it.")
    if normalise_path(path).startswith("/"):
        raise leads_outside
    pending = normalise_path(path).split("/")
    descriptors = [open_folder(root, os.O_RDONLY | os.O_DIRECTORY)]  # The root, then each folder in `entered`.
    entered: list[str] = []
    links_followed = 0
    while pending:
        name = pending.pop(0) or "."
        if len(descriptors) + len(pending) > MAX_DEPTH or links_followed > MAX_LINKS:
            raise ToolError(f"{path} is too deep, or has too many links.")
        if name == "..":
            if not entered:
                raise leads_outside
            descriptors.pop()
            entered.pop()
            pending = pending or ["."]
        elif (target := _link_target(descriptors[-1], name)) is not None:
            if f"{target}/".startswith(f"{WORKDIR_MOUNT}/"):  # The link was made in a sandbox, and starts at the root.
                del descriptors[1:]
                entered.clear()
                target = target[len(WORKDIR_MOUNT) + 1 :]
            if target.startswith("/"):
                raise leads_outside
            if not follow:
                raise ToolError(f"{name} is a link to {target}. To change a file, give its real path.")
            pending = [*target.split("/"), *pending]
            links_followed += 1
        elif pending and name != ".":
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptors[-1])
            descriptors.append(open_folder(name, _OPEN_FOLDER, descriptors[-1]))
            entered.append(name)
    return descriptors[-1], name, os.path.normpath("/".join([*entered, name]))


def _link_target(parent: int, name: str) -> str | None:
    """Return where a symbolic link points, or None if `name` is not a link."""
    try:
        return os.readlink(name, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT):
            return None
        raise


def _walk(parent: int, name: str, prefix: str, depth: int, skipped: Collection[str]) -> Iterator[FolderEntry]:
    folder = os.open(name, _OPEN_FOLDER, dir_fd=parent)
    try:
        for child in sorted(os.listdir(folder)):  # noqa: PTH208
            with suppress(OSError):  # The entry was deleted meanwhile, or can't be read.
                info = os.stat(child, dir_fd=folder, follow_symlinks=False)
                yield FolderEntry(
                    path=prefix + child,
                    mode=info.st_mode,
                    size=info.st_size,
                    target=os.readlink(child, dir_fd=folder) if stat.S_ISLNK(info.st_mode) else "",
                    inode=info.st_ino if stat.S_ISREG(info.st_mode) and info.st_nlink > 1 else 0,
                    changed_at=info.st_mtime,
                )
                if stat.S_ISDIR(info.st_mode) and depth > 1 and child not in skipped:
                    yield from _walk(folder, child, f"{prefix}{child}/", depth - 1, skipped)
    finally:
        os.close(folder)
