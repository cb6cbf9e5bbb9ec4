"""Works out what a sandbox must hide of its working folder, so that the rules on paths hold for commands too."""

import asyncio
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent.matching.credential_files import DEPENDENCY_FOLDERS
from agent.matching.patterns import ResourceClause
from agent.matching.resources import CREDENTIALS_RULE, GuardedResource, ResourceGuard, ResourceUse
from agent.sandbox.confined_folder import ConfinedFolder, FolderEntry, MissingFileError, RestrictedFile
from agent.sandbox.git_history import CommittedPathsCache
from agent.sandbox.masks import PathMasks
from agent.tools.base import ToolError
from agent.util.formatting import one_line

MAX_MOUNTS = 1000
MAX_NAMED_PATHS = 10
_MAX_INDEX_BYTES = 100_000_000
_ANY_NAME = "\uffff"
"""Stands for a file that a command could create in a folder. Only a rule for the whole folder matches it."""


@dataclass(frozen=True)
class MaskPlan:
    """The masks for one sandbox, and what they were made for."""

    masks: PathMasks
    restricted: Sequence[RestrictedFile]
    repositories: Sequence[str]
    """The .git folders that are hidden."""
    inaccessible: Sequence[str]
    """The folders that are hidden because their mode keeps their owner out."""

    def note(self, how_to_ask: str) -> str:
        """Return a note that tells the model what was masked. A file that a rule denies is not named."""
        unreadable = [file.path for file in self.restricted if not (file.readable or file.denied)]
        unwritable = [file.path for file in self.restricted if file.readable and not file.denied]
        sentences = []
        if unreadable:
            sentences.append(f"These files were hidden, and looked empty: {_format_paths(unreadable)}.")
        if unwritable:
            sentences.append(f"These files could not be changed: {_format_paths(unwritable)}.")
        if unreadable or unwritable:
            sentences.append(how_to_ask)
        if any(file.denied for file in self.restricted):
            sentences.append("Files that the rules deny were hidden or read-only.")
        if self.inaccessible:
            folders = _format_paths(self.inaccessible)
            sentences.append(f"These folders were hidden, because their mode lets nobody in: {folders}.")
        if self.repositories:
            folders = _format_paths(self.repositories)
            sentences.append(f"git does not work here: {folders} was hidden, as it may hold a restricted file.")
        return f"[{' '.join(sentences)}]" if sentences else ""


def restricting_clauses(
    guard: ResourceGuard, uses: Iterable[ResourceUse] = (ResourceUse.READ, ResourceUse.WRITE)
) -> Iterator[tuple[ResourceUse, ResourceClause]]:
    """Yield the clauses of the rules that ask about or deny some files, for a call with this guard."""
    for use in uses:
        yield from ((use, clause) for clauses in guard.clauses.get(use, ()) for clause in clauses if not clause.allows)


@dataclass(frozen=True)
class MaskPlanner:
    """Decides which parts of a working folder a sandbox must hide or make read-only."""

    own_folders: Sequence[Path]
    """Where the bot's own working folders lie. git's index is changed only there, and never in a person's clone."""
    committed_paths: CommittedPathsCache = field(default_factory=CommittedPathsCache)

    async def plan(self, folder: ConfinedFolder) -> MaskPlan:
        """Scan the folder and return its masks. Raises `ToolError` if it would need too many mounts."""
        guard = folder.guard or ResourceGuard()
        owned = any(map(folder.root.is_relative_to, self.own_folders))
        skipped = () if any(restricting_clauses(guard)) else (*DEPENDENCY_FOLDERS, ".git")
        restricted = await asyncio.to_thread(folder.restricted_files)
        entries = await asyncio.to_thread(list, folder.walk(".", skipped=skipped))
        subfolders = [entry for entry in entries if stat.S_ISDIR(entry.mode)]
        unreadable = [file.path for file in restricted if not file.readable]

        repositories = [entry.path for entry in subfolders if f"/{entry.path}".endswith("/.git")]
        hidden_repositories = [
            path
            for path in repositories
            if await self._must_hide_repository(folder, guard, path, unreadable, owned=owned)
        ]
        shows_git = repositories != hidden_repositories
        git_flags = _git_flags(guard, unreadable) if owned and shows_git else ()
        # The bot can't look into a folder with such a mode, but a command could change the mode and then look.
        inaccessible = [entry.path for entry in subfolders if entry.mode & 0o500 != 0o500]

        hidden_folders = [*hidden_repositories, *inaccessible]
        masks = await asyncio.to_thread(_build_masks, guard, entries, restricted, hidden_folders, git_flags)
        if len(masks.paths) > MAX_MOUNTS:
            raise ToolError(
                f"Nothing was run, because over {MAX_MOUNTS:,} files and folders would have to be hidden one by one. "
                "An operator can write the rules for whole folders."
            )
        return MaskPlan(masks, restricted, hidden_repositories, inaccessible)

    async def _must_hide_repository(
        self, folder: ConfinedFolder, guard: ResourceGuard, repository: str, unreadable: Sequence[str], *, owned: bool
    ) -> bool:
        """Whether git could reveal a restricted file, or commit a hidden file as empty. True if in doubt."""
        prefix = repository.removesuffix(".git")
        unguarded = ConfinedFolder(folder.root)
        inside = [path for path in unreadable if path.startswith(prefix)]
        try:
            if inside and not owned and await asyncio.to_thread(_index_may_list, unguarded, repository, inside):
                return True
            if not any(restricting_clauses(guard, [ResourceUse.READ])):
                return False
            # The histories of submodules are in .git/modules, and are not searched.
            if _rules_restrict_any(guard, inside) or os.path.lexists(folder.root / repository / "modules"):
                return True
            shallow = b""
            with suppress(MissingFileError):
                shallow = unguarded.read(f"{repository}/shallow", _MAX_INDEX_BYTES)[0]
            paths = await self.committed_paths.paths(folder.root / repository / "objects", shallow)
            return await asyncio.to_thread(_rules_restrict_any, guard, [prefix + path for path in paths])
        except ToolError:
            return True


def _git_flags(guard: ResourceGuard, unreadable: Iterable[str]) -> tuple[tuple[str, bool], ...]:
    """Set skip-worktree for the hidden files, and clear it for the files whose reading has been approved."""
    flags = {resource.name: False for resource in guard.approved if resource.use is ResourceUse.READ}
    flags |= dict.fromkeys(unreadable, True)
    return tuple(sorted(flags.items()))


def _rules_restrict_any(guard: ResourceGuard, paths: Iterable[str]) -> bool:
    """Whether a configured rule restricts reading one of the paths. The built-in rule on credentials is ignored."""
    return any(
        hold.rule != CREDENTIALS_RULE
        for path in paths
        for hold in guard.holds_on(GuardedResource(ResourceUse.READ, path))
    )


def _index_may_list(folder: ConfinedFolder, repository: str, paths: Sequence[str]) -> bool:
    """Whether git's index may list one of the paths. Only versions 2 and 3 of the index spell each path out."""
    try:
        index, size = folder.read(f"{repository}/index", _MAX_INDEX_BYTES)
    except MissingFileError:
        return False
    if size > len(index) or index[7:8] not in (b"\2", b"\3") or any((folder.root / repository).glob("sharedindex.*")):
        return True
    names = (os.fsencode(path.removeprefix(repository.removesuffix(".git"))) for path in paths)
    # The byte before a path is the path's length, or zero after the extended flags.
    return any(bytes([before]) + name + b"\0" in index for name in names for before in (len(name) % 256, 0))


def _build_masks(
    guard: ResourceGuard,
    entries: Sequence[FolderEntry],
    restricted: Sequence[RestrictedFile],
    hidden_folders: Sequence[str],
    git_flags: tuple[tuple[str, bool], ...],
) -> PathMasks:
    """Return the masks. A folder is masked as a whole if the rules apply to everything in it, new files included."""
    by_path = {file.path: file for file in restricted}
    folders_with_readable: set[str] = set()
    folders_with_writable: set[str] = set()
    for entry in entries:
        if not stat.S_ISREG(entry.mode):
            continue
        restriction = by_path.get(entry.path)
        if not restriction:
            folders_with_writable.update(_ancestors(entry.path))
        if not restriction or restriction.readable:
            folders_with_readable.update(_ancestors(entry.path))

    def restricts_new_files(use: ResourceUse, path: str) -> bool:
        return any(
            hold.rule != CREDENTIALS_RULE for hold in guard.holds_on(GuardedResource(use, f"{path}/{_ANY_NAME}"))
        )

    hidden = set(hidden_folders)
    read_only = set()
    for entry in entries:
        if not stat.S_ISDIR(entry.mode):
            continue
        if entry.path not in folders_with_readable and restricts_new_files(ResourceUse.READ, entry.path):
            hidden.add(entry.path)
        elif entry.path not in folders_with_writable and restricts_new_files(ResourceUse.WRITE, entry.path):
            read_only.add(entry.path)

    def outside(paths: Iterable[str], folders: set[str]) -> tuple[str, ...]:
        return tuple(sorted(path for path in paths if folders.isdisjoint(_ancestors(path))))

    return PathMasks(
        hidden_files=outside((file.path for file in restricted if not file.readable), hidden),
        hidden_folders=outside(hidden, hidden),
        read_only=outside((*read_only, *(file.path for file in restricted if file.readable)), hidden | read_only),
        git_flags=git_flags,
    )


def _ancestors(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _format_paths(paths: Sequence[str]) -> str:
    names = [one_line(os.fsencode(path).decode(errors="replace"), 200) for path in paths[:MAX_NAMED_PATHS]]
    more = f" and {len(paths) - MAX_NAMED_PATHS:,} more" if len(paths) > MAX_NAMED_PATHS else ""
    return ", ".join(names) + more
