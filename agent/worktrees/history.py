"""Lists every path that a repository's commits hold, without trusting the repository."""

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from agent.worktrees.git import Git

MOST_REMEMBERED = 16


@dataclass
class Histories:
    """Remembers what it has read of the latest repositories, so that only new commits are read again."""

    _known: dict[Path, tuple[set[bytes], set[str]]] = field(default_factory=dict)

    async def paths(self, objects: Path, shallow: bytes) -> set[str]:
        """Includes commits that no branch leads to. `shallow` is the repository's file of that name.

        git is given the objects alone, so no config or hook of the repository is used. Raises `ToolError`.
        """
        commits, paths = self._known.pop(objects, (set(), set()))
        with tempfile.TemporaryDirectory(prefix="threadhand-") as folder:
            git, where = Git(Path(folder)), {"GIT_OBJECT_DIRECTORY": str(objects)}
            await git.create()
            (git.directory / "shallow").write_bytes(shallow)
            listing = ("--batch-all-objects", "--unordered", "--batch-check=%(objecttype) %(objectname)")
            rows = (await git.raw("cat-file", *listing, given=b"", **where)).splitlines()
            found = {row.removeprefix(b"commit ") for row in rows if row.startswith(b"commit ")}
            if not commits <= found:  # The repository was replaced or pruned.
                commits, paths = set(), set()
            if new := b"".join(each + b"\n" for each in found - commits):
                options = ("--stdin", "-r", "-m", "--root", "--name-only", "--no-commit-id", "-z")
                names = await git.raw("diff-tree", *options, given=new, **where)
                paths |= set(os.fsdecode(names).split("\0")[:-1])
        self._known[objects] = (found, paths)
        if len(self._known) > MOST_REMEMBERED:
            del self._known[next(iter(self._known))]
        return paths
