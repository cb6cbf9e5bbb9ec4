"""Builds the tools that work on folders, code, the web and memory, and keeps all tools' names apart."""

from agent.projects.registry import ProjectRegistry
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox.base import ShellBackend
from agent.sandbox.local_backends import BubblewrapBackend, ContainerBackend, HostBackend, ReadOnlyMounts
from agent.sandbox.settings import ShellSettings
from bot.config import extras
from bot.config.base import Config
from bot.config.folder_guard import CheckedFolders
from bot.features.skills import loader
from storage.engine.database import Database
from storage.files.blobs import BlobStore


def benches_of(config: Config, db: Database, blobs: BlobStore, projects: ProjectRegistry) -> WorkdirManager:
    """Any two that are made of the same parts give the same folders."""
    data_dir = config.resolve_path(config.settings.data_dir)
    return WorkdirManager(db, blobs, projects, data_dir / "scratch", data_dir / "worktrees", data_dir / "locks")


def backend_of(
    config: Config, folders: CheckedFolders, settings: ShellSettings, more: ReadOnlyMounts | None = None
) -> ShellBackend:
    mounts = {f"{loader.MOUNT}/{name}": each.folder for name, each in folders.skills.items()}
    mounts |= {str(config.folder / each.expanduser()): config.resolve_path(each) for each in settings.read_only}
    mounts |= more or {}
    if settings.ssh:
        extras.require("ssh", "asyncssh", "the shell's backend ssh")
        from agent.sandbox.ssh_backend import SshBackend

        return SshBackend(settings, settings.ssh, config.resolve_path(settings.ssh.key_file))
    if settings.backend == "container":
        return ContainerBackend(settings, mounts, folders.blanks)
    return (
        HostBackend(settings)
        if settings.backend == "host"
        else BubblewrapBackend(settings, mounts, folders.private, folders.blanks)
    )
