"""The shell backends that run on this machine: bubblewrap, a container, and the host with no sandbox."""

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

from agent.sandbox import disk_quota
from agent.sandbox.base import CommandReport, CommandStartError, build_script
from agent.sandbox.confined_folder import WORKDIR_MOUNT
from agent.sandbox.final_setup import SandboxFinalSetup
from agent.sandbox.local_process import inherited_env, spawn
from agent.sandbox.masks import GIT_OBJECTS_MOUNT, NO_MASKS, BindMount, PathMasks
from agent.sandbox.network import bridge
from agent.sandbox.settings import ShellSettings

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SYSTEM_FOLDERS = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# The parts of /etc that programs need. The rest of /etc holds this machine's secrets.
_ETC_PATTERNS = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "passwd", "group", "nsswitch.conf", "localtime"),
    *("hosts", "resolv.conf", "services", "protocols", "os-release", "mime.types", "fonts", "java-*"),
    *("ssl/certs", "ssl/openssl.cnf", "ca-certificates", "pki/ca-trust", "pki/tls/certs", "crypto-policies"),
)
_ENGINE_VARIABLES = ("PATH", "HOME", "USER", "XDG_", "DOCKER_", "CONTAINER", "DBUS_SESSION_BUS_ADDRESS")
_ENGINE_SECONDS = 10
_FILE_TOO_LARGE = re.compile("File size limit exceeded|File too large|EFBIG")

ReadOnlyMounts = Mapping[str, Path]
"""Extra folders that a command may read. Each key is the folder's path inside the sandbox."""


@dataclass(frozen=True)
class BubblewrapBackend:
    """Runs each command in a new bubblewrap sandbox, which shows only the system's programs and the given folders."""

    settings: ShellSettings
    mounts: ReadOnlyMounts
    private: Sequence[Path]
    """Paths that must be masked if they lie in one of the system folders that the sandbox shows."""
    blanks: Path
    """Holds the empty file and the empty folder that are mounted over hidden ones."""
    hides_files = True

    @property
    def description(self) -> str:
        return f"in a sandbox {_describe_network(self.settings)}"

    @asynccontextmanager
    async def run(
        self, command: str, folder: Path, report: CommandReport, masks: PathMasks = NO_MASKS
    ) -> AsyncIterator[None]:
        program = shutil.which("bwrap")
        if not program:
            raise CommandStartError(
                "bubblewrap is not installed. An operator can install it, or set another shell.backend"
            )
        settings = self.settings
        setup = SandboxFinalSetup(
            folder=folder,
            masks=masks,
            initial_fingerprint=await masks.fingerprint(folder),
            policy=settings.host_policy,
            on_refusal=report.add_note,
        )
        arguments = [program, *self.arguments(folder, masks), "/bin/sh"]
        async with _under_disk_quota(settings, folder, report) as file_bytes:
            text = _sandbox_script(command, settings, {"PATH": _PATH}, masks, file_bytes)
            # A command could read the environment of bubblewrap's first process, so that environment is empty.
            async with spawn(arguments, text, report, {}, limits=settings, when_ready=setup.apply):
                yield

    def arguments(self, folder: Path, masks: PathMasks) -> Iterator[str]:
        """Yield the options of `bwrap` for a sandbox that works in `folder`."""
        yield from ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent")
        yield from ("--hostname", "sandbox")
        if self.settings.network == "unfiltered":
            yield "--share-net"
        system_paths = _system_paths()
        for path in system_paths:
            if path.is_symlink() and path.parent == Path("/"):
                yield from ("--symlink", str(path.readlink()), str(path))
            else:
                yield from ("--ro-bind", str(path), str(path))
        yield from self._mask_private_paths(system_paths)
        size = str(self.settings.max_megabytes * 2**20)
        yield from ("--proc", "/proc", "--dev", "/dev")
        yield from ("--size", size, "--tmpfs", "/tmp", "--size", size, "--tmpfs", "/dev/shm")
        for mount in _mounts(folder, self.mounts, masks, self.blanks):
            yield from ("--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target)
        yield from ("--remount-ro", "/dev", "--remount-ro", "/")

    def _mask_private_paths(self, system_paths: Sequence[Path]) -> Iterator[str]:
        masked: list[Path] = []
        for path in sorted(filter(Path.exists, self.private)):
            if any(map(path.is_relative_to, system_paths)) and not any(map(path.is_relative_to, masked)):
                masked.append(path)
                if path.is_dir():
                    yield from ("--tmpfs", str(path), "--remount-ro", str(path))
                else:
                    yield from ("--ro-bind", "/dev/null", str(path))


@dataclass(frozen=True)
class ContainerBackend:
    """Runs each command in a new Podman or Docker container."""

    settings: ShellSettings
    mounts: ReadOnlyMounts
    blanks: Path
    """Holds the empty file and the empty folder that are mounted over hidden ones."""
    hides_files = True

    @property
    def description(self) -> str:
        return f"in a container {_describe_network(self.settings)}"

    @asynccontextmanager
    async def run(
        self, command: str, folder: Path, report: CommandReport, masks: PathMasks = NO_MASKS
    ) -> AsyncIterator[None]:
        settings = self.settings
        name = f"threadhand-{secrets.token_hex(8)}"

        async def stop() -> None:
            await self._run_engine("kill", name)

        async def find_pids(_: int) -> list[int]:
            output = await self._run_engine("inspect", "--format={{.State.Pid}}", name)
            return [int(word) for word in output.split() if word.isdigit()]

        setup = SandboxFinalSetup(
            folder=folder,
            masks=masks,
            initial_fingerprint=await masks.fingerprint(folder),
            policy=settings.host_policy,
            on_refusal=report.add_note,
            find_pids=find_pids,
        )
        arguments = [*settings.engine, *self._arguments(name, folder, masks)]
        async with _under_disk_quota(settings, folder, report) as file_bytes:
            text = _sandbox_script(command, settings, {}, masks, file_bytes)
            async with spawn(arguments, text, report, _engine_env(), stop=stop, when_ready=setup.apply):
                yield

    def _arguments(self, name: str, folder: Path, masks: PathMasks) -> Iterator[str]:
        settings = self.settings
        memory = f"{settings.max_megabytes}m"
        yield from ("run", "--rm", "--interactive", f"--name={name}", "--pull=never", "--log-driver=none")
        yield from ("--read-only", "--cap-drop=all", "--security-opt=no-new-privileges")
        yield from (f"--memory={memory}", f"--pids-limit={settings.max_processes}", f"--tmpfs=/tmp:exec,size={memory}")
        if settings.network != "unfiltered":
            yield "--network=none"
        # Podman maps its caller to the container's root. Under Docker, new files would belong to the real root.
        if "podman" not in " ".join(settings.engine):
            yield f"--user={os.getuid()}:{os.getgid()}"
        for mount in _mounts(folder, self.mounts, masks, self.blanks):
            # The fields are CSV. They are quoted, because a command chooses the names of its files.
            fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
            if not mount.writable:
                fields.append("readonly")
            yield "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)
        yield from (*settings.engine_args, "--entrypoint=/bin/sh", settings.image)

    async def _run_engine(self, *arguments: str) -> bytes:
        """Run a command of the container engine. Return its output, or nothing if it times out."""
        process = await asyncio.create_subprocess_exec(
            *self.settings.engine,
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env=_engine_env(),
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENGINE_SECONDS):
                return (await process.communicate())[0]
        return b""


@dataclass(frozen=True)
class HostBackend:
    """Runs each command directly on the bot's machine. Only the limits on resources apply."""

    settings: ShellSettings
    description = "on the bot's own machine, with no sandbox"
    hides_files = False

    @asynccontextmanager
    async def run(
        self, command: str, folder: Path, report: CommandReport, masks: PathMasks = NO_MASKS
    ) -> AsyncIterator[None]:
        settings = self.settings
        async with _under_disk_quota(settings, folder, report) as limit:
            text = build_script(
                command, str(folder), settings.variables, megabytes=settings.max_megabytes, file_bytes=limit
            )
            async with spawn(["/bin/sh"], text, report, inherited_env(), limits=settings):
                yield


@asynccontextmanager
async def _under_disk_quota(settings: ShellSettings, folder: Path, report: CommandReport) -> AsyncIterator[int]:
    """Enforce the disk quota during the block, and yield the largest size of a file.

    Afterwards, record in the report whether a command that exited by itself had reached its quota.
    """
    async with disk_quota.enforce(folder, settings.max_disk_megabytes, report.end) as quota:
        yield quota.limit
        status = report.ended.result() if report.ended.done() else None
        if not isinstance(status, int):
            return
        # A file that reaches the kernel's limit ends its writer with a signal, or gives the writer this error.
        too_large = status == 128 + signal.SIGXFSZ or _FILE_TOO_LARGE.search(report.output.text)
        if too_large and status:
            report.over_quota = quota.exceeded_cause
        else:
            report.over_quota = await quota.find_breach() or ""
        if too_large and not report.over_quota:
            report.add_note(f"[The disk quota let no file grow past {quota.limit // disk_quota.MEGABYTE:,} MB.]")


def _system_paths() -> list[Path]:
    """Return the parts of this machine's system that a bubblewrap sandbox shows."""
    paths = [Path("/", name) for name in _SYSTEM_FOLDERS]
    paths += [path for pattern in _ETC_PATTERNS for path in Path("/etc").glob(pattern)]
    return [path for path in paths if path.exists()]


def _mounts(folder: Path, read_only: ReadOnlyMounts, masks: PathMasks, blanks: Path) -> list[BindMount]:
    """Return a sandbox's bind mounts in order. If the folder's .git is hidden, so are the objects that it borrows."""
    extra = [
        BindMount(source, target)
        for target, source in read_only.items()
        if not (masks.hides_git and target == GIT_OBJECTS_MOUNT)
    ]
    try:
        return [*extra, BindMount(folder, WORKDIR_MOUNT, writable=True), *masks.mounts(folder, blanks)]
    except OSError as error:
        raise CommandStartError(f"the restricted files can't be hidden: {error.strerror}") from None


def _sandbox_script(
    command: str, settings: ShellSettings, variables: Mapping[str, str], masks: PathMasks, file_bytes: int
) -> bytes:
    proxy = bridge.proxy_env(settings.host_policy) if settings.host_policy else {}
    return build_script(
        command,
        WORKDIR_MOUNT,
        {"HOME": "/tmp", **variables, **proxy, **settings.variables},
        megabytes=settings.max_megabytes,
        file_bytes=file_bytes,
        has_pid_namespace=True,
        prelude=masks.prelude,
    )


def _engine_env() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key.startswith(_ENGINE_VARIABLES)}


def _describe_network(settings: ShellSettings) -> str:
    if settings.network == "unfiltered":
        return "with the whole network, private addresses included"
    reachable = ["the public internet"] if settings.network else []
    if settings.allow_hosts:
        reachable.append("the listed hosts")
    return f"with {' and '.join(reachable) or 'no network'}"
