"""The shell's backends on this machine: bubblewrap, a container, and none at all."""

import asyncio
import os
import re
import secrets
import shutil
import signal
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agent.projects.folder import MOUNT
from agent.sandbox import disk, network
from agent.sandbox.contract import Running, Unavailable, script
from agent.sandbox.covers import NO_COVERS, Covers, Mount
from agent.sandbox.isolation import Isolation
from agent.sandbox.local import inherited, spawned
from agent.sandbox.settings import ShellSettings
from agent.worktrees.worktree import MOUNT as BORROWED_OBJECTS

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# What programs need of /etc. The rest of it holds this machine's secrets.
_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "passwd", "group", "nsswitch.conf", "localtime"),
    *("hosts", "resolv.conf", "services", "protocols", "os-release", "mime.types", "fonts", "java-*"),
    *("ssl/certs", "ssl/openssl.cnf", "ca-certificates", "pki/ca-trust", "pki/tls/certs", "crypto-policies"),
)
_ENGINE_VARIABLES = ("PATH", "HOME", "USER", "XDG_", "DOCKER_", "CONTAINER", "DBUS_SESSION_BUS_ADDRESS")
_ENGINE_SECONDS = 10
_TOO_LARGE = re.compile("File size limit exceeded|File too large|EFBIG")

Mounts = Mapping[str, Path]
"""What a command may read besides, each under the path that it has in the sandbox."""


@dataclass(frozen=True)
class Bubblewrap:
    settings: ShellSettings
    mounts: Mounts
    private: Sequence[Path]
    """Covered up, should they lie in a folder of the system."""
    blanks: Path
    hides_files = True

    @property
    def description(self) -> str:
        return f"in a sandbox {_network(self.settings)}"

    @asynccontextmanager
    async def running(
        self, command: str, folder: Path, report: Running, covers: Covers = NO_COVERS
    ) -> AsyncIterator[None]:
        if not (program := shutil.which("bwrap")):
            raise Unavailable("bubblewrap is not installed. An operator can install it, or set another shell.backend")
        settings = self.settings
        isolation = Isolation(folder, covers, await covers.stamp(folder), settings.hosts, report.note)
        arguments = [program, *self.arguments(folder, covers), "/bin/sh"]
        async with _disk_quota(settings, folder, report) as file_bytes:
            text = _sandbox_script(command, settings, {"PATH": _PATH}, covers, file_bytes)
            # A command could read the environment of bubblewrap's first process, so that environment is empty.
            async with spawned(arguments, text, report, {}, limits=settings, when_ready=isolation.completed):
                yield

    def arguments(self, folder: Path, covers: Covers) -> Iterator[str]:
        yield from ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent")
        yield from ("--hostname", "sandbox")
        if self.settings.network == "unfiltered":
            yield "--share-net"
        shown = [path for name in _SYSTEM if (path := Path("/", name)).exists()]
        shown += [path for name in _ETC for path in Path("/etc").glob(name) if path.exists()]
        for path in shown:
            linked = path.is_symlink() and path.parent == Path("/")
            yield from ("--symlink", str(path.readlink()), str(path)) if linked else ("--ro-bind", str(path), str(path))
        covered: list[Path] = []
        for path in sorted(each for each in self.private if each.exists()):
            if any(map(path.is_relative_to, shown)) and not any(map(path.is_relative_to, covered)):
                covered.append(path)
                empty = ("--tmpfs", str(path), "--remount-ro") if path.is_dir() else ("--ro-bind", "/dev/null")
                yield from (*empty, str(path))
        size = str(self.settings.max_megabytes * 2**20)
        yield from ("--proc", "/proc", "--dev", "/dev")
        yield from ("--size", size, "--tmpfs", "/tmp", "--size", size, "--tmpfs", "/dev/shm")
        for each in _mounts(folder, self.mounts, covers, self.blanks):
            yield from ("--bind" if each.writable else "--ro-bind", str(each.source), each.target)
        yield from ("--remount-ro", "/dev", "--remount-ro", "/")


@dataclass(frozen=True)
class Container:
    settings: ShellSettings
    mounts: Mounts
    blanks: Path
    hides_files = True

    @property
    def description(self) -> str:
        return f"in a container {_network(self.settings)}"

    @asynccontextmanager
    async def running(
        self, command: str, folder: Path, report: Running, covers: Covers = NO_COVERS
    ) -> AsyncIterator[None]:
        settings, name = self.settings, f"threadhand-{secrets.token_hex(8)}"

        async def stop() -> None:
            await self._ask_engine("kill", name)

        async def processes(_: int) -> list[int]:
            said = await self._ask_engine("inspect", "--format={{.State.Pid}}", name)
            return [int(word) for word in said.split() if word.isdigit()]

        isolation = Isolation(folder, covers, await covers.stamp(folder), settings.hosts, report.note, processes)
        arguments = [*settings.engine, *self._arguments(name, folder, covers)]
        async with _disk_quota(settings, folder, report) as file_bytes:
            text = _sandbox_script(command, settings, {}, covers, file_bytes)
            async with spawned(arguments, text, report, _engine_env(), stop=stop, when_ready=isolation.completed):
                yield

    def _arguments(self, name: str, folder: Path, covers: Covers) -> Iterator[str]:
        settings, memory = self.settings, f"{self.settings.max_megabytes}m"
        yield from ("run", "--rm", "--interactive", f"--name={name}", "--pull=never", "--log-driver=none")
        yield from ("--read-only", "--cap-drop=all", "--security-opt=no-new-privileges")
        yield from (f"--memory={memory}", f"--pids-limit={settings.max_processes}", f"--tmpfs=/tmp:exec,size={memory}")
        if settings.network != "unfiltered":
            yield "--network=none"
        # Podman makes its caller the container's root. Under Docker the files would be the real root's.
        if "podman" not in " ".join(settings.engine):
            yield f"--user={os.getuid()}:{os.getgid()}"
        for each in _mounts(folder, self.mounts, covers, self.blanks):
            # The fields are CSV. They are quoted, because a command chooses the names of its files.
            fields = [
                "type=bind",
                f"source={each.source}",
                f"target={each.target}",
                *["readonly"] * (not each.writable),
            ]
            yield "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)
        yield from (*settings.engine_args, "--entrypoint=/bin/sh", settings.image)

    async def _ask_engine(self, *arguments: str) -> bytes:
        quiet, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self.settings.engine, *arguments, stdin=quiet, stdout=pipe, stderr=quiet, env=_engine_env()
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENGINE_SECONDS):
                return (await process.communicate())[0]
        return b""


@dataclass(frozen=True)
class Host:
    settings: ShellSettings
    description = "on the bot's own machine, with no sandbox"
    hides_files = False

    @asynccontextmanager
    async def running(
        self, command: str, folder: Path, report: Running, covers: Covers = NO_COVERS
    ) -> AsyncIterator[None]:
        settings, megabytes = self.settings, self.settings.max_megabytes
        async with _disk_quota(settings, folder, report) as limit:
            text = script(command, str(folder), settings.variables, megabytes=megabytes, file_bytes=limit, alone=False)
            async with spawned(["/bin/sh"], text, report, inherited(), limits=settings):
                yield


@asynccontextmanager
async def _disk_quota(settings: ShellSettings, folder: Path, report: Running) -> AsyncIterator[int]:
    """Gives the largest size of a file. Also reports a command that ended by itself at or over its quota."""
    async with disk.enforced(folder, settings.max_disk_megabytes, report.end) as quota:
        yield quota.limit
        if report.ended.done() and isinstance(status := report.ended.result(), int):
            # A file that reaches the kernel's limit ends its writer with a signal, or gives the writer this error.
            too_large = status == 128 + signal.SIGXFSZ or _TOO_LARGE.search(report.output.text)
            report.over_quota = quota.exceeded if too_large and status else await quota.breach() or ""
            if too_large and not report.over_quota:
                report.note(f"[The disk quota let no file grow past {quota.limit // disk.MEGABYTE:,} MB.]")


def _mounts(folder: Path, others: Mounts, covers: Covers, blanks: Path) -> list[Mount]:
    """Where the folder's .git is hidden, so are the objects that it borrows."""
    shown = [Mount(path, at) for at, path in others.items() if not (covers.hides_git and at == BORROWED_OBJECTS)]
    try:
        return [*shown, Mount(folder, MOUNT, writable=True), *covers.mounts(folder, blanks)]
    except OSError as error:
        raise Unavailable(f"the restricted files can't be hidden: {error.strerror}") from None


def _sandbox_script(
    command: str, settings: ShellSettings, variables: Mapping[str, str], covers: Covers, file_bytes: int
) -> bytes:
    proxy = network.variables(settings.hosts) if settings.hosts else {}
    return script(
        command,
        MOUNT,
        {"HOME": "/tmp", **variables, **proxy, **settings.variables},
        megabytes=settings.max_megabytes,
        file_bytes=file_bytes,
        alone=True,
        prelude=covers.prelude,
    )


def _engine_env() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key.startswith(_ENGINE_VARIABLES)}


def _network(settings: ShellSettings) -> str:
    if settings.network == "unfiltered":
        return "with the whole network, private addresses included"
    reached = ["the public internet"] * settings.network + ["the listed hosts"] * bool(settings.allow_hosts)
    return f"with {' and '.join(reached) or 'no network'}"
