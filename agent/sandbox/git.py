"""Runs git on this machine. It is only ever run in a repository that the bot has made and that no tool can write to."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent.sandbox.local_process import inherited_env
from agent.tools.base import ToolError
from agent.util import process_tree
from agent.util.durations import format_duration
from agent.util.formatting import one_line
from agent.util.secret_redactor import SecretRedactor

TIMEOUT_SECONDS = 600

_FIXED_ENV = {
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "file:http:https:ssh",
    "GIT_SSH_COMMAND": "ssh -o BatchMode=yes -o ConnectTimeout=30",
}
_INHERITED_VARIABLES = ("SSH_AUTH_SOCK", "GIT_SSL_CAINFO")
_FIXED_CONFIG = {
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "core.quotePath": "false",
    "core.fsync": "committed",
    # Worktrees borrow the objects of the project's mirror, so no object may ever be dropped.
    "gc.auto": "0",
    "maintenance.auto": "false",
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}


class GitError(ToolError):
    """A git command failed or timed out. `output` is what it printed to standard output."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(cause)
        self.output = output


@dataclass(frozen=True)
class GitClient:
    """Runs git commands in one repository, without the machine's or the user's git config."""

    directory: Path
    config: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Extra git settings. They are passed in the environment, which no process list shows."""
    redact: SecretRedactor = field(default_factory=lambda: SecretRedactor(()))
    """Removes secrets from what a failed command has printed."""

    async def __call__(self, *arguments: str, stdin: bytes = b"", **variables: str) -> str:
        """Run a command like `raw`, and return its output as text without the final newlines."""
        return (
            (await self.run_bytes(*arguments, stdin=stdin, **variables)).decode(errors="backslashreplace").rstrip("\n")
        )

    async def run_bytes(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        """Run a command with extra environment `variables`, and return its output. Raises `GitError` if it fails."""
        env = self._environment() | variables
        cwd = variables.get("GIT_WORK_TREE", "/")
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                "git", *arguments, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
            )
        except OSError as error:
            raise ToolError(f"git can't be started ({error.strerror}). An operator can install it.") from None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                output, errors = await process.communicate(stdin)
        except TimeoutError:
            raise GitError(f"git {arguments[0]} timed out after {format_duration(TIMEOUT_SECONDS)}.") from None
        finally:
            if process.returncode is None:
                process_tree.kill_group(process.pid)
                await process.wait()
        # For check-ignore, status 1 only means that no path is ignored.
        if process.returncode and (arguments[0], process.returncode) != ("check-ignore", 1):
            cause = self.redact(errors[-20_000:].decode(errors="replace"))
            printed = self.redact(output[-20_000:].decode(errors="replace"))
            raise GitError(f"git {arguments[0]} failed: {one_line(cause, 600)}", printed)
        return output

    async def create(self, borrows_from: str = "", *, bare: bool = True) -> None:
        """Create the repository if it is new.

        `borrows_from` is a folder of objects to share. It is relative to this repository's objects, so that it stays
        valid wherever the folders are moved or mounted.
        """
        work_tree = {} if bare else {"GIT_WORK_TREE": str(self.directory.parent)}
        await self("init", "--quiet", "--template=", *(["--bare"] if bare else []), stdin=b"", **work_tree)
        if borrows_from:
            (self.directory / "objects/info/alternates").write_text(f"{borrows_from}\n")

    def _environment(self) -> dict[str, str]:
        config = _FIXED_CONFIG | dict(self.config)
        env = (
            inherited_env()
            | {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
            | _FIXED_ENV
        )
        env |= {"GIT_DIR": str(self.directory), "GIT_CONFIG_COUNT": str(len(config))}
        for number, (key, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env


@asynccontextmanager
async def lock_repository(directory: Path) -> AsyncIterator[None]:
    """Lock a repository against other tasks and replicas. A disk error, also in the block, becomes a `ToolError`."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (directory / "held").open("a") as file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                await asyncio.sleep(0.02)
            # A git process that was killed leaves its lock files behind.
            for stale in (*directory.glob("*.lock"), *directory.glob("refs/*.lock")):
                stale.unlink()
            yield
    except TimeoutError:
        raise
    except OSError as error:
        raise ToolError(f"The worktree's files can't be used: {error.strerror}.") from None
