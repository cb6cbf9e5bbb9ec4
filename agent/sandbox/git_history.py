"""Lists every path that a repository's commits contain, without trusting the repository."""

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from agent.sandbox.git import GitClient

MAX_CACHED_REPOSITORIES = 16


@dataclass
class CommittedPathsCache:
    """Lists the paths in a repository's history. It caches the latest repositories, and reads only new commits."""

    _cache: dict[Path, tuple[set[bytes], set[str]]] = field(default_factory=dict)
    """The commits that have been read and their paths, by the repository's folder of objects."""

    async def paths(self, objects: Path, shallow: bytes) -> set[str]:
        """Return the paths in all commits, also in those that no branch leads to. Raises `ToolError`.

        git is given only the objects, so no config or hook of the repository is used. `shallow` is the content of the
        repository's file of that name.
        """
        commits, paths = self._cache.pop(objects, (set(), set()))
        with tempfile.TemporaryDirectory(prefix="threadhand-") as folder:
            git = GitClient(Path(folder))
            env = {"GIT_OBJECT_DIRECTORY": str(objects)}
            await git.create()
            (git.directory / "shallow").write_bytes(shallow)
            listing = ("--batch-all-objects", "--unordered", "--batch-check=%(objecttype) %(objectname)")
            rows = (await git.run_bytes("cat-file", *listing, stdin=b"", **env)).splitlines()
            found = {row.removeprefix(b"commit ") for row in rows if row.startswith(b"commit ")}
            if not commits <= found:  # The repository was replaced or pruned.
                commits, paths = set(), set()
            if new_commits := b"".join(commit + b"\n" for commit in found - commits):
                options = ("--stdin", "-r", "-m", "--root", "--name-only", "--no-commit-id", "-z")
                names = await git.run_bytes("diff-tree", *options, stdin=new_commits, **env)
                paths |= set(os.fsdecode(names).split("\0")[:-1])
        self._cache[objects] = (found, paths)
        if len(self._cache) > MAX_CACHED_REPOSITORIES:
            del self._cache[next(iter(self._cache))]
        return paths
