"""A folder that no path can leave.

The kernel is never given more than one name at a time, relative to a folder that is already open, and never follows
a link. So nothing that is swapped in between a check and its use can lead elsewhere.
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

from agent.permissions.credential_files import DEPENDENCIES
from agent.permissions.resources import Guard, Resource, Use
from agent.tools.contract import ToolError

MOST_LINKS = 16
MOST_DEPTH = 64
MOUNT = "/work"
"""Where a sandbox shows the folder. The model may use that spelling here too."""

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Not blocking, or a named pipe would hold the thread for ever.
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class Missing(ToolError):
    pass


class Restricted(ToolError):
    """The rules keep this call from the file, or the file needs an approval that the call does not have."""


@dataclass(frozen=True)
class Entry:
    path: str
    mode: int
    size: int
    target: str = ""
    """A link's."""
    inode: int = 0
    """Set for a file that has several names."""
    changed_at: float = 0


@dataclass(frozen=True)
class Restriction:
    """A file or a folder that a command must be kept from."""

    path: str
    readable: bool
    """Whether it may still be read, and only not changed."""
    denied: bool
    """Whether a rule denies this. Otherwise an approval would lift the restriction."""


@dataclass(frozen=True)
class Folder:
    root: Path
    read_only: bool = False
    """Whether its session may change nothing in it."""
    guard: Guard | None = None
    """The rules on paths for the call that uses it. None where the bot itself reads or writes, and shows nothing."""

    def resources(self, path: str, use: Use = Use.READ) -> list[Resource]:
        """The file under each name that a rule could know it by: as spelled, past its links, and its hard links."""
        with suppress(ToolError), self._reached(path, follow=True) as (parent, name, real):
            return self._resources(use, path, real, parent, name)
        return [Resource(use, normalised(path))]

    def may_read(self, path: str) -> bool:
        return not (self.guard and self.guard.refusal(self.resources(path)))

    def is_denied(self, path: str) -> bool:
        """Whether a rule that names the file denies reading it, so that not even its name is shown."""
        holds = (hold for each in self.resources(path) for hold in self.guard.holds(each)) if self.guard else ()
        return any(hold.denies and not hold.general for hold in holds)

    def restrictions(self) -> list[Restriction]:
        """The files that a sandbox must hide, or keep from being changed. It walks the folder, and so blocks."""
        if not (guard := self.guard):
            return []
        ruled = any(clauses for use in (Use.READ, Use.WRITE) for clauses in guard.clauses.get(use, ()))
        found = []
        for entry in self.walk(".", skipped=() if ruled else (*DEPENDENCIES, ".git")):
            if stat.S_ISREG(entry.mode):
                names = self._hard_links.get(entry.inode, [entry.path]) if entry.inode else [entry.path]
                reads, writes = (
                    [hold for name in names for hold in guard.holds(Resource(use, name))]
                    for use in (Use.READ, Use.WRITE)
                )
                if holds := reads or writes:
                    found.append(Restriction(entry.path, not reads, any(each.denies for each in holds)))
        return found

    @contextmanager
    def opened(self, path: str, *, follow: bool = True) -> Iterator[IO[bytes]]:
        with self._reached(path, follow=follow) as (parent, name, real):
            self._check(lambda: self._resources(Use.READ, path, real, parent, name))
            descriptor = os.open(name, _FILE, dir_fd=parent)
            if not stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise ToolError(f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'no ordinary file'}.")
            with os.fdopen(descriptor, "rb") as file:
                yield file

    def read(self, path: str, most: int, *, follow: bool = True) -> tuple[bytes, int]:
        """Its first bytes, and its size."""
        with self.opened(path, follow=follow) as file:
            return file.read(most), os.fstat(file.fileno()).st_size

    @contextmanager
    def replacing(self, path: str, changed_at: float | None = None) -> Iterator[IO[bytes]]:
        """All or nothing. It follows no link, so what changes is the path that the rules and the prompt saw.

        `changed_at` is the modification time to give the file, if that is not now.
        """
        if self.read_only:
            raise ToolError("This session can only read.")
        self._check(lambda: [Resource(Use.WRITE, normalised(path))])
        with self._reached(path, follow=False, create=True) as (parent, name, _):
            draft = f".{secrets.token_hex(8)}.partial"
            try:
                with os.fdopen(
                    os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent), "wb"
                ) as file:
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
                os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=parent)

    def remove(self, path: str) -> None:
        with self._reached(path, follow=False) as (parent, name, _):
            os.unlink(name, dir_fd=parent)

    def walk(self, path: str, depth: int = MOST_DEPTH, skipped: Collection[str] = ()) -> Generator[Entry]:
        """In order of name. Links, and folders with a name in `skipped`, are listed but not entered."""
        with self._reached(path, follow=True) as (parent, name, _):
            found, path = os.stat(name, dir_fd=parent, follow_symlinks=False), normalised(path)
            if stat.S_ISDIR(found.st_mode):
                yield from _walk(parent, name, "" if path == "." else f"{path}/", depth, skipped)
            else:
                yield Entry(path, found.st_mode, found.st_size)

    def _check(self, resources: Callable[[], list[Resource]]) -> None:
        if self.guard and (refusal := self.guard.refusal(resources())):
            raise Restricted(refusal)

    def _resources(self, use: Use, path: str, real: str, parent: int, name: str) -> list[Resource]:
        names = [normalised(path), real]
        with suppress(FileNotFoundError):
            found = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
                names += self._hard_links.get(found.st_ino, ())
        return [Resource(use, each) for each in dict.fromkeys(names)]

    @cached_property
    def _hard_links(self) -> dict[int, list[str]]:
        """The names of each file that has several, by its inode."""
        names: dict[int, list[str]] = {}
        for entry in self.walk(".", skipped=(*DEPENDENCIES, ".git")):
            if entry.inode:
                names.setdefault(entry.inode, []).append(entry.path)
        return names

    @contextmanager
    def _reached(self, path: str, *, follow: bool, create: bool = False) -> Iterator[tuple[int, str, str]]:
        """The open folder that holds the path's last name, that name, and the real path.

        Every fault becomes a `ToolError`.
        """
        outside = ToolError(f"{path} leads out of the folder. Give a path within it.")
        spelled, links = normalised(path), 0
        if spelled.startswith("/"):
            raise outside
        try:
            with ExitStack() as stack:

                def kept(descriptor: int) -> int:
                    stack.callback(os.close, descriptor)
                    return descriptor

                trail, left = [kept(os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))], spelled.split("/")
                entered: list[str] = []
                while left:
                    name = left.pop(0) or "."
                    if len(trail) + len(left) > MOST_DEPTH or links > MOST_LINKS:
                        raise ToolError(f"{path} is too deep, or has too many links.")
                    if name == "..":
                        trail.pop()
                        if not trail:
                            raise outside
                        entered.pop()
                        left = left or ["."]
                    elif (target := _target(trail[-1], name)) is not None:
                        if f"{target}/".startswith(f"{MOUNT}/"):
                            trail, entered, target = trail[:1], [], target[len(MOUNT) + 1 :]
                        if target.startswith("/"):
                            raise outside
                        if not follow:
                            raise ToolError(f"{name} is a link to {target}. To change a file, give its real path.")
                        left, links = [*target.split("/"), *left], links + 1
                    elif left and name != ".":
                        if create:
                            with suppress(FileExistsError):
                                os.mkdir(name, dir_fd=trail[-1])
                        trail.append(kept(os.open(name, _FOLDER, dir_fd=trail[-1])))
                        entered.append(name)
                name = "." if name == ".." else name
                yield trail[-1], name, os.path.normpath("/".join([*entered, name]))
        except FileNotFoundError:
            raise Missing(f"There is no {path}.") from None
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from None
        except ValueError:
            raise ToolError("That is no valid path.") from None


def normalised(path: str) -> str:
    """The one spelling of a path, which is both what the rules see and what is opened."""
    path = os.path.normpath(path)
    return path[len(MOUNT) + 1 :] or "." if f"{path}/".startswith(f"{MOUNT}/") else path


def _target(parent: int, name: str) -> str | None:
    try:
        return os.readlink(name, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT):
            return None
        raise


def _walk(parent: int, name: str, prefix: str, depth: int, skipped: Collection[str]) -> Iterator[Entry]:
    folder = os.open(name, _FOLDER, dir_fd=parent)
    try:
        for each in sorted(os.listdir(folder)):  # noqa: PTH208
            with suppress(OSError):  # It has gone meanwhile, or can't be read.
                found = os.stat(each, dir_fd=folder, follow_symlinks=False)
                target = os.readlink(each, dir_fd=folder) if stat.S_ISLNK(found.st_mode) else ""
                inode = found.st_ino if stat.S_ISREG(found.st_mode) and found.st_nlink > 1 else 0
                yield Entry(prefix + each, found.st_mode, found.st_size, target, inode, found.st_mtime)
                if stat.S_ISDIR(found.st_mode) and depth > 1 and each not in skipped:
                    yield from _walk(folder, each, f"{prefix}{each}/", depth - 1, skipped)
    finally:
        os.close(folder)
