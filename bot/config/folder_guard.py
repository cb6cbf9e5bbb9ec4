"""Checks every folder that the config opens to tools, so that none exposes the bot's own data, secrets or code.

The core knows the folders of projects, shells and runners. A feature declares its own as `FolderUse`s.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from agent.projects.git_settings import is_local_remote, is_repository
from agent.projects.settings import ProjectSettings
from agent.sandbox.settings import ShellSettings
from bot.config import sealed_variables
from bot.config.base import Config, StartError

_CODE = Path(__file__).resolve().parents[1]
"""The package `bot`."""
_OWN_DATA = (
    "files",
    "scratch",
    "worktrees",
    "runners",
    "locks",
    "matrix",
    "cache",
    "secret.key",
    "threadhand.db",
    "backups",
    sealed_variables.FILE,
)
"""The entries of `data_dir` that the bot keeps for itself."""


class FolderAccess(Enum):
    """What tools can do with a folder, which decides how the folder is checked."""

    PROTECT = auto()
    """Tools have no access, but the bot trusts what it finds there. The folder must not lie in a writable one."""
    INDEX = auto()
    """The bot reads the folder itself, follows no link out of it, and shows its text. It may lie in a writable one."""
    READ = auto()
    """Code that a model controls can read the folder. It must not lie in a writable one."""
    WRITE = auto()
    """Code that a model controls can write to the folder."""


@dataclass(frozen=True, kw_only=True)
class FolderUse:
    """A folder that the config names, and what tools can do with it."""

    key: str
    """The config key, for error messages."""
    path: Path
    """The absolute path, with links resolved."""
    access: FolderAccess
    label: str = ""
    """What another folder's error message calls this one, if not by its key."""
    optional: bool = False
    """Whether the path need not be a folder. A path that tools read must exist all the same."""
    holds_code: bool = False
    """Whether the bot runs what it finds in the folder, so that no writable folder may lie inside."""
    mount: str = ""
    """If set, every sandboxed shell shows the folder at this path."""


@dataclass(frozen=True, kw_only=True)
class CheckedFolders:
    """The result of `check_folders`. All paths are absolute, and contain no links."""

    projects: Mapping[str, ProjectSettings]
    """The configured projects, with `path`, `remote` and `worktrees` resolved."""
    shell_mounts: Mapping[str, Path]
    """The folders that features show in every sandboxed shell, by their path there."""
    private: tuple[Path, ...]
    """The paths that no sandbox may show."""
    blanks: Path
    """Holds the empty file and the empty folder that a sandbox shows in place of hidden ones."""


def check_folders(config: Config, declared: Iterable[FolderUse]) -> CheckedFolders:
    """Check the core's folders together with those that features have declared. Raises `StartError`."""
    projects = {name: _resolve_project(config, name, project) for name, project in config.settings.projects.items()}
    uses = [*_core_uses(config, projects), *declared]
    data_dir = config.resolve_path(config.settings.data_dir)
    own_data = [data_dir / name for name in _OWN_DATA]
    private = _private_paths(config)
    writable = [use for use in uses if use.access is FolderAccess.WRITE]

    for use in uses:
        if use.access is not FolderAccess.WRITE and not use.optional:
            _require_folder(use.key, use.path)
        if use.holds_code:
            _reject_writable_inside(use, writable)
    for use in uses:
        if use.access is not FolderAccess.PROTECT and any(map(use.path.is_relative_to, own_data)):
            raise StartError(f"{use.key}: {use.path} is part of the bot's own data, which tools must not reach")
    for use in uses:
        if use.access in (FolderAccess.INDEX, FolderAccess.READ):
            if not use.path.exists():
                raise StartError(f"{use.key}: there is no {use.path}")
            _reject_if_holds(use, private)
    _check_writable(writable, uses, private)
    _check_local_remotes(projects, [*own_data, data_dir / "projects", *(use.path for use in writable)])

    return CheckedFolders(
        projects=projects,
        shell_mounts={use.mount: use.path for use in uses if use.mount},
        private=(*private, *(project.path for project in projects.values())),
        blanks=data_dir / "cache" / "blanks",
    )


def shell_sections(config: Config) -> dict[str, ShellSettings]:
    """Return `[shell]` and each project's own shell, by their keys in the config."""
    projects = config.settings.projects.items()
    own_shells = {f"projects.{name}.shell": project.shell for name, project in projects if project.shell}
    return {"shell": config.settings.shell} | own_shells


def _resolve_project(config: Config, name: str, project: ProjectSettings) -> ProjectSettings:
    """Return the project with absolute paths, and with `remote` and `worktrees` worked out where they were not set."""
    key = f"projects.{name}"
    path = config.resolve_path(project.path)
    _require_folder(f"{key}.path", path)
    if project.worktrees is False and (project.remote or project.github):
        raise StartError(f"{key}: remote and github would have no effect with worktrees = false; remove them")

    remote = project.remote
    if remote and is_local_remote(remote):
        remote = str(config.resolve_path(Path(remote)))
    elif not remote and project.github:
        remote = f"{project.github.site}/{project.github.repository}.git"

    worktrees = project.worktrees
    if worktrees is None:
        # A shell on another machine has one folder there, whatever the thread.
        has_local_shell = not (project.shell or config.settings.shell).ssh
        worktrees = bool(remote) or (is_repository(path) and has_local_shell)
    elif worktrees and not (remote or is_repository(path)):
        raise StartError(f"{key}.worktrees: {path} has no .git folder with a commit; clone one there, or set a remote")
    return project.model_copy(update={"path": path, "remote": remote, "worktrees": worktrees})


def _core_uses(config: Config, projects: Mapping[str, ProjectSettings]) -> Iterator[FolderUse]:
    read_only = {key: shell.read_only for key, shell in shell_sections(config).items()}
    for name, agent in config.settings.agents.items():
        if agent.runner:
            read_only[f"agents.{name}.runner"] = agent.runner.read_only
    for key, paths in read_only.items():
        for path in map(config.resolve_path, paths):  # Each may also be a single file.
            yield FolderUse(key=f"{key}.read_only", path=path, access=FolderAccess.READ, optional=True)
    for name, project in projects.items():
        label = f"the project {name}"
        yield FolderUse(key=f"projects.{name}.path", path=project.path, access=FolderAccess.WRITE, label=label)


def _private_paths(config: Config) -> dict[Path, str]:
    """Return the paths that hold the bot's secrets, each with its name for an error message."""
    private = {
        config.resolve_path(config.settings.data_dir): "the data folder",
        config.resolve_path(Path(".env")): "the config's folder",
    }
    for file in (config.file, Path(".env")):
        if file and file.exists():
            private[file.resolve()] = "the config"
    for key, shell in shell_sections(config).items():
        if shell.ssh:
            private[config.resolve_path(shell.ssh.key_file)] = f"{key}.ssh.key_file"
    return private


def _check_writable(writable: Sequence[FolderUse], uses: Sequence[FolderUse], private: Mapping[Path, str]) -> None:
    """Refuse a writable folder that holds anything trusted, which a tool could swap for a link to anywhere."""
    trusted = dict(private)
    for access in (FolderAccess.READ, FolderAccess.PROTECT):
        trusted |= {use.path: use.label or use.key for use in uses if use.access is access}
    trusted |= dict.fromkeys((_CODE, Path(sys.prefix).resolve()), "the bot's code")
    for use in writable:
        _require_folder(use.key, use.path)
        others = {other.path: other.label or other.key for other in writable if other.path != use.path}
        _reject_if_holds(use, trusted | others)


def _check_local_remotes(projects: Mapping[str, ProjectSettings], writable: Sequence[Path]) -> None:
    """Refuse a remote on this machine that tools could change, because a push runs the remote's hooks."""
    for name, project in projects.items():
        if project.remote and is_local_remote(project.remote):
            key = f"projects.{name}.remote"
            remote = Path(project.remote)
            _require_folder(key, remote)
            if any(remote.is_relative_to(path) or path.is_relative_to(remote) for path in writable):
                raise StartError(f"{key}: tools could write in {remote}; choose a folder apart from theirs")


def _require_folder(key: str, path: Path) -> None:
    if not path.is_dir():
        raise StartError(f"{key}: {path} is not a folder")


def _reject_writable_inside(code: FolderUse, writable: Sequence[FolderUse]) -> None:
    for use in writable:
        if use.path.is_relative_to(code.path):
            raise StartError(f"{use.key}: it lies in {code.key}, which tools must not write to; choose a folder apart")


def _reject_if_holds(use: FolderUse, forbidden: Mapping[Path, str]) -> None:
    for path, label in forbidden.items():
        if path.is_relative_to(use.path):
            raise StartError(
                f"{use.key}: {use.path} holds {label}, which tools must not reach; choose a folder apart from it"
            )
