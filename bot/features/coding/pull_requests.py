"""Pushes a change that a person has approved, and opens its pull request.

Each step first checks whether it is done already, so that a repeat after a crash does nothing twice.
"""

from contextlib import suppress
from dataclasses import replace

from agent.sandbox.git import GitError
from agent.tools.base import CutOff, ToolError
from bot.features.coding.git_remote import GitRemote
from bot.features.coding.github_client import GitHubClient, GitHubNoAnswerError
from bot.features.coding.worktree import Worktree, WorktreeChange


async def resolve_interrupted_push(worktree: Worktree, remote: GitRemote) -> None:
    """Find out whether a push that was cut off has reached the remote, and record it if so."""
    if worktree.state.sending and remote.settings.remote:
        with suppress(GitError):
            remote_commit = await remote.resolve_ref(f"refs/heads/{worktree.branch}")
            if remote_commit in worktree.state.sending:
                await _record_push(worktree, remote_commit)


def is_pushed(worktree: Worktree, change: WorktreeChange) -> bool:
    """Whether the change has been pushed. Raises `ToolError` if it has not been and can't be."""
    state = worktree.state
    if change.tree == state.pushed_tree:
        return True
    if change.parent != state.tip:
        raise ToolError("The branch has moved on since that change was shown. Call show_changes again.")
    if not change.files:
        raise ToolError("Nothing has changed, so there is nothing to push.")
    return False


async def publish(worktree: Worktree, remote: GitRemote, change: WorktreeChange, title: str, description: str) -> str:
    """Push the change, open a pull request unless the branch has one, and return the result for the model."""
    github = GitHubClient(remote.settings.github) if remote.settings.github else None
    await resolve_interrupted_push(worktree, remote)
    pull = await github.find_pull(worktree.branch) if github else None
    if pull:
        worktree.save(replace(worktree.state, pull=pull.number))
        if pull.state != "open":
            raise ToolError(f"Nothing was pushed: {pull.html_url} is {pull.status}. `!new` begins another branch.")
    if is_pushed(worktree, change):
        outcome = f"The branch {worktree.branch} has that change already."
    else:
        commit = await _push(worktree, remote, change, f"{title}\n\n{description}".strip() + "\n")
        outcome = f"Commit {commit[:12]} is pushed to the branch {worktree.branch}."
    if not github:
        return f"{outcome} The project is not set up for GitHub, so no pull request was opened."
    try:
        pull = pull or await github.open_pull(worktree.branch, worktree.state.target, title, description)
    except GitHubNoAnswerError as error:
        raise CutOff(str(error).removesuffix("."), outcome) from None
    except ToolError as error:
        # Raising the error would mean that the call had no effect, but the push has been made.
        return f"{outcome} The pull request was not opened. {error}"
    worktree.save(replace(worktree.state, pull=pull.number))
    return f"{outcome} Its pull request is {pull.html_url}"


async def _push(worktree: Worktree, remote: GitRemote, change: WorktreeChange, message: str) -> str:
    git = worktree.git
    state = worktree.state
    if worktree.branch == await remote.default_branch():
        raise ToolError(f"Nothing was pushed: {worktree.branch} has become the default branch.")
    # If the base is not on the remote, the push would include commits that the prompt did not show.
    target_commit = await remote.fetch(f"refs/heads/{state.target}")
    if await git("rev-list", "--max-count=1", state.base, f"^{target_commit}"):
        raise ToolError(
            f"Nothing was pushed: this worktree began at a commit that is not on the remote's {state.target}. "
            "`!diff file` gives the change, and `!new` a fresh worktree."
        )
    name, email = remote.settings.author_parts
    # With the change's own time, a second try makes the very same commit.
    identity = {"NAME": name, "EMAIL": email, "DATE": f"@{change.at} +0000"}
    variables = {f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
    commit = await git("commit-tree", change.tree, "-p", change.parent, stdin=message.encode(), **variables)
    worktree.save(replace(state, sending=(*state.sending, commit)))
    await remote.push(git.directory, commit, worktree.branch)
    await _record_push(worktree, commit)
    return commit


async def _record_push(worktree: Worktree, commit: str) -> None:
    tree = await worktree.git("rev-parse", f"{commit}^{{tree}}")
    worktree.save(replace(worktree.state, pushed=commit, pushed_tree=tree, sending=()))
