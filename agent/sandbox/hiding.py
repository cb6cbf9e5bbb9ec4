"""Works out what a sandbox must hide of its working folder, so that the rules on paths hold for commands too."""

import asyncio
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent.permissions.credential_files import DEPENDENCIES
from agent.permissions.matching import Clause
from agent.permissions.resources import CREDENTIALS, Guard, Resource, Use
from agent.projects.folder import Entry, Folder, Missing, Restriction
from agent.sandbox.covers import Covers
from agent.tools.contract import ToolError
from agent.wording import one_line
from agent.worktrees.history import Histories

MOST_MOUNTS = 1000
MOST_NAMED = 10
_MAX_INDEX_BYTES = 100_000_000
_ANY_NAME = "\uffff"
"""Stands for a file that a command could make in a folder. Only a rule for the whole folder fits this name."""


@dataclass(frozen=True)
class Hidden:
    covers: Covers
    restrictions: Sequence[Restriction]
    repositories: Sequence[str]
    """The .git folders that are hidden."""
    closed: Sequence[str]
    """The folders that are hidden because their mode keeps their owner out."""

    def note(self, how_to_ask: str) -> str:
        """For the model. A file that a rule denies is not named."""
        unreadable = [each.path for each in self.restrictions if not (each.readable or each.denied)]
        unwritable = [each.path for each in self.restrictions if each.readable and not each.denied]
        sentences = [
            unreadable and f"These files were hidden, and looked empty: {_listed(unreadable)}.",
            unwritable and f"These files could not be changed: {_listed(unwritable)}.",
            (unreadable or unwritable) and how_to_ask,
            any(each.denied for each in self.restrictions) and "Files that the rules deny were hidden or read-only.",
            self.closed and f"These folders were hidden, because their mode lets nobody in: {_listed(self.closed)}.",
            self.repositories
            and f"git does not work here: {_listed(self.repositories)} was hidden, as it may hold a restricted file.",
        ]
        told = " ".join(each for each in sentences if isinstance(each, str))
        return told and f"[{told}]"


def rules_on_files(guard: Guard, uses: Iterable[Use] = (Use.READ, Use.WRITE)) -> Iterator[tuple[Use, Clause]]:
    """The rules that ask about or deny some files, for a call with this guard."""
    for use in uses:
        yield from ((use, each) for clauses in guard.clauses.get(use, ()) for each in clauses if not each.allows)


@dataclass(frozen=True)
class Hider:
    own_folders: Sequence[Path]
    """Where the bot's own working folders lie. git's index is changed only there, and never in a person's clone."""
    histories: Histories = field(default_factory=Histories)

    async def plan(self, folder: Folder) -> Hidden:
        guard, owned = folder.guard or Guard(), any(map(folder.root.is_relative_to, self.own_folders))
        skipped = () if any(rules_on_files(guard)) else (*DEPENDENCIES, ".git")
        restrictions = await asyncio.to_thread(folder.restrictions)
        entries = await asyncio.to_thread(list, folder.walk(".", skipped=skipped))
        unreadable = [each for each in restrictions if not each.readable]
        found = [each.path for each in entries if stat.S_ISDIR(each.mode) and f"/{each.path}".endswith("/.git")]
        repositories = [each for each in found if await self._would_leak(folder, guard, each, unreadable, owned=owned)]
        has_git = found != repositories
        flags = {each.name: False for each in guard.approved if each.use is Use.READ}
        flags |= {each.path: True for each in unreadable}
        flagged = tuple(sorted(flags.items())) if owned and has_git else ()
        # The bot can't look into a folder with such a mode, but a command could change the mode and then look.
        closed = [each.path for each in entries if stat.S_ISDIR(each.mode) and each.mode & 0o500 != 0o500]
        covers = await asyncio.to_thread(_covers, guard, entries, restrictions, [*repositories, *closed], flagged)
        if len(covers.paths) > MOST_MOUNTS:
            raise ToolError(
                f"Nothing was run, because over {MOST_MOUNTS:,} files and folders would have to be hidden one by one. "
                "An operator can write the rules for whole folders."
            )
        return Hidden(covers, restrictions, repositories, closed)

    async def _would_leak(
        self, folder: Folder, guard: Guard, repository: str, unreadable: Sequence[Restriction], *, owned: bool
    ) -> bool:
        """Whether git could give out a file that a rule restricts, or commit a hidden file as empty. Doubt hides."""
        prefix, plain = repository.removesuffix(".git"), Folder(folder.root)
        inside = [each.path for each in unreadable if each.path.startswith(prefix)]
        try:
            if inside and not owned and await asyncio.to_thread(_tracks, plain, repository, inside):
                return True
            if not any(rules_on_files(guard, [Use.READ])):
                return False
            if _is_ruled(guard, inside) or os.path.lexists(folder.root / repository / "modules"):
                return True
            shallow = b""
            with suppress(Missing):
                shallow = plain.read(f"{repository}/shallow", _MAX_INDEX_BYTES)[0]
            paths = await self.histories.paths(folder.root / repository / "objects", shallow)
            return await asyncio.to_thread(_is_ruled, guard, [prefix + each for each in paths])
        except ToolError:
            return True


def _is_ruled(guard: Guard, paths: Iterable[str]) -> bool:
    return any(hold.rule != CREDENTIALS for path in paths for hold in guard.holds(Resource(Use.READ, path)))


def _tracks(folder: Folder, repository: str, paths: Sequence[str]) -> bool:
    """Whether git's index may list one of the paths. Only versions 2 and 3 of the index spell each path out."""
    try:
        index, size = folder.read(f"{repository}/index", _MAX_INDEX_BYTES)
    except Missing:
        return False
    if size > len(index) or index[7:8] not in (b"\2", b"\3") or any((folder.root / repository).glob("sharedindex.*")):
        return True
    names = (os.fsencode(path.removeprefix(repository.removesuffix(".git"))) for path in paths)
    # The byte before a path is the path's length, or zero after the extended flags.
    return any(bytes([before]) + name + b"\0" in index for name in names for before in (len(name) % 256, 0))


def _covers(
    guard: Guard,
    entries: Sequence[Entry],
    restrictions: Sequence[Restriction],
    hidden_folders: Sequence[str],
    git_flags: tuple[tuple[str, bool], ...],
) -> Covers:
    """A folder is covered as a whole where the rules hold for everything in it, new files included."""
    restricted = {each.path: each for each in restrictions}
    with_readable: set[str] = set()
    with_writable: set[str] = set()
    for entry in (each for each in entries if stat.S_ISREG(each.mode)):
        if not (found := restricted.get(entry.path)):
            with_writable.update(_above(entry.path))
        if not found or found.readable:
            with_readable.update(_above(entry.path))

    def is_held(use: Use, path: str) -> bool:
        return any(hold.rule != CREDENTIALS for hold in guard.holds(Resource(use, f"{path}/{_ANY_NAME}")))

    hidden, locked = set(hidden_folders), set()
    for entry in (each for each in entries if stat.S_ISDIR(each.mode)):
        if entry.path not in with_readable and is_held(Use.READ, entry.path):
            hidden.add(entry.path)
        elif entry.path not in with_writable and is_held(Use.WRITE, entry.path):
            locked.add(entry.path)

    def outside(paths: Iterable[str], folders: set[str]) -> tuple[str, ...]:
        return tuple(sorted(path for path in paths if folders.isdisjoint(_above(path))))

    return Covers(
        hidden_files=outside((each.path for each in restrictions if not each.readable), hidden),
        hidden_folders=outside(hidden, hidden),
        read_only=outside((*locked, *(each.path for each in restrictions if each.readable)), hidden | locked),
        git_flags=git_flags,
    )


def _above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - MOST_NAMED:,} more" if len(paths) > MOST_NAMED else ""
    return ", ".join(one_line(os.fsencode(path).decode(errors="replace"), 200) for path in paths[:MOST_NAMED]) + more
