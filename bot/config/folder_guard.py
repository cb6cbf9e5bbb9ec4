"""The folders that the config opens to tools, checked so that none lays the bot itself open."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import bot
from agent.projects.git_settings import is_local_remote
from agent.projects.settings import ProjectSettings
from agent.sandbox.settings import ShellSettings
from bot.config import sealed_variables
from bot.config.base import Config, StartError
from bot.features.coding.git_remote import is_repository
from bot.features.skills import loader

_CODE = Path(bot.__file__).resolve().parent
_OF_DATA = (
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


@dataclass(frozen=True)
class CheckedFolders:
    """All paths are absolute, and hold no links."""

    projects: Mapping[str, ProjectSettings]
    skills: Mapping[str, loader.Skill]
    private: tuple[Path, ...]
    """What no sandbox may show."""
    blanks: Path
    """Holds the empty file and the empty folder that a sandbox shows in place of hidden ones."""


def check_folders(config: Config) -> CheckedFolders:
    settings, real = config.settings, config.resolve_path
    projects = {name: _settled(config, name, each) for name, each in settings.projects.items()}
    shells: dict[str, ShellSettings] = {f"projects.{n}.shell": each.shell for n, each in projects.items() if each.shell}
    shells["shell"] = settings.shell
    private = {real(settings.data_dir): "the data folder", real(Path(".env")): "the config's folder"}
    private |= {path.resolve(): "the config" for path in (config.file, Path(".env")) if path and path.exists()}
    private |= {real(each.ssh.key_file): f"{key}.ssh.key_file" for key, each in shells.items() if each.ssh}

    paths = [real(each) for each in settings.skills.paths]
    if "paths" in settings.skills.model_fields_set:
        for path in paths:
            _must_be_folder("skills.paths", path)
    found = loader.find_skills(paths)
    shown = {each.folder: "skills.paths" for each in found.values()}
    shown |= {real(path): f"{key}.read_only" for key, each in shells.items() for path in each.read_only}
    runners = {f"agents.{name}.runner": each.runner for name, each in settings.agents.items() if each.runner}
    shown |= {real(path): f"{key}.read_only" for key, each in runners.items() for path in each.read_only}
    for name, each in settings.knowledge.items():
        _must_be_folder(f"knowledge.{name}.path", real(each.path))
    read = {real(each.path): f"knowledge.{name}.path" for name, each in settings.knowledge.items()}
    written = {f"projects.{name}.path": each.path for name, each in projects.items()}
    if wasm := settings.wasm:
        for key, path in ({"wasm.path": wasm.path} | wasm.readable_folders).items():
            _must_be_folder(key, real(path))
            shown[real(path)] = key
        written |= {key: real(path) for key, path in wasm.writable_folders.items()}
        if inside := next((key for key, path in written.items() if path.is_relative_to(real(wasm.path))), None):
            raise StartError(f"{inside}: it lies in wasm.path, which tools must not write to; choose a folder apart")
    own = [real(settings.data_dir) / name for name in _OF_DATA]
    for path, key in (shown | read | {path: key for key, path in written.items()}).items():
        if any(map(path.is_relative_to, own)):
            raise StartError(f"{key}: {path} is part of the bot's own data, which tools must not reach")
    for path, key in (shown | read).items():
        if not path.exists():
            raise StartError(f"{key}: there is no {path}")
        _must_not_hold(key, path, private)

    # Whoever can write in a project could swap what lies in it for a link to anywhere.
    trusted = (
        private
        | shown
        | dict.fromkeys(paths, "the skills")
        | dict.fromkeys((_CODE, Path(sys.prefix).resolve()), "the bot's code")
    )
    named = {path: key for key, path in written.items()}
    named |= {each.path: f"the project {name}" for name, each in projects.items()}
    for key, folder in written.items():
        _must_be_folder(key, folder)
        _must_not_hold(key, folder, trusted | {path: what for path, what in named.items() if path != folder})
    writable = (*own, real(settings.data_dir) / "projects", *written.values())
    for name, project in projects.items():
        if project.remote and is_local_remote(project.remote):
            # A push runs the hooks of a remote on this machine.
            _must_be_folder(key := f"projects.{name}.remote", remote := Path(project.remote))
            if any(remote.is_relative_to(each) or each.is_relative_to(remote) for each in writable):
                raise StartError(f"{key}: tools could write in {remote}; choose a folder apart from theirs")
    hidden = (*private, *(each.path for each in projects.values()))
    return CheckedFolders(projects, found, hidden, real(settings.data_dir) / "cache" / "blanks")


def _settled(config: Config, name: str, project: ProjectSettings) -> ProjectSettings:
    """With what was left to be found out."""
    key, remote, github = f"projects.{name}", project.remote, project.github
    _must_be_folder(f"{key}.path", path := config.resolve_path(project.path))
    if project.worktrees is False and (remote or github):
        raise StartError(f"{key}: remote and github would have no effect with worktrees = false; remove them")
    if remote and is_local_remote(remote):
        remote = str(config.resolve_path(Path(remote)))
    remote = remote or (f"{github.site}/{github.repository}.git" if github else None)
    if project.worktrees and not (remote or is_repository(path)):
        raise StartError(f"{key}.worktrees: {path} has no .git folder with a commit; clone one there, or set a remote")
    # A shell on another machine has one folder there, whatever the thread.
    fits = bool(remote) or (is_repository(path) and not (project.shell or config.settings.shell).ssh)
    worktrees = fits if project.worktrees is None else project.worktrees
    return project.model_copy(update={"path": path, "remote": remote, "worktrees": worktrees})


def _must_be_folder(key: str, path: Path) -> None:
    if not path.is_dir():
        raise StartError(f"{key}: {path} is not a folder")


def _must_not_hold(key: str, folder: Path, kept_out: Mapping[Path, str]) -> None:
    if held := next((what for path, what in kept_out.items() if path.is_relative_to(folder)), None):
        raise StartError(f"{key}: {folder} holds {held}, which tools must not reach; choose a folder apart from it")
