"""Turns a shell section of the config into the backend that runs its commands."""

from agent.sandbox.base import ShellBackend
from agent.sandbox.local_backends import BubblewrapBackend, ContainerBackend, HostBackend, ReadOnlyMounts
from agent.sandbox.settings import ShellSettings
from bot.config import extras
from bot.config.base import Config
from bot.config.folder_guard import CheckedFolders


class ConfiguredShell:
    """One shell section of the config. Its paths are resolved once, so that they stay those that were checked."""

    def __init__(self, settings: ShellSettings, config: Config, folders: CheckedFolders) -> None:
        """Raises `StartError` if the backend needs a library that is not installed."""
        self.settings = settings
        self._folders = folders
        read_only = {str(config.folder / path.expanduser()): config.resolve_path(path) for path in settings.read_only}
        self._mounts = {**folders.shell_mounts, **read_only}
        self._ssh_backend: ShellBackend | None = None
        if settings.ssh:
            extras.require("ssh", "asyncssh", "the shell's backend ssh")
            from agent.sandbox.ssh_backend import SshBackend

            self._ssh_backend = SshBackend(settings, settings.ssh, config.resolve_path(settings.ssh.key_file))

    def backend(self, git_mounts: ReadOnlyMounts) -> ShellBackend:
        """Return the backend. A sandbox shows the features' folders, those of `read_only`, and `git_mounts`."""
        if self._ssh_backend:
            return self._ssh_backend
        if self.settings.backend == "host":
            return HostBackend(self.settings)
        mounts = {**self._mounts, **git_mounts}
        if self.settings.backend == "container":
            return ContainerBackend(self.settings, mounts, self._folders.blanks)
        return BubblewrapBackend(self.settings, mounts, self._folders.private, self._folders.blanks)
