"""Checks the projects that are git repositories: git, the remote and GitHub."""

import os

from agent.projects.settings import ProjectSettings
from agent.tools.base import ToolError
from bot.config import folder_guard
from bot.config.base import Config, StartError
from bot.features.coding.git_remote import GitRemote
from bot.features.coding.github_client import GitHubClient
from bot.runtime.findings import Check, fault, ok, warning


def checks(config: Config) -> dict[str, Check]:
    try:
        projects = folder_guard.check_folders(config).projects
    except StartError:
        return {}  # The check of the config says so.
    return {f"projects.{name}": _project(config, name, each) for name, each in projects.items()}


async def _project(config: Config, name: str, settings: ProjectSettings) -> Check:
    key = f"projects.{name}"
    if not settings.worktrees:
        if config.settings.projects[name].worktrees is None and os.path.lexists(settings.path / ".git"):
            yield warning(
                "it has a .git, but all threads work in the folder itself, where tools can change git's hooks",
                f"Worktrees need a clone with a commit, and a local shell. Or set {key}.worktrees = false.",
            )
        return
    upstream = GitRemote(settings, config.resolve_path(config.settings.data_dir) / "worktrees" / name)
    try:
        yield ok(f"each thread gets a worktree from {await upstream.default_branch()} of {upstream.source}")
    except ToolError as error:
        yield fault(f"no worktree can be made: {error}", f"Check {key}.{'remote' if settings.remote else 'path'}.")
    if not settings.github:
        return
    try:
        await GitHubClient(settings.github).find_pull("threadhand")
        yield ok(f"the token can read the pull requests of {settings.github.repository}")
    except ToolError as error:
        yield fault(str(error), f"Check {key}.github: its repository, token and api_url.")
