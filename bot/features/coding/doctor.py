"""The checks for `threadhand doctor`: whether each project's git remote and GitHub repository can be reached."""

import os

from agent.projects.settings import ProjectSettings
from agent.projects.workdir_manager import WORKTREES_FOLDER
from agent.tools.base import ToolError
from bot.config.base import Config, StartError
from bot.feature_api.feature import DoctorContext
from bot.features.coding.git_remote import GitRemote
from bot.features.coding.github_client import GitHubClient
from bot.runtime.findings import Check, fault, ok, warning


def project_checks(context: DoctorContext) -> dict[str, Check]:
    """Return a check for each project, by its key in the config."""
    try:
        projects = context.check_folders().projects
    except StartError:
        return {}  # The check of the config reports this.
    return {f"projects.{name}": _check_project(context.config, name, project) for name, project in projects.items()}


async def _check_project(config: Config, name: str, project: ProjectSettings) -> Check:
    key = f"projects.{name}"
    if not project.worktrees:
        was_unset = config.settings.projects[name].worktrees is None
        if was_unset and os.path.lexists(project.path / ".git"):
            yield warning(
                "it has a .git, but all threads work in the folder itself, where tools can change git's hooks",
                f"Worktrees need a clone with a commit, and a local shell. Or set {key}.worktrees = false.",
            )
        return
    remote = GitRemote(project, config.resolve_path(config.settings.data_dir) / WORKTREES_FOLDER / name)
    try:
        yield ok(f"each thread gets a worktree from {await remote.default_branch()} of {remote.source}")
    except ToolError as error:
        yield fault(f"no worktree can be made: {error}", f"Check {key}.{'remote' if project.remote else 'path'}.")
    if not project.github:
        return
    try:
        await GitHubClient(project.github).find_pull("threadhand")
        yield ok(f"the token can read the pull requests of {project.github.repository}")
    except ToolError as error:
        yield fault(str(error), f"Check {key}.github: its repository, token and api_url.")
